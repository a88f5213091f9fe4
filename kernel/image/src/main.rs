//! The bareib image: one node, alone on its machine.

#![no_std]
#![no_main]

use bareib_boot::{BootError, Machine};
use bareib_image::{Console, Platform, fatal};
use bareib_node::{Activity, Node, Settings, Terminal};

bareib_boot::entry!(main);

fn main(machine: Result<Machine, BootError>) -> ! {
    let (mut platform, arena) = Platform::start(machine);
    let settings = read_settings(platform.machine());
    let mut started =
        Node::start(&settings, platform.pci_functions(), arena, platform.random_seed());
    // Borrowed where it is, because a node is large.
    let node = started.as_mut().unwrap_or_else(|error| fatal(error));
    node.set_entropy(bareib_image::hardware_random);
    loop {
        let now = platform.begin_pass();
        match node.poll(now, &mut Serial(platform.console())) {
            Activity::Idle { until } => platform.halt_until(until),
            Activity::Reboot => platform.reboot(),
            Activity::PowerOff => platform.power_off(),
            _ => {}
        }
    }
}

/// The command line comes last, so that it overrides a file.
fn read_settings(machine: &Machine) -> Settings {
    let modules = machine.modules().iter().map(|&text| ("the settings file", text));
    let mut settings = Settings::for_bare_metal();
    for (source, text) in modules.chain([("the command line", machine.command_line())]) {
        if let Err(error) = settings.apply(text) {
            fatal(format_args!("in {source}: {error}"));
        }
    }
    settings
}

struct Serial<'a>(&'a mut Console);

impl Terminal for Serial<'_> {
    #[inline]
    fn read(&mut self) -> Option<u8> {
        self.0.read()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }
}
