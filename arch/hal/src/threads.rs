//! Switching between threads, and the registers that each has apart from its [`crate::UserContext`].
#![allow(unsafe_code)]

use crate::VirtAddr;

pub trait Threads {
    /// The user's floating-point and vector registers. The default is a new program's.
    type FpuState: Clone + Default + Send;
    /// A switched-out thread: its kernel registers, floating-point state and thread pointer.
    /// The default is only a place for [`Threads::switch`] to save a thread that runs no user code.
    type KernelContext: Default + Send;

    /// A context that calls `entry` when it is first switched to.
    ///
    /// # Safety
    /// The stack below `stack_top` is the new thread's alone.
    unsafe fn new_kernel_context(
        stack_top: *mut u8,
        entry: extern "C" fn() -> !,
    ) -> Self::KernelContext;

    /// Saves the running thread in `from` and resumes `to`.
    ///
    /// # Safety
    /// Both stay valid and in place, and no other CPU uses either, until `to` is running.
    unsafe fn switch(from: *mut Self::KernelContext, to: *const Self::KernelContext);

    /// The kernel leaves these registers alone, so they always hold the running thread's values.
    fn save_fpu() -> Self::FpuState;
    /// Accepts any contents: reserved bits are cleared, not faulted on.
    fn load_fpu(state: &Self::FpuState);
    fn thread_pointer() -> VirtAddr;
    /// `pointer` is below the format's `USER_END`.
    fn set_thread_pointer(pointer: VirtAddr);
}
