//! The body of `/status.json`.

use core::fmt::{self, Display, Write, from_fn};

use bareib_platform::{Counter, DiskInfo};
use bareib_runtime::PortStatus;
use bareib_storage::{Export, OperationStatistics};

use crate::source::Snapshot;
use crate::text::{escaped, seconds, write_joined};
use crate::{LinkUp, Neighbour, Source};

/// A JSON object with fixed keys, whose values display as JSON.
macro_rules! object {
    ($first_key:ident: $first:expr $(, $key:ident: $value:expr)* $(,)?) => {
        from_fn(move |f| {
            write!(f, concat!("{{\"", stringify!($first_key), "\":{}"), $first)?;
            $(write!(f, concat!(",\"", stringify!($key), "\":{}"), $value)?;)*
            f.write_char('}')
        })
    };
}

pub(crate) fn write(out: &mut impl Write, snapshot: &Snapshot<'_, impl Source>) -> fmt::Result {
    let node = snapshot.node;
    let is_drop = |counter: &Counter| !counter.is_routine && counter.value > 0;
    let status = object! {
        name: nullable(node.name().map(string)),
        version: string(node.version()),
        uptime_seconds: snapshot.uptime_seconds(),
        card: nullable(node.card().map(string)),
        mode: string(node.mode()),
        link: link(&node.link()),
        ports: array(|| node.ports().map(|(status, own)| port(status, own))),
        addresses: array(|| node.addresses().map(|(ip, bits)| object! {
            ip: string(ip),
            prefix_length: bits,
        })),
        neighbours: array(|| node.neighbours().map(neighbour)),
        exports: array(|| node.exports().iter().map(export)),
        gauges: numbers(|| snapshot.gauges().map(|gauge| (gauge.name, gauge.value))),
        counters: numbers(|| snapshot.counters().map(|counter| (counter.name, counter.value))),
        drops: array(|| snapshot.counters().filter(is_drop).map(|counter| object! {
            name: string(counter.name),
            count: counter.value,
            description: string(counter.description),
        })),
    };
    writeln!(out, "{status}")
}

/// Every key is there in both states, so that readers need not test for it.
fn link(link: &Result<LinkUp, impl Display>) -> impl Display {
    let up = link.as_ref().ok();
    object! {
        up: up.is_some(),
        reason: nullable(link.as_ref().err().map(string)),
        port: nullable(up.map(|up| up.port)),
        lid: nullable(up.map(|up| up.lid.0)),
        pkey: nullable(up.map(|up| up.pkey.0)),
        link_address: nullable(up.map(|up| link_address(up.link_address))),
        datagram_mtu: nullable(up.map(|up| up.datagram_mtu)),
    }
}

fn port(port: PortStatus, own: Option<Result<LinkUp, impl Display>>) -> impl Display {
    let own = from_fn(move |f| nullable(own.as_ref().map(link)).fmt(f));
    object! {
        port: port.number,
        state: string(port.condition.name()),
        description: string(port),
        rate_mbits: nullable(port.rate.map(|rate| rate.mbits())),
        errors: numbers(|| port.named_errors().map(|(name, count)| (name, count.into()))),
        link: own,
    }
}

fn neighbour(neighbour: Neighbour) -> impl Display {
    object! {
        ip: string(neighbour.ip),
        state: string(neighbour.state),
        link_address: nullable(neighbour.link_address.map(link_address)),
        lid: nullable(neighbour.lid.map(|lid| lid.0)),
        connected: neighbour.connected,
        mtu: nullable(neighbour.mtu),
    }
}

fn export(export: &Export) -> impl Display {
    let operation = |(kind, it): (_, OperationStatistics)| {
        let figures = object! {
            count: it.count,
            errors: it.errors,
            bytes: it.bytes,
            seconds: seconds(it.latency),
            max_seconds: seconds(it.max_latency),
        };
        from_fn(move |f| write!(f, "{}:{figures}", string(kind)))
    };
    object! {
        name: string(export.name()),
        source: string(export.source()),
        up: export.obstacle().is_none(),
        reason: nullable(export.obstacle().map(string)),
        size_bytes: nullable(export.disk().map(DiskInfo::bytes)),
        block_bytes: nullable(export.disk().map(|disk| disk.block_bytes)),
        serial: nullable(export.identity().map(|identity| string(identity.serial()))),
        read_only: export.is_read_only(),
        volatile: export.is_volatile(),
        cache: string(export.cache()),
        write_protected: export.fence().is_write_protected,
        reservation: nullable(export.fence().reservation.as_ref().map(|it| string(&it.description))),
        via: string(export.via()),
        clients: export.clients(),
        refused: export.statistics().refused(),
        operations: enclosed('{', || export.statistics().kinds().map(operation), '}'),
    }
}

/// As `ip link` shows it.
fn link_address(bytes: [u8; 20]) -> impl Display {
    let hex = |byte: u8| from_fn(move |f| write!(f, "{byte:02x}"));
    string(from_fn(move |f| write_joined(f, ':', bytes.into_iter().map(hex))))
}

fn string(text: impl Display) -> impl Display {
    // Markup is escaped too, so the document stays harmless if someone pastes it into a page.
    let text = escaped(text, |character, f| match character {
        '"' | '\\' => write!(f, "\\{character}"),
        '\0'..' ' | '<' | '>' | '&' => write!(f, "\\u{:04x}", u32::from(character)),
        _ => f.write_char(character),
    });
    from_fn(move |f| write!(f, "\"{text}\""))
}

fn nullable(value: Option<impl Display>) -> impl Display {
    from_fn(move |f| match &value {
        Some(value) => value.fmt(f),
        None => f.write_str("null"),
    })
}

fn array<I: Iterator<Item: Display>>(items: impl Fn() -> I) -> impl Display {
    enclosed('[', items, ']')
}

/// An object with a number for each name.
fn numbers<I: Iterator<Item = (&'static str, u64)>>(pairs: impl Fn() -> I) -> impl Display {
    let member = |(name, value)| from_fn(move |f| write!(f, "{}:{value}", string(name)));
    enclosed('{', move || pairs().map(member), '}')
}

fn enclosed<I>(open: char, items: impl Fn() -> I, close: char) -> impl Display
where
    I: Iterator<Item: Display>,
{
    from_fn(move |f| {
        f.write_char(open)?;
        write_joined(f, ',', items())?;
        f.write_char(close)
    })
}
