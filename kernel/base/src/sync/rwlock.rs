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
//!
//! # Readers that share no cache line
//!
//! A reader that counts itself in the lock moves the lock's cache line to its CPU, twice for each
//! page fault. So once other CPUs than the last writer's have read often, the lock becomes *biased*,
//! as in Dice and Kogan's BRAVO. A reader then only names the lock in its CPU's *slot*. The next writer
//! ends the bias, and waits until no slot names the lock. Neither can overlook the other (K4):
//!
//! ```text
//! reader:   fill the slot   fence   go ahead if the lock is still biased
//! writer:   end the bias    fence   wait for each slot that names the lock
//! ```
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use pagoda_hal::Mmu;
use spin::RelaxStrategy;

use super::{AtomicU64, RawRwLock, RwLockReadGuard, RwLockWriteGuard, ServeShootdowns, fence};
use crate::per_cpu::CachePadded;
use crate::{Platform, boxed_slice};

/// How often a thread tries an address space's lock before it lets other threads run.
const SPINS_BEFORE_YIELDING: usize = 1024;
/// How often it does so before it joins the queue. A queue makes everyone wait for a thread that may
/// be off its CPU, so brief contention does without.
const YIELDS_BEFORE_QUEUEING: usize = 2;
/// Ending a bias reads every CPU's slot. So a lock becomes biased only after this many reads for each
/// CPU of the machine, and a writer never costs much more than those reads did.
const READS_BEFORE_BIAS: usize = 4;

/// Each CPU's slot, which holds the address of the biased lock that a reader took there, or 0.
pub struct ReaderSlots(Box<[CachePadded<AtomicU64>]>);

impl ReaderSlots {
    /// Allocates an empty slot for each CPU.
    pub(crate) fn new(cpu_count: usize) -> Result<Self, TryReserveError> {
        boxed_slice(cpu_count, || Ok(CachePadded(AtomicU64::new(0)))).map(Self)
    }
}

/// A reader-writer spin lock that may be held across a preemption point. Take it with no other kind
/// of spin lock held.
pub struct RwLock<P, T> {
    lock: RawRwLock<(), ServeShootdowns<P>>,
    spinning_writers: AtomicUsize,
    next_ticket: AtomicUsize,
    oldest_ticket: AtomicUsize,
    /// Not 0 while readers use their slots. Only a holder of `lock` changes it.
    bias: AtomicU64,
    /// The CPU of the last writer, and about how often other CPUs have read since.
    writers_cpu: AtomicUsize,
    foreign_reads: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through the guards, and a writer's excludes all others.
unsafe impl<P: Platform, T: Send + Sync> Sync for RwLock<P, T> {}

/// Holds a [`RwLock`] for reading until it is dropped.
pub struct ReadGuard<'a, P, T> {
    value: &'a UnsafeCell<T>,
    _hold: Hold<'a, P>,
}

/// What keeps writers out while a [`ReadGuard`] lives. Each kind lets go when it is dropped.
enum Hold<'a, P> {
    Counted { _guard: RwLockReadGuard<'a, ()> },
    InSlot { _slot: FilledSlot<'a> },
    Alone { _guard: RwLockWriteGuard<'a, (), ServeShootdowns<P>> },
}

/// The slot that a reader has filled. The reader may be on another CPU by the time that it empties it.
struct FilledSlot<'a>(&'a AtomicU64);

impl Drop for FilledSlot<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

/// Holds a [`RwLock`] for writing until it is dropped.
pub struct WriteGuard<'a, P, T> {
    value: &'a UnsafeCell<T>,
    hold: RwLockWriteGuard<'a, (), ServeShootdowns<P>>,
}

impl<'a, P, T> WriteGuard<'a, P, T> {
    /// Gives up the right to write, but still keeps everybody else out.
    pub fn into_reader(self) -> ReadGuard<'a, P, T> {
        ReadGuard { value: self.value, _hold: Hold::Alone { _guard: self.hold } }
    }
}

impl<P, T> Deref for ReadGuard<'_, P, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: no writer has a guard while this one lives.
        unsafe { &*self.value.get() }
    }
}

