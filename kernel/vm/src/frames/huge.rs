//! Blocks of the size of a huge page: taken whole, or earmarked and taken a piece at a time.
//!
//! Both are taken on speculation. So they are to be had only while memory is plentiful, and a
//! refusal is no shortage: the caller makes do with small pages.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_base::preemption::Pacer;
use pagoda_hal::{LEAF_ENTRIES, Mmu, PAGE_SIZE, Pfn};

use super::buddy::{Buddy, HUGE_ORDER};
use super::{Frames, State};
use crate::Machine;

/// The pages that are zeroed between two sweeps.
const ZEROED_AT_ONCE: usize = 64;
/// Zeroing a page takes about as long as dealing with this many page-table entries.
const ZEROING_COST: usize = 32;

impl<M: Machine> Frames<M> {
    /// Lets `take` allocate, if memory would still be plentiful with a huge page less.
    fn speculate(&self, take: impl FnOnce(&mut Buddy) -> Option<Pfn>) -> Option<Pfn> {
        if !self.is_plentiful() || M::allocation_fails() {
            return None;
        }
        self.with_buddy(|buddy| {
            self.watermarks
                .would_be_plentiful(buddy.free.saturating_sub(LEAF_ENTRIES))
                .then(|| take(buddy))?
        })
    }
}

/// The frames of a huge page, zeroed, with one reference to each.
pub(crate) struct HugeFrames<M: Machine>(Pfn, PhantomData<M>);

impl<M: Machine> HugeFrames<M> {
    /// Allocates and zeroes them. That takes long, so there are preemption points, and this CPU
    /// keeps answering shootdowns.
    pub fn zeroed() -> Option<Self> {
        let frames = M::frames();
        let first = frames.speculate(|buddy| buddy.take_huge(frames.local_node()))?;
        let mut pacer = Pacer::<M>::new();
        for descriptor in frames.descriptors.run(first, LEAF_ENTRIES) {
            descriptor.references.store(1, Relaxed);
            descriptor.set_state(State::Taken);
        }
        for part in (0..LEAF_ENTRIES).step_by(ZEROED_AT_ONCE).map(|index| first + index) {
            // SAFETY: contiguous frames that have just been taken from the allocator.
            unsafe {
                M::Mmu::direct_map(part.address()).write_bytes(0, ZEROED_AT_ONCE * PAGE_SIZE)
            };
            M::vm().sweep();
            pacer.after(ZEROED_AT_ONCE * ZEROING_COST);
        }
        Some(Self(first, PhantomData))
    }

    /// Gives up the handle but keeps its references, for a table's entries to hold. Returns the first
    /// frame.
    pub fn into_raw(self, executable: bool) -> Pfn {
        if executable {
            (0..LEAF_ENTRIES).for_each(|index| M::Mmu::publish_code(self.0 + index));
        }
        ManuallyDrop::new(self).0
    }

    /// Makes a handle of the references that a table's entries held, in order to free the frames.
    ///
    /// # Safety
    /// `first` is aligned, and each of the frames has that one reference and no swap slot.
    pub unsafe fn from_raw(first: Pfn) -> Self {
        Self(first, PhantomData)
    }
}

impl<M: Machine> Drop for HugeFrames<M> {
    fn drop(&mut self) {
        // SAFETY: this handle has the only reference to each frame.
        unsafe { M::frames().give(self.0, HUGE_ORDER) };
    }
}

/// A hope for the frames of one huge page. They stay free until they are claimed, and the allocator
/// gives them to others only when it has nothing else. Dropping this ends the hope.
pub(crate) struct Earmark<M: Machine>(Pfn, PhantomData<M>);

impl<M: Machine> Earmark<M> {
    /// Earmarks a free huge page, in pieces of [`Frames::cached_block_pages`].
    pub fn new() -> Option<Self> {
        let frames = M::frames();
        let first = frames.speculate(|buddy| buddy.earmark(frames.local_node()))?;
        Some(Self(first, PhantomData))
    }

    /// Allocates the piece that starts `offset` frames in, unless it has gone. The caller owns it, and
    /// has no handle yet.
    pub fn claim(&self, offset: usize) -> Option<Pfn> {
        M::frames().with_buddy(|buddy| buddy.claim_earmarked(self.0 + offset))
    }
}

impl<M: Machine> Drop for Earmark<M> {
    fn drop(&mut self) {
        M::frames().with_buddy(|buddy| buddy.end_earmark(self.0));
    }
}
