//! The card's side of the PCI bus: configuration space, registers and doorbells.

use std::time::Duration;

use bareib_infiniband::Qpn;
use bareib_platform::Instant;

use crate::blueflame::BlueFlame;
use crate::command::capabilities::LOG_DOORBELL_PAGES;
use crate::config::{MSIX_PENDING, MSIX_PENDING_END, MSIX_TABLE, MSIX_TABLE_END};
use crate::device::Failure;
use crate::gateway::Gateway;
use crate::hcr::{HCR, HCR_END, Hcr};
use crate::icm::PAGE_BYTES;
use crate::queue::send::BLOCK_BYTES;
use crate::violation::{Checked, require, violation};
use crate::{Bar, Bus, Card};

pub(crate) const ERROR_BUFFER: u64 = 0x1_f020;
pub(crate) const ERROR_BUFFER_DWORDS: u32 = 16;
const ERROR_BUFFER_END: u64 = ERROR_BUFFER + 4 * ERROR_BUFFER_DWORDS as u64;
const OWNERSHIP: u64 = 0x8_069c;
const RESET: u64 = 0xf_0010;
pub(crate) const CLEAR_INTERRUPT: u64 = 0xf_0058;
const CLEAR_INTERRUPT_END: u64 = CLEAR_INTERRUPT + 8;
const RESET_SEMAPHORE: u64 = 0xf_03fc;

/// UAR pages below this one hold the doorbells of EQs, four to a page.
pub(crate) const FIRST_QUEUE_PAGE: u32 = 128;
pub(crate) const EQS_PER_PAGE: u32 = 4;
const SEND_DOORBELL: u64 = 0x14;
const ARM_REQUEST: u64 = 0x20;
const ARM_INDEX: u64 = 0x24;
const EQ_DOORBELLS: u64 = 0x800;
const EQ_DOORBELLS_END: u64 = EQ_DOORBELLS + 8 * EQS_PER_PAGE as u64;

/// Each UAR page has a twin from here on, to which a driver may copy a whole send entry.
const FIRST_BLUEFLAME_PAGE: u32 = 1 << LOG_DOORBELL_PAGES;

/// How long the card is off the bus after its reset.
const RESET_TIME: Duration = Duration::from_millis(100);
/// What every dword of the error buffer holds after a fatal error.
const ERROR_REPORT: u32 = 0x0bad_f00d;

pub(crate) struct Registers {
    pub(crate) hcr: Hcr,
    gateway: Gateway,
    blueflame: BlueFlame,
    is_owned: bool,
    is_semaphore_taken: bool,
    reset_at: Option<Instant>,
    /// The page and the first half of an arming doorbell.
    arm_request: Option<(u32, u32)>,
}

impl Registers {
    pub(crate) fn new(is_owned: bool) -> Self {
        Self {
            hcr: Hcr::default(),
            gateway: Gateway::default(),
            blueflame: BlueFlame::default(),
            is_owned,
            is_semaphore_taken: false,
            reset_at: None,
            arm_request: None,
        }
    }
}

impl<B: Bus> Card<B> {
    /// Reads configuration space, in the bus's byte order.
    pub fn read_config(&mut self, now: Instant, offset: u64, into: &mut [u8]) {
        self.watch_gateway(|gateway| gateway.read(offset, into.len() as u64));
        // Reading until the card answers is how a driver can tell that its reset has ended.
        if self.responds(now, self.device.profile.reset_wait) {
            self.device.memory.host.config.read(offset, into);
        } else {
            into.fill(0xff);
        }
    }

    /// Writes configuration space.
    pub fn write_config(&mut self, now: Instant, offset: u64, bytes: &[u8]) {
        self.watch_gateway(|gateway| gateway.write(offset, bytes.len() as u64));
        if self.responds(now, self.reset_time()) {
            self.device.memory.host.config.write(offset, bytes);
            self.device.memory.host.raise_unmasked();
        }
    }

