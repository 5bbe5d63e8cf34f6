//! The virtual counter, and system calls, on AArch64.
#![allow(unsafe_code)]

use core::arch::asm;

pub const CLOCK_GETTIME: usize = 113;
pub const CLOCK_GETRES: usize = 114;
pub const GETTIMEOFDAY: usize = 169;

/// Reads the counter as the kernel does, after every load that comes before.
#[inline]
pub fn counter() -> u64 {
    let ticks;
    // SAFETY: only reads.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
    ticks
}

/// # Safety
/// Whatever the call writes to must be the caller's to change.
#[inline]
pub unsafe fn call(number: usize, first: usize, second: usize) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("svc 0", in("x8") number, inout("x0") first => result, in("x1") second,
            options(nostack));
    }
    result
}
