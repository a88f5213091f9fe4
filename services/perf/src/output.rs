//! Where a client's figures go: into a table, or with `--json` into one document.
//!
//! The document has the names that stock iperf3 uses, so that its readers can take it.

use core::fmt::{self, Write};
use core::ops::Range;

use crate::Error;
use crate::figures::{Datagrams, Reception, Transfer};
use crate::options::Options;
use crate::plan::{Direction, Plan};
use crate::report::{self, Label};
use crate::statistics::ratio;

/// How far a client's output has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Text,
    Json { has_intervals: bool },
}

/// What is written to it as text is left out of a document.
pub(crate) struct Output<'a> {
    pub(crate) form: &'a mut Form,
    pub(crate) sink: &'a mut dyn Write,
}

impl Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if *self.form == Form::Text { self.sink.write_str(text) } else { Ok(()) }
    }
}

impl Output<'_> {
    pub(crate) fn start(&mut self, options: &Options) {
        let (host, port, plan) = (options.server.ip(), options.server.port(), options.plan);
        _ = writeln!(self, "Connecting to host {host}, port {port}");
        self.json(format_args!(
            "{{\"start\":{{\"connecting_to\":{{\"host\":\"{host}\",\"port\":{port}}},\n\
             \"test_start\":{{\"protocol\":\"{}\",\"num_streams\":{},\"blksize\":{},\
             \"duration\":{},\"bytes\":{},\"reverse\":{},\"bidir\":{},\"target_bitrate\":{}}}}},\n\
             \"intervals\":[\n",
            if plan.udp { "UDP" } else { "TCP" },
            plan.parallel,
            plan.message_bytes,
            options.asked_seconds(),
            plan.total_bytes().unwrap_or(0),
            u8::from(plan.direction == Direction::FromServer),
            u8::from(plan.direction == Direction::Both),
            plan.bits_per_second,
        ));
    }

    /// What each direction has moved since the last time.
    pub(crate) fn interval(&mut self, plan: &Plan, added: [Transfer; 2]) {
        for (group, transfer) in plan.groups().zip(added) {
            transfer.print(self, Label::new(plan, group), "");
        }
        self.interval_members(fmt::from_fn(|f| {
            for ((group, transfer), (comma, suffix)) in plan.groups().zip(added).zip(GROUPS) {
                write!(f, "{comma}\"sum{suffix}\":{}", object(transfer, plan.sends(group.start)))?;
            }
            Ok(())
        }));
    }

    /// Adds an interval with these members to a document.
    pub(crate) fn interval_members(&mut self, members: impl fmt::Display) {
        if let Form::Json { has_intervals } = self.form {
            let comma = if core::mem::replace(has_intervals, true) { "," } else { "" };
            self.json(format_args!("{comma}{{{members}}}\n"));
        }
    }

    /// Each stream as both ends saw it, and each direction's sum.
    pub(crate) fn summary(
        &mut self,
        plan: &Plan,
        own: impl Fn(usize) -> Transfer,
        peer_s: impl Fn(usize) -> Transfer,
    ) {
        report::summarise(plan, &own, &peer_s, self);
        self.summary_members(plan, own, peer_s);
    }

    /// The same for TCP under iperf2, where only this end reports. Both ends' figures would be the
    /// same, because only acknowledged bytes count.
    pub(crate) fn own_summary(&mut self, plan: &Plan, own: impl Fn(usize) -> Transfer) {
        for streams in plan.groups().flat_map(report::each_and_all) {
            Transfer::sum(streams.clone().map(&own)).print(self, Label::new(plan, streams), "");
        }
        self.summary_members(plan, &own, |index| Transfer { retransmits: None, ..own(index) });
    }

    /// Ends a document with these results.
    pub(crate) fn end_members(&mut self, members: impl fmt::Display) {
        self.json(format_args!("],\n\"end\":{{{members}}}}}\n"));
        *self.form = Form::Text;
    }

    /// Ends a document with the cause of a failure, unless it has its results. Returns whether it did.
    pub(crate) fn failure(&mut self, error: Error) -> bool {
        self.json(format_args!("],\n\"end\":{{}},\"error\":\"{error}\"}}\n"));
        core::mem::replace(self.form, Form::Text) != Form::Text
    }

    fn summary_members(
        &mut self,
        plan: &Plan,
        own: impl Fn(usize) -> Transfer,
        peer_s: impl Fn(usize) -> Transfer,
    ) {
        let ends = |streams: Range<usize>| {
            let sends = plan.sends(streams.start);
            report::ends(plan, streams, &own, &peer_s).map(|transfer| object(transfer, sends))
        };
        self.end_members(fmt::from_fn(|f| {
            f.write_str("\"streams\":[")?;
            for index in 0..plan.streams() {
                let ([sent, received], comma) = (ends(index..index + 1), GROUPS[index.min(1)].0);
                write!(f, "{comma}\n{{\"sender\":{sent},\"receiver\":{received}}}")?;
            }
            f.write_char(']')?;
            for (group, (_, suffix)) in plan.groups().zip(GROUPS) {
                let [sent, received] = ends(group);
                write!(f, ",\n\"sum_sent{suffix}\":{sent},\n\"sum_received{suffix}\":{received}")?;
                if plan.udp {
                    write!(f, ",\n\"sum{suffix}\":{received}")?;
                }
            }
            Ok(())
        }));
    }

    fn json(&mut self, text: fmt::Arguments<'_>) {
        if *self.form != Form::Text {
            _ = self.sink.write_fmt(text);
        }
    }
}

/// What comes before each direction's member, and after its name.
const GROUPS: [(&str, &str); 2] = [("", ""), (",", "_bidir_reverse")];

/// `is_sender` says whether the client sent it.
fn object(transfer: Transfer, is_sender: bool) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let Transfer { from, to, bytes, datagrams, retransmits } = transfer;
        let [start, end, seconds] = [from, to, transfer.time()].map(|time| time.as_secs_f64());
        write!(f, r#"{{"start":{start:.6},"end":{end:.6},"seconds":{seconds:.6},"#)?;
        let rate = ratio(bytes as f64 * 8.0, seconds);
        write!(f, r#""bytes":{bytes},"bits_per_second":{rate:.1},"#)?;
        retransmits.iter().try_for_each(|count| write!(f, r#""retransmits":{count},"#))?;
        match datagrams {
            Datagrams::None => {}
            Datagrams::Sent(count) => write!(f, r#""packets":{count},"#)?,
            Datagrams::Received(Reception { expected, lost, jitter, .. }) => {
                let percent = ratio(lost as f64 * 100.0, expected as f64);
                write!(f, r#""packets":{expected},"lost_packets":{lost},"#)?;
                let millis = jitter.as_secs_f64() * 1e3;
                write!(f, r#""lost_percent":{percent:.4},"jitter_ms":{millis:.6},"#)?;
            }
        }
        write!(f, r#""sender":{is_sender}}}"#)
    })
}
