//! How a stream tells those who wait for it that it has changed: blocked readers and writers,
//! threads in `poll`, and epoll instances. It plays the part of a Linux file's wait queue.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_core::WaitQueue;
use pagoda_core::sync::Lock;

use super::epoll::Interest;
use super::open_file::{READY_TO_READ, READY_TO_WRITE};
use crate::errno::{Errno, Result};

#[derive(Default)]
pub struct PollWaker {
    /// Threads with conditions of their own, such as those in `poll`. A ring wakes them all.
    pub queue: WaitQueue,
    /// Threads that wait for data, and threads that wait for room. A ring wakes one of each line.
    pub readers: WaitQueue,
    pub writers: WaitQueue,
    /// Spares most rings the lock. The queue's lock orders it with the stream's changes.
    pub(super) watched: AtomicBool,
    /// The epoll instances that watch this stream.
    pub(super) interests: Lock<Vec<Arc<Interest>>>,
}

impl PollWaker {
    /// Says that any of `events` may have come to hold.
    #[inline]
    pub fn wake(&self, events: u32) {
        self.queue.wake_all();
        if events != READY_TO_WRITE {
            self.readers.wake_first();
        }
        if events != READY_TO_READ {
            self.writers.wake_first();
        }
        if self.watched.load(Relaxed) {
            let interests = self.interests.lock();
            let concerned = interests.iter().filter(|it| it.request.lock().events & events != 0);
            concerned.for_each(Interest::mark_ready);
        }
    }

    /// What `ready` gives: now, or else when it does, if the caller may block.
    #[inline]
    pub fn wait<T>(&self, may_block: bool, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        if may_block {
            Ok(self.queue.wait_until(None, ready)?)
        } else {
            ready().ok_or(Errno::EAGAIN)
        }
    }

    /// [`PollWaker::wait`] in the line of readers, who must all wait for the same condition.
    #[inline]
    pub fn wait_to_read(&self, may_block: bool, ready: impl FnMut() -> Option<()>) -> Result<()> {
        wait_in(&self.readers, may_block, ready)
    }

    /// [`PollWaker::wait`] in the line of writers. One that needs more room than there is keeps those
    /// behind it waiting.
    #[inline]
    pub fn wait_to_write(&self, may_block: bool, ready: impl FnMut() -> Option<()>) -> Result<()> {
        wait_in(&self.writers, may_block, ready)
    }
}

#[inline]
fn wait_in(line: &WaitQueue, may_block: bool, mut ready: impl FnMut() -> Option<()>) -> Result<()> {
    if may_block { Ok(line.wait_in_line(None, ready)?) } else { ready().ok_or(Errno::EAGAIN) }
}
