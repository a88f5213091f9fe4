//! The cycles of the real driver and stack on the host's CPU, beside the floor.

use std::time::{Duration, Instant};

use bareib_native::{CycleClock, Slice, Stream};

use super::link::Link;
use super::report::{Detail, Heading, Report, Row, Summary, Target};
use super::{Plan, native_disk};
use crate::error::{Cannot, Error, Result};
use crate::interrupt;
use crate::progress::Progress;

const HEADING: Heading =
    Heading { title: "Native, one TCP stream", sides: ["node", "floor"], axis: None };
const PER_PACKET: Detail = Detail { key: "cycles_per_packet", heading: "cycles/packet" };
const ESTIMATE: Detail = Detail { key: "estimated_gbits", heading: "est. Gbit/s" };
const MODEL_SHARE: Detail = Detail { key: "model_percent", heading: "model %" };

/// Nodes are built on the stack.
const STACK_BYTES: usize = 32 << 20;

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) link: Link,
    subject: Subject,
}

enum Subject {
    /// With the most floors that a byte may cost.
    Stream(f64),
    NvmeRdma,
    NvmeTcp,
}

pub(super) const CASES: [Case; 4] = [
    Case { name: "native-connected", link: Link::CONNECTED, subject: Subject::Stream(1.4) },
    Case { name: "native-datagram", link: Link::DATAGRAM, subject: Subject::Stream(1.4) },
    Case { name: "native-nvme-rdma", link: Link::CONNECTED, subject: Subject::NvmeRdma },
    Case { name: "native-nvme-tcp", link: Link::CONNECTED, subject: Subject::NvmeTcp },
];

type Cycles = fn(&Slice) -> u64;
const DIRECTIONS: [(&str, Cycles); 3] = [
    ("send", |slice| slice.sender_cycles),
    ("receive", |slice| slice.receiver_cycles),
    ("copy-out", |slice| slice.copying_receiver_cycles),
];

pub(super) fn measure(cases: &[&Case], plan: &Plan, report: &mut Report) -> Result<()> {
    let clock = CycleClock::start();
    let mut one = |case: &Case| match case.subject {
        Subject::Stream(bound) => measure_stream(case, bound, (plan, &clock), report),
        Subject::NvmeRdma => native_disk::measure_rdma(case, plan, report),
        Subject::NvmeTcp => native_disk::measure_tcp(case, plan, report),
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let all = || cases.iter().try_for_each(|case| one(case));
        let thread = thread.spawn_scoped(scope, all).cannot("start a thread")?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn measure_stream(
    case: &Case,
    bound: f64,
    (plan, clock): (&Plan, &CycleClock),
    report: &mut Report,
) -> Result<()> {
    let mut stream = Stream::start(&[&plan.settings, &case.link.settings()]).map_err(failed)?;
    let to_rows = |runs: &[Vec<Slice>]| {
        Vec::from(DIRECTIONS.map(|direction| row((case, bound), direction, runs, clock.hertz())))
    };
    let rows = rows(case.name, plan, || stream.slice(), to_rows)?;
    let table = report.table(HEADING);
    table.rows.extend(rows);
    table.notes = vec![
        "The floor is one copy and one checksum. The card's model is counted apart.".into(),
        format!(
            "Gbit/s is an estimate for one core at {:.2} GHz, if card, link and bus were no limit.",
            clock.hertz() / 1e9
        ),
    ];
    Ok(())
}

pub(super) fn failed(error: bareib_native::Error) -> Error {
    match error {
        bareib_native::Error::Start(_) => Error::Setup(error.to_string()),
        _ => Error::Failed(error.to_string()),
    }
}

/// Makes runs of at least one slice each, and has `to_rows` turn them into rows.
pub(super) fn rows<S>(
    name: &str,
    plan: &Plan,
    mut next_slice: impl FnMut() -> std::result::Result<S, bareib_native::Error>,
    to_rows: impl Fn(&[Vec<S>]) -> Vec<Row>,
) -> Result<Vec<Row>> {
    let progress = Progress::start(name, plan.runs as usize);
    // Hundreds of slices fit in far less time than a guest needs for a steady figure.
    let length: Duration = plan.length / 4;
    let (mut runs, mut rows, began) = (Vec::new(), Vec::new(), Instant::now());
    while plan.wants_more(runs.len() as u32, began.elapsed(), &rows) {
        let (start, mut slices) = (Instant::now(), Vec::new());
        while slices.is_empty() || start.elapsed() < length {
            interrupt::check()?;
            slices.push(next_slice().map_err(failed)?);
        }
        progress.advance();
        runs.push(slices);
        rows = to_rows(&runs);
    }
    Ok(rows)
}

pub(super) fn median<S>(slices: &[S], figure: &dyn Fn(&S) -> f64) -> f64 {
    Summary::of(slices.iter().map(figure)).expect("a run has a slice").median
}

fn row(
    (case, bound): (&Case, f64),
    (direction, cycles): (&str, Cycles),
    runs: &[Vec<Slice>],
    hertz: f64,
) -> Row {
    let per_byte = |slice: &Slice| cycles(slice) as f64 / slice.bytes as f64;
    // The better of the two ways counts.
    let floor =
        |run: &Vec<Slice>| median(run, &|it| it.floors[0]).min(median(run, &|it| it.floors[1]));
    let model_share = |slice: &Slice| {
        let all = slice.model_cycles + slice.sender_cycles + slice.receiver_cycles;
        100.0 * slice.model_cycles as f64 / all as f64
    };
    let all = runs.concat();
    Row {
        name: format!("{}-{direction}", case.name),
        title: format!("{direction}, {}", case.link),
        unit: "cycles/byte",
        runs: [
            runs.iter().map(|run| median(run, &per_byte)).collect(),
            runs.iter().map(floor).collect(),
        ],
        target: Some(Target::AtMost(bound)),
        details: vec![
            (PER_PACKET, median(&all, &|slice| cycles(slice) as f64 / slice.packets as f64)),
            (ESTIMATE, 8.0 * hertz / median(&all, &per_byte) / 1e9),
            (MODEL_SHARE, median(&all, &model_share)),
        ],
    }
}
