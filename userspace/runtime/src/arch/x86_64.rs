//! Linux's x86-64 conventions.

use core::arch::{asm, naked_asm};

use crate::linux::{__NR_clone, __NR_exit, __NR_rt_sigreturn};

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn _start() -> ! {
    naked_asm!("xor ebp, ebp", "mov rdi, rsp", "and rsp, -16", "call {}", sym crate::start::start)
}

#[inline(always)]
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> usize {
    let result;
    // SAFETY: the caller vouches for the call; the kernel changes only the registers named.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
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
            "syscall",
            inlateout("rax") number => result,
            in("rdi") endpoint, in("rsi") buffer,
            inlateout("rdx") words[0], inlateout("r10") words[1],
            inlateout("r8") words[2], inlateout("r9") words[3],
            lateout("rcx") _, lateout("r11") _,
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
        "mov r9, rcx", // `syscall` destroys rcx
        "mov r10, rdx",
        "mov eax, {clone}",
        "syscall",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2: xor ebp, ebp",
        "mov rdi, r8",
        "call r9",
        "xor edi, edi",
        "mov eax, {exit}",
        "syscall",
        clone = const __NR_clone,
        exit = const __NR_exit,
    )
}

#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal() {
    naked_asm!("mov eax, {}", "syscall", const __NR_rt_sigreturn)
}

/// A `nop` with a 32-bit displacement from RAX.
#[inline(always)]
pub fn marker<const OPERAND: usize>() {
    // SAFETY: the instruction changes nothing.
    unsafe {
        asm!(".byte 0x0f, 0x1f, 0x80", ".long {}", const OPERAND, options(nostack, preserves_flags))
    };
}
