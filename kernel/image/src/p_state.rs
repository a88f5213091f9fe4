//! Asking the CPU for its highest P-state. Firmware often starts it in a low one, and leaves the
//! rest to an operating system.
//!
//! A register that does not exist faults, so each is used only where CPUID promises it.

use core::arch::x86_64::CpuidResult;
use core::fmt;

use x86_64::registers::model_specific::Msr;

const PLATFORM_INFO: u32 = 0xce;
const PERF_CONTROL: u32 = 0x199;
const MISC_ENABLE: u32 = 0x1a0;
const TURBO_RATIOS: u32 = 0x1ad;
const HWP_ENABLE: u32 = 0x770;
const HWP_CAPABILITIES: u32 = 0x771;
const HWP_REQUEST: u32 = 0x774;
const AMD_PSTATE_CONTROL: u32 = 0xc001_0062;

/// How the CPU was asked. It displays as words for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// Intel's hardware-controlled P-states, with the level.
    Hwp(u8),
    /// Intel's older control, with the ratio to the bus clock.
    SpeedStep(u8),
    AmdP0,
    None,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hwp(level) => write!(f, "P-state by HWP, level {level}"),
            Self::SpeedStep(ratio) => write!(f, "P-state by SpeedStep, ratio {ratio}"),
            Self::AmdP0 => f.write_str("P-state P0"),
            Self::None => f.write_str("no P-states to choose"),
        }
    }
}

trait Cpu {
    fn leaf(&self, number: u32) -> CpuidResult;
    fn read(&self, register: u32) -> u64;
    fn write(&mut self, register: u32, value: u64);
}

struct ThisCpu;

impl Cpu for ThisCpu {
    fn leaf(&self, number: u32) -> CpuidResult {
        crate::cpu::leaf(number)
    }

    fn read(&self, register: u32) -> u64 {
        // SAFETY: only this module's registers come here, and reading them changes nothing.
        unsafe { Msr::new(register).read() }
    }

    fn write(&mut self, register: u32, value: u64) {
        // SAFETY: these registers change only how fast the CPU runs.
        unsafe { Msr::new(register).write(value) }
    }
}

pub(crate) fn ask_for_highest() -> Request {
    ask(&mut ThisCpu)
}

