//! Resizing and moving a mapping: `mremap`. The old addresses are out of every TLB when it returns
//! (L0).

use pagoda_hal::{PAGE_SIZE, VirtAddr, VirtRange};

use super::{Intent, Layout, LockedSpace, check_range};
use crate::tlb::Invalidation;
use crate::{Error, Machine, Mapping, Placement, Result, Space, mechanisms};

/// Whether a mapping may move in order to be resized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relocation {
    /// It stays where it is, or the call fails.
    Never,
    /// It moves if it cannot grow where it is.
    IfNeeded,
    /// It moves there, in place of whatever is mapped.
    To(VirtAddr),
}

/// What becomes of the mapping that pages are moved out of.
#[derive(PartialEq, Eq)]
enum Source {
    Goes,
    Stays,
}

impl<M: Machine> Space<M> {
    /// Makes `old` into `new_len` bytes with the same contents, and returns their address. The part
    /// of `old` that is kept must lie in one mapping. What grows is left unlocked, for the caller to
    /// lock within its limit.
    pub fn remap(
        &self,
        old: VirtRange,
        new_len: usize,
        relocation: Relocation,
    ) -> Result<VirtAddr> {
        check_range::<M>(old)?;
        if new_len == 0 || !new_len.is_multiple_of(PAGE_SIZE) {
            return Err(Error::Invalid);
        }
        self.with_lock(old, |locked| locked.remap(old, new_len, relocation))
    }

    /// Moves the pages of `old`, which lies in one mapping, to a copy of that mapping, and returns
    /// its address. `old` stays mapped, and is faulted in afresh. This is `MREMAP_DONTUNMAP`.
    pub fn transplant(&self, old: VirtRange, placement: Placement) -> Result<VirtAddr> {
        check_range::<M>(old)?;
        self.with_lock(old.hull(placement.addresses(old.len())), |locked| {
            let mapping = locked.movable_mapping(old)?;
            let new = locked.place(placement, old.len())?;
            locked.relocate(old, new, mapping, Source::Stays)
        })
    }
}

impl<M: Machine> LockedSpace<'_, M> {
    fn remap(
        &mut self,
        old: VirtRange,
        new_len: usize,
        relocation: Relocation,
    ) -> Result<VirtAddr> {
        let kept = VirtRange::new(old.start, old.len().min(new_len));
        let mut mapping = self.movable_mapping(kept)?;
        mapping.locked &= new_len <= old.len();
        let destination = match relocation {
            Relocation::To(start) => self.place(Placement::Replace(start), new_len)?,
            _ if new_len == old.len() => return Ok(old.start),
            _ if new_len < old.len() => {
                let tail = VirtRange { start: kept.end, end: old.end };
                self.mappings.check_room_to_remove(tail)?;
                let mut edit = self.edit(tail, Intent::Shrink)?;
                edit.clear_keeping_spare();
                edit.commit(|mappings| mappings.take_out(tail));
                return Ok(old.start);
            }
            _ => match self.place(Placement::Exactly(old.end), new_len - old.len()) {
                Ok(tail) => {
                    self.check_limits(tail, &mapping)?;
                    let edit = self.edit(old, Intent::Redefine)?.and(tail, Intent::Map)?;
                    edit.commit(|mappings| mappings.add(tail, mapping));
                    return Ok(old.start);
                }
                Err(_) if relocation == Relocation::IfNeeded => {
                    let found = self.place(Placement::Anywhere, new_len)?;
                    mechanisms::place_mapping(self, Placement::Anywhere, found, &mapping)
                }
                Err(_) => return Err(Error::NoAddresses),
            },
        };
        self.relocate(old, destination, mapping, Source::Goes)
    }

    /// Moves as many pages of `old` as fit to `new`, which becomes `mapping`, and drops the rest.
    fn relocate(
        &mut self,
        old: VirtRange,
        new: VirtRange,
        mapping: Mapping<M>,
        source: Source,
    ) -> Result<VirtAddr> {
        if new.overlaps(old) {
            return Err(Error::Invalid);
        }
        let mechanisms = mapping.mechanisms.moved();
        let mapping = Mapping { mechanisms, ..mapping }.moved(old.start, new.start);
        let kept = VirtRange::new(old.start, old.len().min(new.len()));
        self.mappings.check_room(3)?;
        let unmapped = if source == Source::Goes { old } else { VirtRange::default() };
        self.check_limits_to_move(unmapped, new, &mapping)?;
        let mut edit = self.edit(old, Intent::MoveFrom)?.and(new, Intent::MoveTo)?;
        let (layout, invalidation) = edit.tables();
        layout.make_landing_tables(kept, new.start, &mapping)?;

        // What was at the new addresses leaves every TLB before anything takes its place.
        for leaf in layout.tree.paced_leaves(new) {
            let part = new.intersection(leaf.table.span);
            leaf.table.lock().reassign(part, mapping.object_page(part.start), invalidation);
        }
        invalidation.flush();
        layout.move_pages(kept, new.start, &mapping, invalidation);

        let vacant =
            if source == Source::Goes { layout.mappings.gap_short_of(old, new) } else { old };
        edit.clear_vacating(vacant);
        edit.commit(|mappings| {
            mappings.take_out(new);
            mappings.add(new, mapping);
            if source == Source::Goes {
                mappings.take_out(old);
            }
        });
        Ok(new.start)
    }
}

