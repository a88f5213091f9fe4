//! The cycles of a whole node for each NVMe request, on the host's CPU.

use bareib_native::{Disk, DiskSlice, Load};

use super::Plan;
use super::native::{Case, failed, median, rows};
use super::report::{Detail, Heading, Report, Row, Target};
use crate::error::Result;

const RDMA: Heading =
    Heading { title: "Native, NVMe over RDMA", sides: ["node", "budget"], axis: None };
const TCP: Heading =
    Heading { title: "Native, NVMe over TCP", sides: ["node", "floor"], axis: None };
const PER_REQUEST: Detail = Detail { key: "cycles_per_request", heading: "cycles/request" };
const ACCESSES: Detail = Detail { key: "register_accesses", heading: "registers/request" };

/// The most cycles for a small read, and the most floors for a byte over TCP.
const BUDGET_CYCLES: f64 = 1500.0;
const MOST_FLOORS: f64 = 1.5;
const DIRECTIONS: [(&str, bool); 2] = [("read", false), ("write", true)];

pub(super) fn measure_rdma(case: &Case, plan: &Plan, report: &mut Report) -> Result<()> {
    for (direction, is_write) in DIRECTIONS {
        let budget = if is_write { Vec::new() } else { vec![BUDGET_CYCLES] };
        let rows = run(case, plan, Load { is_rdma: true, is_write, bytes: 4 << 10 }, |runs| Row {
            name: format!("{}-{direction}", case.name),
            title: format!("4 KiB {direction}, depth {}", Load::DEPTH),
            unit: "cycles/request",
            runs: [runs.iter().map(|run| median(run, &|it| it.cycles)).collect(), budget.clone()],
            target: Some(Target::AtMost(1.0)),
            details: vec![(ACCESSES, median(&runs.concat(), &|it| it.register_accesses))],
        })?;
        report.table(RDMA).rows.extend(rows);
    }
    report.table(RDMA).notes =
        vec!["The drive's driver counts. Its model, and the card's, do not.".into()];
    Ok(())
}

pub(super) fn measure_tcp(case: &Case, plan: &Plan, report: &mut Report) -> Result<()> {
    for (direction, is_write) in DIRECTIONS {
        let load = Load { is_rdma: false, is_write, bytes: 128 << 10 };

        let per_byte = |run: &Vec<DiskSlice>| median(run, &|it| it.cycles) / load.bytes as f64;
        let floor = |run: &Vec<DiskSlice>| {
            median(run, &|it| it.floors[0]).min(median(run, &|it| it.floors[1]))
        };
        let rows = run(case, plan, load, |runs| Row {
            name: format!("{}-{direction}", case.name),
            title: format!("128 KiB {direction}, depth {}, {}", Load::DEPTH, case.link),
            unit: "cycles/byte",
            runs: [runs.iter().map(per_byte).collect(), runs.iter().map(floor).collect()],
            target: Some(Target::AtMost(MOST_FLOORS)),
            details: vec![(PER_REQUEST, median(&runs.concat(), &|it| it.cycles))],
        })?;
        report.table(TCP).rows.extend(rows);
    }
    Ok(())
}

fn run(
    case: &Case,
    plan: &Plan,
    load: Load,
    to_row: impl Fn(&[Vec<DiskSlice>]) -> Row,
) -> Result<Vec<Row>> {
    let mut disk = Disk::start(&format!("{}\n{}", plan.settings, case.link.settings()), load)
        .map_err(failed)?;
    rows(case.name, plan, || disk.slice(), |runs| vec![to_row(runs)])
}
