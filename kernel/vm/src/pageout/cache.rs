//! The swap cache: for each slot, the frame in memory that holds the same bytes, if there is one.
//!
//! After a `fork`, several tables may name one slot. The first to fault reads it, and the others find
//! its frame here. So the page is read once, stays shared, and needs no second slot when it leaves again.
//!
//! The cache holds no reference. A frame is in it for as long as something else keeps the frame, and
//! leaves it when it is freed or is about to be written. Two rules keep a lookup right:
//!
//! - A cached frame is mapped read-only, even if only one table maps it (C1).
//! - A write fault may take such a frame for its own only by removing it from the cache, under the lock
//!   that a lookup takes (C2). The slot still has the old bytes, for any table that names it.
//!
//! ```text
//! CPU 0   write fault: one reference, so it is mine ·················▶ writes in place
//! CPU 1                          read fault: finds the frame, maps it ··▶ sees CPU 0's store
//! ```
//! An entry can also say that a read is on its way, so that a second fault waits for it.

use alloc::boxed::Box;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_base::sync::RawLock;
use pagoda_hal::{Pfn, SwapSlot};

use super::{Slot, attached};
use crate::{Frame, Machine, Result, boxed_slice};

/// An entry is a frame number, or one of these, which no frame has.
const ABSENT: u32 = u32::MAX;
const BEING_READ: u32 = u32::MAX - 1;

/// How many locks the entries are spread over.
const LOCKS: usize = 64;

/// An entry for each slot of the device. An entry is changed only under its lock.
pub(crate) struct SwapCache<M: Machine> {
    entries: Box<[AtomicU32]>,
    locks: [RawLock<M, ()>; LOCKS],
}

/// What a fault finds for its slot.
pub(super) enum Found<M: Machine> {
    Cached(Frame<M>),
    /// Another thread is reading the slot.
    BeingRead,
    /// The caller is to read it, and others will wait until this is dropped.
    Claimed(ReadClaim<M>),
}

/// Marks a slot as being read. It holds the slot too, which keeps its number from being reused.
pub(super) struct ReadClaim<M: Machine>(Slot<M>);

impl<M: Machine> Drop for ReadClaim<M> {
    fn drop(&mut self) {
        attached::<M>().cache.with_entry(self.0.number(), |entry| {
            _ = entry.compare_exchange(BEING_READ, ABSENT, Relaxed, Relaxed);
        });
    }
}

impl<M: Machine> SwapCache<M> {
    /// Returns an empty cache for that many slots.
    pub(super) fn new(slots: usize) -> Result<Self> {
        let entries = boxed_slice(slots, || Ok(AtomicU32::new(ABSENT)))?;
        Ok(Self { entries, locks: [const { RawLock::new(()) }; _] })
    }

    fn with_entry<T>(&self, slot: SwapSlot, action: impl FnOnce(&AtomicU32) -> T) -> T {
        let _locked = self.locks[slot.0 as usize % LOCKS].lock();
        action(&self.entries[slot.0 as usize])
    }

    /// Makes a handle to the frame in an entry whose lock is held, unless that frame is being freed.
    #[allow(unsafe_code)]
    fn frame_in(entry: &AtomicU32) -> Option<Frame<M>> {
        let number = Some(entry.load(Relaxed)).filter(|&number| number < BEING_READ)?;
        // SAFETY: a frame takes itself out of the cache, under this lock, before it is freed.
        unsafe { Frame::upgrade(Pfn(number as usize)) }
    }

    /// Returns the frame that holds the bytes of `slot`, if there is one.
    pub(super) fn get(&self, slot: &Slot<M>) -> Option<Frame<M>> {
        self.with_entry(slot.number(), Self::frame_in)
    }

    /// Looks `slot` up, and claims its read for the caller if it is neither cached nor being read.
    pub(super) fn get_or_claim(&self, slot: &Slot<M>) -> Found<M> {
        self.with_entry(slot.number(), |entry| match Self::frame_in(entry) {
            Some(frame) => Found::Cached(frame),
            None if entry.swap(BEING_READ, Relaxed) == BEING_READ => Found::BeingRead,
            None => Found::Claimed(ReadClaim(slot.clone())),
        })
    }

    /// True while some thread holds the claim to read `slot`.
    pub(super) fn is_being_read(&self, slot: &Slot<M>) -> bool {
        self.with_entry(slot.number(), |entry| entry.load(Relaxed) == BEING_READ)
    }

    /// Notes that `frame` holds the bytes of `slot`. The frame keeps a reference to the slot until it
    /// has called [`SwapCache::remove_if`].
    pub fn insert(&self, slot: SwapSlot, frame: Pfn) {
        self.with_entry(slot, |entry| entry.store(frame.0 as u32, Relaxed));
    }

    /// Takes `frame` out of the cache and returns true, if `condition` holds. No lookup can find the
    /// frame between the test and the removal.
    pub fn remove_if(&self, slot: SwapSlot, frame: Pfn, condition: impl FnOnce() -> bool) -> bool {
        self.with_entry(slot, |entry| {
            let holds = condition();
            if holds {
                // The entry may name another copy by now.
                _ = entry.compare_exchange(frame.0 as u32, ABSENT, Relaxed, Relaxed);
            }
            holds
        })
    }
}
