//! Removing pages: `munmap`, which is lazy, and `madvise`, which is lazy only on request.

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_hal::{Format, PAGE_SIZE, Rights, VirtRange};

use super::{Layout, Policy, check_range};
use crate::shootdown::Invalidation;
use crate::table::leaf_span;
use crate::{Error, FormatOf, Machine, Mapping, Result, Space, with_reclaim};

/// Whether a stale entry could do more than waste a store on a dead frame: others would see late
/// stores to shared memory (L7), and a revoked frame must be out of reach at once (D3).
fn needs_synchronous_unmap<M: Machine>(mapping: &Mapping<M>) -> bool {
    mapping.is_shared() && mapping.rights.contains(Rights::WRITE) || mapping.is_translated()
}

impl<M: Machine> Space<M> {
    /// Other CPUs may keep reaching the old pages until their next sweep. Until then neither the
    /// frames nor the addresses are used for anything else.
    pub fn unmap(&self, range: VirtRange) -> Result<()> {
        check_range::<M>(range)?;
        with_reclaim::<M, _>(|| self.unmap_locked(&mut self.edit(), range))
    }

    pub(super) fn unmap_locked(&self, layout: &mut Layout<M>, range: VirtRange) -> Result<()> {
        let lazy = !self.policy().contains(Policy::STRICT_UNMAP) && layout.may_be_lazy(range);
        let mut invalidation = Invalidation::new(&self.context, Counter::IpiUnmap);
        layout.remove(range, &mut invalidation)?;
        self.trace(|| Event::Unmap { address: range.start.0, pages: range.page_count() });
        layout.complete(range, invalidation, lazy);
        self.reservations.release(range);
        self.count(Counter::Unmaps, 1);
        Ok(())
    }

    /// Drops the pages of `range`, to be faulted in afresh. As on Linux, a hole is reported after
    /// the rest has been done.
    pub fn discard(&self, range: VirtRange) -> Result<()> {
        check_range::<M>(range)?;
        with_reclaim::<M, _>(|| {
            let mut layout = self.edit();
            layout.leave_group_to_change(range)?;
            layout.unshare_ends(range, range)?;
            let mut invalidation = Invalidation::new(&self.context, Counter::IpiDiscard);
            layout.tree.clear(range, range, &mut invalidation);
            // The addresses stay valid, so by default everyone must see the change at once (L1).
            // A new table must never be linked while walk caches still lead to the old one.
            let lazy = self.policy().contains(Policy::LAZY_DISCARD)
                && layout.may_be_lazy(range)
                && !invalidation.changed_links();
            layout.has_discarded_lazily |= lazy;
            layout.complete(range, invalidation, lazy);
            self.reservations.release(range);
            if layout.mappings.covers(range) { Ok(()) } else { Err(Error::Unmapped) }
        })
    }
}

impl<M: Machine> Layout<M> {
    fn may_be_lazy(&self, range: VirtRange) -> bool {
        M::vm().settings.is(Setting::Shootdown, "lazy")
            && !self.mappings.within(range).any(|(_, mapping)| needs_synchronous_unmap(mapping))
    }

    /// Break before make: where two entries abort, a lazily discarded one must be gone first (L1).
    #[inline]
    pub(super) fn await_discard(&self, pages: VirtRange) {
        if FormatOf::<M>::CONFLICTS_ABORT && self.has_discarded_lazily {
            self.quarantine.settle(&self.context, pages, Counter::IpiDiscard);
        }
    }

    pub(super) fn complete(&mut self, range: VirtRange, invalidation: Invalidation<M>, lazy: bool) {
        if lazy {
            self.quarantine.expire(&self.context);
            return invalidation.defer(&mut self.quarantine);
        }
        let cause = invalidation.cause();
        invalidation.finish();
        // An empty entry may be an earlier lazy change's, and still be cached (L3).
        self.quarantine.drain(&self.context, range, cause);
    }

    /// Unshares the tables at the ends of `range` that will stay. Those inside `vacant` are just
    /// unlinked, which leaves them to the other sharers.
    fn unshare_ends(&mut self, range: VirtRange, vacant: VirtRange) -> Result<()> {
        let (first, last) = (leaf_span(range.start), leaf_span(range.end - PAGE_SIZE));
        let ends = [Some(first), (last != first).then_some(last)];
        ends.into_iter()
            .flatten()
            .filter(|&span| !vacant.covers(span))
            .try_for_each(|span| self.unshare(span))
    }

    /// Takes `range` out of the mappings and the tables. If it fails, nothing has changed.
    pub(super) fn remove(
        &mut self,
        range: VirtRange,
        invalidation: &mut Invalidation<M>,
    ) -> Result<()> {
        self.leave_group_to_change(range)?;
        self.mappings.check_room(usize::from(self.mappings.splits(range)))?;
        let mut vacant = self.mappings.gap_around(range);
        self.unshare_ends(range, vacant)?;
        let span = leaf_span(range.start);
        let is_private =
            || self.tree.leaf(span.start).is_some_and(|leaf| !leaf.table.lock().is_shared());
        if vacant.covers(span) && span.covers(range) && is_private() {
            self.keep_as_spare(span, invalidation);
            vacant = range;
        }
        self.tree.clear(range, vacant, invalidation);
        // A revocation finds a region's entries only for as long as the region is mapped (D3).
        if self.mappings.within(range).any(|(_, mapping)| mapping.is_translated()) {
            invalidation.flush();
        }
        self.mappings.take_out(range);
        Ok(())
    }

    /// Frees the previous spare table, unless it has found a use.
    fn keep_as_spare(&mut self, span: VirtRange, invalidation: &mut Invalidation<M>) {
        let Some(old) = self.spare_table.replace(span).filter(|&old| old != span) else { return };
        if self.mappings.is_free(old) {
            let mut vacant = self.mappings.gap_around(old);
            if old.start < span.start {
                vacant.end = vacant.end.min(span.start);
            } else {
                vacant.start = vacant.start.max(span.end);
            }
            self.tree.clear(old, vacant, invalidation);
        }
    }
}
