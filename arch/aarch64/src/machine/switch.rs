//! Switches threads.
//!
//! A thread's *user state* is its floating-point registers and TPIDR_EL0. The kernel is built
//! without floating point, so that state moves only here.

use core::arch::naked_asm;
use core::mem::offset_of;
use core::ptr;

use aarch64_cpu::registers::{Readable, TPIDR_EL0, Writeable};
use pagoda_arm::machine::instructions::dsb_ish;
use pagoda_hal::{Threads, VirtAddr};

use super::Aarch64;
use crate::FpuState;

#[derive(Default)]
pub struct KernelContext {
    sp: usize,
    /// False for a CPU's start-up stack, which runs no user code.
    has_user_state: bool,
    thread_pointer: VirtAddr,
    fpu: FpuState,
}

impl Threads for Aarch64 {
    type FpuState = FpuState;
    type KernelContext = KernelContext;

    unsafe fn new_kernel_context(stack_top: *mut u8, entry: extern "C" fn() -> !) -> KernelContext {
        // What `switch_stacks` pops: x19 to x30.
        let mut frame = [0; 12];
        frame[0] = entry as usize;
        frame[11] = begin_thread as *const () as usize;
        let sp = (stack_top as usize & !15) - size_of_val(&frame);
        // SAFETY: the caller's promise.
        unsafe { ptr::write(sp as *mut _, frame) };
        KernelContext { sp, has_user_state: true, ..Default::default() }
    }

    #[inline]
    unsafe fn switch(from: *mut KernelContext, to: *const KernelContext) {
        // SAFETY: the caller's promise.
        unsafe {
            if (*from).has_user_state {
                store_fpu(&mut (*from).fpu);
                (*from).thread_pointer = Self::thread_pointer();
                // User code may have begun cache maintenance, and may wait for it on another CPU.
                dsb_ish();
            }
            if (*to).has_user_state {
                Self::load_fpu(&(*to).fpu);
                Self::set_thread_pointer((*to).thread_pointer);
            }
            switch_stacks(&raw mut (*from).sp, (*to).sp);
        }
    }

    fn save_fpu() -> FpuState {
        let mut state = FpuState::default();
        store_fpu(&mut state);
        state
    }

    #[inline]
    fn load_fpu(state: &FpuState) {
        restore_fpu(state);
    }

    #[inline]
    fn thread_pointer() -> VirtAddr {
        VirtAddr(TPIDR_EL0.get() as usize)
    }

    #[inline]
    fn set_thread_pointer(pointer: VirtAddr) {
        TPIDR_EL0.set(pointer.0 as u64);
    }
}

/// Applies `stp` or `ldp` to all 32 vector registers, at x0.
macro_rules! each_vector {
    ($operation:literal) => {
        each_vector!($operation, 0 1, 2 3, 4 5, 6 7, 8 9, 10 11, 12 13, 14 15, 16 17, 18 19, 20 21,
            22 23, 24 25, 26 27, 28 29, 30 31)
    };
    ($operation:literal, $($even:literal $odd:literal),*) => {
        concat!($($operation, " q", $even, ", q", $odd, ", [x0, #", $even, " * 16]\n"),*)
    };
}

#[unsafe(naked)]
extern "C" fn store_fpu(to: &mut FpuState) {
    naked_asm!(
        ".arch_extension fp",
        each_vector!("stp"),
        "mrs x1, fpsr",
        "mrs x2, fpcr",
        "str w1, [x0, #{status}]",
        "str w2, [x0, #{control}]",
        "ret",
        status = const offset_of!(FpuState, status),
        control = const offset_of!(FpuState, control),
    )
}

#[unsafe(naked)]
extern "C" fn restore_fpu(from: &FpuState) {
    naked_asm!(
        ".arch_extension fp",
        each_vector!("ldp"),
        "ldr w1, [x0, #{status}]",
        "ldr w2, [x0, #{control}]",
        "msr fpsr, x1",
        "msr fpcr, x2",
        "ret",
        status = const offset_of!(FpuState, status),
        control = const offset_of!(FpuState, control),
    )
}

#[unsafe(naked)]
unsafe extern "C" fn switch_stacks(save: *mut usize, resume: usize) {
    naked_asm!(
        "stp x19, x20, [sp, #-96]!",
        "stp x21, x22, [sp, #16]",
        "stp x23, x24, [sp, #32]",
        "stp x25, x26, [sp, #48]",
        "stp x27, x28, [sp, #64]",
        "stp x29, x30, [sp, #80]",
        "mov x2, sp",
        "str x2, [x0]",
        "mov sp, x1",
        "ldp x21, x22, [sp, #16]",
        "ldp x23, x24, [sp, #32]",
        "ldp x25, x26, [sp, #48]",
        "ldp x27, x28, [sp, #64]",
        "ldp x29, x30, [sp, #80]",
        "ldp x19, x20, [sp], #96",
        "ret",
    )
}

#[unsafe(naked)]
unsafe extern "C" fn begin_thread() -> ! {
    naked_asm!("blr x19", "udf #0")
}
