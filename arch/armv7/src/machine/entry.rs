//! The Rust side of `entry.s`.

use core::arch::global_asm;
use core::mem::offset_of;

use super::{failure, stacks};
use crate::UserContext;
use crate::context::THUMB;

/// The exception that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Vector {
    Syscall,
    Interrupt,
    DataAbort,
    PrefetchAbort,
    Undefined,
}

global_asm!(
    include_str!("entry.s"),
    SYSCALL = const Vector::Syscall as u32,
    INTERRUPT = const Vector::Interrupt as u32,
    DATA_ABORT = const Vector::DataAbort as u32,
    PREFETCH_ABORT = const Vector::PrefetchAbort as u32,
    UNDEFINED = const Vector::Undefined as u32,
    SUPERVISOR = const 0x13,
    THUMB = const THUMB,
    PC = const offset_of!(UserContext, pc),
    KERNEL_SP = const offset_of!(UserContext, kernel_sp),
    STACKS = sym stacks::STACKS,
    STACKS_SIZE = const size_of::<stacks::Stacks>(),
    FAULT_STACK_TOP = const stacks::FAULT_STACK_TOP,
    kernel_exception = sym failure::kernel_exception,
);

unsafe extern "C" {
    pub safe static vectors: [u32; 8];
    pub safe static signal_return: [u32; 4];
    /// A context's status always names user mode, so whatever it holds is safe to run.
    pub safe fn run_user(context: &mut UserContext) -> Vector;
    /// Reads `from` with the user's rights. This and the next two give false after a data abort.
    pub fn copy_in(to: *mut u8, from: usize, len: usize) -> bool;
    /// Writes `to` with the user's rights.
    pub fn copy_out(to: usize, from: *const u8, len: usize) -> bool;
    /// Reads an aligned word of the kernel's that may be unmapped.
    pub fn peek(to: &mut usize, from: usize) -> bool;
}
