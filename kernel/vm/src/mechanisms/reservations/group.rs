//! The frames of one reservation.
#![allow(unsafe_code)]

use core::marker::PhantomData;

use pagoda_hal::Pfn;

use super::group_pages;
use crate::frames::{Unfilled, split_block};
use crate::{Machine, Result};

/// An aligned group of frames that are claimed one at a time. It owns only the unclaimed (R2).
pub(super) struct FrameGroup<M: Machine> {
    first: Pfn,
    /// A bit for each frame, the first lowest.
    unclaimed: u32,
    machine: PhantomData<M>,
}

impl<M: Machine> FrameGroup<M> {
    /// Makes a group, with no frame claimed, of the block that `preferred` has taken from the
    /// allocator, or else of any.
    #[inline]
    pub fn allocate(preferred: impl FnOnce() -> Option<Pfn>) -> Result<Self> {
        let first = preferred().map_or_else(|| M::frames().take_cached_block(), Ok)?;
        let pages = group_pages::<M>();
        split_block::<M>(first, pages);
        Ok(Self { first, unclaimed: u32::MAX >> (32 - pages), machine: PhantomData })
    }

    /// How many of its frames nobody has claimed.
    #[inline]
    pub fn unclaimed(&self) -> usize {
        self.unclaimed.count_ones() as usize
    }

    /// The frames that nobody has claimed.
    pub fn unclaimed_frames(&self) -> impl Iterator<Item = Pfn> {
        (0..32).filter(|slot| self.unclaimed >> slot & 1 == 1).map(|slot| self.first + slot)
    }

    /// Its first frame, and a bit for each slot that is unclaimed.
    pub fn slots(&self) -> (Pfn, u32) {
        (self.first, self.unclaimed)
    }

    /// True if every frame has been claimed.
    #[inline]
    pub fn is_used_up(&self) -> bool {
        self.unclaimed == 0
    }

    /// Hands over frame number `slot` of the group, or returns `None` if it has been claimed
    /// already. So each frame goes to one claimant (R1).
    #[inline]
    pub fn claim(&mut self, slot: usize) -> Option<Unfilled<M>> {
        if self.unclaimed & 1 << slot == 0 {
            return None;
        }
        self.unclaimed &= !(1 << slot);
        // SAFETY: the slot was ours until this moment.
        Some(unsafe { Unfilled::adopt(self.first + slot) })
    }
}

impl<M: Machine> Drop for FrameGroup<M> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_used_up() {
            // SAFETY: nobody has claimed these frames.
            unsafe { M::frames().give_remnant(self.first, self.unclaimed) };
        }
    }
}
