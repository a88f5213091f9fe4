//! The image beside Linux's LIO and nbdkit, as one stock Linux client sees them through fio.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::time::Duration;

use super::report::{self, Heading, Report, Target};
use super::{Arguments, Plan, toml_string, turns};
use crate::commands::{built_in, measure};
use crate::error::{Cannot, Error, Result};
use crate::host::process::{memory_file, path_of};
use crate::progress::Progress;
use crate::scenario::Scenario;
use crate::session::{Host, Options, Session};
use crate::stdio::note;
use crate::text::unknown;

const LINUX: usize = 1;
const CLIENT: usize = 2;

/// What a step may take beyond the time that its jobs are told to run for.
const SPARE_TIME: Duration = Duration::from_secs(180);

/// Enough for QEMU to translate the guests' code. Shorter runs are only a trial, and get none.
const WARM_UP: Duration = Duration::from_millis(500);

/// Each protocol and its servers. The client has `/dev/PROTOCOL-SERVER` for both `SERVERS`.
const PROTOCOLS: [Heading; 3] = [
    Heading { title: "iSCSI", sides: ["image", "LIO"], axis: None },
    ISER,
    Heading { title: "NBD", sides: ["image", "nbdkit"], axis: None },
];
const ISER: Heading = Heading { title: "iSER", sides: ["image", "LIO"], axis: None };
const SERVERS: [&str; 2] = ["image", "linux"];

struct Workload {
    title: &'static str,
    /// fio's `rw`.
    pattern: &'static str,
    request_kib: u32,
    depth: u32,
    unit: &'static str,
    /// How many KiB a second make one unit.
    unit_kib: f64,
}

const WORKLOADS: [Workload; 6] = [
    Workload::sequential("sequential read", "read"),
    Workload::sequential("sequential write", "write"),
    Workload::random("4 KiB read, depth 1", "randread", 1),
    Workload::random("4 KiB read, depth 32", "randread", 32),
    Workload::random("4 KiB write, depth 1", "randwrite", 1),
    Workload::random("4 KiB write, depth 32", "randwrite", 32),
];

impl Workload {
    const fn sequential(title: &'static str, pattern: &'static str) -> Self {
        Self { title, pattern, request_kib: 1024, depth: 8, unit: "MiB/s", unit_kib: 1024.0 }
    }

    const fn random(title: &'static str, pattern: &'static str, depth: u32) -> Self {
        Self { title, pattern, request_kib: 4, depth, unit: "IOPS", unit_kib: 4.0 }
    }
}

/// One line of the table, and the rates so far of each of the `SERVERS`.
struct Row {
    protocol: Heading,
    workload: &'static Workload,
    rates: [Vec<f64>; 2],
}

/// The protocols that the options ask for: at least one.
pub(super) fn protocols(arguments: &Arguments) -> Result<Vec<Heading>> {
    let names = PROTOCOLS.map(|protocol| protocol.title.to_lowercase());
    let words: Vec<_> = arguments.only.iter().map(|word| word.trim().to_lowercase()).collect();
    if let Some(word) = words.iter().find(|word| !names.contains(word)) {
        return Err(Error::Setup(unknown("protocol", word, &names.each_ref().map(String::as_str))));
    }
    let is_wanted = |(protocol, name): &(Heading, String)| match words.is_empty() {
        true => !arguments.quick || *protocol != ISER,
        false => words.contains(name),
    };
    Ok(PROTOCOLS.into_iter().zip(names).filter(is_wanted).map(|(protocol, _)| protocol).collect())
}

pub(super) fn measure(
    host: &Host,
    protocols: &[Heading],
    arguments: &Arguments,
    plan: &Plan,
    report: &mut Report,
) -> Result<()> {
    let mode = arguments.mode.as_deref().unwrap_or(measure::MODES[0]);
    let drives = [filled_drive(arguments.disk_size)?, filled_drive(arguments.disk_size)?];
    let scenario = scenario(mode, &plan.settings, &drives)?;
    note("storage: booting an image, a Linux server and a Linux client");
    let rows = Session::run(host, &scenario, Options::default(), |session| {
        let release = built_in::run(session, LINUX, "uname -r", SPARE_TIME)?;
        report.conditions.linux = Some(release.trim().to_owned());
        measure_rows(session, protocols, plan)
    })?;

    for Row { protocol, workload, rates } in rows {
        let Workload { title, pattern, depth, unit, .. } = *workload;
        report.table(protocol).rows.push(report::Row {
            name: format!("{}-{pattern}-{depth}", protocol.title.to_lowercase()),
            title: title.to_owned(),
            unit,
            runs: rates,
            target: (protocol == ISER).then_some(Target::AtLeast(1.0)),
            ..Default::default()
        });
    }
    report.table(protocols[protocols.len() - 1]).notes.extend([
        format!(
            "fio on one Linux client, {mode} mode, {} MiB drives, runs of {:?}",
            arguments.disk_size, plan.length
        ),
        "Both servers are write-back. A write job ends with a flush, which counts in its time."
            .into(),
    ]);
    Ok(())
}

/// In memory, so that the host's disk has no say. Filled, so that no read or write meets a hole.
fn filled_drive(mib: u32) -> Result<File> {
    let (mut file, content) = (memory_file(&[])?, vec![0x5a; 1 << 20]);
    (0..mib).try_for_each(|_| file.write_all(&content)).cannot("fill a drive in memory")?;
    Ok(file)
}

