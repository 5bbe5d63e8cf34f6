//! Blocking until a condition holds.
//!
//! A thread never sleeps through the change that it waits for, as long as each side keeps its
//! order:
//!
//! ```text
//!   the waiter                  the waker
//!   1. joins the queue          1. changes the condition
//!   2. tests the condition      2. wakes the queue
//!   3. parks
//! ```
//!
//! The queue's lock orders the two. If the waker takes it first, the waiter's test sees the change.
//! Otherwise the waker finds the waiter, and a wake-up that comes before the park makes the park
//! return at once.
//!
//! A waiter stays on the queue until it leaves by itself. It may be woken for nothing, so it tests
//! its condition again each time.
#![allow(unsafe_code)]

use alloc::collections::TryReserveError;
use alloc::sync::Arc;
use alloc::vec::Vec;

use intrusive_collections::{LinkedList, LinkedListAtomicLink, UnsafeRef, intrusive_adapter};

use crate::sync::Lock;
use crate::{Thread, sched, thread, time};

/// Why a wait ended before its condition held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitError {
    /// The thread was interrupted: see [`Thread::interrupt`].
    Interrupted,
    /// The deadline passed.
    TimedOut,
}

/// Blocks the calling thread until `ready` gives a value, and returns that. Fails if the thread is
/// interrupted first, or if `deadline` passes on the clock of [`time::now`].
///
/// `ready` must not block. No queue is involved, so whoever makes `ready` succeed must know this
/// thread, and call [`Thread::wake`] on it.
pub fn block_until<T>(
    deadline: Option<u64>,
    ready: impl FnMut() -> Option<T>,
) -> Result<T, WaitError> {
    hand_off_until(&thread::current(), None, deadline, ready)
}

/// Like [`block_until`], but also wakes `successor`, by giving it this CPU if it can. `current` is
/// the calling thread.
#[inline]
pub(crate) fn hand_off_until<T>(
    current: &Thread,
    mut successor: Option<Arc<Thread>>,
    deadline: Option<u64>,
    mut ready: impl FnMut() -> Option<T>,
) -> Result<T, WaitError> {
    if let Some(deadline) = deadline {
        current.timeout.arm(deadline);
    }
    let outcome = loop {
        // The caller waits for the successor to act, so testing before that has run is pointless.
        if successor.is_none()
            && let Some(value) = ready()
        {
            break Ok(value);
        }
        if current.is_interrupted() {
            break Err(WaitError::Interrupted);
        }
        if deadline.is_some_and(|deadline| time::now() >= deadline) {
            break Err(WaitError::TimedOut);
        }
        sched::park(current, successor.take());
    };
    if deadline.is_some() {
        current.timeout.cancel();
    }
    if let Some(successor) = successor {
        successor.wake();
    }
    outcome
}

/// A thread's place on one queue. It belongs to the call that waits, and the queue only borrows it.
struct Waiter {
    link: LinkedListAtomicLink,
    thread: Arc<Thread>,
}

intrusive_adapter!(Waiters = UnsafeRef<Waiter>: Waiter { link => LinkedListAtomicLink });

impl Waiter {
    fn new() -> Self {
        Self { link: LinkedListAtomicLink::new(), thread: thread::current() }
    }
}

/// The threads that wait for some condition, in the order that they came.
pub struct WaitQueue {
    waiters: Lock<LinkedList<Waiters>>,
}

impl WaitQueue {
    /// Makes a queue with no waiters.
    pub const fn new() -> Self {
        Self { waiters: Lock::new(LinkedList::new(Waiters::NEW)) }
    }

    /// Blocks until `ready` gives a value, and returns that. `ready` is tried at once and after
    /// each wake-up, and must not block.
    ///
    /// Fails if the thread is interrupted or `deadline` passes, but only when `ready` has just
    /// given nothing.
    pub fn wait_until<T>(
        &self,
        deadline: Option<u64>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        if let Some(value) = ready() {
            return Ok(value);
        }
        wait_on_queues(&[Waiter::new()], &[self], deadline, ready, |_| {})
    }

