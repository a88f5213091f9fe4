//! The `status` and `neighbours` commands.

use core::fmt::{self, Display};
use core::net::IpAddr;

use bareib_monitor::Source;
use bareib_platform::{BlockDevice, DiskInfo, PciFunction};

use super::Context;
use crate::console::Screen;
use crate::report::Report;

pub(super) fn print<P: PciFunction>(screen: &mut Screen<'_>, node: &Context<'_, P>) {
    let (report, sockets) =
        (node.network.report(screen.now, node.settings, node.appliance), &node.network.sockets);
    let mut field = |label: &str, value: &dyn Display| {
        screen.print(format_args!("{label}: {value}\n"));
    };
    field("version", &report.version());
    report.name().into_iter().for_each(|name| field("name", &name));
    field("uptime", &format_args!("{} s", report.now));
    report.card().iter().for_each(|info| field("card", info));
    field("link", &link(&report));
    if let Ok(info) = report.ipoib.state().info() {
        field("link address", &info.hardware);
    }
    field("mode", &report.mode());
    let link = report.ipoib.config();
    if let Some(dhcp) = report.dhcp {
        field("dhcp", &dhcp.client.state());
        dhcp.id.iter().for_each(|id| field("dhcp client id", id));
    } else if link.address.is_none() {
        field("ip", &"none (set one with ip=)");
    }
    for (address, prefix_bits) in report.addresses() {
        let label = if matches!(address, IpAddr::V4(_)) { "ip" } else { "ip6" };
        field(label, &format_args!("{address}/{prefix_bits}"));
    }
    link.gateway.iter().for_each(|gateway| field("gateway", gateway));
    link.gateway6.iter().for_each(|gateway| field("gateway6", gateway));
    for (index, drive) in node.appliance.drives.iter().enumerate() {
        for DiskInfo { namespace, serial, model, blocks, block_bytes, .. } in drive.disks() {
            let size = format_args!("{blocks} blocks of {block_bytes} bytes");
            field(
                "disk",
                &format_args!(
                    "nvme{index}n{namespace} is serial:{serial}/{namespace}, {model}, {size}"
                ),
            );
        }
    }
    for export in report.exports() {
        let (name, statistics) = (export.name(), export.statistics());
        let (clients, refused) = (export.clients(), statistics.refused());
        field(
            "export",
            &format_args!(
                "{name}: {}; {clients} clients, {refused} requests refused",
                export.summary()
            ),
        );
        if export.fence().is_up() {
            field("export", &format_args!("{name} is {}", export.fence()));
        }
        for (kind, it) in statistics.kinds().filter(|(_, it)| it.count > 0) {
            let (mean, max) =
                (it.latency.as_micros() / u128::from(it.count), it.max_latency.as_micros());
            let counts =
                format_args!("{} operations, {} bytes, {} errors", it.count, it.bytes, it.errors);
            field(
                "export",
                &format_args!("{name} {kind}: {counts}, latency {mean} us mean, {max} us max"),
            );
        }
    }
    report.all_gauges(sockets).for_each(|gauge| field(gauge.name, &gauge.value));
    let counters = report.all_counters(sockets).chain(node.services.counters());
    counters.filter(|it| it.value > 0).for_each(|it| field(it.name, &it.value));
}

pub(super) fn link<P: PciFunction>(report: &Report<'_, P>) -> impl Display {
    fmt::from_fn(|f| match report.ipoib.state().info() {
        Ok(info) => write!(f, "up ({info})"),
        Err(reason) => write!(f, "down ({reason})"),
    })
}

pub(super) fn print_neighbours<P: PciFunction>(screen: &mut Screen<'_>, node: &Context<'_, P>) {
    for neighbour in node.network.ipoib.neighbours(screen.now) {
        let carriage = if neighbour.is_connected { "connected" } else { "datagram" };
        let way = neighbour.mtu.map(|mtu| fmt::from_fn(move |f| write!(f, "{mtu} {carriage}")));
        screen.print(format_args!(
            "{} {}{}{}{}\n",
            neighbour.address,
            neighbour.state,
            labelled("lid", neighbour.lid),
            labelled("mtu", way),
            labelled("lladdr", neighbour.hardware),
        ));
    }
}

/// A word and its value, or nothing if there is no value.
fn labelled(label: &str, value: Option<impl Display>) -> impl Display {
    fmt::from_fn(move |f| value.iter().try_for_each(|value| write!(f, " {label} {value}")))
}
