//! The command register (HCR), through which the firmware takes one command at a time.

mod codes;

use core::mem;
use core::sync::atomic::{Ordering, fence};
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory, Registers};
pub(crate) use codes::{Opcode, Status};

use crate::PAGE_BYTES;
use crate::error::Fault;
use crate::pci::Bar;
use crate::ring::Shared;

const HCR: usize = 0x8_0680;
const OUTPUT: usize = HCR + 0x0c;
const CONTROL: usize = HCR + 0x18;
const GO: u32 = 1 << 23;
const ENDS_IN_EVENT: u32 = 1 << 22;
const TOGGLE: u32 = 1 << 21;
const POLLED_TOKEN: u32 = 0xffff << 16;
const EVENT_TOKEN: u32 = 0;

const TIMEOUT: Duration = Duration::from_secs(60);
/// The firmware is not known to take polled commands while one that ends in an event is under way.
/// So they wait for the event, but no longer than this.
const EVENT_TIMEOUT: Duration = Duration::from_secs(1);
/// A command is looked at again after half the time that it has taken so far, within these bounds.
/// A slow one thus costs few register reads, and a quick one little delay.
const SHORTEST_WAIT: Duration = Duration::from_micros(50);
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// A command with its arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Command {
    opcode: Opcode,
    variant: u8,
    /// What the command is about: a port, a context's number or a count.
    subject: u32,
    input: u64,
}

impl Command {
    pub(crate) fn new(opcode: Opcode, subject: u32) -> Self {
        Self { opcode, variant: 0, subject, input: 0 }
    }

    /// A command that does nothing but end in an event.
    pub(crate) fn nop() -> Self {
        /// What the stock driver gives a NOP: that it is to end at once.
        const AT_ONCE: u32 = 0x1f;
        Self::new(Opcode::NOP, AT_ONCE)
    }

    pub(crate) fn with_input(self, input: u64) -> Self {
        Self { input, ..self }
    }

    /// Sets the opcode modifier.
    pub(crate) fn with_variant(self, variant: u8) -> Self {
        Self { variant, ..self }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    opcode: Opcode,
    /// The output of a command that has no mailbox for it, or else zero.
    pub(crate) result: Result<u64, Status>,
    pub(crate) has_event: bool,
}

impl Answer {
    /// The output of a command that has to succeed.
    pub(crate) fn required(self) -> Result<u64, Fault> {
        self.result.map_err(|status| Fault::Refused(self.opcode, status))
    }
}

/// The two pages that carry the arguments and the answer of the command in progress.
pub(crate) struct Mailboxes {
    input: Shared,
    output: Shared,
}

impl Mailboxes {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            input: Shared::pages(arena, PAGE_BYTES)?,
            output: Shared::pages(arena, PAGE_BYTES)?,
        })
    }

    /// A command whose input is `bytes`, followed by zeros.
    pub(crate) fn command(&mut self, opcode: Opcode, subject: u32, bytes: &[u8]) -> Command {
        self.input.clear();
        self.input.write(0, bytes);
        Command::new(opcode, subject).with_input(self.input.address().0)
    }

    /// A command whose input is the last answer, whole.
    pub(crate) fn echo(&mut self, opcode: Opcode, subject: u32) -> Command {
        mem::swap(&mut self.input, &mut self.output);
        Command::new(opcode, subject).with_input(self.input.address().0)
    }

    /// Adds to the input of the command last made.
    pub(crate) fn append(&mut self, offset: usize, bytes: &[u8]) {
        self.input.write(offset, bytes);
    }

    /// The start of the last answer.
    pub(crate) fn output<const N: usize>(&self) -> [u8; N] {
        self.output.read(0)
    }
}

#[derive(Clone, Copy)]
struct InFlight {
    opcode: Opcode,
    since: Instant,
    poll_at: Instant,
    /// The status in its event, once that has come.
    event_status: Option<u8>,
}

/// The driver's side of the command register.
pub(crate) struct Hcr {
    pub(crate) mailboxes: Mailboxes,
    /// The toggle bit of the command last posted.
    toggle: u32,
    in_flight: Option<InFlight>,
}

/// Whether the register is as a reset leaves it.
pub(crate) fn is_fresh(registers: &Bar<impl Registers>) -> bool {
    registers.read_any(CONTROL) & (GO | TOGGLE) == 0
}

