//! Data that each CPU has its own copy of, so that CPUs which do independent work share no cache
//! line.

use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Release};

use pagoda_hal::MAX_CPUS;

use crate::sync::{AtomicU64, RawLock};

/// One CPU's element of a per-CPU array. It has a lock because another CPU may need to look inside,
/// but that is rare, so the lock's cache line stays with its owner.
pub type PerCpu<P, T> = CachePadded<RawLock<P, T>>;

/// Gives a value cache lines of its own.
#[repr(align(64))]
pub struct CachePadded<T>(pub T);

impl<T> Deref for CachePadded<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

/// A set of CPUs that any CPU may change, without a lock.
pub struct AtomicCpuSet {
    /// These are not on the heap, where so small a block would share its line with a stranger's.
    words: [AtomicU64; MAX_CPUS / 64],
    words_in_use: usize,
}

impl AtomicCpuSet {
    /// Returns an empty set with room for that many CPUs.
    pub fn new(cpu_count: usize) -> Self {
        let words = core::array::from_fn(|_| AtomicU64::new(0));
        Self { words, words_in_use: cpu_count.div_ceil(64) }
    }

    #[inline]
    fn word_of(&self, cpu: usize) -> &AtomicU64 {
        &self.words[cpu % MAX_CPUS / 64]
    }

    /// Adds `cpu` to the set.
    #[inline]
    pub fn insert(&self, cpu: usize) {
        self.word_of(cpu).fetch_or(1 << (cpu % 64), Release);
    }

    /// Takes `cpu` out of the set.
    #[inline]
    pub fn remove(&self, cpu: usize) {
        self.word_of(cpu).fetch_and(!(1 << (cpu % 64)), Release);
    }

    /// Yields the members in ascending order. One that comes or goes meanwhile may be left out.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let (mut at, mut word) = (0, self.words[0].load(Acquire));
        core::iter::from_fn(move || {
            while word == 0 {
                at += 1;
                word = self.words.get(at).filter(|_| at < self.words_in_use)?.load(Acquire);
            }
            let bit = word.trailing_zeros() as usize;
            word &= word - 1;
            Some(at * 64 + bit)
        })
    }
}
