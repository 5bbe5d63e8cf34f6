//! Data that each CPU has its own copy of, so that CPUs which do independent work share no cache
//! line.

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::boxed_slice;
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
pub struct AtomicCpuSet(Box<[AtomicU64]>);

impl AtomicCpuSet {
    /// Returns an empty set with room for that many CPUs.
    pub fn new(cpu_count: usize) -> Result<Self, TryReserveError> {
        boxed_slice(cpu_count.div_ceil(64), || Ok(AtomicU64::new(0))).map(Self)
    }

    /// Adds `cpu` to the set.
    #[inline]
    pub fn insert(&self, cpu: usize) {
        self.0[cpu / 64].fetch_or(1 << (cpu % 64), Release);
    }

    /// Takes `cpu` out of the set.
    #[inline]
    pub fn remove(&self, cpu: usize) {
        self.0[cpu / 64].fetch_and(!(1 << (cpu % 64)), Release);
    }

    /// Yields the members in ascending order. One that comes or goes meanwhile may be left out.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(at, word)| {
            let mut word = word.load(Acquire);
            core::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
                word &= word - 1;
                Some(at * 64 + bit)
            })
        })
    }
}
