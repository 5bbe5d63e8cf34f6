//! The rarer ways of choosing addresses: within given bounds, and clear of a mapping that grows.

use pagoda_hal::{LEAF_SPAN, PAGE_SIZE, VirtAddr, VirtRange};

use super::Layout;
use crate::{Machine, Role, Space, mechanisms};

/// A stack stays this far above any mapping that can be accessed, so that an overflow faults.
pub const GUARD_GAP: usize = 1 << 20;

impl<M: Machine> Space<M> {
    /// Finds the highest `len` free bytes within `bounds`. Another thread may take them at any
    /// time.
    pub fn find_free(&self, bounds: VirtRange, len: usize) -> Option<VirtAddr> {
        let mut locked = self.lock_all();
        mechanisms::before_address_search(&mut locked);
        let cheap = locked.search_within(bounds, len).map(|range| range.start);
        cheap.or_else(|| locked.mappings.highest_gap(bounds, len))
    }

    /// Makes the address search leave a gap under each mapping that grows down, while it can. Call
    /// it before making one. A child of `fork` inherits this.
    pub fn keep_guard_gaps(&self) {
        self.lock_all().set_keeps_guard_gaps();
    }
}

impl<M: Machine> Layout<M> {
    /// Finds as many free bytes as the address search has `found`, starting at a leaf table's first
    /// page.
    pub fn aligned_to_tables(&self, found: VirtRange) -> Option<VirtRange> {
        let just_below = VirtRange::new(found.start.align_down(LEAF_SPAN), found.len());
        let is_usable = just_below.start >= super::LOWEST_ADDRESS
            && self.search_within(just_below, found.len()).is_some();
        if is_usable {
            return Some(just_below);
        }
        let roomy = self.search(found.len() + LEAF_SPAN - PAGE_SIZE).ok()?;
        Some(VirtRange::new(VirtAddr(roomy.start.0.next_multiple_of(LEAF_SPAN)), found.len()))
    }

    /// The guard gap that the free `range` reaches into, if there is one.
    #[inline]
    pub(super) fn guard_gap_at(&self, range: VirtRange) -> Option<VirtRange> {
        if self.keeps_guard_gaps { self.find_guard_gap(range) } else { None }
    }

    /// This is a preemption point, since one search may have to pass thousands of gaps.
    #[cold]
    fn find_guard_gap(&self, range: VirtRange) -> Option<VirtRange> {
        M::preempt();
        let (above, mapping) = self.mappings.at_or_above(range.end)?;
        let start = VirtAddr(above.start.0.saturating_sub(GUARD_GAP));
        let is_in_gap = mapping.role == Role::GrowsDown && start < range.end;
        is_in_gap.then_some(VirtRange { start, end: above.start })
    }
}