    /// Reads from a BAR, in the bus's byte order. What the card refuses reads as all ones.
    pub fn read_bar(&mut self, now: Instant, bar: Bar, offset: u64, into: &mut [u8]) {
        into.fill(0xff);
        if !self.admits_bar(now, bar, offset, into.len())
            || self.device.failure == Some(Failure::AllOnes)
        {
            return;
        }
        for (dword, offset) in into.as_chunks_mut().0.iter_mut().zip((offset..).step_by(4)) {
            let outcome = match bar {
                Bar::Registers => self.read_register(offset),
                Bar::Doorbells => Err(violation!(RegisterAccess, "doorbells cannot be read")),
            };
            *dword = self.device.memory.host.note(outcome).unwrap_or(*dword);
        }
    }

    /// Writes to a BAR.
    pub fn write_bar(&mut self, now: Instant, bar: Bar, offset: u64, bytes: &[u8]) {
        if !self.admits_bar(now, bar, offset, bytes.len()) {
            return;
        }
        let is_blueflame =
            bar == Bar::Doorbells && offset / PAGE_BYTES >= FIRST_BLUEFLAME_PAGE.into();
        self.device.counters().register_writes += u64::from(!is_blueflame);
        for (&dword, offset) in bytes.as_chunks().0.iter().zip((offset..).step_by(4)) {
            let outcome = match bar {
                Bar::Registers => self.write_register(offset, dword),
                Bar::Doorbells => self.ring_doorbell(offset, u32::from_be_bytes(dword)),
            };
            self.device.memory.host.note(outcome);
        }
    }

    /// Until when the card must be left alone, if its driver has reset it.
    pub fn resetting_until(&self) -> Option<Instant> {
        self.registers.reset_at.map(|reset_at| reset_at + self.reset_time())
    }

    fn reset_time(&self) -> Duration {
        self.device.profile.reset_wait.max(RESET_TIME)
    }

    #[inline]
    fn watch_gateway(&mut self, access: impl FnOnce(&mut Gateway) -> Checked) {
        if self.device.profile.is_strict {
            let outcome = access(&mut self.registers.gateway);
            self.device.memory.host.note(outcome);
        }
    }

    /// Whether the card is on the bus, for an access that must come at least `wait` after a reset.
    fn responds(&mut self, now: Instant, wait: Duration) -> bool {
        self.advance(now);
        let Some(elapsed) = self.registers.reset_at.map(|reset_at| now - reset_at) else {
            return true;
        };
        if elapsed < wait {
            let violation =
                violation!(ResetWait, "the card was touched {elapsed:?} after its reset");
            self.device.memory.host.report(violation);
        }
        elapsed >= RESET_TIME
    }

    fn admits_bar(&mut self, now: Instant, bar: Bar, offset: u64, bytes: usize) -> bool {
        self.watch_gateway(Gateway::end_run);
        self.responds(now, self.reset_time()) && {
            let outcome = self.check_access(bar, offset, bytes as u64);
            self.device.memory.host.note(outcome).is_some()
        }
    }

    fn check_access(&self, bar: Bar, offset: u64, bytes: u64) -> Checked {
        let index = bar.index();
        require!(
            self.device.memory.host.config.decodes(bar),
            BarDecoding,
            "BAR {index} was used, but it is unassigned or memory decoding is off"
        );
        let may_be_wide = bar == Bar::Doorbells || !(HCR..=OWNERSHIP).contains(&offset);
        require!(
            (bytes == 4 || bytes == 8 && may_be_wide)
                && offset.is_multiple_of(bytes)
                && offset < bar.size_bytes(),
            RegisterAccess,
            "an access of {bytes} bytes at BAR {index} + {offset:#x}"
        );
        Ok(())
    }

