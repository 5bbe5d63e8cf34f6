//! Which of an address space's pages are its own, which are dirty, and which it has used lately.
//!
//! A page can be shared in two ways. Several leaf tables may map its frame, and each of those holds
//! a reference. Or several address spaces may link one leaf table, and then the frame has a single
//! reference for them all. So a page is private only if neither is the case.

use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::{PAGE_SIZE, PageFlags, Pte, VirtRange};

use super::Size;
use crate::frames::State;
use crate::{Frame, Machine, Space};

/// [`PageUsage::proportional`] counts in parts of a page this small, so that rounding loses little.
const PARTS: u64 = 1 << 24;

/// The pages of some addresses, counted as `/proc/PID/smaps` shows them. The zero page is in no
/// count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PageUsage {
    /// In memory, also mapped elsewhere, and not dirty.
    pub shared_clean: usize,
    /// In memory, also mapped elsewhere, and dirty.
    pub shared_dirty: usize,
    /// In memory, mapped nowhere else, and not dirty.
    pub private_clean: usize,
    /// In memory, mapped nowhere else, and dirty.
    pub private_dirty: usize,
    /// In memory, with the accessed bit set.
    pub referenced: usize,
    /// In memory, and not a page of an object.
    pub anonymous: usize,
    /// Anonymous, and part of a huge page.
    pub huge: usize,
    /// Private pages on the swap device.
    pub swapped: usize,
    /// This address space's share of the pages in memory, in [`PARTS`] of a page.
    proportional: u64,
}

impl PageUsage {
    /// How many pages are in memory.
    pub fn resident(&self) -> usize {
        self.shared_clean + self.shared_dirty + self.private_clean + self.private_dirty
    }

    /// The bytes in memory, with each page divided among the tables that map it, and each table's
    /// part among its sharers. Over all address spaces, that counts every page once.
    pub fn proportional_bytes(&self) -> u64 {
        self.proportional / (PARTS / PAGE_SIZE as u64)
    }

    /// Counts a frame that is mapped with `flags`, in a table that has that many `sharers`.
    fn count<M: Machine>(&mut self, frame: &Frame<M>, flags: PageFlags, sharers: usize) {
        let (state, is_file_page) = (frame.descriptor().state(), frame.is_file_page());
        // An object or a pager keeps a reference of its own, which is no mapping.
        let is_kept = is_file_page || state == State::Pinned;
        let references = frame.descriptor().references.load(Relaxed);
        let ways = u64::from(references - u32::from(is_kept)).max(1) * sharers as u64;
        // An anonymous page is clean only while swap has the same bytes.
        let is_dirty =
            if is_kept { flags.contains(PageFlags::DIRTY) } else { state != State::SwapCopy };
        *match (ways > 1, is_dirty) {
            (true, false) => &mut self.shared_clean,
            (true, true) => &mut self.shared_dirty,
            (false, false) => &mut self.private_clean,
            (false, true) => &mut self.private_dirty,
        } += 1;
        self.referenced += usize::from(flags.contains(PageFlags::ACCESSED));
        self.anonymous += usize::from(!is_file_page);
        self.proportional += PARTS / ways;
    }
}

impl<M: Machine> Space<M> {
    /// Adds the pages of `range`, which lies in user memory, to `usage`. That means reading every
    /// entry, so there is a preemption point between two tables.
    pub fn add_page_usage(&self, range: VirtRange, usage: &mut PageUsage) {
        let layout = self.layout.read(range);
        for leaf in layout.tree.paced_leaves(range) {
            let table = leaf.table.lock();
            let sharers = table.sharers().len();
            let part = range.intersection(table.span());
            usage.huge += if table.is_huge() { part.page_count() } else { 0 };
            for page in table.used(part) {
                let Pte::Page { flags, .. } = table.get(page) else {
                    usage.swapped += 1;
                    continue;
                };
                table.with_frame(page, |frame| {
                    if !frame.is_zero_page() {
                        usage.count(frame, flags, sharers);
                    }
                });
            }
        }
    }

    /// Makes the peak of its resident set start again from the present size.
    pub fn reset_resident_peak(&self) {
        self.context.statistics.reset_peak(Size::Resident);
    }
}
