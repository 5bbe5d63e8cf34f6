//! Switches threads.
//!
//! A thread's *user state* is its floating-point registers and thread pointer. It is saved whenever
//! the thread is switched out, so any CPU can resume it. Restoring is skipped when a thread comes
//! back to a CPU that has only idled in between.

use core::arch::naked_asm;
use core::ptr;

use pagoda_hal::{Threads, VirtAddr};
use x86_64::registers::model_specific::Msr;

use super::{X86_64, fpu, per_cpu};
use crate::FpuState;

const FS_BASE: u32 = 0xc000_0100;

#[derive(Default)]
pub struct KernelContext {
    rsp: usize,
    /// False for a CPU's start-up stack, which runs no user code.
    has_user_state: bool,
    saved_on: Option<usize>,
    thread_pointer: VirtAddr,
    fpu: FpuState,
}

impl Threads for X86_64 {
    type FpuState = FpuState;
    type KernelContext = KernelContext;

    unsafe fn new_kernel_context(stack_top: *mut u8, entry: extern "C" fn() -> !) -> KernelContext {
        // What `switch_stacks` pops: R15, R14, R13, R12, RBX, RBP and its return address.
        let frame = [0, 0, 0, entry as usize, 0, 0, begin_thread as *const () as usize];
        let rsp = (stack_top as usize & !15) - size_of_val(&frame);
        // SAFETY: the caller's promise.
        unsafe { ptr::write(rsp as *mut _, frame) };
        KernelContext { rsp, has_user_state: true, ..Default::default() }
    }

    #[inline(always)]
    unsafe fn switch(from: *mut KernelContext, to: *const KernelContext) {
        let (cpu, area) = (per_cpu::number(), per_cpu::this());
        // SAFETY: the caller's promise. A context's FPU area is written only here, by the CPU.
        unsafe {
            if (*from).has_user_state {
                fpu::save(&raw mut (*from).fpu);
                (*from).thread_pointer = (*area).thread_pointer;
                (*from).saved_on = Some(cpu);
                (*area).resident = from;
            }
            if (*to).has_user_state && !((*area).resident == to && (*to).saved_on == Some(cpu)) {
                fpu::restore(&raw const (*to).fpu);
                // Even if it looks the same: the last thread may have changed it by loading FS.
                load_fs_base((*to).thread_pointer);
            }
            switch_stacks(&raw mut (*from).rsp, (*to).rsp);
        }
    }

    fn save_fpu() -> FpuState {
        fpu::snapshot()
    }

    fn load_fpu(state: &FpuState) {
        forget_resident();
        fpu::load_untrusted(state);
    }

    fn thread_pointer() -> VirtAddr {
        // SAFETY: only this CPU uses the field.
        unsafe { (*per_cpu::this()).thread_pointer }
    }

    fn set_thread_pointer(pointer: VirtAddr) {
        forget_resident();
        load_fs_base(pointer);
    }
}

/// Precedes any other change to the user state in the registers.
fn forget_resident() {
    // SAFETY: only this CPU uses the field.
    unsafe { (*per_cpu::this()).resident = ptr::null() };
}

#[inline]
pub fn load_fs_base(pointer: VirtAddr) {
    // SAFETY: the kernel does not use FS, and only this CPU uses the field.
    unsafe {
        (*per_cpu::this()).thread_pointer = pointer;
        Msr::new(FS_BASE).write(pointer.0 as u64);
    }
}

#[unsafe(naked)]
unsafe extern "C" fn switch_stacks(save: *mut usize, resume: usize) {
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "mov [rdi], rsp",
        "mov rsp, rsi",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
    )
}

#[unsafe(naked)]
unsafe extern "C" fn begin_thread() -> ! {
    naked_asm!("call r12", "ud2")
}