impl Hcr {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { mailboxes: Mailboxes::new(arena)?, toggle: 0, in_flight: None })
    }

    /// Gives up the command in progress, ahead of a reset.
    pub(crate) fn abandon(&mut self) {
        self.toggle = 0;
        self.in_flight = None;
    }

    /// When to look at the command in progress, if there is one.
    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.in_flight.map(|command| command.poll_at)
    }

    pub(crate) fn post(&mut self, registers: &Bar<impl Registers>, command: Command, now: Instant) {
        debug_assert!(self.in_flight.is_none());
        let Command { opcode, variant, subject, input } = command;
        let mut output = 0;
        if opcode.answers_in_mailbox() || opcode == Opcode::MAD_DEMUX && variant != 0 {
            // Older firmware leaves the fields that it does not know as it finds them.
            self.mailboxes.output.clear();
            output = self.mailboxes.output.address().0;
        }
        self.toggle ^= TOGGLE;
        // A NOP is posted only for the sake of its event.
        let (token, event) =
            if opcode == Opcode::NOP { (EVENT_TOKEN, ENDS_IN_EVENT) } else { (POLLED_TOKEN, 0) };
        let words = [
            (input >> 32) as u32,
            input as u32,
            subject,
            (output >> 32) as u32,
            output as u32,
            token,
            GO | event | self.toggle | u32::from(variant) << 12 | u32::from(opcode.0),
        ];
        for (index, word) in words.into_iter().enumerate() {
            registers.write(HCR + 4 * index, word);
        }
        let poll_at = now + SHORTEST_WAIT;
        self.in_flight = Some(InFlight { opcode, since: now, poll_at, event_status: None });
    }

    /// Takes in the event of a command. Returns whether one was expected.
    pub(crate) fn note_event(&mut self, status: u8) -> bool {
        let command = self.in_flight.as_mut().filter(|command| command.opcode == Opcode::NOP);
        command.is_some_and(|command| command.event_status.replace(status).is_none())
    }

    /// The answer to the command in progress, once it has one.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        registers: &Bar<impl Registers>,
        now: Instant,
    ) -> Result<Option<Answer>, Fault> {
        let Some(command) = self.in_flight.as_mut().filter(|command| now >= command.poll_at) else {
            return Ok(None);
        };
        let InFlight { opcode, event_status, .. } = *command;
        let elapsed = now - command.since;
        let awaits_event = opcode == Opcode::NOP && event_status.is_none();
        let control = registers.read(CONTROL)?;
        if control & (GO | TOGGLE) != self.toggle || awaits_event && elapsed < EVENT_TIMEOUT {
            command.poll_at = now + (elapsed / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT);
            return if elapsed < TIMEOUT { Ok(None) } else { Err(Fault::Timeout(opcode)) };
        }
        fence(Ordering::Acquire);
        self.in_flight = None;
        let result = match event_status.unwrap_or((control >> 24) as u8) {
            0 if opcode.answers_in_register() => Ok(u64::from(registers.read_any(OUTPUT)) << 32
                | u64::from(registers.read_any(OUTPUT + 4))),
            0 => Ok(0),
            status => Err(Status(status)),
        };
        Ok(Some(Answer { opcode, result, has_event: event_status.is_some() }))
    }
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;

    /// Firmware that frees the register as soon as it has taken a command.
    #[derive(Default)]
    struct Prompt(Cell<u32>);

    impl Registers for Prompt {
        fn size_bytes(&self) -> usize {
            1 << 20
        }

        fn read32(&self, _: usize) -> u32 {
            self.0.get() & !GO.swap_bytes()
        }

        fn write32(&self, _: usize, value: u32) {
            self.0.set(value);
        }

        fn write64(&self, _: usize, _: u64) {
            unreachable!("the register takes only dwords");
        }
    }

    #[test]
    fn a_command_that_ends_in_an_event_holds_the_register_until_then_or_for_a_second() {
        let (registers, at) =
            (Bar(Prompt::default()), |ms| Instant::ZERO + Duration::from_millis(ms));
        let mut hcr = Hcr::new(&mut crate::test_arena()).unwrap();
        let outcome = |hcr: &mut Hcr, ms| {
            hcr.poll(&registers, at(ms)).unwrap().map(|it| (it.result, it.has_event))
        };
        hcr.post(&registers, Command::new(Opcode::NOP, 0), at(0));
        assert_eq!(outcome(&mut hcr, 100), None);
        assert!(hcr.note_event(3) && !hcr.note_event(3));
        assert_eq!(outcome(&mut hcr, 200), Some((Err(Status(3)), true)));

        hcr.post(&registers, Command::new(Opcode::NOP, 0), at(200));
        assert_eq!([1100, 1200].map(|ms| outcome(&mut hcr, ms)), [None, Some((Ok(0), false))]);
        assert!(!hcr.note_event(0));
    }
}
