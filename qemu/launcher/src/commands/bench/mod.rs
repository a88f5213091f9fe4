//! `bareib bench`.

mod link;
mod native;
mod native_disk;
mod network;
mod report;
mod selection;
mod storage;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bareib_node::Settings;
use clap::value_parser;
use report::{Conditions, Report, Row};
use selection::Selection;

use super::measure::MODES;
use crate::error::{Cannot, Error, Result};
use crate::host::outputs;
use crate::session::Host;
use crate::stdio::print;
use crate::units;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What to measure
    #[arg(value_enum, ignore_case = true, default_value = "network")]
    subject: Subject,
    /// Only count the cycles of the driver and stack on this CPU, with no QEMU
    #[arg(long, conflicts_with = "only")]
    native: bool,
    /// Only the IPoIB cases that have a target, with 3 runs of 1 s
    #[arg(long)]
    quick: bool,
    /// Only these cases: a name, its first words, `targets` or `sweeps`. For storage: `iscsi`,
    /// `iser`, `nbd`, `nvme`, `nvme-rdma` or `nvme-tcp`
    #[arg(long, value_name = "CASE", value_delimiter = ',')]
    only: Vec<String>,
    /// Name the cases, and measure nothing
    #[arg(long)]
    list: bool,
    /// Leave out Linux's side of each case
    #[arg(long)]
    no_linux: bool,
    /// Further settings for the image, such as "lso=off coalesce=off"
    #[arg(long, value_name = "WORDS", value_parser = image_settings)]
    settings: Option<String>,
    /// Measurements behind each figure [default: 5, and more until the ratio is precise]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1000))]
    runs: Option<u32>,
    /// Go on with a row until its ratio's 95% interval is within this many percent of it
    #[arg(long, value_name = "PERCENT", default_value_t = 5, conflicts_with = "runs", value_parser = value_parser!(u32).range(1..=100))]
    precision: u32,
    /// Or until the row has taken this long [default: 30s]
    #[arg(long, value_name = "TIME", conflicts_with = "runs", value_parser = units::duration)]
    limit: Option<Duration>,
    /// Length of one measurement. iperf rounds it up to whole seconds [default: 2]
    #[arg(long, value_parser = units::duration)]
    seconds: Option<Duration>,
    /// Measure one IPoIB mode only [default: both, and connected for storage]
    #[arg(long, value_parser = MODES)]
    mode: Option<String>,
    /// For storage: the size of the two drives, which are kept in the host's memory
    #[arg(long, default_value = "1G", value_name = "SIZE", value_parser = units::memory_mib)]
    disk_size: u32,
    /// Also write every run's figure to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also draw the results in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Subject {
    Network,
    Storage,
}

/// How each case is measured.
struct Plan {
    /// The least.
    runs: u32,
    /// The share of a ratio that its interval may span on either side, and how long a row may take to get there.
    precision: Option<(f64, Duration)>,
    length: Duration,
    settings: String,
    has_linux: bool,
}

impl Plan {
    fn new(arguments: &Arguments) -> Self {
        let (runs, seconds) = if arguments.quick { (3, 1) } else { (5, 2) };
        Self {
            runs: arguments.runs.unwrap_or(runs),
            precision: (arguments.runs.is_none()
                && (!arguments.quick || arguments.limit.is_some()))
            .then(|| {
                (
                    f64::from(arguments.precision) / 100.0,
                    arguments.limit.unwrap_or(Duration::from_secs(30)),
                )
            }),
            length: arguments.seconds.unwrap_or(Duration::from_secs(seconds)),
            settings: arguments.settings.clone().unwrap_or_default(),
            has_linux: !arguments.no_linux,
        }
    }

    /// Whether rows that have had `runs` in `time` are to have another. Only a target needs precision.
    fn wants_more(&self, runs: u32, time: Duration, rows: &[Row]) -> bool {
        runs < self.runs
            || self.precision.is_some_and(|(share, limit)| {
                time < limit
                    && rows.iter().any(|row| row.target.is_some() && row.is_looser_than(share))
            })
    }
}

/// The sides take turns to go first, so that a drift in the host's speed favours neither.
fn turns(run: u32) -> [usize; 2] {
    if run.is_multiple_of(2) { [0, 1] } else { [1, 0] }
}

