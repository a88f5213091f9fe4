//! The calls that led to a failure, found by following frame pointers.

use core::arch::asm;
use core::iter::successors;
use core::{fmt, ptr};

use bareib_boot::Layout;

const MAX_CALLERS: usize = 16;

/// A place in the running code. It displays as its address and those of its callers.
#[derive(Clone, Copy)]
pub(crate) struct Backtrace {
    pub(crate) rip: u64,
    pub(crate) rbp: u64,
}

impl Backtrace {
    /// The place of the call.
    #[inline(always)]
    pub(crate) fn here() -> Self {
        let (rip, rbp);
        // SAFETY: it only reads two registers.
        unsafe {
            asm!(
                "lea {}, [rip]", "mov {}, rbp", out(reg) rip, out(reg) rbp,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self { rip, rbp }
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { code, stack, .. } = Layout::of_image();
        let frame_at = |rbp: u64| {
            let is_on_stack =
                (stack.start..=stack.end - 16).contains(&rbp) && rbp.is_multiple_of(8);
            // SAFETY: both words are on the main stack, whose owner is never resumed.
            is_on_stack.then(|| unsafe {
                ptr::with_exposed_provenance::<[u64; 2]>(rbp as usize).read_volatile()
            })
        };
        write!(f, "{:#x}", self.rip)?;
        // One less than a return address is within the call, and so on the caller's line.
        let mut calls = return_addresses(self.rbp, frame_at).take_while(|it| code.contains(it));
        calls.try_for_each(|address| write!(f, " {:#x}", address - 1))
    }
}

/// `frame_at` reads the caller's frame pointer and the return address, unless they are out of bounds.
fn return_addresses(
    rbp: u64,
    frame_at: impl Fn(u64) -> Option<[u64; 2]>,
) -> impl Iterator<Item = u64> {
    let frames = successors(frame_at(rbp), move |&[caller, _]| frame_at(caller));
    frames.map(|[_, address]| address).take(MAX_CALLERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_ends_outside_the_stack_and_in_a_loop() {
        let stack = [[1, 0xa], [7, 0xb], [2, 0xc]];
        let walk = |rbp| return_addresses(rbp, |at| stack.get(at as usize).copied());
        assert_eq!(walk(0).collect::<Vec<_>>(), [0xa, 0xb]);
        assert_eq!((walk(9).count(), walk(2).count()), (0, MAX_CALLERS));
    }
}
