//! Whether a fault may have to wait for a user program, as one in a DVMT region or in a watched
//! mapping does. The kernel must not hold a lock across such a fault (D4), so it asks first.

use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::VirtRange;

use crate::{Machine, Space};

impl<M: Machine> Space<M> {
    /// Notes that it is about to have such a mapping.
    pub(super) fn note_paged_by_user(&self) {
        self.mechanisms.is_paged_by_user.store(true, Relaxed);
    }

    /// True if it has ever had such a mapping. It takes no lock.
    #[inline]
    pub fn was_ever_paged_by_user(&self) -> bool {
        self.mechanisms.is_paged_by_user.load(Relaxed)
    }

    /// True if any part of `range` is in a region.
    pub fn overlaps_region(&self, range: VirtRange) -> bool {
        self.layout.read(range).mappings.within(range).any(|(_, it)| it.has_pager())
    }

    /// True if any part of `range` is watched.
    pub fn overlaps_watch(&self, range: VirtRange) -> bool {
        self.layout.read(range).mappings.within(range).any(|(_, it)| it.mechanisms.watch.is_some())
    }
}