    /// Like [`WaitQueue::wait_until`], for a queue whose waiters all wait for the same condition
    /// and are woken one at a time, by [`WaitQueue::wake_first`]. Linux calls this an exclusive
    /// wait.
    ///
    /// A waiter that leaves, for whatever reason, wakes the one that is then first. So a wake-up
    /// passes down the line for as long as the condition holds, and stops at the first waiter that
    /// finds it false, however many stand behind.
    pub fn wait_in_line<T>(
        &self,
        deadline: Option<u64>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        if let Some(value) = ready() {
            return Ok(value);
        }
        wait_on_queues(&[Waiter::new()], &[self], deadline, ready, wake_front)
    }

    /// Wakes the thread that has waited longest. Every waiter must be in
    /// [`WaitQueue::wait_in_line`], which passes the wake-up on. The caller may hold locks.
    #[inline]
    pub fn wake_first(&self) {
        wake_front(&self.waiters.lock());
    }

    /// Like [`WaitQueue::wait_until`], but uninterruptible: it returns `None` only when `deadline`
    /// has passed. An interruption that comes meanwhile is still pending afterwards.
    pub fn wait_through_interrupts<T>(
        &self,
        deadline: u64,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let (current, mut interrupted) = (thread::current(), false);
        let value = loop {
            match self.wait_until(Some(deadline), &mut ready) {
                Err(WaitError::Interrupted) => interrupted |= current.take_interrupt(),
                outcome => break outcome.ok(),
            }
        };
        if interrupted {
            current.interrupt();
        }
        value
    }

    /// Like [`WaitQueue::wait_until`], but a wake-up on any of `queues` makes it try `ready` again.
    /// The outer error says that there was no memory to join them.
    pub fn wait_on_any<T>(
        queues: &[&Self],
        deadline: Option<u64>,
        ready: impl FnMut() -> Option<T>,
    ) -> Result<Result<T, WaitError>, TryReserveError> {
        let mut waiters = Vec::new();
        waiters.try_reserve_exact(queues.len())?;
        waiters.resize_with(queues.len(), Waiter::new);
        Ok(wait_on_queues(&waiters, queues, deadline, ready, |_| {}))
    }

    /// Makes every waiter test its condition again. The caller may hold locks.
    pub fn wake_all(&self) {
        self.waiters.lock().iter().for_each(|waiter| waiter.thread.wake());
    }
}

impl Default for WaitQueue {
    fn default() -> Self {
        Self::new()
    }
}

#[inline]
fn wake_front(waiters: &LinkedList<Waiters>) {
    waiters.front().get().inspect(|first| first.thread.wake());
}

/// Keeps each of `waiters` on the corresponding one of `queues` while the calling thread blocks.
///
/// As each waiter is unlinked, `after_leaving` sees those that remain, with their queue still
/// locked. This is inlined so that a wait on one queue has no loops.
#[inline(always)]
fn wait_on_queues<T>(
    waiters: &[Waiter],
    queues: &[&WaitQueue],
    deadline: Option<u64>,
    ready: impl FnMut() -> Option<T>,
    after_leaving: impl Fn(&LinkedList<Waiters>),
) -> Result<T, WaitError> {
    for (waiter, queue) in waiters.iter().zip(queues) {
        // SAFETY: the waiter is borrowed until it is unlinked below, and the kernel never unwinds.
        queue.waiters.lock().push_back(unsafe { UnsafeRef::from_raw(waiter) });
    }
    let outcome = block_until(deadline, ready);
    for (waiter, queue) in waiters.iter().zip(queues) {
        let mut list = queue.waiters.lock();
        // SAFETY: the waiter was put on this queue above, and nobody else removes a waiter.
        unsafe { list.cursor_mut_from_ptr(waiter).remove() };
        after_leaving(&list);
    }
    outcome
}
