//! Threads, scheduling, IPC and the console.
//!
//! - The kernel runs with interrupts masked. A thread loses its CPU only where it blocks, at an
//!   interrupt from user mode, and at [`sched::preempt`].
//! - Every wait is built on [`wait::block_until`], and every wake-up is [`Thread::wake`].
//! - Blocking, waking and switching allocate nothing, so they cannot fail: the lists are intrusive.
//! - A lock is held for a short while, and never across a wait.
#![no_std]

extern crate alloc;

pub mod accounting;
pub mod boot_archive;
pub mod ipc;
pub mod load;
pub mod machine;
pub mod reclaim;
pub mod sched;
mod stack;
mod switch;
pub mod thread;
pub mod time;
pub mod wait;

pub use machine::{Kernel, frames, vm};
pub use pagoda_current::Native;
pub use thread::Thread;
pub use wait::{WaitError, WaitQueue};

pub type Frame = pagoda_vm::Frame<Kernel>;
pub type Object = pagoda_vm::Object<Kernel>;
pub type WriteAccess = pagoda_vm::WriteAccess<Kernel>;
pub type WriteDenial = pagoda_vm::WriteDenial<Kernel>;
pub type Space = pagoda_vm::Space<Kernel>;

/// Spin locks that serve shootdowns while they wait.
pub mod sync {
    pub type Lock<T> = pagoda_vm::sync::Lock<crate::Kernel, T>;
}

/// Fails when memory is too short for a program to make the kernel allocate.
#[inline]
pub fn headroom() -> pagoda_vm::Result<()> {
    pagoda_vm::headroom::<Kernel>()
}
