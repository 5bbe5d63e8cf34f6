//! Switches threads, with their floating-point registers and thread pointers.
//!
//! The kernel is soft-float, so those registers always hold the running thread's values.

use core::arch::{asm, naked_asm};
use core::ptr;

use aarch32_cpu::register::{SysRegRead, SysRegWrite, Tpidruro, Tpidrurw};
use pagoda_hal::{Threads, VirtAddr};

use super::Armv7;
use crate::FpuState;

/// All but FPSCR's reserved bits and its trap enables, which would need support code.
const FPSCR_BITS: u32 = 0xfff7_009f;

#[derive(Default)]
pub struct KernelContext {
    sp: usize,
    /// False for a CPU's start-up stack, which runs no user code.
    has_user_state: bool,
    thread_pointer: VirtAddr,
    fpu: FpuState,
}

impl Threads for Armv7 {
    type FpuState = FpuState;
    type KernelContext = KernelContext;

    unsafe fn new_kernel_context(stack_top: *mut u8, entry: extern "C" fn() -> !) -> KernelContext {
        // What `switch_stacks` pops: R4 to R11 and its return address.
        let begin = begin_thread as *const () as usize;
        let frame = [entry as usize, 0, 0, 0, 0, 0, 0, 0, begin];
        let sp = (stack_top as usize & !7) - size_of_val(&frame);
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
        // SAFETY: the kernel uses none of these registers.
        unsafe {
            asm!(".fpu neon", "vldmia {d}!, {{d0-d15}}", "vldmia {d}, {{d16-d31}}", "vmsr fpscr, {}",
                in(reg) state.fpscr & FPSCR_BITS, d = inout(reg) &raw const state.d => _,
                options(nostack, readonly));
            Tpidrurw::write_raw(state.tpidrurw);
        }
    }

    #[inline]
    fn thread_pointer() -> VirtAddr {
        VirtAddr(Tpidruro::read_raw() as usize)
    }

    #[inline]
    fn set_thread_pointer(pointer: VirtAddr) {
        // SAFETY: the kernel does not use the register.
        unsafe { Tpidruro::write_raw(pointer.0 as u32) }
    }
}

#[inline]
fn store_fpu(state: &mut FpuState) {
    // SAFETY: writes only `state.d`.
    unsafe {
        asm!(".fpu neon", "vstmia {d}!, {{d0-d15}}", "vstmia {d}, {{d16-d31}}", "vmrs {}, fpscr",
            lateout(reg) state.fpscr, d = inout(reg) &raw mut state.d => _,
            options(nostack, preserves_flags));
    }
    state.tpidrurw = Tpidrurw::read_raw();
}

#[unsafe(naked)]
unsafe extern "C" fn switch_stacks(save: *mut usize, resume: usize) {
    naked_asm!("push {{r4-r11, lr}}", "str sp, [r0]", "mov sp, r1", "pop {{r4-r11, pc}}")
}

#[unsafe(naked)]
unsafe extern "C" fn begin_thread() -> ! {
    naked_asm!("blx r4", "udf #0")
}
