//! The image beside Linux's LIO, nvmet and nbdkit, as one stock Linux client sees them through fio.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::time::Duration;

use super::report::{self, Detail, Heading, Report, Summary, Target};
use super::selection::begins;
use super::{Arguments, Plan, toml_string, turns};
use crate::commands::{built_in, measure};
use crate::error::{Cannot, Error, Result};
use crate::host::process::{memory_file, path_of};
use crate::progress::Progress;
use crate::scenario::{Action, Command, Scenario, Step};
use crate::session::{Host, Options, Session};
use crate::stdio::note;
use crate::text::unknown;

const IMAGE: usize = 0;
const LINUX: usize = 1;
const CLIENT: usize = 2;

/// What a step may take beyond the time that its jobs are told to run for.
const SPARE_TIME: Duration = Duration::from_secs(180);

/// Enough for QEMU to translate the guests' code. Shorter runs are only a trial, and get none.
const WARM_UP: Duration = Duration::from_millis(500);

/// Each protocol and its servers. The client has `/dev/PROTOCOL-SERVER` for both `SERVERS`.
const PROTOCOLS: [Protocol; 5] = [
    Protocol::new("iscsi", "iSCSI", "LIO", None),
    Protocol::new("iser", "iSER", "LIO", Some(Target::AtLeast(1.0))),
    Protocol::new("nbd", "NBD", "nbdkit", None),
    Protocol::new("nvme-rdma", "NVMe over RDMA", "nvmet", Some(Target::Above(1.0))),
    Protocol::new("nvme-tcp", "NVMe over TCP", "nvmet", Some(Target::Above(1.0))),
];
const QUICK_PROTOCOLS: [&str; 2] = ["iscsi", "nbd"];
const SERVERS: [&str; 2] = ["image", "linux"];

const CPU: Heading = Heading { title: "Server CPU", sides: ["image", "Linux"], axis: None };
const CPU_TARGET: Target = Target::AtMost(0.25);
const CPU_DETAILS: [Detail; 2] = [
    Detail { key: "image_cpu_us", heading: "image CPU us" },
    Detail { key: "linux_cpu_us", heading: "Linux CPU us" },
];
/// What fio prints as each job starts.
const MARK: &str = "next-job";

#[derive(Clone, Copy)]
pub(super) struct Protocol {
    name: &'static str,
    heading: Heading,
    /// For the ratio of each row's rates.
    target: Option<Target>,
}

impl Protocol {
    const fn new(
        name: &'static str,
        title: &'static str,
        rival: &'static str,
        target: Option<Target>,
    ) -> Self {
        Self { name, heading: Heading { title, sides: ["image", rival], axis: None }, target }
    }
}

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

/// One line of a table, and the runs so far of each of the `SERVERS`.
struct Row {
    protocol: Protocol,
    workload: &'static Workload,
    rates: [Vec<f64>; 2],
    /// The server's CPU time for each request, in microseconds.
    costs: [Vec<f64>; 2],
}

/// The protocols that the options ask for: at least one.
pub(super) fn protocols(arguments: &Arguments) -> Result<Vec<Protocol>> {
    let names = PROTOCOLS.map(|protocol| protocol.name);
    let words: Vec<_> = arguments.only.iter().map(|word| word.trim().to_lowercase()).collect();
    if let Some(word) = words.iter().find(|word| !names.iter().any(|name| begins(name, word))) {
        return Err(Error::Setup(unknown("protocol", word, &names)));
    }
    let is_wanted = |protocol: &Protocol| match words.is_empty() {
        true => !arguments.quick || QUICK_PROTOCOLS.contains(&protocol.name),
        false => words.iter().any(|word| begins(protocol.name, word)),
    };
    Ok(PROTOCOLS.into_iter().filter(is_wanted).collect())
}

