//! Exercises of the copy and checksum routines, as this CPU's features choose them.

use core::arch::asm;
use core::fmt::Write;
use core::hint::black_box;
use core::time::Duration;

use bareib_checksum::{copy_and_sum, sum};
use bareib_image::{Platform, fatal};
use bareib_platform::Arena;

const SIZES: [usize; 4] = [20, 64, 2004, 65_480];
/// Where a TCP payload starts in a frame.
const PAYLOAD_OFFSET: usize = 44;

/// Copies and sums at each size, against a sum taken byte by byte.
pub(crate) fn check(mut arena: Arena) -> ! {
    let mut memory = arena.dma(1 << 18, 4096).unwrap();
    let (source, target) = memory.split_at_mut(0x11000);
    source.iter_mut().enumerate().for_each(|(at, byte)| *byte = ((at * at) >> 3) as u8);
    for len in SIZES {
        let (source, target) = (&source[PAYLOAD_OFFSET + 1..][..len], &mut target[3..][..len]);
        let weighed = source.iter().zip([256, 1].iter().cycle());
        let plain: u64 = weighed.map(|(&byte, weight)| u64::from(byte) * weight).sum();
        let expected = ((plain - 1) % 0xffff + 1) as u16;
        target.fill(0);
        assert!(black_box(&*target) != source);
        assert_eq!(copy_and_sum(target, source).fold(), expected);
        assert!(black_box(&*target) == source);
        target.fill(0);
        black_box(&mut *target).copy_from_slice(source);
        assert_eq!(sum(black_box(target)).fold(), expected);
    }
    fatal("every copy and sum is right")
}

/// Takes an interrupt with ones in the upper half of a 256-bit register, and shows what is left.
pub(crate) fn interrupt_avx(mut platform: Platform) -> ! {
    // SAFETY: without AVX this faults, and the probe stops. The lower half is declared.
    unsafe { asm!("vpcmpeqb ymm15, ymm15, ymm15", out("xmm15") _) };
    let deadline = platform.begin_pass() + Duration::from_millis(20);
    while platform.begin_pass() < deadline {
        platform.halt_until(Some(deadline));
    }
    let upper: u64;
    // SAFETY: as above.
    unsafe {
        asm!("vextracti128 xmm15, ymm15, 1", "vmovq {}, xmm15", out(reg) upper, out("xmm15") _);
    }
    fatal(format_args!("the upper half holds {upper:#x}"))
}

/// Prints the least time that each routine takes at each size.
pub(crate) fn time(mut platform: Platform, mut arena: Arena) -> ! {
    type Routine = fn(&mut [u8], &[u8]);
    const ROUTINES: [(&str, Routine); 5] = [
        ("copy", |target, source| target.copy_from_slice(source)),
        ("compare", |target, source| _ = black_box(target == source)),
        ("fill", |target, _| target.fill(0)),
        ("sum", |_, source| _ = black_box(sum(source))),
        ("copy and sum", |target, source| _ = black_box(copy_and_sum(target, source))),
    ];
    let mut memory = arena.dma(1 << 18, 4096).unwrap();
    let (source, target) = memory.split_at_mut(0x11400);
    write!(platform.console(), "ns for {SIZES:?} bytes\r\n").unwrap();
    for (name, routine) in ROUTINES {
        let nanos = SIZES.map(|len| {
            let calls = (1 << 16) / len as u64;
            let rounds = (0..100).map(|_| {
                let start = platform.begin_pass();
                for _ in 0..calls {
                    black_box(routine)(&mut target[..len], &source[PAYLOAD_OFFSET..][..len]);
                }
                platform.begin_pass().as_nanos() - start.as_nanos()
            });
            rounds.min().unwrap() / calls
        });
        write!(platform.console(), "{name}: {nanos:?}\r\n").unwrap();
    }
    fatal("timed")
}
