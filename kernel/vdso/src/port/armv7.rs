//! The virtual counter, and system calls, on ARMv7.
#![allow(unsafe_code)]

use core::arch::asm;

pub const GETTIMEOFDAY: usize = 78;
pub const CLOCK_GETTIME: usize = 263;
pub const CLOCK_GETRES: usize = 264;
pub const CLOCK_GETTIME64: usize = 403;

/// Reads the counter as the kernel does, after every load that comes before.
#[inline]
pub fn counter() -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: only reads CNTVCT.
    unsafe {
        asm!("isb", "mrrc p15, 1, {}, {}, c14", out(reg) low, out(reg) high, options(nostack));
    }
    u64::from(high) << 32 | u64::from(low)
}

/// # Safety
/// Whatever the call writes to must be the caller's to change.
#[inline]
pub unsafe fn call(number: usize, first: usize, second: usize) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("svc 0", in("r7") number, inout("r0") first => result, in("r1") second,
            options(nostack));
    }
    result
}
