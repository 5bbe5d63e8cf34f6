//! Blocking until a condition holds.
//!
//! A waiter first joins a queue, then tests its condition, then parks. A waker first changes the
//! condition, then wakes the queue. The queue's lock orders the two, and a wake-up that comes
//! before the park makes the park return at once, so none is lost. Waiters stay on the queue
//! until they leave by themselves, and any of them may be woken for nothing.
#![allow(unsafe_code)]

use alloc::collections::TryReserveError;
use alloc::sync::Arc;
use alloc::vec::Vec;

use intrusive_collections::{LinkedList, LinkedListAtomicLink, UnsafeRef, intrusive_adapter};

use crate::sync::Lock;
use crate::{Thread, sched, thread, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitError {
    /// See [`Thread::interrupt`].
    Interrupted,
    TimedOut,
}

/// Parks until `ready` gives a value. Whoever makes it do so must then wake this thread.
/// `ready` must not block. `deadline` is on the clock of [`time::now`].
pub fn block_until<T>(
    deadline: Option<u64>,
    ready: impl FnMut() -> Option<T>,
) -> Result<T, WaitError> {
    hand_off_until(&thread::current(), None, deadline, ready)
}

/// [`block_until`] that also wakes `successor`, by giving it this CPU if it can.
#[inline]
pub(crate) fn hand_off_until<T>(
    current: &Thread,
    mut successor: Option<Arc<Thread>>,
    deadline: Option<u64>,
    mut ready: impl FnMut() -> Option<T>,
) -> Result<T, WaitError> {
    if let Some(deadline) = deadline {
        current.alarm.arm(deadline);
    }
    let outcome = loop {
        // With a successor, the condition is what that thread is about to bring about.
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
        current.alarm.cancel();
    }
    if let Some(successor) = successor {
        successor.wake();
    }
    outcome
}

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

/// The threads that wait for some condition.
pub struct WaitQueue {
    waiters: Lock<LinkedList<Waiters>>,
}

impl WaitQueue {
    pub const fn new() -> Self {
        Self { waiters: Lock::new(LinkedList::new(Waiters::NEW)) }
    }

    /// Waits until `ready`, which must not block, gives a value. Success wins over an error.
    pub fn wait_until<T>(
        &self,
        deadline: Option<u64>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        if let Some(value) = ready() {
            return Ok(value);
        }
        wait_as(&[Waiter::new()], &[self], deadline, ready, |_| {})
    }

    /// [`WaitQueue::wait_until`] for a queue whose waiters all wait for the same condition, and
    /// that is woken by [`WaitQueue::wake_first`].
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
        wait_as(&[Waiter::new()], &[self], deadline, ready, wake_front)
    }

    /// Wakes the longest waiter of those in [`WaitQueue::wait_in_line`]. Other locks may be held.
    #[inline]
    pub fn wake_first(&self) {
        wake_front(&self.waiters.lock());
    }

    /// [`WaitQueue::wait_until`] that only the deadline cuts short. An interruption stays pending.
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

    /// [`WaitQueue::wait_until`] on several queues at once.
    pub fn wait_on_any<T>(
        queues: &[&Self],
        deadline: Option<u64>,
        ready: impl FnMut() -> Option<T>,
    ) -> Result<Result<T, WaitError>, TryReserveError> {
        let mut waiters = Vec::new();
        waiters.try_reserve_exact(queues.len())?;
        waiters.resize_with(queues.len(), Waiter::new);
        Ok(wait_as(&waiters, queues, deadline, ready, |_| {}))
    }

    /// Makes every waiter test its condition again. Other locks may be held.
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
fn wait_as<T>(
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
