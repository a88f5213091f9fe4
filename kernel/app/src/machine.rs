//! One node, alone on its machine.

use bareib_boot::{BootError, Machine};
use bareib_image::{Console, Event, Options, Platform, fatal};
use bareib_mlx4::Mlx4;
use bareib_nvme::Nvme;
use bareib_platform::Arena;
use bareib_runtime::{Activity, MachineSettings, Runtime, Services, Settings, Terminal, TimeOfDay};

use crate::logger;

/// Long enough to read a report, or to take a picture of it.
const REBOOT_SECONDS: u32 = 10;

/// Reads the settings, starts the services `L`, and polls them until the machine is to stop.
///
/// `DISKS` is [`L::ANY_USES_DISKS`](Services::ANY_USES_DISKS). [`main!`](crate::main) passes both.
pub fn run<L: Services, const DISKS: bool>(machine: Result<Machine, BootError>) -> ! {
    let (mut platform, mut arena) = Platform::start(machine);
    logger::install();
    let settings = read_settings::<L>(platform.machine());
    configure(&mut platform, settings.machine(), &mut arena);
    let mut started = Runtime::<Mlx4<_>, Nvme<_>, DISKS>::start(
        &settings,
        platform.pci_functions(),
        arena,
        platform.random_seed(),
    );
    // Borrowed where it is, because a node is large.
    let node = started.as_mut().unwrap_or_else(|error| fatal(error));
    node.set_entropy(bareib_image::hardware_random);
    let reading = bareib_image::real_time();
    if let Some(time) = reading.and_then(|(year, rest)| TimeOfDay::from_calendar(year, rest)) {
        node.set_time_of_day(platform.begin_pass(), time);
    }
    // No earlier, so that the button still switches off a machine that has halted with a report.
    platform.take_power_button();
    loop {
        let now = platform.begin_pass();
        if let Some(event) = platform.next_event(now) {
            let terminal = &mut NodeTerminal(platform.console());
            node.log(now, terminal, format_args!("machine: {event}"));
            if event == Event::PowerButton {
                node.power_off(now, terminal);
            }
        }
        let terminal = &mut NodeTerminal(platform.console());
        let activity = node.poll(now, terminal);
        logger::drain(|line| node.log(now, terminal, line));
        match activity {
            Activity::Idle { until } => platform.halt_until(until),
            Activity::Reboot => platform.reboot(),
            Activity::PowerOff => platform.power_off(),
            _ => {}
        }
    }
}

/// The command line comes last, so that it overrides a file.
fn read_settings<L: Services>(machine: &Machine) -> Settings<L> {
    let modules = machine.modules().iter().map(|&text| ("the settings file", text));
    let mut settings = Settings::for_bare_metal();
    for (source, text) in modules.chain([("the command line", machine.command_line())]) {
        if let Err(error) = settings.apply(text) {
            fatal(format_args!("in {source}: {error}"));
        }
    }
    settings
}

fn configure(platform: &mut Platform, settings: &MachineSettings, arena: &mut Arena) {
    let uses_console = |name: &str| settings.uses_console(name);
    let mut options = Options::default();
    options.uses_console = &uses_console;
    options.baud = settings.baud;
    options.watchdog_seconds = settings.watchdog_seconds;
    options.reboot_seconds = if settings.reboots_on_fault { REBOOT_SECONDS } else { 0 };
    platform.configure(&options);
    if settings.wants_highest_p_state {
        platform.ask_for_highest_p_state();
    }
    if settings.wants_near_memory
        && let Some(card) =
            settings.card.or_else(|| platform.find_pci_function(bareib_mlx4::is_supported))
    {
        platform.prefer_memory_near(card, arena);
    }
}

struct NodeTerminal<'a>(&'a mut Console);

impl Terminal for NodeTerminal<'_> {
    #[inline]
    fn read(&mut self) -> Option<u8> {
        self.0.read()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }
}
