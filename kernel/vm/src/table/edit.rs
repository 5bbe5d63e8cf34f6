//! Edits to a leaf table's entries. One that can leave a TLB stale takes an `Invalidation`.

use alloc::sync::Arc;

use pagoda_abi::counters::Counter;
use pagoda_hal::{LEAF_ENTRIES, PAGE_SIZE, PageFlags, Pte, Rights, VirtAddr, VirtRange};

use super::entries::{EntrySet, index_of};
use super::{LockedLeaf, Page};
use crate::object::Cut;
use crate::pageout::Slot;
use crate::tlb::Invalidation;
use crate::{Frame, Machine, Object, Result, mechanisms};

impl<M: Machine> LockedLeaf<'_, M> {
    /// Changes a page's rights, keeping its accessed and dirty bits. Returns the rights it lost.
    #[inline]
    fn change_rights(
        &mut self,
        page: VirtAddr,
        change: impl Fn(Rights, PageFlags) -> Rights,
    ) -> Rights {
        let old = self.exchange(page, |pte| match pte {
            Pte::Page { frame, rights, mut flags } => {
                let rights = change(rights, flags);
                flags.set(
                    PageFlags::DIRTY,
                    flags.contains(PageFlags::DIRTY) || rights.contains(Rights::WRITE),
                );
                Pte::Page { frame, rights, flags }
            }
            other => other,
        });
        let Pte::Page { rights, flags, .. } = old else { return Rights::empty() };
        rights - change(rights, flags)
    }

    /// Makes a present page writable. Gaining a right needs no invalidation: at worst a stale entry
    /// causes one more fault.
    pub fn allow_write(&mut self, page: VirtAddr) {
        self.mark_accessed(page);
        self.change_rights(page, |rights, _| rights | Rights::WRITE);
    }

    /// Gives the pages in `range` these rights. A page that would have to be copied first does not
    /// get the right to write.
    pub fn protect(
        &mut self,
        range: VirtRange,
        rights: Rights,
        invalidation: &mut Invalidation<M>,
    ) {
        self.for_each_entry(range, |this, page| {
            let exclusive = rights.contains(Rights::WRITE)
                && mechanisms::may_be_writable(this, page)
                && this.with_frame(page, Frame::claim_for_writing) == Some(true);
            if rights.contains(Rights::EXECUTE) {
                this.with_frame(page, Frame::publish_code);
            }
            let lost = this.change_rights(page, |_, flags| {
                if exclusive || flags.contains(PageFlags::SHARED) {
                    rights
                } else {
                    rights - Rights::WRITE
                }
            });
            if !lost.is_empty() {
                invalidation.add_pages(VirtRange::new(page, PAGE_SIZE));
            }
        });
    }

    /// Takes the right to write from a present page.
    pub fn forbid_write(&mut self, page: VirtAddr, invalidation: &mut Invalidation<M>) {
        if !self.change_rights(page, |rights, _| rights - Rights::WRITE).is_empty() {
            invalidation.add_pages(VirtRange::new(page, PAGE_SIZE));
        }
    }

    /// Empties the entry, and returns its frame if it had one.
    ///
    /// # Safety
    /// The frame must outlive every TLB entry for it.
    #[inline]
    unsafe fn take(&mut self, page: VirtAddr) -> Option<Frame<M>> {
        let old = self.exchange(page, |_| Pte::Empty);
        self.state.used.set(index_of(page), false);
        match old {
            Pte::Page { frame, .. } => {
                // SAFETY: the reference that the entry held.
                let frame = unsafe { Frame::from_raw(frame) };
                if !frame.is_zero_page() {
                    self.adjust_resident(-1);
                }
                return Some(frame);
            }
            // SAFETY: the reference that the entry held.
            Pte::Swapped(slot) => drop(unsafe { Slot::<M>::from_raw(slot) }),
            Pte::Empty => {}
        }
        None
    }

    /// Empties the entry, and hands its frame to `invalidation`. The table must be private.
    #[inline]
    pub fn remove(&mut self, page: VirtAddr, invalidation: &mut Invalidation<M>) {
        debug_assert!(!self.is_shared(), "an edit changed a table that others link");
        // SAFETY: the invalidation keeps it until it has been flushed.
        if let Some(frame) = unsafe { self.take(page) } {
            invalidation.release_frame(page, frame);
        }
    }

    /// Empties every entry in `range`, and takes the range from the windows that had it.
    pub fn clear(&mut self, range: VirtRange, invalidation: &mut Invalidation<M>) {
        self.reassign(range, None, invalidation);
    }

    /// Empties `range`, and gives it to the window that shows page `to` of an object there, if that
    /// window is open.
    pub fn reassign(
        &mut self,
        range: VirtRange,
        to: Option<(&Arc<Object<M>>, u64)>,
        invalidation: &mut Invalidation<M>,
    ) {
        self.for_each_entry(range, |this, page| this.remove(page, invalidation));
        self.state.windows.reassign(range, to);
        if !self.state.locked.is_empty() {
            self.set_locked(range, false);
        }
    }

    /// Notes that `range` shows an object's pages from `first_page` on, so that truncation can find
    /// it.
    pub fn open_window(
        &mut self,
        object: &Arc<Object<M>>,
        first_page: u64,
        range: VirtRange,
    ) -> Result<()> {
        self.state.windows.open(object, first_page, range, EntrySet::of(range), self.leaf)
    }

    /// Does the part of [`LockedLeaf::open_window`] that can fail. The entries stay with whatever
    /// they show now, until [`LockedLeaf::reassign`] gives them to this window.
    pub fn reserve_window(
        &mut self,
        object: &Arc<Object<M>>,
        first_page: u64,
        range: VirtRange,
    ) -> Result<()> {
        self.state.windows.open(object, first_page, range, EntrySet::default(), self.leaf)
    }

    /// Removes what one window shows of a cut in its object, for every sharer (S4).
    pub fn revoke_window(&mut self, object: &Object<M>, origin: u64, cut: &Cut) {
        let pages = self.state.windows.addresses_of(object, origin, &cut.pages, self.leaf.span);
        let is_cut = |this: &Self, page| {
            cut.takes_copies || this.with_frame(page, Frame::is_file_page) == Some(true)
        };
        let mut stale = VirtRange::default();
        // One invalidation cannot own a frame for many address spaces, so the entries keep their
        // frames, out of the hardware's sight, until all have flushed.
        for page in pages.clone() {
            if self.get(page) != Pte::Empty && is_cut(self, page) {
                self.change_rights(page, |_, _| Rights::empty());
                stale = stale.hull(VirtRange::new(page, PAGE_SIZE));
            }
        }
        self.flush_sharers(stale, Counter::IpiTruncate);
        self.note_peaks();
        for page in pages {
            if is_cut(self, page) {
                // SAFETY: flushed just above.
                drop(unsafe { self.take(page) });
            }
        }
    }

    fn flush_sharers(&self, stale: VirtRange, cause: Counter) {
        for sharer in self.sharers() {
            let mut invalidation = Invalidation::new(sharer, cause);
            invalidation.add_pages(stale);
            invalidation.finish();
        }
    }

    /// Puts the zero page in the place of each anonymous page that holds only zeros, for every
    /// sharer, and returns how many there were. It returns `None` for a table whose pages must stay for
    /// now. `cause` counts the interrupts.
    ///
    /// A page that looks empty may be written a moment later. So it is first hidden from every CPU,
    /// and only the look after that counts (H4).
    pub fn replace_zeroed_pages(&mut self, cause: Counter) -> Option<usize> {
        if self.must_keep_pages() || !self.state.locked.is_empty() {
            return None;
        }
        let is_zeroed = |frame: &Frame<M>| {
            M::vm().sweep();
            frame.is_swappable() && frame.words().all(|word| word == 0)
        };
        let (span, mut hidden) = (self.span(), [None; LEAF_ENTRIES]);
        self.for_each_entry(span, |this, page| {
            if this.with_frame(page, is_zeroed) == Some(true) {
                hidden[index_of(page)] = Some(this.change_rights(page, |_, _| Rights::empty()));
            }
        });
        if hidden.iter().all(Option::is_none) {
            return Some(0);
        }
        self.flush_sharers(span, cause);
        self.note_peaks();
        let mut replaced = 0;
        for (page, rights) in span.pages().zip(hidden) {
            let Some(rights) = rights else { continue };
            if self.with_frame(page, is_zeroed) == Some(true) {
                // SAFETY: flushed just above.
                drop(unsafe { self.take(page) });
                self.fill(page, Page::new(M::vm().zero_page.clone(), rights - Rights::WRITE));
                replaced += 1;
            } else {
                self.change_rights(page, |_, _| rights);
            }
        }
        Some(replaced)
    }
}
