//! What a machine's runtime asks of a card's driver, beyond the verbs.

use core::fmt::Display;
use core::task::Poll;

use bareib_platform::{Arena, Counter, Instant, PciAddress, PciFunction, Report};

use crate::verbs::{RdmaVerbs, Verbs};

/// Something that [`Card::begin_check`] can try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// The firmware takes a command, and writes its answer to memory.
    Command,
    /// The firmware writes an event. That raises an interrupt if the card has been armed.
    Event,
}

/// Choices about speed, which change nothing that a peer or a service can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardTuning {
    /// Whether small messages go within their requests.
    pub inline: bool,
    /// Whether a lone small request is written to the card, which then fetches nothing.
    pub blueflame: bool,
    /// How an interrupt waits for further completions, if it does.
    pub moderation: Option<Moderation>,
}

impl Default for CardTuning {
    fn default() -> Self {
        Self { inline: true, blueflame: true, moderation: None }
    }
}

/// CQ moderation: an interrupt comes once either bound is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moderation {
    /// How many completions have come.
    pub completions: u16,
    /// How long the first has waited.
    pub micros: u16,
}

/// The driver of one family of PCI cards: finding one, starting and stopping it, and testing it.
pub trait Card: Verbs + RdmaVerbs + Sized {
    /// The PCI function that it drives.
    type Function: PciFunction;
    /// Why it does not take a card.
    type Error: Display + Copy;

    /// The family's name, as in "no ... card was found".
    const FAMILY: &str;
    /// What [`power_on`](Self::power_on) needs at most, with queues of the default sizes.
    const FIRMWARE_BYTES: usize;

    /// Whether `function` is a card of this family.
    fn is_supported(function: &Self::Function) -> bool;

    /// Stops a card that will not be used from reaching memory.
    fn cut_off(function: Self::Function);

    /// Takes a card, which stays off while its queues are declared.
    fn probe(function: Self::Function, arena: &mut Arena) -> Result<Self, Self::Error>;

    /// Takes a further card, for use if those before it have no InfiniBand port or do not start.
    fn add_alternative(&mut self, function: Self::Function) -> Result<(), Self::Error>;

    /// Sets or clears the PCI Express bit for relaxed ordering.
    fn set_relaxed_ordering(&mut self, is_allowed: bool) -> Result<(), Self::Error>;

    /// Applies `tuning` from the card's next start on.
    fn tune(&mut self, tuning: CardTuning);

    /// Has `seed` pick the queue pairs' numbers, so that they differ from boot to boot.
    fn vary_qpns(&mut self, seed: u32);

    /// Ends the declarations. Polling then starts the card.
    fn power_on(&mut self, rest_of_memory: Arena);

    /// Stops the card for good. It is called in place of `poll`, until it is ready.
    fn poll_stop(&mut self, now: Instant) -> Poll<Result<(), Report>>;

    /// Whether a completion or an event is waiting. It must only read memory.
    fn has_pending(&self) -> bool;

    /// Whether the card's interrupts are known not to arrive, so that the machine must not halt.
    fn must_be_polled(&self) -> bool;

    /// Where the card is that is in use, or is being tried.
    fn address(&self) -> PciAddress;

    /// Where the other cards are.
    fn alternatives(&self) -> impl Iterator<Item = PciAddress>;

    /// The card's model and firmware, once they are known.
    fn info(&self) -> Option<impl Display>;

    /// The card's PCI IDs, and the speed and width of its PCI Express link.
    fn attachment(&self) -> impl Display;

    /// The driver's counters.
    fn counters(&self) -> impl Iterator<Item = Counter>;

    /// How many of the card's interrupts have arrived, wrapping, if the machine counts them.
    fn interrupts(&self) -> Option<u32>;

    /// Has the next polls try something, beside all other work, in place of any earlier check.
    fn begin_check(&mut self, check: Check);

    /// What the check has found, once.
    fn poll_check(&mut self) -> Poll<Result<Report, Report>>;
}
