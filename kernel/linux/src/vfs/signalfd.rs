//! `signalfd`: a file from which a thread reads its own pending signals.
//!
//! The file holds only a mask. Whoever reads or polls it sees their own signals, even if another
//! process made it. So it starts to watch a process when that process first looks at it.

use alloc::sync::{Arc, Weak};

use linux_raw_sys::general::{O_NONBLOCK, O_RDWR, POLLERR};
use pagoda_core::sync::Lock;
use zerocopy::IntoBytes;

use super::buffers::Buffers;
use super::inode::Content;
use super::open_file::{OpenFile, READY_TO_READ, Stream};
use super::poll_waker::PollWaker;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::flags::bits_if;
use crate::signal::{SigSet, Signal, SignalFdInfo, Watcher};

/// The part of a signalfd that processes refer to.
#[derive(Default)]
struct Filter {
    mask: Lock<SigSet>,
    waker: PollWaker,
}

/// The stream that a signalfd's file holds.
pub struct SignalFd(Arc<Filter>);

impl Watcher for Filter {
    fn notify(&self, signal: Signal) {
        let mask = *self.mask.lock();
        if mask.contains(signal) {
            self.waker.wake(READY_TO_READ);
        }
    }
}

impl SignalFd {
    /// Chooses the signals that the file gives.
    pub fn set_mask(&self, mask: SigSet) {
        *self.0.mask.lock() = mask & !SigSet::UNBLOCKABLE;
        self.0.waker.wake(READY_TO_READ);
    }

    fn mask(&self) -> SigSet {
        *self.0.mask.lock()
    }

    /// Watches the process of `task`, and returns the signals that are pending for `task`.
    fn watch(&self, task: &dyn Caller) -> Result<SigSet> {
        let filter: Weak<Filter> = Arc::downgrade(&self.0);
        task.watch_signals(filter)
    }
}

impl Stream for SignalFd {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        if buffers.remaining() < size_of::<SignalFdInfo>() {
            return Err(Errno::EINVAL);
        }
        self.watch(buffers.task)?;
        while buffers.remaining() >= size_of::<SignalFdInfo>() {
            // Each thread has signals of its own, so readers cannot wait in one line.
            let next = || buffers.task.dequeue_signal(self.mask());
            let signal = self.0.waker.wait(may_block && buffers.done() == 0, next)?;
            let record = SignalFdInfo::from(signal.info);
            let copied = buffers.all_or_nothing(|buffers| buffers.copy_to_user(record.as_bytes()));
            copied.inspect_err(|_| buffers.task.requeue_signal(signal))?;
            pagoda_core::sched::preempt();
        }
        Ok(())
    }

    fn events(&self, task: &dyn Caller) -> u32 {
        // A process that cannot be watched would never be woken, so it is told not to wait.
        let Ok(pending) = self.watch(task) else { return POLLERR };
        bits_if(!(pending & self.mask()).is_empty(), READY_TO_READ)
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.0.waker)
    }

    fn as_signalfd(&self) -> Option<&SignalFd> {
        Some(self)
    }
}

/// Makes a signalfd for the signals in `mask`.
pub fn create(task: &dyn Caller, mask: SigSet, flags: u32) -> Result<Arc<OpenFile>> {
    let stream = SignalFd(try_arc(Filter::default())?);
    stream.set_mask(mask);
    stream.watch(task)?;
    OpenFile::nameless(task, Content::Handle, O_RDWR | flags & O_NONBLOCK, stream)
}
