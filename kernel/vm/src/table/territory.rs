//! The addresses whose tables one `Tree` answers for.
//!
//! An address space may have several trees under its one root, each behind a lock of its own. A
//! tree reaches no leaf table outside its territory, and unlinks no table that lies even partly
//! outside. So the directories that two territories have in common stay where they are (K2).

use pagoda_hal::{VirtAddr, VirtRange};

/// A range of addresses, less a range within it. Both begin and end where leaf tables do.
#[derive(Clone, Copy)]
pub(crate) struct Territory {
    pub bounds: VirtRange,
    /// The addresses that other trees have for now.
    pub lent: VirtRange,
}

const NO_ADDRESSES: VirtRange = VirtRange::new(VirtAddr(0), 0);

impl Territory {
    /// Every address, whether or not a program could map it.
    pub const EVERYTHING: Self = Self::of(VirtRange::new(VirtAddr(0), usize::MAX));
    /// No address.
    pub const NOTHING: Self = Self::of(NO_ADDRESSES);

    /// All of `bounds`.
    pub const fn of(bounds: VirtRange) -> Self {
        Self { bounds, lent: NO_ADDRESSES }
    }

    /// True if any of its addresses are lent.
    #[inline]
    pub fn has_lent(&self) -> bool {
        self.lent.end != NO_ADDRESSES.end
    }

    /// True if there is no other territory under the same root.
    #[inline]
    pub fn is_everything(&self) -> bool {
        self.bounds == Self::EVERYTHING.bounds && !self.has_lent()
    }

    /// True if `address` is in the territory.
    #[inline]
    pub fn contains(&self, address: VirtAddr) -> bool {
        self.bounds.contains(address) && (address >= self.lent.end || address < self.lent.start)
    }

    /// True if all of `range` is in the territory.
    #[inline]
    pub fn covers(&self, range: VirtRange) -> bool {
        self.bounds.covers(range) && (range.start >= self.lent.end || range.end <= self.lent.start)
    }

    /// The unbroken part of the territory that `address`, which it covers, is in.
    #[inline]
    pub fn part_around(&self, address: VirtAddr) -> VirtRange {
        if address < self.lent.start {
            VirtRange { end: self.lent.start, ..self.bounds }
        } else {
            VirtRange { start: self.lent.end.max(self.bounds.start), ..self.bounds }
        }
    }
}
