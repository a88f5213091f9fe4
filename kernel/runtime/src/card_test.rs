//! What can be tried on a card without a peer.

use core::task::{Poll, ready};

use bareib_infiniband::management::{Management, PORTS};
use bareib_infiniband::verbs::Arming;
use bareib_infiniband::{Card, Check};
use bareib_platform::{Arena, OutOfMemory, Report};

use crate::loopback::{Loopback, MESSAGES, Service, Way};

/// Something that [`Interface::poll_test`](crate::Interface::poll_test) can try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CardTest {
    /// The firmware answers a command.
    Commands,
    /// An event raises an interrupt.
    Interrupts,
    /// Datagrams from the card to itself arrive whole.
    DatagramLoopback,
    /// So do messages over a reliable connection.
    ConnectedLoopback,
}

/// How a test has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// With what it found.
    Passed(Report),
    /// With what went wrong.
    Failed(Report),
    /// With why it cannot be run.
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

pub(crate) struct Tester {
    pub(crate) loopback: Loopback,
    stage: Stage,
}

impl Tester {
    pub(crate) fn new(card: &mut impl Card, arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { loopback: Loopback::new(card, arena)?, stage: Stage::New })
    }

    pub(crate) fn poll(
        &mut self,
        test: CardTest,
        card: &mut impl Card,
        management: &Management,
    ) -> Poll<Verdict> {
        let verdict = ready!(self.advance(test, card, management));
        self.stage = Stage::New;
        Poll::Ready(verdict)
    }

    pub(crate) fn give_up(&mut self, card: &mut impl Card) -> Report {
        let count = self.loopback.end(card);
        match core::mem::replace(&mut self.stage, Stage::New) {
            Stage::New => Report::new("the card cannot be armed"),
            Stage::AwaitingFirmware(_) => Report::new("the firmware does not answer"),
            Stage::AwaitingInterrupt(_) => Report::new("the card's event came without one"),
            Stage::Looping(_) => {
                Report::new(format_args!("only {count} of {MESSAGES} messages have come"))
            }
        }
    }

    fn advance(
        &mut self,
        test: CardTest,
        card: &mut impl Card,
        management: &Management,
    ) -> Poll<Verdict> {
        let is_connected = test == CardTest::ConnectedLoopback;
        let service = if is_connected { Service::Connected } else { Service::Datagram };
        let loopback = &mut self.loopback;
        self.stage = match (self.stage, test) {
            (Stage::New, CardTest::Commands) => {
                card.begin_check(Check::Command);
                Stage::AwaitingFirmware(None)
            }
            (Stage::New, CardTest::Interrupts) => {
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
            (Stage::New, _) => {
                let way = |port| Way::through(port, management.port(port).attributes()?);
                let Some(way) = PORTS.into_iter().find_map(way) else {
                    let reason = "it needs an active port that is a full member of a partition";
                    return Poll::Ready(Verdict::Skipped(reason));
                };
                loopback.begin(service, way);
                Stage::Looping(way)
            }
            (Stage::AwaitingFirmware(before), _) => match (ready!(card.poll_check()), test) {
                (Ok(_), CardTest::Interrupts) => Stage::AwaitingInterrupt(before),
                (outcome, _) => {
                    return Poll::Ready(outcome.map_or_else(Verdict::Failed, Verdict::Passed));
                }
            },
            (Stage::AwaitingInterrupt(before), _) if card.interrupts() != before => {
                return Poll::Ready(Verdict::Passed(Report::new(
                    "an event has raised one by MSI-X",
                )));
            }
            (Stage::Looping(way), _) => {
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
}
