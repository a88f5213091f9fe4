//! The body of `/metrics`, in version 0.0.4 of Prometheus's text format.

use core::fmt::{self, Display, Formatter, Write, from_fn};

use crate::Source;
use crate::source::Snapshot;
use crate::text::{escaped, write_joined};

type Label<'a> = (&'static str, &'a dyn Display);

pub(crate) fn write(out: &mut impl Write, snapshot: &Snapshot<'_, impl Source>) -> fmt::Result {
    let node = snapshot.node;
    let card = from_fn(|f| node.card().map_or(Ok(()), |card| card.fmt(f)));
    let identity: [Label<'_>; _] = [
        ("name", &node.name().unwrap_or_default()),
        ("version", &node.version()),
        ("card", &card),
        ("mode", &node.mode()),
    ];
    gauge(out, "info", "What this node is. Always 1.", &identity, 1)?;
    gauge(out, "uptime_seconds", "Time since boot.", &[], snapshot.uptime_seconds())?;

    // Why a link is down is left out: no scrape gets through then, and the wording may change.
    let link = node.link().ok();
    gauge(out, "link_up", "Whether IP packets can flow.", &[], u8::from(link.is_some()))?;
    if let Some(up) = link {
        let pkey = format_args!("{:#06x}", up.pkey.0);
        let place: [Label<'_>; _] = [("port", &up.port), ("lid", &up.lid.0), ("pkey", &pkey)];
        gauge(out, "link_info", "Where the link is on its subnet. Always 1.", &place, 1)?;
        let help = "The largest IP packet that fits a datagram.";
        gauge(out, "link_datagram_mtu_bytes", help, &[], up.datagram_mtu)?;
    }

    for each in snapshot.gauges() {
        gauge(out, each.name, each.description, &[], each.value)?;
    }
    for each in snapshot.counters() {
        let name = format_args!("{}_total", each.name);
        metric(out, "counter", name, each.description, &[], each.value)?;
    }
    Ok(())
}

fn gauge(
    out: &mut impl Write,
    name: &str,
    help: &str,
    labels: &[Label<'_>],
    value: impl Display,
) -> fmt::Result {
    metric(out, "gauge", name, help, labels, value)
}

fn metric(
    out: &mut impl Write,
    kind: &str,
    name: impl Display,
    help: &str,
    labels: &[Label<'_>],
    value: impl Display,
) -> fmt::Result {
    writeln!(out, "# HELP bareib_{name} {}", escaped(help, escape_help))?;
    write!(out, "# TYPE bareib_{name} {kind}\nbareib_{name}")?;
    if !labels.is_empty() {
        let pairs = labels.iter().map(|(label, text)| {
            from_fn(move |f| write!(f, "{label}=\"{}\"", escaped(text, escape_label)))
        });
        out.write_char('{')?;
        write_joined(out, ',', pairs)?;
        out.write_char('}')?;
    }
    writeln!(out, " {value}")
}

fn escape_help(character: char, f: &mut Formatter<'_>) -> fmt::Result {
    match character {
        '\\' => f.write_str(r"\\"),
        '\n' => f.write_str(r"\n"),
        _ => f.write_char(character),
    }
}

fn escape_label(character: char, f: &mut Formatter<'_>) -> fmt::Result {
    match character {
        '"' => f.write_str("\\\""),
        _ => escape_help(character, f),
    }
}
