//! The time-stamp counter, and system calls, on x86-64.
#![allow(unsafe_code)]

use core::arch::asm;

pub const GETTIMEOFDAY: usize = 96;
pub const TIME: usize = 201;
pub const CLOCK_GETTIME: usize = 228;
pub const CLOCK_GETRES: usize = 229;
pub const GETCPU: usize = 309;

/// Reads the counter as the kernel does, after every load that comes before.
#[inline]
pub fn counter() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: only reads.
    unsafe { asm!("lfence", "rdtsc", out("rax") low, out("rdx") high, options(nostack)) };
    high << 32 | low
}

/// Reads the number that the kernel has put in `IA32_TSC_AUX`.
#[inline]
pub fn cpu() -> u32 {
    let number;
    // SAFETY: only reads. A CPU that lacks the instruction raises a signal.
    unsafe { asm!("rdtscp", out("eax") _, out("edx") _, out("ecx") number, options(nostack)) };
    number
}

/// # Safety
/// Whatever the call writes to must be the caller's to change.
#[inline]
pub unsafe fn call(number: usize, first: usize, second: usize) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("syscall", inout("rax") number => result, in("rdi") first, in("rsi") second,
            out("rcx") _, out("r11") _, options(nostack));
    }
    result
}
