//! What a change to a page table leaves to be done: flush the stale addresses, and then free what
//! they led to.
//!
//! The types keep that order. An edit can take a frame or a table out of a page table only by giving
//! it to an [`Invalidation`], and the only safe way to be rid of that is to flush. Eviction and
//! truncation act for several address spaces at once, so they flush first, and then take the frame.

use alloc::sync::Arc;
use alloc::vec::Vec;

use pagoda_abi::counters::Counter;
use pagoda_base::preemption::Pacer;
use pagoda_hal::{PAGE_SIZE, Pfn, VirtAddr, VirtRange};
use smallvec::SmallVec;

use super::Context;
use super::context::Change;
use crate::table::{Subtree, user_range};
use crate::{Frame, Machine};

/// More frames than this are flushed and freed in batches.
const MAX_FRAMES: usize = 4096;

/// What has left the tables but may still be in a TLB. Dropping it frees it.
pub(crate) struct Released<M: Machine> {
    frames: SmallVec<[Frame<M>; 4]>,
    tables: Vec<Subtree<M>>,
}

impl<M: Machine> Released<M> {
    const fn new() -> Self {
        Self { frames: SmallVec::new_const(), tables: Vec::new() }
    }

    /// The single pages that it holds. Those under a whole table are left out.
    pub fn frames(&self) -> impl Iterator<Item = Pfn> {
        self.frames.iter().map(Frame::pfn)
    }
}

/// Stale addresses, together with the frames and tables that they can still reach.
///
/// Edits hand it what they remove, and [`Invalidation::finish`] frees that after the flush.
#[must_use]
pub(crate) struct Invalidation<'a, M: Machine> {
    context: &'a Arc<Context<M>>,
    /// Counts any interrupts that it sends.
    cause: Counter,
    /// One range that covers every stale page.
    stale: VirtRange,
    /// If set, the CPUs' caches of directory entries are stale too, so the whole tag is flushed (L4).
    links_changed: bool,
    released: Released<M>,
}

impl<'a, M: Machine> Invalidation<'a, M> {
    /// Starts with nothing stale. `cause` counts the interrupts that its flush sends.
    pub fn new(context: &'a Arc<Context<M>>, cause: Counter) -> Self {
        Self {
            context,
            cause,
            stale: VirtRange::default(),
            links_changed: false,
            released: Released::new(),
        }
    }

    /// Notes that the entries for `pages` have changed.
    #[inline]
    pub fn add_pages(&mut self, pages: VirtRange) {
        self.stale = self.stale.hull(pages);
    }

    /// Notes that a directory entry over `span` has changed.
    pub fn add_links(&mut self, span: VirtRange) {
        self.add_pages(span);
        self.links_changed = true;
    }

    /// Notes that any entry of the address space may be stale.
    pub fn add_everything(&mut self) {
        self.add_links(user_range::<M>());
    }

    /// Makes `cause` count the interrupts from now on.
    pub fn set_cause(&mut self, cause: Counter) {
        self.cause = cause;
    }

    /// True if a directory entry has changed since the last flush.
    pub fn changed_links(&self) -> bool {
        self.links_changed
    }

    /// Takes the frame that was mapped at `page`. If there is no room to hold it, this flushes now,
    /// and frees the frames so far.
    #[inline]
    pub fn release_frame(&mut self, page: VirtAddr, frame: Frame<M>) {
        self.add_pages(VirtRange::around(page, PAGE_SIZE));
        let frames = &mut self.released.frames;
        let has_room = frames.len() < frames.capacity()
            || frames.len() < MAX_FRAMES
                && M::frames().headroom().is_ok()
                && frames.try_reserve(1).is_ok();
        if has_room {
            return frames.push(frame);
        }
        self.flush();
        self.released.frames.clear();
    }

    /// Takes tables that were linked over `span`. No leaf table may be locked.
    pub fn release_tables(&mut self, span: VirtRange, tables: Subtree<M>) {
        self.add_links(span);
        if M::frames().headroom().is_ok() && self.released.tables.try_reserve(1).is_ok() {
            return self.released.tables.push(tables);
        }
        self.flush();
    }

    /// Gives what has been added so far a version, without waiting for any CPU. Returns the stale
    /// range and that version, or `None` if nothing was stale.
    ///
    /// # Safety
    /// That version settles before the invalidation is finished or dropped, since neither will wait
    /// for it, and both free the frames.
    #[allow(unsafe_code)]
    pub unsafe fn publish(&mut self) -> Option<(VirtRange, u64)> {
        let stale = Some(core::mem::take(&mut self.stale)).filter(|stale| !stale.is_empty())?;
        let links_changed = core::mem::take(&mut self.links_changed);
        let change = if links_changed { Change::EVERYTHING } else { Change::pages(stale) };
        Some((stale, self.context.publish(change)))
    }

    /// Removes what has been added so far from every TLB that is in use, but frees nothing.
    #[allow(unsafe_code)]
    pub fn flush(&mut self) {
        // SAFETY: the version is settled just below.
        if let Some((_, version)) = unsafe { self.publish() }
            && !self.context.settle(version, self.cause)
        {
            self.context.count(Counter::ShootdownsLocal, 1);
        }
    }

    /// Flushes, then frees. Freeing tables is a preemption point.
    #[inline]
    pub fn finish(mut self) {
        let Released { frames, tables } = &self.released;
        if self.stale.is_empty() && frames.is_empty() && !frames.spilled() && tables.capacity() == 0
        {
            // Many edits, such as most of `mmap`'s, take nothing out of the tables.
            return core::mem::forget(self);
        }
        if !self.released.tables.is_empty() {
            self.flush();
            let mut pacer = Pacer::new();
            self.released.tables.drain(..).for_each(|tables| tables.free(&mut pacer));
        }
        // `Drop`, below, does the rest.
    }

    /// The address space whose entries are stale.
    pub fn context(&self) -> &'a Arc<Context<M>> {
        self.context
    }

    /// How many frames it is holding: pages, tables, and the pages under those tables.
    pub fn held_pages(&self) -> usize {
        self.released.frames.len() + self.released.tables.iter().map(Subtree::pages).sum::<usize>()
    }

    /// Hands over the frames and tables, for a mechanism that frees them later.
    ///
    /// # Safety
    /// [`Invalidation::publish`] has been called since the last of them was added, and the result is
    /// not dropped until that version has settled.
    #[allow(unsafe_code)]
    pub unsafe fn into_released(mut self) -> Released<M> {
        core::mem::replace(&mut self.released, Released::new())
    }
}

/// An early return cannot skip the flush: the fields are dropped after this.
impl<M: Machine> Drop for Invalidation<'_, M> {
    fn drop(&mut self) {
        self.flush();
    }
}
