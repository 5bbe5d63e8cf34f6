//! One address space's reservations, and the machine's list of all such tables.
//!
//! The reservations under one leaf table are a [`Shard`], which that leaf table keeps alive. A fault
//! finds the shard there, so threads that fault under different tables share no lock. The table in this
//! file only lists the shards, for whoever comes from elsewhere: a child, reclaim or `/proc`.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::{LEAF_SPAN, Pfn, VirtAddr, VirtRange};

use super::shard::{ReservationFacts, Shard};
use crate::Machine;
use crate::registry::Registry;
use crate::table::user_range;

/// A search of many shards answers shootdowns after so many (L5).
const SHARDS_PER_SWEEP: usize = 256;

/// One address space's reservation table.
pub(in crate::mechanisms) struct Reservations<M: Machine> {
    /// The address space's ID.
    pub(super) id: u64,
    /// By the first address of their leaf tables.
    pub(super) shards: Registry<M, VirtAddr, Shard<M>>,
    /// A child may claim from its parent's reservations, but adds none there.
    parent: Weak<Self>,
    /// True once the machine's list has it. That waits for its first shard, so that a process which
    /// never needs one does not touch the list.
    is_listed: AtomicBool,
}

impl<M: Machine> Reservations<M> {
    /// Returns an empty table for the address space with this ID.
    pub fn new(id: u64, parent: Option<&Arc<Self>>) -> Arc<Self> {
        let parent = parent.map(Arc::downgrade).unwrap_or_default();
        Arc::new(Self { id, shards: Registry::new(), parent, is_listed: AtomicBool::new(false) })
    }

    /// Returns the shard for the leaf table that starts at `start`, which is made if there is none.
    /// The caller holds that table's lock.
    #[inline(never)]
    pub(super) fn shard(self: &Arc<Self>, start: VirtAddr) -> Arc<Shard<M>> {
        if !self.is_listed.load(Relaxed) && !self.is_listed.swap(true, Relaxed) {
            M::vm().mechanisms.reservations.add(self.id, self);
        }
        self.shards.get(start).unwrap_or_else(|| {
            let new = Arc::new(Shard::new(self.clone(), start));
            self.shards.replace_dead(start, &new);
            new
        })
    }

    /// Returns the parent's shard for the leaf table that starts at `start`.
    pub(super) fn parents_shard(&self, start: VirtAddr) -> Option<Arc<Shard<M>>> {
        self.parent.upgrade()?.shards.get(start)
    }

    /// Yields the shards that overlap `range`, in order.
    pub(super) fn shards_in(&self, range: VirtRange) -> impl Iterator<Item = Arc<Shard<M>>> {
        let (mut next, mut count) = (range.start.align_down(LEAF_SPAN), 0usize);
        core::iter::from_fn(move || {
            let may_have_one = next < range.end && self.is_listed.load(Relaxed);
            let shard = may_have_one.then(|| self.shards.first_in(next..range.end))??;
            (next, count) = (shard.span().end, count + 1);
            if count.is_multiple_of(SHARDS_PER_SWEEP) {
                M::vm().sweep();
            }
            Some(shard)
        })
    }

    /// Visits the frames that its reservations still own.
    pub fn for_each_unclaimed(&self, mut visit: impl FnMut(Pfn)) {
        self.shards_in(user_range::<M>()).for_each(|shard| shard.for_each_unclaimed(&mut visit));
    }

    /// Describes the first reservation that starts at `address` or above.
    pub fn first_from(&self, address: VirtAddr) -> Option<ReservationFacts> {
        let above = VirtRange { start: address, ..user_range::<M>() };
        self.shards_in(above).find_map(|shard| shard.first_from(address))
    }

    /// Ends each reservation that overlaps `range`. Pages there have moved or been swapped out, so
    /// the reserved frames no longer line up with them (R3).
    pub fn dissolve(&self, range: VirtRange) {
        self.shards_in(range).for_each(|shard| shard.dissolve(range));
    }
}

impl<M: Machine> Drop for Reservations<M> {
    fn drop(&mut self) {
        if *self.is_listed.get_mut() {
            M::vm().mechanisms.reservations.remove(self.id);
        }
    }
}

/// Every reservation table that has had a shard, by its address space's ID, for reclaim.
pub(in crate::mechanisms) type AllReservations<M> = Registry<M, u64, Reservations<M>>;

/// Ends all the reservations of one address space after another, for as long as that is `needed`.
pub(in crate::mechanisms) fn dissolve_while<M: Machine>(needed: impl Fn() -> bool) {
    let mut next = 0;
    while let Some(table) = M::vm().mechanisms.reservations.first_in(next..).filter(|_| needed()) {
        table.dissolve(user_range::<M>());
        next = table.id + 1;
    }
}
