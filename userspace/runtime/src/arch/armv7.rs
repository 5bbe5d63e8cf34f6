//! Linux's 32-bit ARM EABI.

use core::arch::{asm, naked_asm};

use crate::linux::{__NR_clone, __NR_exit, __NR_rt_sigreturn, __NR_sigreturn};

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn _start() -> ! {
    naked_asm!("mov r11, #0", "mov r0, sp", "bic sp, r0, #7", "bl {}", sym crate::start::start)
}

#[inline(always)]
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> usize {
    let result;
    // SAFETY: the caller vouches for the call; the kernel changes only the result's register.
    unsafe {
        asm!(
            "svc #0",
            in("r7") number,
            inlateout("r0") arguments[0] => result, in("r1") arguments[1], in("r2") arguments[2],
            in("r3") arguments[3], in("r4") arguments[4], in("r5") arguments[5],
            options(nostack),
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
            in("r7") number,
            inlateout("r0") endpoint => result, in("r1") buffer,
            inlateout("r2") words[0], inlateout("r3") words[1],
            inlateout("r4") words[2], inlateout("r5") words[3],
            options(nostack),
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
        "push {{r4, r5, r7, lr}}",
        "ldr r5, [sp, #16]", // `argument`, from the stack that the child leaves behind
        "mov r4, r2",
        "mov r7, #{clone}",
        "svc #0",
        "cmp r0, #0",
        "popne {{r4, r5, r7, pc}}",
        "mov r11, #0",
        "mov r0, r5",
        "blx r3",
        "mov r0, #0",
        "mov r7, #{exit}",
        "svc #0",
        clone = const __NR_clone,
        exit = const __NR_exit,
    )
}

/// A handler without `SA_SIGINFO` gets the older kind of frame.
#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal() {
    naked_asm!("mov r7, #{}", "svc #0", const __NR_sigreturn)
}

#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal_with_info() {
    naked_asm!("mov r7, #{}", "svc #0", const __NR_rt_sigreturn)
}

/// A hint to load some code into the data cache.
#[inline(always)]
pub fn marker<const OPERAND: usize>() {
    // SAFETY: the instruction changes nothing.
    unsafe { asm!("pld [pc, #{}]", const OPERAND, options(nostack, preserves_flags)) };
}
