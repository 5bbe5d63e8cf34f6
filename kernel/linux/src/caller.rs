//! The thread that is making a system call, as the layers below `task` see it.
//!
//! A file must copy to its caller's memory, check its permissions and wait on its behalf. But a
//! `Task` holds files, so the file layer cannot name one without a circle. It takes a [`Caller`].
//! Only slow paths go through the trait's table: a copy that does not fault is inlined.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicU32;

use pagoda_core::{Space, Thread, WaitError, sched};
use pagoda_hal::PageFault;

use crate::credentials::{Credentials, Pid};
use crate::errno::{Errno, Result};
use crate::signal::{Dequeued, SigSet, Signal, Watcher};

/// What the lower layers may ask of the running thread. `Task` is the only implementation.
pub trait Caller {
    /// The ID of the caller's process.
    fn pid(&self) -> Pid;

    /// The ID of the calling thread.
    fn tid(&self) -> Pid;

    /// The kernel thread that runs the call.
    fn thread(&self) -> &Arc<Thread>;

    /// The caller's address space.
    fn space(&self) -> &Space;

    /// A copy of the caller's user and group IDs.
    fn credentials(&self) -> Credentials;

    /// The caller's `RLIMIT_FSIZE`, in bytes.
    fn file_size_limit(&self) -> u64;

    /// The count of sleeping mutexes that the caller holds, which `Mutex` keeps up to date.
    fn held_mutexes(&self) -> &Arc<AtomicU32>;

    /// True if the thread must end instead of returning to user mode.
    fn is_killed(&self) -> bool;

    /// Resolves a fault that a copy to or from user memory ran into, or returns `EFAULT`. Only a
    /// fatal signal cuts it short, since most calls have done their work by the time that they copy
    /// out the result.
    fn resolve_copy_fault(&mut self, fault: PageFault) -> Result<()>;

    /// The deadline of a wait of `nanoseconds`. A call that is restarted keeps its first deadline.
    fn deadline_after(&mut self, nanoseconds: u64) -> u64;

    /// Sends the caller a signal that its own call gave rise to, such as `SIGPIPE`.
    fn raise(&self, signal: Signal);

    /// Makes `watcher` hear of the signals that the caller's process is sent from now on, and
    /// returns those that are pending for the caller already.
    fn watch_signals(&self, watcher: Weak<dyn Watcher>) -> Result<SigSet>;

    /// Takes one of the caller's pending signals that is in `wanted`.
    fn dequeue_signal(&self, wanted: SigSet) -> Option<Dequeued>;

    /// Makes a signal pending again, because its details could not be copied out.
    fn requeue_signal(&self, signal: Dequeued);

    /// Kills the process with the most memory. Only `memory::shortage` decides to do this.
    fn kill_largest_process(&self);
}

/// Waits and long loops that only a fatal signal ends, like Linux's `TASK_KILLABLE`.
pub trait Killable: Caller {
    /// Lets other threads run between the steps of a long call. `EINTR` if this one has been
    /// killed.
    fn preempt_killable(&self) -> Result<()> {
        sched::preempt();
        if self.thread().is_interrupted() && self.is_killed() { Err(Errno::EINTR) } else { Ok(()) }
    }

    /// Repeats `wait` until it is not interrupted, or this thread is killed. Signals that arrive
    /// meanwhile are dealt with on the way back to user mode.
    fn wait_killable<T>(
        &mut self,
        mut wait: impl FnMut(&mut Self) -> core::result::Result<T, WaitError>,
    ) -> core::result::Result<T, WaitError> {
        let mut postponed = false;
        let outcome = loop {
            match wait(self) {
                Err(WaitError::Interrupted) => {
                    postponed = true;
                    self.thread().take_interrupt();
                    if self.is_killed() {
                        break Err(WaitError::Interrupted);
                    }
                }
                outcome => break outcome,
            }
        };
        if postponed {
            self.thread().interrupt();
        }
        outcome
    }
}

impl<T: Caller + ?Sized> Killable for T {}
