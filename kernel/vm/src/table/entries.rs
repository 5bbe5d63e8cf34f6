//! Sets of one leaf table's entries.

use pagoda_hal::{LEAF_ENTRIES, VirtAddr, VirtRange};

/// The position of a page's entry in its leaf table.
#[inline]
pub(crate) fn index_of(page: VirtAddr) -> usize {
    page.page_number() % LEAF_ENTRIES
}

/// A bit for each entry of a leaf table.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct EntrySet([u64; LEAF_ENTRIES / 64]);

impl EntrySet {
    /// The entries of `range`, which lies under one table.
    pub fn of(range: VirtRange) -> Self {
        let (first, mut set) = (index_of(range.start), Self::default());
        let Some(last) =
            range.page_count().checked_sub(1).map(|more| (first + more).min(LEAF_ENTRIES - 1))
        else {
            return set;
        };
        set.0[first / 64..=last / 64].fill(u64::MAX);
        set.0[first / 64] <<= first % 64;
        set.0[last / 64] &= u64::MAX >> (63 - last % 64);
        set
    }

    fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self(core::array::from_fn(|word| operation(self.0[word], other.0[word])))
    }

    /// The union of two sets.
    pub fn with(self, other: Self) -> Self {
        self.combine(other, |one, other| one | other)
    }

    /// The members that are not in `other`.
    pub fn without(self, other: Self) -> Self {
        self.combine(other, |one, other| one & !other)
    }

    /// The intersection of two sets.
    pub fn among(self, other: Self) -> Self {
        self.combine(other, |one, other| one & other)
    }

    /// Adds an entry to the set, or takes it out.
    #[inline]
    pub fn set(&mut self, index: usize, member: bool) {
        let word = &mut self.0[index / 64];
        *word = *word & !(1 << (index % 64)) | u64::from(member) << (index % 64);
    }

    /// True if the entry is a member.
    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 != 0
    }

    /// The first member among the `count` entries from `start`.
    #[inline]
    pub fn first(&self, start: usize, count: usize) -> Option<usize> {
        let (mut at, end) = (start, start + count);
        while at < end {
            match self.0[at / 64] >> (at % 64) {
                0 => at = (at | 63) + 1,
                rest => return Some(at + rest.trailing_zeros() as usize).filter(|&it| it < end),
            }
        }
        None
    }

    /// Calls `action` with each member, in ascending order.
    #[inline]
    pub fn for_each(self, mut action: impl FnMut(usize)) {
        for (at, mut word) in self.0.into_iter().enumerate() {
            while word != 0 {
                action(at * 64 + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// True if there is no member.
    pub fn is_empty(self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }
}