fn scenario(mode: &str, settings: &str, drives: &[File; 2]) -> Result<Scenario> {
    let [image_drive, linux_drive] = drives.each_ref().map(path_of);
    let ours = format!("ip=192.168.77.1/24 mode={mode} export.bench=nvme0 allow=192.168.77.3");
    // As LIO and nbdkit do. `attach.sh` checks that the client sees it so on every disk.
    let args = toml_string(&format!("{ours} cache=writeback\n{settings}"));
    let text = format!(
        "[node.image]
        os = 'bareib'
        args = {args}
        memory = '512M'
        disks = '{image_drive}'

        [node.linux]
        os = 'linux'
        args = 'ip=192.168.77.2/24 mode={mode}'
        packages = 'nbdkit'
        disks = '{linux_drive}'

        [node.client]
        os = 'linux'
        args = 'ip=192.168.77.3/24 mode={mode}'
        packages = ['e2fsprogs', 'fio', 'mdadm', 'nbd-client', 'open-iscsi']"
    );
    built_in::scenario(&text)
}

fn measure_rows(session: &mut Session, protocols: &[Heading], plan: &Plan) -> Result<Vec<Row>> {
    let titles = protocols.iter().map(|protocol| protocol.title).collect::<Vec<_>>().join(" ");
    for (node, script) in
        [(LINUX, include_str!("linux-targets.sh")), (CLIENT, include_str!("attach.sh"))]
    {
        built_in::run(session, node, &format!("protocols='{titles}'\n{script}"), SPARE_TIME)?;
    }
    let rows = protocols.iter().flat_map(|&protocol| {
        WORKLOADS.iter().map(move |workload| Row { protocol, workload, rates: Default::default() })
    });
    let mut rows: Vec<_> = rows.collect();

    let progress = Progress::start("storage: measuring", plan.runs as usize + 1);
    if plan.length >= WARM_UP {
        round(session, &rows, 0, WARM_UP)?;
    }
    progress.advance();
    for number in 0..plan.runs {
        let rates = round(session, &rows, number, plan.length)?;
        for (row, rates) in rows.iter_mut().zip(rates) {
            row.rates.iter_mut().zip(rates).for_each(|(all, rate)| all.push(rate));
        }
        progress.advance();
    }
    Ok(rows)
}

/// Measures each row once on each server. One fio does it all, because fio is slow to start.
fn round(
    session: &mut Session,
    rows: &[Row],
    number: u32,
    length: Duration,
) -> Result<Vec<[f64; 2]>> {
    // A write counts once it is flushed, or a server's page cache would pass for its drive. The
    // seed changes, or that cache would already hold what is read.
    let mut command = format!(
        "fio --output-format=terse --thread --ioengine=libaio --direct=1 --gtod_reduce=1 \
         --norandommap --randseed={} --end_fsync=1 --time_based --runtime={}ms",
        number + 1 + length.as_millis() as u32,
        length.as_millis()
    );
    for (index, row) in rows.iter().enumerate() {
        let Workload { pattern, request_kib, depth, .. } = row.workload;
        for server in turns(number).map(|server| SERVERS[server]) {
            let _ = write!(
                command,
                " --name={server}{index} --stonewall --filename=/dev/{}-{server} --rw={pattern} \
                 --bs={request_kib}k --iodepth={depth}",
                row.protocol.title
            );
        }
    }
    let timeout = length * (rows.len() * SERVERS.len()) as u32 + SPARE_TIME;
    let output = built_in::run(session, CLIENT, &command, timeout)?;
    let rates = rows.iter().enumerate().map(|(index, row)| {
        let [image, linux] = SERVERS.map(|it| kib_per_second(&output, &format!("{it}{index}")));
        Some([image?, linux?].map(|rate| rate / row.workload.unit_kib))
    });
    rates.collect::<Option<_>>().ok_or_else(|| built_in::no_result("fio", &output))
}

/// A job's rate in version 3 of fio's terse output. An error or a rate of zero is no result.
fn kib_per_second(output: &str, job: &str) -> Option<f64> {
    const NAME: usize = 2;
    const ERROR: usize = 4;
    const READ_RATE: usize = 6;
    const WRITE_RATE: usize = 47;
    let mut lines = output.lines().map(|line| line.split(';').collect::<Vec<_>>());
    let fields = lines.find(|fields| fields[0] == "3" && fields.get(NAME) == Some(&job))?;
    let number = |index: usize| fields.get(index)?.parse::<f64>().ok();
    let rate = number(READ_RATE)? + number(WRITE_RATE)?;
    (number(ERROR)? == 0.0 && rate > 0.0).then_some(rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_failed_or_moved_nothing_has_no_rate() {
        let line = |job, error, read, write| {
            format!("3;fio-3.39;{job};0;{error};9;{read};{}9;{write};9\n", "7;".repeat(39))
        };
        let lines =
            [line("a", 0, 40, 0), line("b", 0, 0, 50), line("c", 5, 9, 0), line("d", 0, 0, 0)];
        let rates = ["a", "b", "c", "d", "e"].map(|job| kib_per_second(&lines.concat(), job));
        assert_eq!(rates, [Some(40.0), Some(50.0), None, None, None]);
    }
}
