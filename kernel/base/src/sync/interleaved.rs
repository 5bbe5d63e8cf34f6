//! `spin`'s locks, made visible to loom: it may switch threads at each, and learns what it orders.
//!
//! A loom atomic cannot be made in a `const fn`, so each lock takes one from a pool when first used.

extern crate std;

use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::OnceLock;

pub use loom::sync::atomic::{AtomicU64, fence};
use spin::RelaxStrategy;
use spin::{mutex, rwlock};

const MAX_LOCKS: usize = 96;

loom::lazy_static! {
    static ref WORDS: Vec<AtomicU64> = (0..MAX_LOCKS).map(|_| AtomicU64::new(0)).collect();
    static ref USED: AtomicUsize = AtomicUsize::new(0);
}

/// `spin`'s mutex, watched.
pub type SpinMutex<T, R> = Watched<mutex::SpinMutex<T, R>>;
/// Holds a [`SpinMutex`].
pub type SpinMutexGuard<'a, T> = Guard<mutex::SpinMutexGuard<'a, T>>;
/// `spin`'s reader-writer lock, watched.
pub type RawRwLock<T, R> = Watched<rwlock::RwLock<T, R>>;
/// Holds a [`RawRwLock`] for reading.
pub type RwLockReadGuard<'a, T> = Guard<rwlock::RwLockReadGuard<'a, T>>;
/// Holds a [`RawRwLock`] for writing.
pub type RwLockWriteGuard<'a, T, R> = Guard<rwlock::RwLockWriteGuard<'a, T, R>>;

/// A lock with a loom atomic beside it, which every attempt and every release touches.
#[derive(Default)]
pub struct Watched<L> {
    lock: L,
    word: OnceLock<&'static AtomicU64>,
}

/// A guard that touches its lock's loom atomic when it is dropped.
pub struct Guard<G> {
    guard: G,
    word: &'static AtomicU64,
}

impl<L> Watched<L> {
    fn attempt<G>(&self, take: impl FnOnce() -> Option<G>) -> Option<Guard<G>> {
        let word = *self.word.get_or_init(|| &WORDS[USED.fetch_add(1, Relaxed)]);
        word.fetch_add(1, Acquire);
        take().map(|guard| Guard { guard, word })
    }

    fn spin<R: RelaxStrategy, G>(&self, take: impl Fn() -> Option<G>) -> Guard<G> {
        loop {
            match self.attempt(&take) {
                Some(guard) => return guard,
                None => R::relax(),
            }
        }
    }
}

impl<T, R: RelaxStrategy> SpinMutex<T, R> {
    /// Returns an unlocked lock around `value`.
    pub const fn new(value: T) -> Self {
        Self { lock: mutex::SpinMutex::new(value), word: OnceLock::new() }
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<SpinMutexGuard<'_, T>> {
        self.attempt(|| self.lock.try_lock())
    }

    /// Waits for the lock.
    pub fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.spin::<R, _>(|| self.lock.try_lock())
    }

    /// Reaches the value without locking, since nobody else can have it.
    pub fn get_mut(&mut self) -> &mut T {
        self.lock.get_mut()
    }
}

impl<T, R: RelaxStrategy> RawRwLock<T, R> {
    /// Returns an unlocked lock around `value`.
    pub const fn new(value: T) -> Self {
        Self { lock: rwlock::RwLock::new(value), word: OnceLock::new() }
    }

    /// Shares the lock, unless a writer holds it.
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.attempt(|| self.lock.try_read())
    }

    /// Takes the lock alone, if it is free.
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T, R>> {
        self.attempt(|| self.lock.try_write())
    }
}

impl<G> Drop for Guard<G> {
    fn drop(&mut self) {
        self.word.fetch_add(1, Release);
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;
    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}
