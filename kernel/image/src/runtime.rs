//! The symbols that a hosted program gets from `std` and the C library.

use core::ffi::c_int;
use core::panic::PanicInfo;

use crate::backtrace::Backtrace;
use crate::bytes::{self, Tuning};
use crate::report;

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let origin = Backtrace::here();
    match info.location() {
        Some(location) => report::panic(origin, format_args!("{} at {location}", info.message())),
        None => report::panic(origin, info.message()),
    }
}

/// The host target's `core` refers to this, though nothing in the image unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(target: *mut u8, source: *const u8, len: usize) -> *mut u8 {
    // SAFETY: C asks the same of the caller.
    unsafe { bytes::copy(target, source, len, Tuning::current()) };
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(target: *mut u8, source: *const u8, len: usize) -> *mut u8 {
    // SAFETY: C asks the same of the caller.
    unsafe { bytes::copy_overlapping(target, source, len, Tuning::current()) };
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(target: *mut u8, value: c_int, len: usize) -> *mut u8 {
    // SAFETY: C asks the same of the caller.
    unsafe { bytes::fill(target, value as u8, len, Tuning::current()) };
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> c_int {
    // SAFETY: C asks the same of the caller.
    unsafe { bytes::compare(left, right, len) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, len: usize) -> c_int {
    // SAFETY: the two functions ask the same of the caller.
    unsafe { memcmp(left, right, len) }
}
