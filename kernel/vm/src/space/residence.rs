//! Which pages stay in memory: locking and aging them, and reaching one while it cannot leave.
//!
//! The evictor sees tables and no mappings, so a table marks the entries that locked mappings cover.
//! No other address space links such a table, and `fork` copies it without the marks.

use pagoda_abi::counters::Counter;
use pagoda_hal::{PAGE_SIZE, PageFault, Pte, Rights, VirtAddr, VirtRange};

use super::Intent;
use crate::table::user_range;
use crate::tlb::Invalidation;
use crate::{Error, FaultError, Frame, Machine, Result, Space};

impl<M: Machine> Space<M> {
    /// Keeps the pages of `range` out of swap from now on, or lets them go there again. It brings no
    /// page in.
    pub fn set_locked(&self, range: VirtRange, locked: bool) -> Result<()> {
        self.change_locking(range, locked, None)
    }

    /// Locks `range` as [`Space::set_locked`] does, unless that would leave over `limit` bytes
    /// locked.
    pub fn lock_within(&self, range: VirtRange, limit: Option<usize>) -> Result<()> {
        self.change_locking(range, true, limit)
    }

    fn change_locking(&self, range: VirtRange, locked: bool, limit: Option<usize>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        super::check_range::<M>(range)?;
        // The limit is on the sum over all addresses.
        let needed = if limit.is_some() { user_range::<M>() } else { range };
        self.with_lock(needed, |space| {
            space.check_change(range, |_| true, Error::Invalid)?;
            if limit.is_some_and(|limit| space.locked_outside(range) + range.len() > limit) {
                return Err(Error::LimitReached);
            }
            let intent = if locked { Intent::WriteTables } else { Intent::ResetFlag };
            let mut edit = space.edit(range, intent)?;
            edit.for_each_table(|table, _| table.set_locked(range, locked));
            // A pager decides for itself which of its frames are swapped out.
            edit.commit(|mappings| {
                mappings.modify(range, |it| it.locked = locked && !it.has_pager())
            });
            Ok(())
        })
    }

    /// Clears the accessed bits in `range`, so that the next access to each page shows.
    pub fn age(&self, range: VirtRange) -> Result<()> {
        super::check_range::<M>(range)?;
        let layout = self.layout.read(range);
        let mut invalidation = Invalidation::new(&self.context, Counter::IpiDiscard);
        layout
            .tree
            .paced_leaves(range)
            .for_each(|leaf| leaf.table.lock().age(range, &mut invalidation));
        invalidation.finish();
        if layout.mappings.covers(range) { Ok(()) } else { Err(Error::Unmapped) }
    }

    /// Sets a byte of `answers` for each page from `start` on: 1 if it is in memory, and 0 if not.
    /// It stops at the end of the mapping, and returns how many it has set.
    pub fn residency(&self, start: VirtAddr, answers: &mut [u8]) -> Result<usize> {
        let layout = self.layout.read_at(start);
        let (whole, mapping) = layout.mappings.get(start).ok_or(Error::Unmapped)?;
        let count = answers.len().min(VirtRange { start, ..whole }.page_count());
        let range = VirtRange::new(start, count * PAGE_SIZE);
        answers[..count].fill(0);
        if let Some((object, first)) = mapping.object_page(start) {
            object.visit_pages(first, count, |offset, _| answers[offset] = 1);
        }
        for leaf in layout.tree.leaves(range) {
            let table = leaf.table.lock();
            for page in table.used(range.intersection(table.span())) {
                let is_present = matches!(table.get(page), Pte::Page { .. });
                answers[(page - start) / PAGE_SIZE] = is_present.into();
            }
        }
        Ok(count)
    }

    /// Copies `bytes` into private memory, whether or not this address space is the current one.
    pub fn write(&self, mut address: VirtAddr, mut bytes: &[u8]) -> Result<(), FaultError<M>> {
        while !bytes.is_empty() {
            let (chunk, rest) = bytes.split_at(bytes.len().min(PAGE_SIZE - address.page_offset()));
            self.fault(PageFault { address, access: Rights::WRITE })?;
            let store = |frame: &Frame<M>| frame.write(address.page_offset(), chunk);
            if self.with_writable_frame(address, store).is_some() {
                (address, bytes) = (address + chunk.len(), rest);
            }
        }
        Ok(())
    }

    /// Lends the frame at `address`, if the program could write to it now without a fault.
    pub fn with_writable_frame<T>(
        &self,
        address: VirtAddr,
        action: impl FnOnce(&Frame<M>) -> T,
    ) -> Option<T> {
        let layout = self.layout.read_at(address);
        let leaf = layout.mappings.get(address).and_then(|_| layout.tree.leaf(address))?;
        let mut table = leaf.table.lock();
        let Pte::Page { rights, .. } = table.get(address) else { return None };
        let must_copy =
            table.is_shared() && table.with_frame(address, Frame::is_file_page) != Some(true);
        if must_copy || !rights.contains(Rights::WRITE) {
            return None;
        }
        // The evictor may be writing the old bytes out, and the accessed bit is what stops it (L8).
        table.mark_accessed(address);
        table.with_frame(address, action)
    }
}