fn ask(cpu: &mut impl Cpu) -> Request {
    const INTEL: u32 = u32::from_le_bytes(*b"Genu");
    let has = |word: u32, bit: u32| word >> bit & 1 != 0;
    let (basic, power, amd_power) = (cpu.leaf(1), cpu.leaf(6), cpu.leaf(0x8000_0007));
    // The clock counts TSC ticks, so their rate must not change. And under a hypervisor the
    // registers are the host's, whatever CPUID has passed on.
    if !has(amd_power.edx, 8) || has(basic.ecx, 31) {
        return Request::None;
    }
    if cpu.leaf(0).ebx != INTEL {
        if !has(amd_power.edx, 7) {
            return Request::None;
        }
        cpu.write(AMD_PSTATE_CONTROL, 0);
        return Request::AmdP0;
    }
    if has(power.eax, 7) {
        cpu.write(HWP_ENABLE, 1);
        // As both the least and the most. The preference above them is zero, for performance.
        let level = cpu.read(HWP_CAPABILITIES) as u8;
        cpu.write(HWP_REQUEST, u64::from(level) * 0x101);
        return Request::Hwp(level);
    }
    // Core and Xeon from Nehalem on. Atoms, which have MOVBE without AVX, want a voltage too.
    let takes_ratios = has(basic.ecx, 20) && (has(basic.ecx, 28) || !has(basic.ecx, 22));
    if !has(basic.ecx, 7) || !takes_ratios || !has(cpu.read(MISC_ENABLE) as u32, 16) {
        return Request::None;
    }
    let turbo = if has(power.eax, 1) { cpu.read(TURBO_RATIOS) as u8 } else { 0 };
    let ratio = turbo.max((cpu.read(PLATFORM_INFO) >> 8) as u8);
    // Nehalem and Westmere, which lack AVX, have the ratio in the low byte.
    cpu.write(PERF_CONTROL, u64::from(ratio) << if has(basic.ecx, 28) { 8 } else { 0 });
    Request::SpeedStep(ratio)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const SANDY_BRIDGE: u32 = 1 << 7 | 1 << 20 | 1 << 28;
    const INVARIANT_TSC: u32 = 1 << 8;

    /// Like a real CPU, it fails at a register that it does not have.
    struct Fake {
        vendor: &'static [u8; 4],
        /// ECX of leaf 1, EAX of leaf 6, and EDX of leaf 0x8000_0007.
        flags: [u32; 3],
        registers: BTreeMap<u32, u64>,
    }

    impl Cpu for Fake {
        fn leaf(&self, _: u32) -> CpuidResult {
            let [ecx, eax, edx] = self.flags;
            CpuidResult { eax, ebx: u32::from_le_bytes(*self.vendor), ecx, edx }
        }

        fn read(&self, register: u32) -> u64 {
            self.registers[&register]
        }

        fn write(&mut self, register: u32, value: u64) {
            *self.registers.get_mut(&register).unwrap() = value;
        }
    }

    /// The request, and what the last of `registers` then holds.
    fn asked(
        vendor: &'static [u8; 4],
        flags: [u32; 3],
        registers: &[(u32, u64)],
    ) -> (Request, u64) {
        let mut cpu = Fake { vendor, flags, registers: registers.iter().copied().collect() };
        (ask(&mut cpu), registers.last().map_or(0, |(last, _)| cpu.read(*last)))
    }

    #[test]
    fn each_kind_of_cpu_is_asked_in_its_own_way() {
        let hwp = [(HWP_ENABLE, 0), (HWP_CAPABILITIES, 0x010a_1825), (HWP_REQUEST, 0x8000_ff01)];
        let intel =
            |flags, power, registers| asked(b"Genu", [flags, power, INVARIANT_TSC], registers);
        assert_eq!(intel(SANDY_BRIDGE, 1 << 7, &hwp), (Request::Hwp(0x25), 0x2525));

        let old = [
            (TURBO_RATIOS, 0x2021),
            (MISC_ENABLE, 1 << 16),
            (PLATFORM_INFO, 0x1a00),
            (PERF_CONTROL, 0),
        ];
        assert_eq!(intel(SANDY_BRIDGE, 1 << 1, &old), (Request::SpeedStep(0x21), 0x2100));
        assert_eq!(intel(SANDY_BRIDGE, 0, &old[1..]), (Request::SpeedStep(0x1a), 0x1a00));
        assert_eq!(intel(1 << 7 | 1 << 20, 0, &old[1..]), (Request::SpeedStep(0x1a), 0x1a));

        let amd = asked(b"Auth", [0, 0, INVARIANT_TSC | 1 << 7], &[(AMD_PSTATE_CONTROL, 2)]);
        assert_eq!(amd, (Request::AmdP0, 0));
    }

    #[test]
    fn no_register_is_touched_that_may_be_missing_or_would_upset_the_clock() {
        let (atom, guest) = (1 << 7 | 1 << 20 | 1 << 22, SANDY_BRIDGE | 1 << 31);
        for flags in
            [[atom, 0, INVARIANT_TSC], [guest, 1 << 7, INVARIANT_TSC], [SANDY_BRIDGE, 1 << 7, 0]]
        {
            assert_eq!(asked(b"Genu", flags, &[]).0, Request::None);
        }
        let forbidden = asked(b"Genu", [SANDY_BRIDGE, 0, INVARIANT_TSC], &[(MISC_ENABLE, 0)]);
        assert_eq!([forbidden.0, asked(b"Auth", [0, 0, INVARIANT_TSC], &[]).0], [Request::None; 2]);
    }
}
