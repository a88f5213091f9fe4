//! The image beside Linux, both under QEMU on one fabric.

mod cases;
mod kv;
mod rig;
mod verbs;
mod workloads;

pub(super) use cases::{Case, cases};
use rig::{Rig, Sample};

use super::report::{Detail, Report, Row, Summary};
use super::{Plan, turns};
use crate::error::Result;
use crate::progress::Progress;
use crate::session::{Host, Options, Session};
use crate::stdio::note;

/// The part of each side's CPU time that the cards' models and the fabric took.
const MODEL_SHARES: [Detail; 2] = [
    Detail { key: "model_percent", heading: "model %" },
    Detail { key: "other_model_percent", heading: "other's model %" },
];

const WARM_UP_SECONDS: u32 = 1;

pub(super) fn measure(
    host: &Host,
    cases: &[&Case],
    plan: &Plan,
    report: &mut Report,
) -> Result<()> {
    // Cases with the same link follow each other, because a change of link takes seconds.
    let mut order: Vec<_> = cases.iter().copied().enumerate().collect();
    order.sort_by_key(|(_, case)| (case.workload.rank(), case.link));

    let mut members: Vec<_> = cases.iter().flat_map(|case| case.members(plan)).collect();
    members.sort();
    members.dedup();
    // Every link is tried before anything boots, so that a bad setting is named at once.
    let scenarios = order.iter().map(|(_, case)| rig::scenario(&members, case.link, plan));
    let scenario = scenarios.collect::<Result<Vec<_>>>()?.swap_remove(0);

    note(format_args!("booting {} guests", members.len()));
    let mut rows = Session::run(host, &scenario, Options::default(), |session| {
        let mut rig = Rig::new(session, &members, order[0].1.link, plan);
        report.conditions.linux = rig.linux_release()?;
        let mut rows = Vec::new();
        for (done, (place, case)) in order.iter().enumerate() {
            let activity = format!("[{}/{}] {}", done + 1, order.len(), case.name);
            let own = measure_case(&mut rig, case, plan, &activity)?;
            note(format_args!("{activity}: {}", own[0]));
            rows.extend(own.into_iter().map(|row| (*place, row)));
        }
        Ok(rows)
    })?;
    rows.sort_by_key(|(place, _)| *place);
    rows.into_iter().for_each(|(place, row)| report.table(cases[place].heading).rows.push(row));
    Ok(())
}

fn measure_case(rig: &mut Rig, case: &Case, plan: &Plan, activity: &str) -> Result<Vec<Row>> {
    let (pairs, workload) = (case.pairs(plan), &case.workload);
    let progress = Progress::start(activity, plan.runs as usize + 1);
    rig.set_link(&case.members(plan), case.link)?;
    for pair in pairs.into_iter().flatten() {
        workload.prepare(rig, pair)?;
        // Not counted: it sets up the path, and has QEMU translate the guests' code. A single run is
        // only a trial, and gets none.
        if plan.runs > 1 && workload.needs_warm_up() && rig.is_first_use(pair, workload.unit()) {
            workload.run(rig, pair, WARM_UP_SECONDS, 0)?;
        }
    }
    progress.advance();

    // A sweep has many points, and its shape matters more than any one of them.
    let length = if case.heading.axis.is_some() { plan.length / 2 } else { plan.length };
    let seconds = length.as_secs_f64().ceil() as u32;
    let mut samples: [Vec<Sample>; 2] = Default::default();
    let (mut run, began) = (0, std::time::Instant::now());
    while plan.wants_more(run, began.elapsed(), &rows(case, &samples)) {
        for side in turns(run) {
            let sample = pairs[side].map(|pair| workload.run(rig, pair, seconds, run));
            samples[side].extend(sample.transpose()?);
        }
        progress.advance();
        run += 1;
    }
    Ok(rows(case, &samples))
}

fn rows(case: &Case, samples: &[Vec<Sample>; 2]) -> Vec<Row> {
    let shares = MODEL_SHARES.into_iter().zip(samples).filter_map(|(detail, samples)| {
        Some((detail, Summary::of(samples.iter().filter_map(|it| it.model_percent))?.median))
    });
    let runs = |figure: &dyn Fn(&Sample) -> f64| {
        samples.each_ref().map(|side| side.iter().map(figure).collect())
    };
    let (name, title, unit) = (case.name.clone(), case.title.clone(), case.workload.unit());
    let own = Row {
        name,
        title,
        unit,
        target: case.target,
        details: shares.collect(),
        runs: runs(&|it| it.value),
    };
    let further = case.workload.further().iter().enumerate().map(|(index, further)| Row {
        name: format!("{}-{}", case.name, further.name),
        title: format!("  {}", further.title),
        unit,
        target: case
            .further_target
            .filter(|(name, _)| *name == further.name)
            .map(|(_, target)| target),
        details: Vec::new(),
        runs: runs(&|it| it.further[index]),
    });
    [own].into_iter().chain(further).collect()
}
