//! The Linux personality: Linux's system calls, on Pagoda's threads and address spaces.
//!
//! - Each user thread is a `Task` on its own kernel stack, looping over the traps of its program.
//! - A call's handler is `fn name(task: &mut Task, ...) -> Result<usize>`, found by `dispatch`.
//! - A user address is only a claim. It is reached through `user`, and never with a lock held.
//! - What is not implemented gives Linux's error and is counted in `unsupported`.
#![no_std]

extern crate alloc;

mod arch;
mod dispatch;
mod errno;
mod exec;
mod fs;
mod futex;
mod init;
mod memory;
mod native;
mod process;
mod random;
mod robust;
mod signal;
mod system;
mod task;
mod time;
mod trace;
mod unsupported;
mod user;

pub use init::{StartError, run_init};
use task::Task;