    fn read_register(&mut self, offset: u64) -> Checked<[u8; 4]> {
        let take = |flag: &mut bool| u32::from(std::mem::replace(flag, true)).to_be_bytes();
        let msix = &mut self.device.memory.host.msix;
        Ok(match offset {
            HCR..HCR_END => self.registers.hcr.read(offset),
            OWNERSHIP => take(&mut self.registers.is_owned),
            RESET_SEMAPHORE => take(&mut self.registers.is_semaphore_taken),
            ERROR_BUFFER..ERROR_BUFFER_END => {
                self.device.failure.map_or(0, |_| ERROR_REPORT).to_be_bytes()
            }
            MSIX_TABLE..MSIX_TABLE_END => msix.dword(offset).to_le_bytes(),
            MSIX_PENDING..MSIX_PENDING_END => {
                ((msix.pending >> (8 * (offset - MSIX_PENDING))) as u32).to_le_bytes()
            }
            _ => {
                return Err(violation!(
                    RegisterAccess,
                    "there is nothing to read at BAR 0 + {offset:#x}"
                ));
            }
        })
    }

    fn write_register(&mut self, offset: u64, dword: [u8; 4]) -> Checked {
        match offset {
            HCR..HCR_END if self.device.failure == Some(Failure::AllOnes) => {}
            HCR..HCR_END => {
                if let Some(opcode) = self.registers.hcr.write(offset, dword)? {
                    self.start_command(opcode);
                }
            }
            OWNERSHIP => self.registers.is_owned = dword != [0; 4],
            RESET_SEMAPHORE => self.registers.is_semaphore_taken = dword != [0; 4],
            RESET => {
                require!(
                    dword[3] & 1 != 0,
                    RegisterAccess,
                    "bytes {dword:02x?} do not reset the card"
                );
                self.reset_keeping(self.registers.is_owned);
                self.registers.reset_at = Some(self.device.now);
                self.device.counters().resets += 1;
            }
            // This lowers the interrupt pin, which the model never raises.
            CLEAR_INTERRUPT..CLEAR_INTERRUPT_END => {}
            MSIX_TABLE..MSIX_TABLE_END => {
                *self.device.memory.host.msix.dword(offset) = u32::from_le_bytes(dword);
                self.device.memory.host.raise_unmasked();
            }
            _ => {
                return Err(violation!(
                    RegisterAccess,
                    "there is nothing to write at BAR 0 + {offset:#x}"
                ));
            }
        }
        Ok(())
    }

    fn ring_doorbell(&mut self, offset: u64, value: u32) -> Checked {
        // The driver of a stopped card may not know yet that it has stopped.
        if self.device.failure.is_some() || !self.device.memory.host.config.is_bus_master() {
            return Ok(());
        }
        let (page, offset) = ((offset / PAGE_BYTES) as u32, offset % PAGE_BYTES);
        if page >= FIRST_BLUEFLAME_PAGE {
            require!(
                self.device.profile.has_full_features,
                RegisterAccess,
                "BlueFlame is not offered"
            );
            let page = page - FIRST_BLUEFLAME_PAGE;
            let Some(entry) = self.registers.blueflame.write(page, offset, value)? else {
                return Ok(());
            };
            self.device.counters().register_writes += entry.len().div_ceil(BLOCK_BYTES) as u64;
            return self.take_blueflame(page, entry);
        }
        match offset {
            SEND_DOORBELL => self.ring_send_doorbell(page, Qpn(value >> 8)),
            ARM_REQUEST => {
                self.registers.arm_request = Some((page, value));
                Ok(())
            }
            ARM_INDEX => match self.registers.arm_request.take() {
                Some((first_page, request)) if first_page == page => {
                    self.device.arm_cq(page, request, value)
                }
                _ => Err(violation!(
                    CqArming,
                    "the second half of the doorbell came without the first"
                )),
            },
            EQ_DOORBELLS..EQ_DOORBELLS_END
                if page < FIRST_QUEUE_PAGE && offset.is_multiple_of(8) =>
            {
                self.device.ring_eq(page * EQS_PER_PAGE + (offset - EQ_DOORBELLS) as u32 / 8, value)
            }
            _ => Err(violation!(RegisterAccess, "UAR page {page} has no doorbell at {offset:#x}")),
        }
    }
}