pub(super) fn measure(
    host: &Host,
    protocols: &[Protocol],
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

    let mut cpu_rows = Vec::new();
    for Row { protocol, workload, rates, costs } in rows {
        let Workload { title, pattern, depth, unit, .. } = *workload;
        let name = format!("{}-{pattern}-{depth}", protocol.name);
        let medians = costs.iter().filter_map(|runs| Summary::of(runs.iter().copied()));
        report.table(protocol.heading).rows.push(report::Row {
            name: name.clone(),
            title: title.to_owned(),
            unit,
            runs: rates,
            target: protocol.target,
            details: CPU_DETAILS.into_iter().zip(medians.map(|it| it.median)).collect(),
        });
        cpu_rows.extend((depth == 32).then(|| report::Row {
            name: format!("{name}-cpu"),
            title: format!("{}, {title}", protocol.heading.title),
            unit: "us",
            runs: costs,
            target: Some(CPU_TARGET),
            details: Vec::new(),
        }));
    }
    report.table(CPU).rows = cpu_rows;
    report.table(CPU).notes.extend([
        "CPU time is that of the server's emulated CPU, for each request.".into(),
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
    // As Linux's servers do. `attach.sh` checks that the client sees it so on every disk.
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

fn measure_rows(session: &mut Session, protocols: &[Protocol], plan: &Plan) -> Result<Vec<Row>> {
    let names = protocols.iter().map(|protocol| protocol.name).collect::<Vec<_>>().join(" ");
    for (node, script) in
        [(LINUX, include_str!("linux-targets.sh")), (CLIENT, include_str!("attach.sh"))]
    {
        built_in::run(session, node, &format!("protocols='{names}'\n{script}"), SPARE_TIME)?;
    }
    let rows = protocols.iter().flat_map(|&protocol| {
        WORKLOADS.iter().map(move |workload| Row {
            protocol,
            workload,
            rates: Default::default(),
            costs: Default::default(),
        })
    });
    let mut rows: Vec<_> = rows.collect();

    let progress = Progress::start("storage: measuring", plan.runs as usize + 1);
    if plan.length >= WARM_UP {
        round(session, &rows, &Vec::from_iter(0..rows.len()), 0, WARM_UP)?;
    }
    progress.advance();
    for number in 0.. {
        let wants_more = |row: &Row| {
            let rates = report::Row {
                runs: row.rates.clone(),
                target: row.protocol.target,
                ..Default::default()
            };
            plan.wants_more(number, 2 * number * plan.length, &[rates])
        };
        let wanted: Vec<_> = (0..rows.len()).filter(|&row| wants_more(&rows[row])).collect();
        if wanted.is_empty() {
            break;
        }
        for Job { row, server, kib, kib_per_second, cpu_time } in
            round(session, &rows, &wanted, number, plan.length)?
        {
            let Row { workload, rates, costs, .. } = &mut rows[row];
            rates[server].push(kib_per_second / workload.unit_kib);
            costs[server]
                .push(1e6 * cpu_time.as_secs_f64() * f64::from(workload.request_kib) / kib);
        }
        progress.advance();
    }
    Ok(rows)
}

/// One run of a row on one of the `SERVERS`.
struct Job {
    row: usize,
    server: usize,
    kib: f64,
    kib_per_second: f64,
    cpu_time: Duration,
}

/// Measures each wanted row once on each server. One fio does it all, because fio is slow to start.
fn round(
    session: &mut Session,
    rows: &[Row],
    wanted: &[usize],
    number: u32,
    length: Duration,
) -> Result<Vec<Job>> {
    // A write counts once it is flushed, or a server's page cache would pass for its drive. The
    // seed changes, or that cache would already hold what is read.
    let mut command = format!(
        "fio 3>&1 --output-format=terse --thread --ioengine=libaio --direct=1 --gtod_reduce=1 \
         --norandommap --randseed={} --end_fsync=1 --time_based --runtime={}ms \
         --exec_prerun='echo {MARK} >&3; :'",
        number + 1 + length.as_millis() as u32,
        length.as_millis()
    );
    let order = Vec::from_iter(wanted.iter().flat_map(|&row| turns(number).map(|it| (row, it))));
    for (index, &(row, server)) in order.iter().enumerate() {
        let Workload { pattern, request_kib, depth, .. } = rows[row].workload;
        let _ = write!(
            command,
            " --name=job{index} --stonewall --filename=/dev/{}-{} --rw={pattern} \
             --bs={request_kib}k --iodepth={depth}",
            rows[row].protocol.name, SERVERS[server]
        );
    }
    let timeout = length * order.len() as u32 + SPARE_TIME;
    let step = Step { line: None, action: Action::Run(Command::new(CLIENT, &command)), timeout };
    let meters = [IMAGE, LINUX].map(|node| session.processor_meter(node));
    let (read, mut readings) = (|| Ok([meters[0]()?, meters[1]()?]), Vec::new());
    let output = session.step(&step, &mut |lines| {
        readings.extend(String::from_utf8_lossy(lines).matches(MARK).map(|_| read()));
    })?;
    let readings = readings.into_iter().chain([read()]).collect::<Result<Vec<_>>>()?;
    let jobs = order.into_iter().enumerate().map(|(index, (row, server))| {
        let [kib, kib_per_second] = moved(&output, &format!("job{index}"))?;
        let cpu_time = readings.get(index + 1)?[server].saturating_sub(readings[index][server]);
        Some(Job { row, server, kib, kib_per_second, cpu_time })
    });
    jobs.collect::<Option<_>>().ok_or_else(|| built_in::no_result("fio", &output))
}

/// A job's KiB and its rate, in version 3 of fio's terse output. An error or a rate of zero is no result.
fn moved(output: &str, job: &str) -> Option<[f64; 2]> {
    const NAME: usize = 2;
    const ERROR: usize = 4;
    /// The rate follows each.
    const READ_KIB: usize = 5;
    const WRITTEN_KIB: usize = 46;
    let mut lines = output.lines().map(|line| line.split(';').collect::<Vec<_>>());
    let fields = lines.find(|fields| fields[0] == "3" && fields.get(NAME) == Some(&job))?;
    let number = |index: usize| fields.get(index)?.parse::<f64>().ok();
    let both = |offset| Some(number(READ_KIB + offset)? + number(WRITTEN_KIB + offset)?);
    let (kib, rate) = (both(0)?, both(1)?);
    (number(ERROR)? == 0.0 && rate > 0.0).then_some([kib, rate])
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
        let rates = ["a", "b", "c", "d", "e"].map(|job| moved(&lines.concat(), job));
        assert_eq!(rates, [Some([18.0, 40.0]), Some([18.0, 50.0]), None, None, None]);
    }
}
