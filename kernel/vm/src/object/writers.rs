//! Who may write to a file's object, and when a mapping last did.
//!
//! A program runs from its file's own pages, so a file is either being written or being run, never
//! both. A [`WriteAccess`] stands for the first and a [`WriteDenial`] for the second, and neither
//! can be had while one of the other kind exists.
//!
//! A file's modification time must also follow stores through shared mappings, which the kernel
//! sees only if they fault. So such a page is mapped read-only until it is first written, that fault
//! notes the time, and [`Space::sync_files`](crate::Space::sync_files) makes it read-only again.

use alloc::sync::Arc;
use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicIsize, AtomicU64};

use crate::{Machine, Object, ObjectId, Quota, Result};

#[derive(Default)]
pub(super) struct Writers {
    /// The number of write accesses, or minus the number of denials.
    count: AtomicIsize,
    /// Present if stores through mappings are timed.
    clock: Option<fn() -> u64>,
    /// The time of the latest such store that nobody has asked about, or 0.
    stored_at: AtomicU64,
}

impl Writers {
    /// Returns the state of an object whose stores are timed by `clock`.
    pub fn timed(clock: fn() -> u64) -> Self {
        Self { clock: Some(clock), ..Self::default() }
    }
}

/// Keeps an object from being run. A file that is open for writing has one, and so does each
/// shared mapping made from that, since it outlives the descriptor.
pub struct WriteAccess<M: Machine>(Arc<Object<M>>);

/// The object of a running program, which nobody can get access to write to.
pub struct WriteDenial<M: Machine>(Arc<Object<M>>);

impl<M: Machine> Object<M> {
    /// An empty object for a file with a modification time, which `clock` tells. Its pages count
    /// against `quota`.
    pub fn timed(name: &str, quota: &'static Quota, clock: fn() -> u64) -> Result<Arc<Self>> {
        Self::new(ObjectId::fresh(), name, Some(quota), Writers::timed(clock), None)
    }

    /// True if stores through shared mappings must update a modification time.
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.writers.clock.is_some()
    }

    /// Notes that the object is being written through a mapping, if it is timed.
    #[inline]
    pub(crate) fn note_store(&self) {
        if let Some(clock) = self.writers.clock {
            self.writers.stored_at.fetch_max(clock(), Relaxed);
        }
    }

    /// The time of the latest store through a mapping, if one was noted since the last call.
    pub fn take_store_time(&self) -> Option<u64> {
        let stored_at = &self.writers.stored_at;
        (stored_at.load(Relaxed) != 0).then(|| stored_at.swap(0, Relaxed)).filter(|&time| time != 0)
    }

    /// Adds `step`, which is 1 or -1, to the count unless that has the other sign.
    fn join(self: &Arc<Self>, step: isize) -> Option<Arc<Self>> {
        let add = |count: isize| (count * step >= 0).then_some(count + step);
        self.writers.count.fetch_update(AcqRel, Acquire, add).ok().map(|_| self.clone())
    }

    /// Takes access to write. Returns `None` while the object is a running program's.
    pub fn write_access(self: &Arc<Self>) -> Option<WriteAccess<M>> {
        self.join(1).map(WriteAccess)
    }

    /// Keeps everybody from writing. Returns `None` while anybody has access to write.
    pub fn deny_writes(self: &Arc<Self>) -> Option<WriteDenial<M>> {
        self.join(-1).map(WriteDenial)
    }
}

impl<M: Machine> Clone for WriteAccess<M> {
    fn clone(&self) -> Self {
        self.0.writers.count.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl<M: Machine> Drop for WriteAccess<M> {
    fn drop(&mut self) {
        self.0.writers.count.fetch_sub(1, Release);
    }
}

impl<M: Machine> Deref for WriteDenial<M> {
    type Target = Arc<Object<M>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<M: Machine> Drop for WriteDenial<M> {
    fn drop(&mut self) {
        self.0.writers.count.fetch_add(1, Release);
    }
}
