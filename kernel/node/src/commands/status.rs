//! The `status` command.

use bareib_ipoib::LinkState;
use bareib_platform::PciFunction;

use crate::Settings;
use crate::console::Screen;
use crate::network::Network;

pub(super) fn print<P: PciFunction>(
    screen: &mut Screen<'_>,
    settings: &Settings,
    network: &Network<P>,
) {
    let uptime = screen.now;
    let mut field = |label: &str, value: &dyn core::fmt::Display| {
        screen.print(format_args!("{label}: {value}\n"));
    };
    field("version", &env!("CARGO_PKG_VERSION"));
    settings.name().into_iter().for_each(|name| field("name", &name));
    field("uptime", &format_args!("{uptime} s"));
    network.card.info().iter().for_each(|info| field("card", info));
    match network.ipoib.state() {
        LinkState::Up(info) => {
            field("link", &format_args!("up ({info})"));
            field("link address", &info.hardware);
        }
        LinkState::Down(reason) => field("link", &format_args!("down ({reason})")),
    }
    field("mode", &settings.link.mode);
    match settings.link.address {
        Some(address) => field("ip", &address),
        None => field("ip", &"none (set one with ip=)"),
    }
    settings.link.gateway.iter().for_each(|gateway| field("gateway", gateway));
    for (name, value) in network.gauges().chain(network.counters().filter(|&(_, value)| value > 0))
    {
        field(name, &value);
    }
}
