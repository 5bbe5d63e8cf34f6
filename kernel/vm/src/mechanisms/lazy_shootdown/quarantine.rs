//! Addresses that were lazily unmapped, and that another CPU may still translate (L2).
//!
//! They are kept in two generations, so that neighbours can merge and yet a steady stream of
//! unmaps cannot keep old addresses waiting for ever.

use alloc::vec::Vec;

use pagoda_abi::counters::Counter;
use pagoda_hal::VirtRange;

use crate::tlb::Context;
use crate::{Machine, Result};

#[derive(Default)]
struct Generation {
    /// Ascending, and not touching.
    ranges: Vec<VirtRange>,
    /// The latest version among them.
    version: u64,
}

impl Generation {
    fn overlap(&self, range: VirtRange) -> Option<VirtRange> {
        let at = self.ranges.partition_point(|held| held.end <= range.start);
        self.ranges.get(at).copied().filter(|held| held.overlaps(range))
    }
}

/// One address space's quarantined addresses.
#[derive(Default)]
pub(in crate::mechanisms) struct Quarantine {
    old: Generation,
    young: Generation,
    /// True once a lazy `MADV_DONTNEED` has added addresses that are still mapped.
    pub(super) holds_mapped_pages: bool,
}

impl Quarantine {
    /// Makes sure that the next `add` needs no memory.
    pub(super) fn make_room(&mut self) -> Result<()> {
        Ok(self.young.ranges.try_reserve(1)?)
    }

    /// Holds `range` until `version` has settled.
    pub(super) fn add(&mut self, range: VirtRange, version: u64) {
        let ranges = &mut self.young.ranges;
        let first = ranges.partition_point(|held| held.end < range.start);
        let end = ranges.partition_point(|held| held.start <= range.end);
        let merged = ranges.drain(first..end).fold(range, VirtRange::hull);
        ranges.insert(first, merged);
        self.young.version = version;
    }

    /// Lets go of the addresses whose epochs have ended.
    pub fn expire<M: Machine>(&mut self, context: &Context<M>) {
        while !(self.old.ranges.is_empty() && self.young.ranges.is_empty())
            && (self.old.ranges.is_empty() || context.is_settled(self.old.version))
        {
            self.old.ranges.clear();
            core::mem::swap(&mut self.old, &mut self.young);
        }
    }

    /// Returns a quarantined range that overlaps `range`, if there is one.
    pub fn overlap(&self, range: VirtRange) -> Option<VirtRange> {
        self.old.overlap(range).or_else(|| self.young.overlap(range))
    }

    /// Makes sure that no CPU holds a stale entry in `range` (L2, L3). Returns true if one might
    /// have.
    pub fn settle<M: Machine>(
        &self,
        context: &Context<M>,
        range: VirtRange,
        cause: Counter,
    ) -> bool {
        let overlaps = self.overlap(range).is_some();
        if overlaps {
            context.settle(self.old.version.max(self.young.version), cause);
        }
        overlaps
    }

    /// [`Quarantine::settle`], after which no address is held any longer.
    pub fn drain<M: Machine>(&mut self, context: &Context<M>, range: VirtRange, cause: Counter) {
        if self.settle(context, range, cause) {
            self.old.ranges.clear();
            self.young.ranges.clear();
        }
    }
}