impl<M: Machine> Layout<M> {
    /// Returns a copy of the one mapping over `range`, for other addresses to be given.
    fn movable_mapping(&self, range: VirtRange) -> Result<Mapping<M>> {
        match self.mappings.get(range.start).filter(|(whole, _)| whole.covers(range)) {
            None => Err(Error::Unmapped),
            Some((_, mapping)) if mapping.has_pager() => Err(Error::Invalid),
            Some((_, mapping)) => {
                Ok(Mapping { mechanisms: mapping.mechanisms.extended(), ..mapping.clone() })
            }
        }
    }

    /// Allocates all that moving the pages of `from` to `to` will need.
    fn make_landing_tables(
        &self,
        from: VirtRange,
        to: VirtAddr,
        mapping: &Mapping<M>,
    ) -> Result<()> {
        for source in self.tree.paced_leaves(from) {
            let part = from.intersection(source.table.span);
            let moved = VirtRange::new(to + (part.start - from.start), part.len());
            for page in [moved.start, moved.end - PAGE_SIZE] {
                let landing = self.tree.leaf_or_create(page)?;
                let range = moved.intersection(landing.table.span);
                if let Some((object, index)) = mapping.object_page(range.start) {
                    landing.table.lock().reserve_window(object, index, range)?;
                }
            }
        }
        Ok(())
    }

    /// Moves the anonymous pages of `from`, in memory or in swap, to the same offsets from `to`.
    /// File pages are left behind to be faulted in again, so that no truncation can miss one.
    fn move_pages(
        &self,
        from: VirtRange,
        to: VirtAddr,
        mapping: &Mapping<M>,
        invalidation: &mut Invalidation<M>,
    ) {
        for source in self.tree.paced_leaves(from) {
            let mut rest = from.intersection(source.table.span);
            loop {
                let mut table = source.table.lock();
                let Some(page) = table.first_entry(rest) else { break };
                rest.start = page + PAGE_SIZE;
                let contents = table.page(page).filter(|it| !it.frame.is_file_page());
                let swapped = table.take_swapped(page);
                if contents.is_none() && swapped.is_none() {
                    continue;
                }
                // The invalidation keeps a reference too, since the old address is still cached.
                table.remove(page, invalidation);
                let notes = mechanisms::before_move(&table);
                drop(table);

                let page = to + (page - from.start);
                let landing = self.tree.leaf(page).expect("landing tables were made");
                let mut table = landing.table.lock();
                if mapping.object_page(page).is_none_or(|(object, index)| object.holds(index)) {
                    contents.into_iter().for_each(|contents| table.fill(page, contents));
                    swapped.into_iter().for_each(|slot| table.fill_swapped(page, slot));
                    mechanisms::after_move(&mut table, notes);
                }
            }
        }
    }
}
