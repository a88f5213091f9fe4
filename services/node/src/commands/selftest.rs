//! The `selftest` command: what to try first on a card, and what to put in a bug report.

use core::fmt::{self, Display};
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_infiniband::management::{PORTS, PortAttributes};
use bareib_infiniband::verbs::{Arming, LinkLayer, Verbs};
use bareib_infiniband::wire::smp::PortState;
use bareib_mlx4::Check;
use bareib_monitor::Source;
use bareib_platform::{Instant, PciFunction, Report};

use super::{Context, FAILURE, SUCCESS, status};
use crate::console::Screen;
use crate::loopback::{MESSAGES, Service, Way};
use crate::network::Network;

/// For each test. The driver gives a command longer, and then resets the card.
const PATIENCE: Duration = Duration::from_secs(10);
/// The interrupts that would otherwise drive the tests are among what is in doubt.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Test {
    Commands,
    Interrupts,
    Loopback(Service),
}

const TESTS: [(&str, Test); 4] = [
    ("firmware commands", Test::Commands),
    ("interrupts", Test::Interrupts),
    ("UD loopback", Test::Loopback(Service::Datagram)),
    ("RC loopback", Test::Loopback(Service::Connected)),
];

enum Verdict {
    Passed(Report),
    Failed(Report),
    Skipped(&'static str),
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    /// With how many interrupts there had been.
    AwaitingFirmware(Option<u32>),
    AwaitingInterrupt(Option<u32>),
    Looping(Way),
}

pub(super) struct SelfTest {
    /// How many tests are over, and how many of those have passed.
    ended: usize,
    passed: usize,
    stage: Stage,
    deadline: Instant,
    pub(super) poll_at: Instant,
}

impl SelfTest {
    pub(super) fn start<P: PciFunction>(screen: &mut Screen<'_>, node: &Context<'_, P>) -> Self {
        let report = node.network.report(screen.now, node.settings, node.appliance);
        let mut field = |label: &dyn Display, value: &dyn Display| {
            screen.print(format_args!("{label}: {value}\n"));
        };
        field(&"version", &report.version());
        field(&"uptime", &format_args!("{} s", report.now));
        report.card().iter().for_each(|info| field(&"card", info));
        field(&"pci", &report.card.attachment());
        node.network.guid().iter().for_each(|guid| field(&"guid", guid));
        for port in PORTS {
            let label = format_args!("port {port}");
            match (report.card.link_layer(port), report.management.port(port).attributes()) {
                (Some(LinkLayer::Ethernet), _) => field(&label, &"set to Ethernet"),
                (_, Some(attributes)) => field(&label, &describe(attributes)),
                _ => {}
            }
        }
        field(&"link", &status::link(&report));
        field(&"mode", &report.mode());
        let (stage, deadline) = (Stage::New, report.now + PATIENCE);
        Self { ended: 0, passed: 0, stage, deadline, poll_at: report.now }
    }

    #[cold]
    pub(super) fn poll<P: PciFunction>(
        &mut self,
        screen: &mut Screen<'_>,
        node: &mut Context<'_, P>,
    ) -> Poll<u8> {
        self.poll_at = screen.now + POLL_INTERVAL;
        while let Some(&(name, test)) = TESTS.get(self.ended) {
            let verdict = match self.advance(test, node.network) {
                Poll::Pending if screen.now >= self.deadline => self.give_up(node.network),
                progress => ready!(progress),
            };
            let (mark, words): (_, &dyn Display) = match &verdict {
                Verdict::Passed(words) => ("ok", words),
                Verdict::Failed(words) => ("FAILED", words),
                Verdict::Skipped(words) => ("skipped", words),
            };
            screen.print(format_args!("{mark:<8}{name}: {words}\n"));
            self.passed += usize::from(matches!(verdict, Verdict::Passed(_)));
            (self.ended, self.stage, self.deadline) =
                (self.ended + 1, Stage::New, screen.now + PATIENCE);
        }
        let report = node.network.report(screen.now, node.settings, node.appliance);
        for it in
            report.all_counters(&node.network.sockets).filter(|it| !it.is_routine && it.value > 0)
        {
            screen.print(format_args!("{}: {}\n", it.name, it.value));
        }
        screen.print(format_args!("selftest: {} of {} passed\n", self.passed, TESTS.len()));
        Poll::Ready(if self.passed == TESTS.len() { SUCCESS } else { FAILURE })
    }

    fn advance<P: PciFunction>(&mut self, test: Test, network: &mut Network<P>) -> Poll<Verdict> {
        let Network { card, management, loopback, .. } = network;
        self.stage = match (self.stage, test) {
            (Stage::New, Test::Commands) => {
                card.begin_check(Check::Command);
                Stage::AwaitingFirmware(None)
            }
            (Stage::New, Test::Interrupts) => {
                // Counted first, because any event after the arming uses up its interrupt.
                let Some(before) = card.interrupts() else {
                    return Poll::Ready(Verdict::Skipped("this machine does not count them"));
                };
                if card.arm() == Arming::MorePending {
                    return Poll::Pending;
                }
                card.begin_check(Check::Event);
                Stage::AwaitingFirmware(Some(before))
            }
            (Stage::New, Test::Loopback(service)) => {
                let way = |port| Way::through(port, management.port(port).attributes()?);
                let Some(way) = PORTS.into_iter().find_map(way) else {
                    let reason = "it needs an active port that is a full member of a partition";
                    return Poll::Ready(Verdict::Skipped(reason));
                };
                loopback.begin(service, way);
                Stage::Looping(way)
            }
            (Stage::AwaitingFirmware(before), _) => match (ready!(card.poll_check()), test) {
                (Ok(_), Test::Interrupts) => Stage::AwaitingInterrupt(before),
                (outcome, _) => {
                    return Poll::Ready(outcome.map_or_else(Verdict::Failed, Verdict::Passed));
                }
            },
            (Stage::AwaitingInterrupt(before), _) if card.interrupts() != before => {
                return Poll::Ready(Verdict::Passed(Report::new(
                    "an event has raised one by MSI-X",
                )));
            }
            (Stage::Looping(way), Test::Loopback(service)) => {
                let outcome = ready!(loopback.poll(card));
                let (count, bytes, port) =
                    (loopback.end(card), way.longest_bytes(service), way.port);
                return Poll::Ready(match outcome {
                    Ok(()) => Verdict::Passed(Report::new(format_args!(
                        "{count} messages of 1 to {bytes} bytes on port {port}"
                    ))),
                    Err(cause) => Verdict::Failed(Report::new(format_args!(
                        "after {count} messages, {cause}"
                    ))),
                });
            }
            (stage, _) => stage,
        };
        Poll::Pending
    }

    fn give_up<P: PciFunction>(&self, network: &mut Network<P>) -> Verdict {
        let count = network.loopback.end(&mut network.card);
        Verdict::Failed(match self.stage {
            Stage::New => Report::new("the card cannot be armed"),
            Stage::AwaitingFirmware(_) => Report::new("the firmware does not answer"),
            Stage::AwaitingInterrupt(_) => Report::new("the card's event came without one"),
            Stage::Looping(_) => {
                Report::new(format_args!("only {count} of {MESSAGES} messages have come"))
            }
        })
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
