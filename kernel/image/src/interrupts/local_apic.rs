//! The CPU's own interrupt controller and its timer.

use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bareib_platform::{MsiMessage, Registers};
use spin::Once;
use x86_64::instructions::port::Port;
use x86_64::registers::model_specific::Msr;

use super::{SPURIOUS_VECTOR, TIMER_VECTOR};
use crate::clock::{self, Counter};
use crate::report::{OrFatal, fatal};
use crate::{Mmio, cpu};

const PIC_MASK_PORTS: [u16; 2] = [0x21, 0xa1];

const BASE_MSR: u32 = 0x1b;
const BASE_X2APIC: u64 = 1 << 10;
const BASE_ENABLED: u64 = 1 << 11;
const BASE_ADDRESS: u64 = 0x000f_ffff_ffff_f000;
const FIRST_X2APIC_MSR: u32 = 0x800;
const BROADCAST_ID: u32 = 0xff;

/// In `edx` of CPUID leaf 7.
const HAS_CAPABILITIES_MSR: u32 = 1 << 29;
const CAPABILITIES_MSR: u32 = 0x10a;
const HAS_XAPIC_STATUS_MSR: u64 = 1 << 21;
const XAPIC_STATUS_MSR: u32 = 0xbd;
const XAPIC_DISABLED: u64 = 1 << 0;

const SOFTWARE_ENABLED: u32 = 1 << 8;
const DELIVER_AS_NMI: u32 = 0b100 << 8;
const MASKED: u32 = 1 << 16;
const PERIODIC: u32 = 1 << 17;
const DIVIDE_BY_16: u32 = 0b0011;
/// Before division, the timer runs no faster than the core.
const TIMER: Counter = Counter { bits: 32, max_hz: 8_000_000_000 / 16 };

const MSI_ADDRESS: u64 = 0xfee0_0000;

/// Offsets in the memory-mapped page.
#[derive(Clone, Copy)]
enum Register {
    Id = 0x20,
    TaskPriority = 0x80,
    EndOfInterrupt = 0xb0,
    Spurious = 0xf0,
    Timer = 0x320,
    LegacyPin = 0x350,
    NmiPin = 0x360,
    InitialCount = 0x380,
    CurrentCount = 0x390,
    Divider = 0x3e0,
}

impl Register {
    fn msr(self) -> Msr {
        Msr::new(FIRST_X2APIC_MSR + self as u32 / 16)
    }
}

static LOCAL_APIC: Once<LocalApic> = Once::new();

static IS_LOCKED_BY_PROBE: AtomicBool = AtomicBool::new(false);

/// Has the image take the CPU for one that is locked in x2APIC mode, which QEMU cannot emulate.
#[cfg(feature = "probe")]
pub fn lock_x2apic() {
    IS_LOCKED_BY_PROBE.store(true, Relaxed);
}

/// Whether leaving x2APIC mode would fault, as it does on Intel's CPUs with SGX or TDX turned on.
fn is_locked_in_x2apic() -> bool {
    // SAFETY: each register is read only once the CPU has said that it exists.
    let has = |msr, bit| unsafe { Msr::new(msr).read() } & bit != 0;
    cfg!(feature = "probe") && IS_LOCKED_BY_PROBE.load(Relaxed)
        || cpu::leaf(7).edx & HAS_CAPABILITIES_MSR != 0
            && has(CAPABILITIES_MSR, HAS_XAPIC_STATUS_MSR)
            && has(XAPIC_STATUS_MSR, XAPIC_DISABLED)
}

/// The local APIC, in xAPIC mode if the CPU allows. The image remaps no interrupts, and some
/// machines deliver none from a device to an x2APIC without that.
#[derive(Debug)]
pub(crate) enum LocalApic {
    Mapped(Mmio),
    X2Apic,
}

