//! What an object's lock guards: its length, and where each of its pages is.

use alloc::collections::BTreeMap;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::PAGE_SIZE;

use super::source::CleanPages;
use super::{PAGE, Quota};
use crate::frames::State;
use crate::pageout::Slot;
use crate::{Error, Frame, Machine, Result};

/// A page is in `pages`, in `swapped`, or in neither. Then it is still to be fetched if it is clean,
/// and otherwise is a hole that reads as zeros.
pub(super) struct Contents<M: Machine> {
    pub len: u64,
    pub pages: BTreeMap<u64, Frame<M>>,
    pub swapped: BTreeMap<u64, Slot<M>>,
    /// The pages that are the same as the source's. None of them is in `swapped`.
    pub clean: CleanPages,
    /// If set, no page leaves memory.
    pub unevictable: bool,
    pub quota: Option<&'static Quota>,
    /// The pages in memory, those in swap, and the clean ones in memory, as they were last counted.
    counted: [usize; 3],
}

impl<M: Machine> Contents<M> {
    /// Returns the contents of an empty object, whose pages will count against `quota`.
    pub fn new(quota: Option<&'static Quota>) -> Self {
        let (pages, swapped, clean) = Default::default();
        Self { len: 0, pages, swapped, clean, unevictable: false, quota, counted: [0; 3] }
    }

    /// True if page `index` is clean, and is not in memory.
    #[inline]
    pub fn is_unfetched(&self, index: u64) -> bool {
        self.clean.contains(index) && !self.pages.contains_key(&index)
    }

    /// True if page `index` must be read from swap or from the source before it can be used.
    #[inline]
    pub fn is_away(&self, index: u64) -> bool {
        self.swapped.contains_key(&index) || self.is_unfetched(index)
    }

    /// Makes none of `pages` clean. Those that are not in memory become holes.
    pub fn detach_from_source(&mut self, pages: Range<u64>) {
        if self.clean.total > 0 {
            self.clean.remove(pages, |lost| self.pages.range(lost).count());
            self.update_counts();
        }
    }

    /// Readies page `index`, which is in memory, to be written (C7). A clean page starts to count
    /// against the quota, and the error is [`Error::Denied`] if that is used up.
    #[inline]
    pub fn prepare_write(&mut self, index: u64) -> Result<()> {
        if self.clean.contains(index) {
            if !self.may_grow() {
                return Err(Error::Denied);
            }
            self.check_room_in_memory()?;
            self.detach_from_source(index..index + 1);
        }
        Ok(())
    }

    /// Returns page `index` if it is in memory, and notes that it is being used (C4).
    #[inline]
    pub fn use_page(&self, index: u64) -> Option<&Frame<M>> {
        self.pages.get(&index).inspect(|frame| frame.note_used())
    }

    /// Zeroes `bytes`, which lie within one page. That page is in memory, or is a hole.
    pub fn zero(&mut self, bytes: Range<u64>) {
        let index = bytes.start / PAGE;
        if let Some(page) = self.use_page(index).filter(|_| !bytes.is_empty()) {
            let (start, len) = ((bytes.start % PAGE) as usize, (bytes.end - bytes.start) as usize);
            page.writer(start..start + len).fill(0);
            self.detach_from_source(index..index + 1);
        }
    }

    /// Makes `frame` page `index`, which is not in memory, and returns another handle to it.
    pub fn insert(&mut self, index: u64, frame: Frame<M>) -> Frame<M> {
        frame.descriptor().set_state(State::FilePage);
        frame.descriptor().code_published.store(false, Relaxed);
        frame.note_used();
        self.pages.insert(index, frame.clone());
        self.clean.resident += usize::from(self.clean.contains(index));
        self.update_counts();
        frame
    }

    /// Tells the quota and the evictor of any change in the number of pages.
    pub fn update_counts(&mut self) {
        let now = [self.pages.len(), self.swapped.len(), self.clean.resident];
        let before = core::mem::replace(&mut self.counted, now);
        let [resident, swapped, clean] = [0, 1, 2].map(|at| now[at].wrapping_sub(before[at]));
        let charged = resident.wrapping_sub(clean);
        self.quota.inspect(|quota| quota.adjust_pages(charged as isize, swapped as isize));
        if let Some(swap) = M::vm().swap.get() {
            swap.objects.resident_pages.fetch_add(resident, Relaxed);
            swap.objects.clean_pages.fetch_add(clean, Relaxed);
        }
    }

    /// True if the quota allows the object one more page.
    pub fn may_grow(&self) -> bool {
        self.quota.is_none_or(|quota| quota.left_for_pages::<M>() >= PAGE_SIZE)
    }

    /// Succeeds if a new page may be put in memory. The error is one that eviction can mend.
    pub fn check_room_in_memory(&self) -> Result<()> {
        if self.quota.is_some_and(|quota| !quota.has_room_in_memory::<M>()) {
            return Err(M::frames().refuse());
        }
        M::frames().headroom()
    }
}

impl<M: Machine> Drop for Contents<M> {
    fn drop(&mut self) {
        self.pages.clear();
        self.swapped.clear();
        self.clean.resident = 0;
        self.update_counts();
    }
}