impl<P, T> Deref for WriteGuard<'_, P, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.value.get() }
    }
}

impl<P, T> DerefMut for WriteGuard<'_, P, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.value.get() }
    }
}

impl<P: Platform, T> RwLock<P, T> {
    /// Returns an unlocked lock around `value`.
    #[inline]
    pub fn new(value: T) -> Self {
        Self {
            lock: RawRwLock::new(()),
            spinning_writers: AtomicUsize::new(0),
            next_ticket: AtomicUsize::new(0),
            oldest_ticket: AtomicUsize::new(0),
            bias: AtomicU64::new(0),
            writers_cpu: AtomicUsize::new(P::Mmu::cpu()),
            foreign_reads: AtomicUsize::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits until no writer holds the lock, and shares it with other readers.
    #[inline(always)]
    pub fn read(&self) -> ReadGuard<'_, P, T> {
        if self.bias.load(Relaxed) != 0
            && let Some(slot) = self.read_in_slot()
        {
            return ReadGuard { value: &self.value, _hold: Hold::InSlot { _slot: slot } };
        }
        let attempt =
            || (self.spinning_writers.load(Relaxed) == 0).then(|| self.lock.try_read())?;
        let guard =
            self.unless_queued(attempt).unwrap_or_else(|| self.wait(|| Self::spin(attempt)));
        if self.writers_cpu.load(Relaxed) != P::Mmu::cpu() {
            self.count_foreign_read();
        }
        ReadGuard { value: &self.value, _hold: Hold::Counted { _guard: guard } }
    }

    /// What a slot holds while it names this lock.
    #[inline]
    fn name(&self) -> u64 {
        core::ptr::from_ref(self).addr() as u64
    }

    /// Returns `None` if the bias has ended, or if a reader that has lost this CPU still has its slot.
    #[inline]
    fn read_in_slot(&self) -> Option<FilledSlot<'_>> {
        let slot: &AtomicU64 = &P::base().reader_slots.0[P::Mmu::cpu()];
        // Only this CPU fills its slot, and nothing interrupts the kernel.
        if slot.load(Acquire) != 0 {
            return None;
        }
        slot.store(self.name(), Release);
        let filled = FilledSlot(slot);
        fence(SeqCst);
        (self.bias.load(Acquire) != 0).then_some(filled)
    }

    /// Makes the lock biased if that is due. The caller is a counted reader, so there is no writer.
    #[inline(never)]
    fn count_foreign_read(&self) {
        let reads = self.foreign_reads.load(Relaxed);
        if reads < READS_BEFORE_BIAS * P::base().reader_slots.0.len() {
            self.foreign_reads.store(reads + 1, Relaxed);
        } else {
            self.bias.store(1, Release);
        }
    }

    /// Waits until nobody holds the lock, and holds it alone.
    #[inline]
    pub fn write(&self) -> WriteGuard<'_, P, T> {
        let hold = self.unless_queued(|| self.lock.try_write()).unwrap_or_else(|| {
            self.wait(|| {
                // A writer that is off its CPU must not keep readers waiting.
                self.spinning_writers.fetch_add(1, Relaxed);
                let guard = Self::spin(|| self.lock.try_write());
                self.spinning_writers.fetch_sub(1, Relaxed);
                guard
            })
        });
        if self.bias.load(Relaxed) != 0 {
            self.end_bias();
        }
        self.writers_cpu.store(P::Mmu::cpu(), Relaxed);
        self.foreign_reads.store(0, Relaxed);
        WriteGuard { value: &self.value, hold }
    }

    /// Waits for the readers in slots. New ones find no bias, and wait for the caller in their turn.
    #[cold]
    fn end_bias(&self) {
        self.bias.store(0, Relaxed);
        fence(SeqCst);
        for slot in &P::base().reader_slots.0 {
            let has_left = || (slot.load(Acquire) != self.name()).then_some(());
            while has_left().or_else(|| Self::spin(has_left)).is_none() {
                P::yield_now();
            }
        }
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
        self.value.get_mut()
    }

    /// Takes the value out of the lock.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}
