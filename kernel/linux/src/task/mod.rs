//! A user thread, and what the kernel can do on its behalf.
//!
//! [`Task`] ties the layers below it together: it holds the thread's process, address space and
//! descriptor table. Those layers cannot name it, and reach it through the trait [`Caller`].
//! The loop that runs a task is in `calls::trap`.

mod caller;
pub mod fault;
pub mod files;
mod signals;
pub mod stack_growth;
mod times;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use linux_raw_sys::general::RLIMIT_MEMLOCK;
use pagoda_core::{Space, Thread};
use pagoda_hal::{UserContext, VirtAddr};
use pagoda_native::ThreadState;

pub use self::signals::Next;
use crate::arch::Registers;
use crate::caller::Caller;
use crate::credentials::{Credentials, Ids, Kind, Pid};
use crate::process::Process;
use crate::signal::{AltStack, SigSet};
use crate::vfs::{FileTableUser, FsContext};

/// The state of a user thread that only the thread itself uses, so that it needs no lock. What
/// others may see of the thread is its `Member` in the process's thread group.
pub struct Task {
    pub registers: Registers,
    pub tid: Pid,
    pub thread: Arc<Thread>,
    pub process: Arc<Process>,
    pub space: Arc<Space>,
    /// This thread's share in the count of those that use `space`.
    pub space_users: SpaceUsers,
    pub files: FileTableUser,
    pub fs: Arc<FsContext>,
    pub credentials: Credentials,
    /// What Pagoda's own calls keep for this thread.
    pub native: ThreadState,
    /// The mask to go back to, when a signal has ended a wait under a temporary one.
    pub saved_mask: Option<SigSet>,
    pub alt_stack: AltStack,
    /// A futex word to clear and wake at exit, or 0.
    pub clear_tid: VirtAddr,
    pub robust_list: VirtAddr,
    pub vfork_hold: Option<VforkHold>,
    /// The deadline of the call in progress, and whether that call is being restarted. See
    /// [`Task::keep_deadline`].
    pub call_deadline: u64,
    pub repeating_call: bool,
    /// True if the next program that the thread executes is to be a zygote.
    pub zygote_on_exec: bool,
    /// True while the last thread to use its memory is letting go of it. No thread is left to answer a
    /// userfaultfd then.
    pub is_last_to_leave: bool,
    /// The allocator's count of failures when a call last returned an error.
    pub shortages_seen: usize,
    /// Where the kernel last left the program after working for it. It tells whether a tick counts
    /// as system time.
    pub resumed_at: usize,
    /// How many sleeping mutexes the thread holds. Their guards share the counter.
    pub held_mutexes: Arc<AtomicU32>,
}

impl Task {
    /// A thread that is root and has not run yet.
    pub fn new(
        registers: Registers,
        tid: Pid,
        thread: Arc<Thread>,
        process: Arc<Process>,
        (space, space_users): (Arc<Space>, SpaceUsers),
        files: FileTableUser,
        fs: Arc<FsContext>,
    ) -> Self {
        Self {
            tid,
            thread,
            process,
            space,
            space_users,
            files,
            fs,
            credentials: Credentials::default(),
            native: ThreadState::default(),
            saved_mask: None,
            alt_stack: AltStack::default(),
            clear_tid: VirtAddr(0),
            robust_list: VirtAddr(0),
            vfork_hold: None,
            call_deadline: 0,
            repeating_call: false,
            zygote_on_exec: false,
            is_last_to_leave: false,
            shortages_seen: 0,
            resumed_at: registers.pc().0,
            held_mutexes: Arc::default(),
            registers,
        }
    }

    /// Remembers `deadline` for the call in progress, and returns it. A call that is being
    /// restarted gets its first deadline instead.
    pub fn keep_deadline(&mut self, deadline: u64) -> u64 {
        if !self.repeating_call {
            self.call_deadline = deadline;
        }
        self.call_deadline
    }

    /// The most bytes that the thread may have locked in memory. `None` if nothing limits that.
    pub fn locking_limit(&self) -> Option<usize> {
        let limit = self.process.limit(RLIMIT_MEMLOCK);
        (limit != usize::MAX && !self.credentials.is_root()).then_some(limit)
    }

    /// The thread's user IDs or group IDs.
    pub fn ids(&mut self, kind: Kind) -> Ids {
        *self.credentials.ids(kind)
    }

    /// Lets other processes see a change of credentials, if this is the first thread.
    pub fn publish_credentials(&self) {
        if self.tid == self.process.pid {
            *self.process.credentials.lock() = self.credentials();
        }
    }
}

/// One thread's share in the count of threads that use an address space, like Linux's `mm_users`.
/// Those that only look at the space, such as readers of `/proc`, do not count.
pub struct SpaceUsers(Arc<AtomicU32>);

impl SpaceUsers {
    /// The count of a new address space, which has one user.
    pub fn first() -> Self {
        Self(Arc::new(AtomicU32::new(1)))
    }

    /// Counts one more thread, until the result is dropped.
    pub fn share(&self) -> Self {
        self.0.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }

    /// True if another thread, of any process, uses the address space.
    pub fn is_shared(&self) -> bool {
        self.0.load(Relaxed) > 1
    }
}

impl Drop for SpaceUsers {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Keeps the parent of a `vfork` waiting until it is dropped.
pub struct VforkHold {
    pub released: Arc<AtomicBool>,
    pub parent: Arc<Thread>,
}

impl Drop for VforkHold {
    fn drop(&mut self) {
        self.released.store(true, Release);
        self.parent.wake();
    }
}
