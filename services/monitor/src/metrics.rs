//! The body of `/metrics`, in version 0.0.4 of Prometheus's text format.

use core::fmt::{self, Display, Formatter, Write, from_fn};
use core::time::Duration;

use bareib_platform::DiskInfo;
use bareib_runtime::PortCondition;
use bareib_storage::{Export, Exports, LATENCY_BOUNDS, OperationStatistics};

use crate::Source;
use crate::source::Snapshot;
use crate::text::{escaped, write_joined};

pub(crate) type Label<'a> = (&'static str, &'a dyn Display);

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
    if node.ports().next().is_some() {
        write_ports(out, node)?;
    }

    for each in snapshot.gauges() {
        gauge(out, each.name, each.description, &[], each.value)?;
    }
    for each in snapshot.counters() {
        let name = format_args!("{}_total", each.name);
        describe(out, "counter", name, each.description)?;
        sample(out, name, &[], each.value)?;
    }
    node.status().map_or(Ok(()), |status| crate::appliance_metrics::write(out, status))?;
    if node.exports().is_empty() { Ok(()) } else { write_exports(out, node.exports()) }
}

fn write_ports(out: &mut impl Write, node: &impl Source) -> fmt::Result {
    describe(
        out,
        "gauge",
        "port_up",
        "Whether the port is active, and so is any link of its own.",
    )?;
    for (port, own) in node.ports() {
        let is_up = port.condition == PortCondition::Active && own.is_none_or(|link| link.is_ok());
        sample(out, "port_up", &[("port", &port.number)], u8::from(is_up))?;
    }
    describe(out, "gauge", "port_info", "The port's state. Always 1.")?;
    for (port, _) in node.ports() {
        sample(out, "port_info", &[("port", &port.number), ("state", &port.condition.name())], 1)?;
    }
    describe(out, "gauge", "port_rate_bytes_per_second", "The port's nominal rate, or 0.")?;
    for (port, _) in node.ports() {
        let bytes = port.rate.map_or(0, |rate| u64::from(rate.mbits()) * 1_000_000 / 8);
        sample(out, "port_rate_bytes_per_second", &[("port", &port.number)], bytes)?;
    }
    describe(
        out,
        "counter",
        "port_errors_total",
        "The port's error counters, as the card has them.",
    )?;
    for (port, _) in node.ports() {
        for (kind, count) in port.named_errors() {
            sample(out, "port_errors_total", &[("port", &port.number), ("kind", &kind)], count)?;
        }
    }
    Ok(())
}

/// A metric's type, name and help, and how to find its value in a `T`.
pub(crate) type Family<T, V> = (&'static str, &'static str, &'static str, fn(&T) -> V);

/// Printing floating point would cost the image 16 KiB.
enum Figure {
    Count(u64),
    Seconds(Duration),
}

impl Display for Figure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Count(count) => count.fmt(f),
            Self::Seconds(time) => {
                let (mut fraction, mut digits) = (time.subsec_nanos(), 9);
                write!(f, "{}", time.as_secs())?;
                while fraction != 0 && fraction.is_multiple_of(10) {
                    (fraction, digits) = (fraction / 10, digits - 1);
                }
                if fraction == 0 { Ok(()) } else { write!(f, ".{fraction:0digits$}") }
            }
        }
    }
}

fn write_exports(out: &mut impl Write, exports: Exports<'_>) -> fmt::Result {
    const OF_EXPORTS: [Family<Export, u64>; 5] = [
        ("gauge", "export_reserved", "Whether a client has reserved the export.", |it| {
            it.fence().reservation.is_some().into()
        }),
        ("gauge", "export_up", "Whether the export is served.", |it| {
            it.obstacle().is_none().into()
        }),
        ("gauge", "export_size_bytes", "The export's size, or 0.", |it| {
            it.disk().map_or(0, DiskInfo::bytes)
        }),
        ("gauge", "export_clients", "Sessions attached to the export.", |it| it.clients() as u64),
        (
            "counter",
            "export_refused_total",
            "Requests out of range, past a limit, or against ro.",
            |it| it.statistics().refused(),
        ),
    ];
    const OF_OPERATIONS: [Family<OperationStatistics, Figure>; 5] = [
        ("counter", "export_operations_total", "Block operations that have ended.", |it| {
            Figure::Count(it.count)
        }),
        ("counter", "export_errors_total", "Block operations that failed on the drive.", |it| {
            Figure::Count(it.errors)
        }),
        ("counter", "export_bytes_total", "The size of the operations that succeeded.", |it| {
            Figure::Count(it.bytes)
        }),
        (
            "counter",
            "export_latency_seconds_total",
            "The time that operations took, summed.",
            |it| Figure::Seconds(it.latency),
        ),
        ("gauge", "export_max_latency_seconds", "The longest operation since boot.", |it| {
            Figure::Seconds(it.max_latency)
        }),
    ];
    for (kind, name, help, value) in OF_EXPORTS {
        describe(out, kind, name, help)?;
        exports
            .iter()
            .try_for_each(|it| sample(out, name, &[("export", &it.name())], value(it)))?;
    }
    for (kind, name, help, value) in OF_OPERATIONS {
        describe(out, kind, name, help)?;
        for export in exports {
            for (operation, figures) in export.statistics().kinds() {
                sample(
                    out,
                    name,
                    &[("export", &export.name()), ("operation", &operation)],
                    value(&figures),
                )?;
            }
        }
    }
    write_histograms(out, exports)
}

fn write_histograms(out: &mut impl Write, exports: Exports<'_>) -> fmt::Result {
    const NAME: &str = "export_operation_duration_seconds";
    describe(out, "histogram", NAME, "How long reads, writes and flushes have taken.")?;
    for export in exports {
        for (operation, figures) in export.statistics().kinds().take(3) {
            let [name, operation]: [Label<'_>; 2] =
                [("export", &export.name()), ("operation", &operation)];
            let (bucket, mut so_far) = (format_args!("{NAME}_bucket"), 0);
            for (bound, count) in LATENCY_BOUNDS.into_iter().zip(figures.latencies) {
                so_far += count;
                sample(out, bucket, &[name, operation, ("le", &Figure::Seconds(bound))], so_far)?;
            }
            sample(out, bucket, &[name, operation, ("le", &"+Inf")], figures.count)?;
            sample(
                out,
                format_args!("{NAME}_sum"),
                &[name, operation],
                Figure::Seconds(figures.latency),
            )?;
            sample(out, format_args!("{NAME}_count"), &[name, operation], figures.count)?;
        }
    }
    Ok(())
}

pub(crate) fn gauge(
    out: &mut impl Write,
    name: &str,
    help: &str,
    labels: &[Label<'_>],
    value: impl Display,
) -> fmt::Result {
    describe(out, "gauge", name, help)?;
    sample(out, name, labels, value)
}

pub(crate) fn describe(
    out: &mut impl Write,
    kind: &str,
    name: impl Display,
    help: &str,
) -> fmt::Result {
    writeln!(out, "# HELP bareib_{name} {}", escaped(help, escape_help))?;
    writeln!(out, "# TYPE bareib_{name} {kind}")
}

pub(crate) fn sample(
    out: &mut impl Write,
    name: impl Display,
    labels: &[Label<'_>],
    value: impl Display,
) -> fmt::Result {
    write!(out, "bareib_{name}")?;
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