/// JSON's escapes are TOML's too.
fn toml_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(crate) fn bench(arguments: &Arguments) -> Result<()> {
    let plan = Plan::new(arguments);
    let network_cases = network::cases();
    let selection = match arguments.subject {
        Subject::Network => Some(Selection::new(arguments, &network_cases)?),
        Subject::Storage => refuse_network_options(arguments).map(|()| None)?,
    };
    if let Some(selection) = selection.as_ref().filter(|_| arguments.list) {
        print(selection.to_string());
        return Ok(());
    }
    let protocols = if selection.is_none() { storage::protocols(arguments)? } else { Vec::new() };
    let files = [("--json", &arguments.json), ("--svg", &arguments.svg)];
    let files = files.into_iter().filter_map(|(option, path)| Some((option, path.as_deref()?)));
    outputs::check_distinct(files.clone())?;
    // Minutes of measuring must not end at a file that cannot be written.
    for (_, path) in files {
        File::options().append(true).create(true).open(path).cannot(writing(path))?;
    }

    let mut report = Report { conditions: conditions(&plan), tables: Vec::new() };
    match selection {
        Some(Selection { guests, native }) => {
            if !guests.is_empty() {
                network::measure(&prepare_host(&mut report)?, &guests, &plan, &mut report)?;
            }
            native::measure(&native, &plan, &mut report)?;
        }
        None => storage::measure(
            &prepare_host(&mut report)?,
            &protocols,
            arguments,
            &plan,
            &mut report,
        )?,
    }
    report.tables.sort_by_key(|table| table.heading.axis.is_some());

    print(report.to_string());
    let write = |path: &Path, text| std::fs::write(path, text).cannot(writing(path));
    arguments.json.iter().try_for_each(|path| write(path, report.json()))?;
    arguments.svg.iter().try_for_each(|path| write(path, report.svg()?))
}

fn writing(path: &Path) -> String {
    format!("write {}", path.display())
}

fn refuse_network_options(arguments: &Arguments) -> Result<()> {
    let options = [
        ("--native", arguments.native),
        ("--list", arguments.list),
        ("--no-linux", arguments.no_linux),
    ];
    match options.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => Err(Error::Setup(format!("{option} is not for `bench storage`"))),
        None => Ok(()),
    }
}

/// Checks them with the image's own code.
fn image_settings(text: &str) -> std::result::Result<String, String> {
    let check = |text: &str| Settings::default().apply(text.as_bytes());
    check(text).map_err(|cause| cause.to_string())?;
    // The image refuses a key that is given twice.
    let ours =
        [("ip", "10.0.0.1/8"), ("mode", "connected"), ("mtu", "2044"), ("cache", "writeback")];
    match ours.into_iter().find(|(key, value)| check(&format!("{text}\n{key}={value}")).is_err()) {
        Some((key, _)) => Err(format!("the cases set `{key}=` themselves")),
        None => Ok(text.trim().to_owned()),
    }
}

fn prepare_host(report: &mut Report) -> Result<Host> {
    let host = Host::prepare()?;
    report.conditions.qemu = Some((host.qemu.version()?, host.accelerator.to_string()));
    Ok(host)
}

fn conditions(plan: &Plan) -> Conditions {
    let cpu_info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cpu = cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    Conditions {
        cpu: cpu.map_or("an unknown CPU", |(_, name)| name.trim()).to_owned(),
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        qemu: None,
        linux: None,
        is_debug_build: cfg!(debug_assertions),
        runs: plan.runs,
        may_run_more: plan.precision.is_some(),
        settings: plan.settings.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_with_a_target_goes_on_until_it_is_precise_or_out_of_time() {
        let (limit, settings) = (Duration::from_secs(30), String::new());
        let plan = Plan {
            runs: 3,
            precision: Some((0.05, limit)),
            length: limit,
            settings,
            has_linux: true,
        };
        let row = |last, target| {
            [Row { runs: [vec![9.0, 9.1, last], vec![1.0; 3]], target, ..Row::default() }]
        };
        let (target, start) = (Some(report::Target::AtLeast(1.0)), Duration::ZERO);
        assert!(
            plan.wants_more(2, limit, &row(9.2, target))
                && plan.wants_more(3, start, &row(12.0, target))
        );
        assert!(
            !plan.wants_more(3, start, &row(9.2, target))
                && !plan.wants_more(3, limit, &row(12.0, target))
        );
        assert!(!plan.wants_more(3, start, &row(12.0, None)));
    }

    #[test]
    fn settings_cannot_undo_a_case() {
        assert_eq!(image_settings(" nodelay=off "), Ok("nodelay=off".into()));
        assert!(image_settings("nodelay=maybe").unwrap_err().contains("expected on or off"));
        assert_eq!(
            image_settings("MODE = datagram"),
            Err("the cases set `mode=` themselves".into())
        );
        assert!(image_settings("cache=writethrough").unwrap_err().contains("`cache=` themselves"));
    }
}
