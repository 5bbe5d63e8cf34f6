//! Removing pages: `munmap`, and `madvise` with `MADV_DONTNEED`.

use pagoda_abi::counters::Counter;
use pagoda_abi::trace::Event;
use pagoda_hal::VirtRange;

use super::{Intent, Layout, LockedSpace, Scope, check_range};
use crate::table::leaf_span;
use crate::tlb::Invalidation;
use crate::{Error, Machine, Result, Space};

impl<M: Machine> Space<M> {
    /// Removes whatever is mapped in `range`. Addresses that are not mapped are no error.
    ///
    /// A mechanism may put off the flush, and then other CPUs can reach the old pages for a little
    /// longer. Until they cannot, neither the frames nor the addresses are used for anything else.
    pub fn unmap(&self, range: VirtRange) -> Result<()> {
        check_range::<M>(range)?;
        self.with_lock(range, |locked| self.unmap_locked(locked, range))
    }

    /// [`Space::unmap`] for a caller that holds the lock.
    pub(super) fn unmap_locked(&self, locked: &mut LockedSpace<M>, range: VirtRange) -> Result<()> {
        locked.mappings.check_room_to_remove(range)?;
        let mut edit = locked.edit(range, Intent::Unmap)?;
        edit.clear_keeping_spare();
        self.trace(|| Event::Unmap { address: range.start.0, pages: range.page_count() });
        edit.commit(|mappings| mappings.take_out(range));
        self.count(Counter::Unmaps, 1);
        Ok(())
    }

    /// Drops the pages of `range`, which stays mapped and is faulted in afresh. As on Linux, a hole
    /// in the range is reported after the rest has been done.
    pub fn discard(&self, range: VirtRange) -> Result<()> {
        check_range::<M>(range)?;
        self.with_lock(range, |locked| {
            let mut edit = locked.edit(range, Intent::Discard)?;
            edit.clear();
            edit.commit(|_| {});
            if locked.mappings.covers(range) { Ok(()) } else { Err(Error::Unmapped) }
        })
    }
}

impl<M: Machine> Layout<M> {
    /// If a small unmap takes the last mapping under a leaf table, makes that table the spare, and
    /// frees the previous spare. Returns the addresses whose tables the unmap may still unlink.
    pub(super) fn keep_spare_table(
        &mut self,
        scope: Scope,
        invalidation: &mut Invalidation<M>,
    ) -> VirtRange {
        let span = leaf_span(scope.range.start);
        let is_private =
            || self.tree.leaf(span.start).is_some_and(|leaf| !leaf.table.lock().is_shared());
        let is_small = span.covers(scope.range) && span != scope.range;
        if !(scope.vacant.covers(span) && is_small && is_private()) {
            return scope.vacant;
        }
        if let Some(old) = self.spare_table.replace(span)
            && old != span
            && self.tree.territory.covers(old)
            && self.mappings.is_free(old)
        {
            self.tree.clear(old, self.mappings.gap_short_of(old, span), invalidation);
        }
        scope.range
    }
}
