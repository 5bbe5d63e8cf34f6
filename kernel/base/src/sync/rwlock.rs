//! The reader-writer lock of an address space.
//!
//! Its holder may lose its CPU at a preemption point, and a waiter may be queued on that very CPU.
//! So a waiter spins only briefly, and then yields.
//!
//! No waiter starves, in either of the two ways that it could:
//!
//! - A stream of readers could keep a writer out. So a writer that is spinning holds off new readers.
//! - A thread that repeats a long call holds the lock whenever it is off its CPU, which is just when
//!   a waiter on that CPU runs. So a waiter that keeps losing takes a ticket, and while there are
//!   tickets only the oldest may start another round of attempts.

use core::ops::Deref;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use spin::RelaxStrategy;

use super::{RawRwLock, RwLockWriteGuard, ServeShootdowns};
use crate::Platform;

/// Holds a [`RwLock`] for writing until it is dropped.
pub type WriteGuard<'a, P, T> = RwLockWriteGuard<'a, T, ServeShootdowns<P>>;

/// How often a thread tries an address space's lock before it lets other threads run.
const SPINS_BEFORE_YIELDING: usize = 1024;
/// How often it does so before it joins the queue. A queue makes everyone wait for a thread that may
/// be off its CPU, so brief contention does without.
const YIELDS_BEFORE_QUEUEING: usize = 2;

/// A reader-writer spin lock that may be held across a preemption point. Take it with no other spin
/// lock held.
pub struct RwLock<P, T> {
    lock: RawRwLock<T, ServeShootdowns<P>>,
    spinning_writers: AtomicUsize,
    next_ticket: AtomicUsize,
    oldest_ticket: AtomicUsize,
}

impl<P: Platform, T> RwLock<P, T> {
    /// Returns an unlocked lock around `value`.
    pub const fn new(value: T) -> Self {
        Self {
            lock: RawRwLock::new(value),
            spinning_writers: AtomicUsize::new(0),
            next_ticket: AtomicUsize::new(0),
            oldest_ticket: AtomicUsize::new(0),
        }
    }

    /// Waits until no writer holds the lock, and shares it with other readers.
    #[inline]
    pub fn read(&self) -> impl Deref<Target = T> {
        let attempt =
            || (self.spinning_writers.load(Relaxed) == 0).then(|| self.lock.try_read())?;
        self.unless_queued(attempt).unwrap_or_else(|| self.wait(|| Self::spin(attempt)))
    }

    /// Waits until nobody holds the lock, and holds it alone.
    pub fn write(&self) -> WriteGuard<'_, P, T> {
        self.unless_queued(|| self.lock.try_write()).unwrap_or_else(|| {
            self.wait(|| {
                // A writer that is off its CPU must not keep readers waiting.
                self.spinning_writers.fetch_add(1, Relaxed);
                let guard = Self::spin(|| self.lock.try_write());
                self.spinning_writers.fetch_sub(1, Relaxed);
                guard
            })
        })
    }

    /// Makes the `attempt` unless some thread has a ticket, and so comes first.
    #[inline]
    fn unless_queued<G>(&self, attempt: impl FnOnce() -> Option<G>) -> Option<G> {
        (self.oldest_ticket.load(Relaxed) == self.next_ticket.load(Relaxed)).then(attempt)?
    }

    /// Repeats `attempt` for a short while, without giving up the CPU.
    fn spin<G>(attempt: impl Fn() -> Option<G>) -> Option<G> {
        (0..SPINS_BEFORE_YIELDING).find_map(|_| {
            ServeShootdowns::<P>::relax();
            attempt()
        })
    }

    /// Repeats `attempt` until it succeeds, and runs this CPU's other threads in between.
    #[cold]
    fn wait<G>(&self, attempt: impl Fn() -> Option<G>) -> G {
        let pause = || {
            ServeShootdowns::<P>::relax();
            P::yield_now();
        };
        for _ in 0..YIELDS_BEFORE_QUEUEING {
            match self.unless_queued(&attempt) {
                Some(guard) => return guard,
                None => pause(),
            }
        }
        let ticket = self.next_ticket.fetch_add(1, Relaxed);
        loop {
            if self.oldest_ticket.load(Relaxed) == ticket
                && let Some(guard) = attempt()
            {
                self.oldest_ticket.fetch_add(1, Relaxed);
                return guard;
            }
            pause();
        }
    }

    /// Reaches the value without locking, since nobody else can have it.
    pub fn get_mut(&mut self) -> &mut T {
        self.lock.get_mut()
    }

    /// Takes the value out of the lock.
    pub fn into_inner(self) -> T {
        self.lock.into_inner()
    }
}
