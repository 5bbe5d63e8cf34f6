//! `msync`. Files have no other home than their pages, so all that it does is keep their times.

use pagoda_hal::{Pte, Rights, VirtRange};

use super::{Intent, LockedSpace, check_range, with_implied_read};
use crate::{Machine, Result, Space};

impl<M: Machine> Space<M> {
    /// Notes a store to each timed file that has a writable page in `range`, since that page may
    /// have been written up to now, and makes those pages read-only, so that the next store faults.
    pub fn sync_files(&self, mut range: VirtRange) -> Result<()> {
        check_range::<M>(range)?;
        while let Some(rest) = self.with_lock(range, |locked| locked.sync_first_file(range))? {
            range = rest;
        }
        Ok(())
    }
}

impl<M: Machine> LockedSpace<'_, M> {
    /// Deals with the first mapping in `range` that needs it, and returns what lies above that.
    fn sync_first_file(&mut self, range: VirtRange) -> Result<Option<VirtRange>> {
        let first = self.mappings.within(range).find(|(_, mapping)| {
            mapping.timed_object().is_some() && mapping.rights.contains(Rights::WRITE)
        });
        let Some((part, mapping)) = first.map(|(part, it)| (part, it.clone())) else {
            return Ok(None);
        };
        // This comes before the edit, whose gates may put a read-only copy in a shared table's place.
        let has_writable_page = self.tree.paced_leaves(part).any(|leaf| {
            let table = leaf.table.lock();
            table.used(part.intersection(table.span())).any(|page| {
                matches!(table.get(page), Pte::Page { rights, .. } if rights.contains(Rights::WRITE))
            })
        });
        if has_writable_page {
            let read_only = with_implied_read(mapping.rights) - Rights::WRITE;
            let mut edit = self.edit(part, Intent::Protect)?;
            edit.for_each_table(|table, invalidation| table.protect(part, read_only, invalidation));
            edit.commit(|_| {});
            mapping.timed_object().inspect(|object| object.note_store());
        }
        Ok(Some(VirtRange { start: part.end, end: range.end }).filter(|rest| !rest.is_empty()))
    }
}
