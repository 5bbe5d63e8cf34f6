//! Copy-on-write, a table at a time: what `fork` spends its time in.
//!
//! These loops work on the entries' raw words. Decoding and encoding each one would double the cost
//! of a `fork` that copies, and that is the baseline which shared tables are measured against.

use core::mem::ManuallyDrop;

use pagoda_hal::{Format, Mmu, Pte, VirtAddr, VirtRange};

use super::LockedLeaf;
use super::entries::EntrySet;
use crate::pageout::Slot;
use crate::tlb::Invalidation;
use crate::{FormatOf, Frame, Machine, Result, mechanisms};

impl<M: Machine> LockedLeaf<'_, M> {
    /// Makes the page at `index`, whose entry was last seen as `word`, copy-on-write, unless it is
    /// in a shared mapping. Returns the new entry. The caller flushes.
    #[inline]
    fn write_protect_entry(&mut self, index: usize, mut word: u64) -> u64 {
        loop {
            let protected = FormatOf::<M>::copy_on_write(word);
            let entry = self.entry_at(index);
            // SAFETY: a word of this table.
            if protected == word || unsafe { M::Mmu::exchange_entry(entry, word, protected) } {
                return protected;
            }
            // The hardware has just set the accessed or the dirty bit.
            word = self.word_at(index);
        }
    }

    /// Makes every private page copy-on-write.
    pub fn write_protect(&mut self, invalidation: &mut Invalidation<M>) {
        self.write_protect_huge();
        self.state.used.for_each(|index| _ = self.write_protect_entry(index, self.word_at(index)));
        invalidation.add_pages(self.leaf.span);
    }

    /// Keeps a huge entry in step with the entries of `range`, which are about to be write-protected.
    #[inline]
    fn ready_huge_page_for_copy(&mut self, range: VirtRange) {
        if self.is_huge() {
            if range == self.span() { self.write_protect_huge() } else { self.split() }
        }
    }

    /// True if [`LockedLeaf::copy_from`] would copy the entry for `page`. A swapped entry is always
    /// copied, since nothing else could bring the page back.
    pub fn would_copy(&self, page: VirtAddr, wanted: impl Fn(&Frame<M>) -> bool) -> bool {
        self.with_frame(page, wanted).unwrap_or_else(|| self.get(page) != Pte::Empty)
    }

    /// Copies the `wanted` entries of `range` from a table over the same addresses, leaving them
    /// copy-on-write in both (S10). Returns how many. The caller flushes `source`'s writers.
    ///
    /// This table is new, and has no entry in `range` yet.
    pub fn copy_from(
        &mut self,
        source: &mut LockedLeaf<M>,
        range: VirtRange,
        wanted: impl Fn(&Frame<M>) -> bool,
    ) -> Result<u64> {
        debug_assert!(self.first_entry(range).is_none());
        self.state.windows.copy_from(&source.state.windows, range, self.leaf)?;
        mechanisms::before_copy(self, source);
        source.ready_huge_page_for_copy(range);
        let (mut copied, mut resident) = (source.state.used.among(EntrySet::of(range)), 0);
        let (zero_page, descriptors) = (M::vm().zero_page.pfn(), M::frames().descriptors);
        // Other sharers may be writing to a file through `source`, and nobody will flush their TLBs.
        let spares_files = source.is_shared() && !source.state.windows.is_empty();
        copied.for_each(|index| {
            let mut word = source.word_at(index);
            match FormatOf::<M>::decode_pte(word) {
                Pte::Page { frame: pfn, .. } => {
                    // SAFETY: the source entry's reference, which is not dropped here.
                    let frame = ManuallyDrop::new(unsafe { Frame::<M>::from_raw(pfn) });
                    if !wanted(&frame) {
                        return copied.set(index, false);
                    }
                    descriptors[pfn].add_reference();
                    resident += isize::from(pfn != zero_page);
                    let protected = FormatOf::<M>::copy_on_write(word);
                    word = if protected == word || spares_files && frame.is_file_page() {
                        protected
                    } else {
                        source.write_protect_entry(index, word)
                    };
                }
                // SAFETY: the source entry keeps its reference while its table is locked.
                Pte::Swapped(slot) => _ = unsafe { Slot::<M>::clone_raw(slot) }.into_raw(),
                Pte::Empty => {}
            }
            // SAFETY: a word of this table, which the walker leaves alone while it is empty. It
            // takes over the reference that was made just above.
            unsafe { M::Mmu::store_entry(self.entry_at(index), word) };
        });
        self.state.used = self.state.used.with(copied);
        self.drop_candidates(copied);
        self.adjust_resident(resident);
        Ok(copied.len() as u64)
    }
}
