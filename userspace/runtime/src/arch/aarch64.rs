//! Linux's AArch64 conventions.

use core::arch::{asm, naked_asm};

use crate::linux::{__NR_clone, __NR_exit, __NR_rt_sigreturn};

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn _start() -> ! {
    naked_asm!("mov x29, xzr", "mov x0, sp", "bl {}", sym crate::start::start)
}

#[inline(always)]
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> usize {
    let result;
    // SAFETY: the caller vouches for the call; the kernel changes only x0.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3],
            in("x4") arguments[4], in("x5") arguments[5],
            options(nostack, preserves_flags),
        );
    }
    result
}

/// A call that takes four `words` as its last arguments, and returns four in their place.
#[inline(always)]
pub unsafe fn short_ipc(
    number: usize,
    endpoint: usize,
    buffer: usize,
    words: &mut [usize; 4],
) -> usize {
    let result;
    // SAFETY: the caller vouches for the call; the kernel changes only the registers named.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") endpoint => result, in("x1") buffer,
            inlateout("x2") words[0], inlateout("x3") words[1],
            inlateout("x4") words[2], inlateout("x5") words[3],
            options(nostack, preserves_flags),
        );
    }
    result
}

/// Starts a thread that runs `entry(argument)` on `stack` and then exits. `id` is both the
/// parent's and the child's thread ID word.
#[unsafe(naked)]
pub unsafe extern "C" fn clone(
    flags: usize,
    stack: usize,
    id: *mut u32,
    entry: unsafe extern "C" fn(*mut u8),
    argument: *mut u8,
) -> usize {
    naked_asm!(
        "mov x5, x4",
        "mov x4, x2", // x3 is the thread pointer, which these flags do not ask for
        "mov x8, #{clone}",
        "svc #0",
        "cbz x0, 2f",
        "ret",
        "2: mov x29, xzr",
        "mov x0, x5",
        "blr x3",
        "mov x0, xzr",
        "mov x8, #{exit}",
        "svc #0",
        clone = const __NR_clone,
        exit = const __NR_exit,
    )
}

#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal() {
    naked_asm!("mov x8, #{}", "svc #0", const __NR_rt_sigreturn)
}

/// A move to the register that ignores what it is given.
#[inline(always)]
pub fn marker<const OPERAND: usize>() {
    // SAFETY: the instruction changes nothing.
    unsafe { asm!("movz xzr, #{}", const OPERAND, options(nostack, preserves_flags)) };
}
