//! A limit on memory that can be neither swapped nor freed by killing a process.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::PAGE_SIZE;

use crate::Machine;

/// A limit in bytes: the files that the machine started with, and half of the remaining RAM. Asking
/// and charging are two steps, so callers that race may each exceed it by what they asked for.
#[derive(Default)]
pub struct Quota {
    used: AtomicUsize,
    /// What [`Quota::preload`] charged.
    preloaded: AtomicUsize,
}

/// Bytes that count against a quota until this is dropped.
pub struct Charge {
    quota: &'static Quota,
    bytes: usize,
}

impl Quota {
    /// Returns a quota of which nothing is used.
    pub const fn new() -> Self {
        Self { used: AtomicUsize::new(0), preloaded: AtomicUsize::new(0) }
    }

    /// Lets `load` charge up to all of RAM, and then makes room in the limit for what it charged.
    /// Nothing else may use the quota meanwhile.
    pub fn preload<M: Machine, T>(&self, load: impl FnOnce() -> T) -> T {
        self.preloaded.store(M::frames().total() * PAGE_SIZE, Relaxed);
        let result = load();
        self.preloaded.store(self.used.load(Relaxed), Relaxed);
        result
    }

    /// The most bytes that may be charged.
    pub fn limit<M: Machine>(&self) -> usize {
        (M::frames().total() + self.preloaded.load(Relaxed) / PAGE_SIZE) / 2 * PAGE_SIZE
    }

    /// How many more bytes may be charged.
    pub fn left<M: Machine>(&self) -> usize {
        self.limit::<M>().saturating_sub(self.used.load(Relaxed))
    }

    /// Counts `bytes` as used, whether or not they fit: the caller has asked [`Quota::left`].
    pub fn charge(&'static self, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        Charge { quota: self, bytes }
    }
}

impl Charge {
    /// True if the quota has room for one more page.
    pub(crate) fn can_grow_by_a_page<M: Machine>(&self) -> bool {
        self.quota.left::<M>() >= PAGE_SIZE
    }

    /// Changes how many bytes this stands for.
    pub(crate) fn set(&mut self, bytes: usize) {
        self.quota.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
