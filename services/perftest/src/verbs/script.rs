//! The steps of a test after its opening, in the stock programs' order. Both sides take the same.

use core::iter::repeat_n;

use super::plan::{Managed, Plan, Verb};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Swaps the keys of a lane. After the first time, that is a way to wait for the peer.
    Keys(usize),
    /// Swaps keys that are all zeros, before and after the connection manager makes the lanes.
    BeforeConnecting,
    Connect,
    AfterConnecting,
    /// The test itself, with messages of this size.
    Run(u32),
    /// Swaps the figures.
    Report,
    /// Shows what is known of the last run.
    Show,
}

pub(crate) fn steps(plan: Plan, mtu_bytes: u32) -> impl Iterator<Item = Step> {
    let only = |is_taken: bool, step| repeat_n(step, is_taken.into());
    let wait = move |does: bool| only(does, Step::Keys(0));
    let lanes = || (0..plan.queue_pairs.into()).map(Step::Keys);
    let (is_send, is_bandwidth) = (plan.verb == Verb::Send, !plan.is_latency);
    let connecting = [Step::BeforeConnecting, Step::Connect, Step::AfterConnecting];
    let set_up = (connecting.into_iter().filter(move |_| plan.managed == Managed::All))
        .chain(wait(plan.is_latency && !is_send))
        .chain(lanes())
        .chain(wait(is_send))
        .chain(lanes())
        .chain(wait(!is_send));
    let (is_sweep, is_paired) = (plan.bytes.is_none(), plan.is_heard() || plan.is_duplex);
    let rounds = plan.sizes(mtu_bytes).flat_map(move |bytes| {
        wait(is_paired)
            .chain([Step::Run(bytes)])
            .chain(wait(is_sweep && is_bandwidth && is_paired && !is_send))
            .chain(only(plan.has_reports(), Step::Report))
            .chain([Step::Show])
            .chain(wait(is_sweep && is_bandwidth && is_send))
    });
    // The other side sleeps through such a test, and learns of its end only now.
    let late_report = [Step::Keys(0), Step::Report, Step::Show];
    let has_farewell = !(plan.is_latency && plan.verb == Verb::Write);
    set_up
        .chain(rounds)
        .chain(late_report.into_iter().filter(move |_| plan.is_one_sided_stream()))
        .chain(wait(has_farewell))
}
