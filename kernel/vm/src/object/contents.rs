//! What an object's lock guards: its length, and where each of its pages is.

use alloc::collections::BTreeMap;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::PAGE_SIZE;

use super::{PAGE, Quota};
use crate::frames::State;
use crate::pageout::Slot;
use crate::{Frame, Machine, Result};

/// A page is in `pages`, in `swapped`, or in neither, and then it is a hole that reads as zeros.
pub(super) struct Contents<M: Machine> {
    pub len: u64,
    pub pages: BTreeMap<u64, Frame<M>>,
    pub swapped: BTreeMap<u64, Slot<M>>,
    /// If set, no page goes to swap.
    pub unevictable: bool,
    pub quota: Option<&'static Quota>,
    /// The sizes of the two maps, as they were last counted.
    counted: [usize; 2],
}

impl<M: Machine> Contents<M> {
    /// Returns the contents of an empty object, whose pages will count against `quota`.
    pub fn new(quota: Option<&'static Quota>) -> Self {
        let (pages, swapped) = (BTreeMap::new(), BTreeMap::new());
        Self { len: 0, pages, swapped, unevictable: false, quota, counted: [0; 2] }
    }

    /// Returns page `index` if it is in memory, and notes that it is being used (C4).
    #[inline]
    pub fn use_page(&self, index: u64) -> Option<&Frame<M>> {
        self.pages.get(&index).inspect(|frame| frame.note_used())
    }

    /// Zeroes `bytes`, which lie within one page. That page is in memory, or is a hole.
    pub fn zero(&self, bytes: Range<u64>) {
        if let Some(page) = self.use_page(bytes.start / PAGE).filter(|_| !bytes.is_empty()) {
            let (start, len) = ((bytes.start % PAGE) as usize, (bytes.end - bytes.start) as usize);
            page.writer(start..start + len).fill(0);
        }
    }

    /// Makes `frame` page `index`, which is a hole, and returns another handle to it.
    pub fn insert(&mut self, index: u64, frame: Frame<M>) -> Frame<M> {
        frame.descriptor().set_state(State::FilePage);
        frame.descriptor().code_published.store(false, Relaxed);
        frame.note_used();
        self.pages.insert(index, frame.clone());
        self.update_counts();
        frame
    }

    /// Tells the quota and the evictor of any change in the number of pages.
    pub fn update_counts(&mut self) {
        let now = [self.pages.len(), self.swapped.len()];
        let before = core::mem::replace(&mut self.counted, now);
        let [resident, swapped] = [0, 1].map(|at| now[at].wrapping_sub(before[at]));
        self.quota.inspect(|quota| quota.adjust_pages(resident as isize, swapped as isize));
        M::vm()
            .swap
            .get()
            .inspect(|swap| _ = swap.objects.resident_pages.fetch_add(resident, Relaxed));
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
        self.update_counts();
    }
}
