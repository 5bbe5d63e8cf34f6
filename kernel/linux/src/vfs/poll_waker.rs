//! How a stream tells those who wait for it that it has changed: blocked readers and writers,
//! threads in `poll`, and epoll instances. It plays the part of a Linux file's wait queue.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_core::WaitQueue;
use pagoda_core::sync::Lock;

use super::async_io::Ownership;
use super::epoll::Interest;
use super::open_file::{READY_TO_READ, READY_TO_WRITE};
use crate::errno::{Errno, Result};

/// Everyone who waits for one stream to change.
#[derive(Default)]
pub struct PollWaker {
    /// Threads with conditions of their own, such as those in `poll`. Every change wakes them all.
    pub queue: WaitQueue,
    /// Threads that wait for data, and threads that wait for room. A change wakes the first of each
    /// queue, which passes the wake-up on.
    pub readers: WaitQueue,
    pub writers: WaitQueue,
    /// True once an epoll or an owner has watched the stream. Until then a wake-up skips the locks
    /// below. The lock of `queue` orders this flag with the stream's changes.
    watched: AtomicBool,
    /// The epoll instances that watch this stream.
    pub(super) interests: Lock<Vec<Arc<Interest>>>,
    /// The open files of this stream that have `O_ASYNC`.
    pub(super) ownerships: Lock<Vec<Arc<Ownership>>>,
}

impl PollWaker {
    /// Wakes those who wait for any of `events`, which may have come to hold.
    #[inline]
    pub fn wake(&self, events: u32) {
        self.wake_threads(events);
        if self.watched.load(Relaxed) {
            self.wake_watchers(events);
        }
    }

    /// The half of [`PollWaker::wake`] that wakes threads.
    #[inline]
    pub(super) fn wake_threads(&self, events: u32) {
        self.queue.wake_all();
        if events != READY_TO_WRITE {
            self.readers.wake_first();
        }
        if events != READY_TO_READ {
            self.writers.wake_first();
        }
    }

    /// The half of [`PollWaker::wake`] that tells epoll instances and owners.
    pub(super) fn wake_watchers(&self, events: u32) {
        let interests = self.interests.lock();
        let concerned = interests.iter().filter(|it| it.request.lock().events & events != 0);
        concerned.for_each(Interest::mark_ready);
        drop(interests);
        self.ownerships.lock().iter().for_each(|ownership| ownership.notify(events));
    }

    /// Makes every later wake-up reach the watchers. Call it after adding one.
    pub(super) fn start_watching(&self) {
        self.watched.store(true, Relaxed);
        self.queue.wake_all();
    }

    /// Returns what `ready` gives, once it gives something. If the caller may not block, `EAGAIN`
    /// takes the place of waiting.
    #[inline]
    pub fn wait<T>(&self, may_block: bool, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        if may_block {
            Ok(self.queue.wait_until(None, ready)?)
        } else {
            ready().ok_or(Errno::EAGAIN)
        }
    }

    /// [`PollWaker::wait`] in the queue of readers, who must all wait for the same condition.
    #[inline]
    pub fn wait_to_read(&self, may_block: bool, ready: impl FnMut() -> Option<()>) -> Result<()> {
        wait_in(&self.readers, may_block, ready)
    }

    /// [`PollWaker::wait`] in the line of writers. One that needs more room than there is keeps
    /// those behind it waiting.
    #[inline]
    pub fn wait_to_write(&self, may_block: bool, ready: impl FnMut() -> Option<()>) -> Result<()> {
        wait_in(&self.writers, may_block, ready)
    }
}

#[inline]
fn wait_in(line: &WaitQueue, may_block: bool, mut ready: impl FnMut() -> Option<()>) -> Result<()> {
    if may_block { Ok(line.wait_in_line(None, ready)?) } else { ready().ok_or(Errno::EAGAIN) }
}
