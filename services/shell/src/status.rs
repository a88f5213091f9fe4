//! The `status` and `neighbours` commands.

use core::fmt::{self, Display};
use core::net::IpAddr;
use core::task::Poll;

use bareib_monitor::verdict;
use bareib_runtime::{Arguments, Command, Context, Next, Service, Setup, StartError, Status, exit};

/// The commands `status` and `neighbours`.
pub struct Overview;

impl Service for Overview {
    type Settings = ();

    const COMMANDS: &'static [Command] = &[
        Command::new(
            "status",
            "",
            "show the card, the link, drives, exports, and the counters that are not zero",
        ),
        Command::new("neighbours", "", "show the neighbour table"),
    ];

    fn start(_: &(), _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self)
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Next {
        Next::Idle
    }

    fn command(&mut self, name: &str, _: Arguments<'_>, context: &mut Context<'_>) -> Poll<u8> {
        if name == "status" {
            print(context)
        } else {
            print_neighbours(context)
        }
        Poll::Ready(exit::SUCCESS)
    }
}

fn print(context: &mut Context<'_>) {
    let (status, sockets, console) = context.status();
    let mut field = |label: &str, value: &dyn Display| {
        console.print(format_args!("{label}: {value}\n"));
    };
    field("version", &format_args!("{}{}", status.version(), labelled("commit", status.commit())));
    field("verdict", &verdict::name(verdict::worst(status)));
    verdict::troubles(status).for_each(|it| field(it.severity.name(), &it.text));
    if let Some((time, source)) = status.log.clock().at(status.now).zip(status.log.clock().source())
    {
        field("time", &format_args!("{time}, by {}", source.name()));
    }
    status.settings.name().into_iter().for_each(|name| field("name", &name));
    field("uptime", &format_args!("{} s", status.now));
    status.interface.card().iter().for_each(|info| field("card", info));
    for port in status.ports() {
        let errors = port.named_errors().filter(|&(_, count)| count > 0);
        let errors = fmt::from_fn(|f| {
            errors.clone().try_for_each(|(name, count)| write!(f, ", {name} {count}"))
        });
        field(
            ["port 1", "port 2"][usize::from(port.number.0) - 1],
            &format_args!("{port}{errors}"),
        );
    }
    for (index, ipoib) in status.interface.links().iter().enumerate() {
        field("link", &Status::link(ipoib));
        if let Ok(info) = ipoib.state().info() {
            field("link address", &info.hardware);
        }
        let link = ipoib.config();
        field("mode", &link.mode);
        if let Some((client, id)) = status.interface.dhcp(index) {
            field("dhcp", &client.state());
            id.iter().for_each(|id| field("dhcp client id", id));
        } else if link.address.is_none() {
            field("ip", &"none (set one with ip=)");
        }
        for (address, prefix_bits) in Status::addresses(ipoib) {
            let label = if matches!(address, IpAddr::V4(_)) { "ip" } else { "ip6" };
            field(label, &format_args!("{address}/{prefix_bits}"));
        }
        link.gateway.iter().for_each(|gateway| field("gateway", gateway));
        link.gateway6.iter().for_each(|gateway| field("gateway6", gateway));
    }
    status.describe_disks(&mut field);
    status.gauges(sockets).for_each(|gauge| field(gauge.name, &gauge.value));
    status.counters(sockets).filter(|it| it.value > 0).for_each(|it| field(it.name, &it.value));
}

fn print_neighbours(Context { now, interface, console, .. }: &mut Context<'_>) {
    for neighbour in interface.links().iter().flat_map(|link| link.neighbours(*now)) {
        let carriage = if neighbour.is_connected { "connected" } else { "datagram" };
        let way = neighbour.mtu.map(|mtu| fmt::from_fn(move |f| write!(f, "{mtu} {carriage}")));
        console.print(format_args!(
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
