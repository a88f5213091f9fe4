//! Taking the card over and resetting it, with the waits that real cards need.

use core::task::Poll;
use core::time::Duration;

use bareib_platform::{Instant, PciFunction};

use crate::command;
use crate::error::Fault;
use crate::pci::Pci;

/// Reads as zero to the one reader who takes it. Writing zero gives it up.
const OWNERSHIP: usize = 0x8_069c;
/// Likewise, and held by whoever writes the flash. The reset gives it up.
const SEMAPHORE: usize = 0xf_03fc;
const RESET: usize = 0xf_0010;

/// The second for which the card is left alone, and a margin for a clock that runs fast.
const QUIET: Duration = Duration::from_millis(1010);
const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(10);
const RETURN_TIMEOUT: Duration = Duration::from_secs(2);
const READY_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
enum Step {
    Begin,
    TakeOwnership,
    RetakeOwnership,
    TakeSemaphore,
    LeaveAlone,
    AwaitReturn,
    AwaitFirmware,
}

/// One attempt to reset the card.
#[derive(Debug)]
pub(crate) struct Reset {
    step: Step,
    /// When the step began.
    since: Instant,
    poll_at: Instant,
}

/// Gives up the flag, which a stock driver would not take by force. Returns for how long the card
/// must then be left alone.
pub(crate) fn give_up_ownership(pci: &Pci<impl PciFunction>) -> Duration {
    pci.registers.write(OWNERSHIP, 0);
    QUIET
}

impl Reset {
    pub(crate) fn starting_at(poll_at: Instant) -> Self {
        Self { step: Step::Begin, since: poll_at, poll_at }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        self.poll_at
    }

    pub(crate) fn has_begun(&self) -> bool {
        !matches!(self.step, Step::Begin)
    }

    /// Takes the next step if it is due. `owned` outlives the attempt, as the card's flag does.
    pub(crate) fn poll<P: PciFunction>(
        &mut self,
        pci: &Pci<P>,
        owned: &mut bool,
        now: Instant,
    ) -> Poll<Result<(), Fault>> {
        if now < self.poll_at {
            return Poll::Pending;
        }
        let registers = &pci.registers;
        let (next, wait) = match self.step {
            Step::Begin if !pci.endpoint.is_present() => {
                return Poll::Ready(Err(Fault::Unreachable));
            }
            Step::Begin => {
                // A card that has reset itself has forgotten where its registers are.
                pci.endpoint.restore();
                (if *owned { Step::TakeSemaphore } else { Step::TakeOwnership }, Duration::ZERO)
            }
            Step::TakeOwnership | Step::RetakeOwnership => match registers.read(OWNERSHIP) {
                Ok(0) => {
                    *owned = true;
                    (Step::TakeSemaphore, Duration::ZERO)
                }
                // The card died before it was ours. Only a reset can bring its flag back.
                Err(_) => (Step::TakeSemaphore, Duration::ZERO),
                Ok(_) if matches!(self.step, Step::TakeOwnership) => {
                    // Nothing else runs on this machine, so the flag is from before a warm reboot.
                    (Step::RetakeOwnership, give_up_ownership(pci))
                }
                Ok(_) => return Poll::Ready(Err(Fault::Owned)),
            },
            // A card that answers no read has no semaphore to offer, and may still take a write.
            Step::TakeSemaphore if matches!(registers.read(SEMAPHORE), Ok(1..)) => {
                return self.retry(now, SEMAPHORE_TIMEOUT, Fault::SemaphoreTaken);
            }
            Step::TakeSemaphore => {
                registers.write(RESET, 1);
                // `now` was read before the write, so the wait counts from the next call.
                (Step::LeaveAlone, Duration::ZERO)
            }
            Step::LeaveAlone => (Step::AwaitReturn, QUIET),
            Step::AwaitReturn if !pci.endpoint.is_present() => {
                return self.retry(now, RETURN_TIMEOUT, Fault::ResetFailed);
            }
            Step::AwaitReturn => {
                pci.endpoint.restore();
                (Step::AwaitFirmware, Duration::ZERO)
            }
            // A card that had to be revived is reported, and the next attempt takes its flag.
            Step::AwaitFirmware if command::is_fresh(registers) => {
                return Poll::Ready(if *owned { Ok(()) } else { Err(Fault::Unreachable) });
            }
            Step::AwaitFirmware => return self.retry(now, READY_TIMEOUT, Fault::ResetFailed),
        };
        *self = Self { step: next, since: now + wait, poll_at: now + wait };
        Poll::Pending
    }

    fn retry(&mut self, now: Instant, timeout: Duration, fault: Fault) -> Poll<Result<(), Fault>> {
        self.poll_at = now + RETRY_INTERVAL;
        if now - self.since < timeout { Poll::Pending } else { Poll::Ready(Err(fault)) }
    }
}