impl LocalApic {
    /// The APIC, which the first call enables.
    pub(crate) fn get() -> &'static Self {
        LOCAL_APIC.call_once(Self::enable)
    }

    fn enable() -> Self {
        // This must come before their pin is masked: a request that they have already made is
        // withdrawn through it, and would otherwise reach the CPU with no vector.
        for port in PIC_MASK_PORTS {
            // SAFETY: these are the legacy interrupt controllers' masks, or nothing.
            unsafe { Port::new(port).write(u8::MAX) };
        }
        let mut msr = Msr::new(BASE_MSR);
        // SAFETY: every x86_64 CPU has this register.
        let mut base = unsafe { msr.read() };
        // An xAPIC would cut a larger ID short, to one that another CPU may have.
        if base & BASE_X2APIC != 0
            && Self::X2Apic.read(Register::Id) < BROADCAST_ID
            && !is_locked_in_x2apic()
        {
            base &= !(BASE_X2APIC | BASE_ENABLED);
            // SAFETY: interrupts are off, and the only way to xAPIC mode is through this state.
            unsafe { msr.write(base) };
        }
        // SAFETY: this only enables the APIC, at its address and in its mode.
        unsafe { msr.write(base | BASE_ENABLED) };
        let apic = if base & BASE_X2APIC == 0 {
            // SAFETY: the CPU itself answers at this page.
            let page = unsafe { Mmio::map(base & BASE_ADDRESS, 4096) };
            Self::Mapped(page.or_fatal("cannot reach the local APIC"))
        } else {
            Self::X2Apic
        };
        apic.write(Register::Spurious, SOFTWARE_ENABLED | u32::from(SPURIOUS_VECTOR));
        apic.write(Register::TaskPriority, 0);
        apic.write(Register::LegacyPin, MASKED);
        apic.write(Register::NmiPin, DELIVER_AS_NMI);
        apic
    }

    fn read(&self, register: Register) -> u32 {
        match self {
            Self::Mapped(page) => page.read32(register as usize),
            // SAFETY: the register exists in this mode.
            Self::X2Apic => unsafe { register.msr().read() as u32 },
        }
    }

    fn write(&self, register: Register, value: u32) {
        match self {
            Self::Mapped(page) => page.write32(register as usize, value),
            // SAFETY: the register exists in this mode, and every vector has a handler.
            Self::X2Apic => unsafe { register.msr().write(value.into()) },
        }
    }

    /// This CPU as a destination of interrupts, which have eight bits for it unless remapped.
    pub(super) fn id(&self) -> u8 {
        let id = self.read(Register::Id);
        let id = if matches!(self, Self::X2Apic) { id } else { id >> 24 };
        if id >= BROADCAST_ID {
            fatal(format_args!(
                "devices cannot interrupt the boot CPU, whose APIC ID is {id}, without interrupt \
                 remapping; turn off x2APIC or some cores in the firmware"
            ))
        }
        id as u8
    }

    pub(super) fn acknowledge(&self) {
        self.write(Register::EndOfInterrupt, 0);
    }

    /// The message by which a device interrupts this CPU.
    pub(crate) fn wake_message(&self, vector: u8) -> MsiMessage {
        MsiMessage { address: MSI_ADDRESS | u64::from(self.id()) << 12, data: vector.into() }
    }

    /// Measures the timer's rate, and leaves it stopped in one-shot mode.
    pub(crate) fn calibrate_timer(&self, tsc_hz: u64) -> Option<u64> {
        self.write(Register::Divider, DIVIDE_BY_16);
        self.write(Register::Timer, MASKED | PERIODIC | u32::from(TIMER_VECTOR));
        self.start_timer(u32::MAX);
        let span = clock::measure(TIMER, cpu::tsc, || !self.read(Register::CurrentCount));
        self.start_timer(0);
        self.write(Register::Timer, TIMER_VECTOR.into());
        Some(span?.counter_hz(tsc_hz))
    }

    /// Interrupts once after `ticks`, in place of any earlier request. Zero stops the timer.
    pub(crate) fn start_timer(&self, ticks: u32) {
        self.write(Register::InitialCount, ticks);
    }
}

impl fmt::Display for LocalApic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = if matches!(self, Self::X2Apic) { "x2APIC" } else { "xAPIC" };
        write!(f, "{mode} {}", self.id())
    }
}
