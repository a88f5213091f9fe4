//! The body of `/status.json`.

use core::fmt::{self, Display, Write, from_fn};

use bareib_platform::Counter;
use bareib_runtime::PortStatus;

use crate::json_values::{array, nullable, numbers, object, string};
use crate::source::Snapshot;
use crate::text::write_joined;
use crate::{LinkUp, Neighbour, Source, listings};

/// How many of the log's last lines it has.
const EVENTS: u64 = 20;

pub(crate) fn write(out: &mut impl Write, snapshot: &Snapshot<'_, impl Source>) -> fmt::Result {
    let node = snapshot.node;
    let is_drop = |counter: &Counter| !counter.is_routine && counter.value > 0;
    let whole = node.status();
    let clock = whole.map(|it| it.log.clock()).unwrap_or_default();
    let status = object! {
        name: nullable(node.name().map(string)),
        version: string(node.version()),
        commit: nullable(whole.and_then(|it| it.commit()).map(string)),
        verdict: nullable(whole.map(listings::verdict)),
        time: nullable(clock.at(snapshot.now).map(string)),
        time_source: nullable(clock.source().map(|it| string(it.name()))),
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
        drives: nullable(whole.map(listings::drives)),
        pools: nullable(whole.map(listings::pools)),
        exports: array(|| node.exports().iter().map(|it| listings::export(whole, it))),
        sessions: nullable(whole.map(listings::sessions)),
        events: nullable(whole.map(|it| listings::log(it, EVENTS))),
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

pub(crate) fn port(port: PortStatus, own: Option<Result<LinkUp, impl Display>>) -> impl Display {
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

/// As `ip link` shows it.
fn link_address(bytes: [u8; 20]) -> impl Display {
    let hex = |byte: u8| from_fn(move |f| write!(f, "{byte:02x}"));
    string(from_fn(move |f| write_joined(f, ':', bytes.into_iter().map(hex))))
}
