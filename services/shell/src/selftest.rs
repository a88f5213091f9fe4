//! The `selftest` command: what to try first on a card, and what to put in a bug report.

use core::fmt::{self, Display};
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_infiniband::management::{PORTS, PortAttributes};
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::wire::smp::PortState;
use bareib_platform::Instant;
use bareib_runtime::{
    Arguments, CardTest, Command, Context, Next, Service, Setup, StartError, Status, Verdict, exit,
};

/// For each test. The driver gives a command longer, and then resets the card.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The interrupts that would otherwise drive the tests are among what is in doubt.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

const TESTS: [(&str, CardTest); 4] = [
    ("firmware commands", CardTest::Commands),
    ("interrupts", CardTest::Interrupts),
    ("UD loopback", CardTest::DatagramLoopback),
    ("RC loopback", CardTest::ConnectedLoopback),
];

/// The command `selftest`.
pub struct SelfTest(Option<Run>);

struct Run {
    /// How many tests are over, and how many of those have passed.
    ended: usize,
    passed: usize,
    deadline: Instant,
}

impl Service for SelfTest {
    type Settings = ();

    const COMMANDS: &'static [Command] = &[Command::new(
        "selftest",
        "",
        "try the card's commands, interrupts and loopback, and print a report",
    )];

    fn start(_: &(), _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self(None))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let Some(run) = &mut self.0 else { return Next::Idle };
        let Poll::Ready(status) = run.poll(context) else {
            return Next::At(context.now + POLL_INTERVAL);
        };
        self.0 = None;
        context.console.finish(status);
        Next::Idle
    }

    fn command(&mut self, _: &str, _: Arguments<'_>, context: &mut Context<'_>) -> Poll<u8> {
        print_heading(context);
        self.0 = Some(Run { ended: 0, passed: 0, deadline: context.now + TIMEOUT });
        Poll::Pending
    }

    fn interrupt(&mut self, context: &mut Context<'_>) -> u8 {
        self.0 = None;
        context.interface.give_up_test();
        exit::INTERRUPTED
    }
}

impl Run {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<u8> {
        while let Some(&(name, test)) = TESTS.get(self.ended) {
            let verdict = match context.interface.poll_test(test) {
                Poll::Pending if context.now >= self.deadline => {
                    Verdict::Failed(context.interface.give_up_test())
                }
                progress => ready!(progress),
            };
            let (mark, words): (_, &dyn Display) = match &verdict {
                Verdict::Passed(words) => ("ok", words),
                Verdict::Failed(words) => ("FAILED", words),
                Verdict::Skipped(words) => ("skipped", words),
            };
            context.console.print(format_args!("{mark:<8}{name}: {words}\n"));
            self.passed += usize::from(matches!(verdict, Verdict::Passed(_)));
            (self.ended, self.deadline) = (self.ended + 1, context.now + TIMEOUT);
        }
        let (status, sockets, console) = context.status();
        for it in status.counters(sockets).filter(|it| !it.is_routine && it.value > 0) {
            console.print(format_args!("{}: {}\n", it.name, it.value));
        }
        console.print(format_args!("selftest: {} of {} passed\n", self.passed, TESTS.len()));
        Poll::Ready(if self.passed == TESTS.len() { exit::SUCCESS } else { exit::FAILURE })
    }
}

fn print_heading(context: &mut Context<'_>) {
    let (status, _, console) = context.status();
    let interface = status.interface;
    let mut field = |label: &dyn Display, value: &dyn Display| {
        console.print(format_args!("{label}: {value}\n"));
    };
    field(&"version", &status.version());
    field(&"uptime", &format_args!("{} s", status.now));
    interface.card().iter().for_each(|info| field(&"card", info));
    field(&"pci", &interface.attachment());
    interface.guid().iter().for_each(|guid| field(&"guid", guid));
    for port in PORTS {
        let label = format_args!("port {port}");
        match (interface.link_layer(port), interface.management().port(port).attributes()) {
            (Some(LinkLayer::Ethernet), _) => field(&label, &"set to Ethernet"),
            (_, Some(attributes)) => field(&label, &describe(attributes)),
            _ => {}
        }
    }
    for link in interface.links() {
        field(&"link", &Status::link(link));
        field(&"mode", &link.config().mode);
    }
}

fn describe(attributes: &PortAttributes) -> impl Display {
    let port = attributes.port;
    let state = match port.state {
        PortState::ACTIVE => "active",
        PortState::DOWN => "down",
        _ => "waiting for a subnet manager",
    };
    let lanes = [1, 4, 8, 12][(port.width_active | 8).trailing_zeros() as usize];
    let speed = ["SDR", "DDR", "QDR or faster"][(port.speed_active | 4).trailing_zeros() as usize];
    fmt::from_fn(move |f| match port.state {
        PortState::DOWN => write!(f, "{state}, physical state {}", port.physical_state.0),
        _ => {
            let (lid, manager, mtu) =
                (port.lid, port.sm_lid, port.neighbour_mtu.bytes().unwrap_or(0));
            write!(f, "{state}, {lanes}x {speed}, LID {lid}, manager's LID {manager}, MTU {mtu}")
        }
    })
}
