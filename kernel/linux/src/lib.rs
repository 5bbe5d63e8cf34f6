//! The Linux personality: Linux's system calls, on Pagoda's threads and address spaces.
//!
//! - Each user thread is a `Task` on its own kernel stack, looping over the traps of its program.
//!   Start reading at `calls/trap.rs`.
//! - A call's handler is `fn name(task: &mut Task, ...) -> Result<usize>`, found by `calls::dispatch`.
//! - A user address is never trusted. It is reached through `user`, and never with a spin lock held.
//! - What is not implemented gives Linux's error and is counted in `unsupported`.
//!
//! # Layers
//!
//! A module imports only from the rows below its own. `tests/model/tests/linux_layers.rs` reads
//! this table and checks that.
//!
//! | modules | what they are for |
//! |---|---|
//! | `init` | starting the first process, and cleaning up after it |
//! | `calls` | the trap loop, the dispatch, and every system call's handler |
//! | `exec`, `proc` | loading a program; `/proc` and `/sys` |
//! | `exit` | ending a thread or a process |
//! | `futex`, `net`, `sysv`, `tty` | futexes; sockets; System V IPC; terminals |
//! | `task` | a user thread: its faults, its signals and its descriptors |
//! | `arch`, `process` | each architecture's ABI; processes, their table, limits and timers |
//! | `userfaultfd` | letting a program serve its own faults |
//! | `vfs` | inodes, directories, open files, pipes and `epoll` |
//! | `memory`, `mutex`, `unsupported`, `user` | shortage; a sleeping lock; counting what is missing; user copies |
//! | `caller` | the trait through which the rows under `task` reach the running thread |
//! | `signal` | signal numbers, sets, actions and queues |
//! | `credentials`, `fallible`, `flags`, `random`, `time`, `version` | plain values and helpers |
//! | `errno` | error numbers, which Pagoda's own calls share |
//!
//! There is one exception: `vfs::open_file` names the type `net::Socket`, and nothing in it, so
//! that a socket call can get from a descriptor to its socket.

#![no_std]

extern crate alloc;

mod arch;
mod caller;
mod calls;
mod credentials;
mod exec;
mod exit;
mod fallible;
mod flags;
mod futex;
mod init;
mod memory;
mod mutex;
mod net;
mod proc;
mod process;
mod random;
mod signal;
mod sysv;
mod task;
mod time;
mod tty;
mod unsupported;
mod user;
mod userfaultfd;
mod version;
mod vfs;

use pagoda_native::errno;

pub use self::init::{StartError, run_init};
