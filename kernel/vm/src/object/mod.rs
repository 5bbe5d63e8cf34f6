//! Objects: the pages of a file or of shared memory.
//!
//! An object owns one reference to each of its pages, and a table that maps one owns another. So
//! shrinking an object does not by itself take a page away from a program, and yet it must: when
//! truncation returns, no CPU can reach a page that was cut off. The *reverse map* makes that
//! possible, by listing the leaf tables that may map each page.

mod contents;
mod quota;
mod reverse_map;
mod source;
mod swap;
mod writers;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_base::preemption::Pacer;
use pagoda_base::sync::{Lock, SpinMutexGuard};
use pagoda_hal::{LEAF_ENTRIES, PAGE_SIZE};

use crate::mechanisms::{self, ObjectState};
use crate::{Error, Frame, Machine, Result, headroom, shortage};
use contents::Contents;
pub use quota::{Charge, Quota};
use reverse_map::ReverseMap;
pub(crate) use reverse_map::WindowKey;
pub use source::PageSource;
pub(crate) use swap::{ClockHand, ObjectList};
use writers::Writers;
pub use writers::{WriteAccess, WriteDenial};

const PAGE: u64 = PAGE_SIZE as u64;

/// The number of an object that may not exist yet. No other object has it.
#[derive(Clone, Copy)]
pub struct ObjectId(u64);

impl ObjectId {
    /// Returns a number that has not been used.
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// What [`Object::id`] will return.
    pub fn get(self) -> u64 {
        self.0
    }
}

/// A sparse array of pages, with a length in bytes.
///
/// A method that returns a `Result` may have to read a page from swap or from the object's source,
/// and so may sleep. Its caller holds no spin lock, and gets [`Error::Io`] if the read fails.
pub struct Object<M: Machine> {
    id: u64,
    name: Box<str>,
    contents: Lock<M, Contents<M>>,
    pub(crate) reverse_map: ReverseMap<M>,
    writers: Writers,
    source: Option<Box<dyn PageSource<M>>>,
    pub(crate) mechanisms: ObjectState<M>,
}

/// Pages that have left an object, and so must leave every table.
pub(crate) struct Cut {
    pub pages: Range<u64>,
    /// True if private copies of those pages go too.
    pub takes_copies: bool,
}

/// What a fault finds in an object.
pub(crate) enum PageToMap<M: Machine> {
    Resident(Frame<M>),
    /// The page is in swap, or has yet to be fetched from the source.
    Swapped,
    /// The page is past the end, or is a hole that the quota leaves no room to fill.
    None,
}

impl<M: Machine> Object<M> {
    /// Returns an empty object. `name` is what `/proc/PID/maps` shows.
    pub fn file(name: &str) -> Result<Arc<Self>> {
        Self::new(ObjectId::fresh(), name, None, Writers::default(), None)
    }

    /// Returns an empty object whose pages count against `quota`.
    pub fn with_quota(name: &str, quota: &'static Quota) -> Result<Arc<Self>> {
        Self::new(ObjectId::fresh(), name, Some(quota), Writers::default(), None)
    }

    fn new(
        id: ObjectId,
        name: &str,
        quota: Option<&'static Quota>,
        writers: Writers,
        source: Option<Box<dyn PageSource<M>>>,
    ) -> Result<Arc<Self>> {
        headroom::<M>()?;
        let object = Arc::new(Self {
            id: id.get(),
            name: name.into(),
            writers,
            source,
            contents: Lock::new(Contents::new(quota)),
            reverse_map: ReverseMap::new(),
            mechanisms: ObjectState::new(),
        });
        M::vm().swap.get().inspect(|swap| swap.objects.add(&object));
        Ok(object)
    }

    /// A number that no other object has had.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What `/proc/PID/maps` calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.contents.lock().len
    }

    /// True if its length is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many of its pages are not holes, wherever they are.
    pub fn stored_pages(&self) -> u64 {
        let contents = self.contents.lock();
        let own = contents.pages.len() - contents.clean.resident + contents.swapped.len();
        own as u64 + contents.clean.total
    }

    /// Returns page `index` if it is in memory. It never sleeps.
    pub fn resident_page(&self, index: u64) -> Option<Frame<M>> {
        self.contents.lock().use_page(index).cloned()
    }

    /// Takes the lock at a moment when each of the pages `indexes` is in memory, or is a hole.
    #[inline]
    fn lock_with_resident(&self, indexes: &[u64]) -> Result<SpinMutexGuard<'_, Contents<M>>> {
        loop {
            let contents = self.contents.lock();
            let Some(&index) = indexes.iter().find(|&&index| contents.is_away(index)) else {
                return Ok(contents);
            };
            drop(contents);
            shortage::retry::<M, _>(|| self.swap_in(index, M::count))?;
        }
    }

    /// Returns page `index`, or `None` for a hole, which reads as zeros.
    pub fn page(&self, index: u64) -> Result<Option<Frame<M>>> {
        Ok(self.lock_with_resident(&[index])?.use_page(index).cloned())
    }

    /// Returns page `index` to be written, after filling it with zeros if it is a hole. It works past
    /// the end too, so that a write can fill a page before it calls [`Object::grow`]. The error is
    /// [`Error::Denied`] if the quota is used up.
    pub fn page_or_zeroed(&self, index: u64) -> Result<Frame<M>> {
        shortage::retry::<M, _>(|| {
            let mut contents = self.lock_with_resident(&[index])?;
            contents.prepare_write(index)?;
            match contents.use_page(index) {
                Some(page) => Ok(page.clone()),
                None => Self::fill_hole(&mut contents, index)?.ok_or(Error::Denied),
            }
        })
    }

    /// Gives a hole a frame of zeros, or returns `None` if the quota is used up.
    fn fill_hole(contents: &mut Contents<M>, index: u64) -> Result<Option<Frame<M>>> {
        if !contents.may_grow() {
            return Ok(None);
        }
        contents.check_room_in_memory()?;
        Ok(Some(contents.insert(index, Frame::allocate()?.zero())))
    }

    /// True if page `index` is not past the end.
    pub(crate) fn holds(&self, index: u64) -> bool {
        index < self.len().div_ceil(PAGE)
    }

    /// Finds page `index` for a fault, and fills it if it is a hole. It never sleeps.
    pub(crate) fn page_to_map(&self, index: u64) -> Result<PageToMap<M>> {
        let mut contents = self.contents.lock();
        if index >= contents.len.div_ceil(PAGE) {
            return Ok(PageToMap::None);
        }
        if let Some(page) = contents.use_page(index) {
            return Ok(PageToMap::Resident(page.clone()));
        }
        if contents.is_away(index) {
            return Ok(PageToMap::Swapped);
        }
        Ok(Self::fill_hole(&mut contents, index)?.map_or(PageToMap::None, PageToMap::Resident))
    }

    /// Visits what is in memory of `count` pages from `first` on, up to the end of the file. A visitor
    /// that keeps a frame must note that it is used, unless the machine has no swap.
    pub(crate) fn visit_pages(
        &self,
        first: u64,
        count: usize,
        mut visit: impl FnMut(usize, &Frame<M>),
    ) {
        let contents = self.contents.lock();
        let end = first.saturating_add(count as u64).min(contents.len.div_ceil(PAGE)).max(first);
        contents
            .pages
            .range(first..end)
            .for_each(|(index, page)| visit((index - first) as usize, page));
    }

    /// Makes it at least `len` bytes long.
    pub fn grow(&self, len: u64) {
        let mut contents = self.contents.lock();
        contents.len = contents.len.max(len);
    }

    /// Makes it `len` bytes long. Pages past the new end leave every address space, and so do private
    /// copies of them. This is a preemption point.
    pub fn set_len(&self, len: u64) -> Result<()> {
        let kept_pages = len.div_ceil(PAGE);
        // The rest of the last page must read as zeros if the object grows again (C5).
        let partial = (!len.is_multiple_of(PAGE) && len < self.len()).then_some(len / PAGE);
        let mut contents = self.lock_with_resident(partial.as_slice())?;
        let old_len = core::mem::replace(&mut contents.len, len);
        if len > old_len {
            return Ok(());
        }
        // A page that is cut off whole keeps its bytes for as long as anyone can read them.
        contents.zero(len..kept_pages * PAGE);
        contents.detach_from_source(kept_pages..u64::MAX);
        let removed = contents.pages.split_off(&kept_pages);
        let slots = contents.swapped.split_off(&kept_pages);
        contents.update_counts();
        drop(contents);
        if !removed.is_empty() || kept_pages < old_len.div_ceil(PAGE) {
            self.unmap(&Cut { pages: kept_pages..u64::MAX, takes_copies: true }, removed);
        }
        let mut pacer = Pacer::<M>::new();
        slots.into_values().for_each(|_| pacer.after(1));
        Ok(())
    }

    /// Makes `bytes` read as zeros, and frees the whole pages among them. Private copies stay.
    /// This is a preemption point.
    pub fn punch_hole(&self, bytes: Range<u64>) -> Result<()> {
        let start = bytes.start.next_multiple_of(PAGE).min(bytes.end);
        let end = (bytes.end / PAGE * PAGE).max(start);
        let (pages, ends) = (start / PAGE..end / PAGE, [bytes.start..start, end..bytes.end]);
        let partial = ends.iter().filter(|part| !part.is_empty()).map(|part| part.start / PAGE);
        if self.source.is_some() {
            // The hole may split a run of clean pages in two.
            headroom::<M>()?;
        }
        let mut contents = self.lock_with_resident(&partial.collect::<heapless::Vec<_, 2>>())?;
        ends.into_iter().for_each(|part| contents.zero(part));
        drop(contents);
        let (mut removed, mut rest) = (BTreeMap::new(), pages.clone());
        while !rest.is_empty() {
            // Both maps lose a stretch under one lock, so that no page escapes by moving between them.
            let mut contents = self.contents.lock();
            let in_memory = contents.pages.range(rest.clone()).nth(LEAF_ENTRIES).map(|it| *it.0);
            let in_swap = contents.swapped.range(rest.clone()).nth(LEAF_ENTRIES).map(|it| *it.0);
            let stretch = rest.start..in_memory.into_iter().chain(in_swap).fold(rest.end, u64::min);
            contents.detach_from_source(stretch.clone());
            removed.extend(contents.pages.extract_if(stretch.clone(), |_, _| true));
            contents.swapped.extract_if(stretch.clone(), |_, _| true).for_each(drop);
            contents.update_counts();
            drop(contents);
            rest.start = stretch.end;
            if !rest.is_empty() {
                M::preempt();
            }
        }
        // Even if it found none: another caller may have taken them, and not yet unmapped them.
        if !pages.is_empty() {
            self.unmap(&Cut { pages, takes_copies: false }, removed);
        }
        Ok(())
    }

    /// Takes a cut out of every table and TLB, and then frees the frames that were `removed`. A
    /// TLB may hold an entry that no table has any longer, so the frames stay until the end (S4).
    fn unmap(&self, cut: &Cut, removed: BTreeMap<u64, Frame<M>>) {
        let mut pacer = Pacer::<M>::new();
        self.reverse_map.for_each_window(&cut.pages, |table, origin| {
            table.lock().revoke_window(self, origin, cut);
            pacer.after(LEAF_ENTRIES);
        });
        mechanisms::after_cut(self);
        for frame in removed.into_values() {
            drop(frame);
            pacer.after(1);
        }
    }
}

impl<M: Machine> Drop for Object<M> {
    fn drop(&mut self) {
        M::vm().swap.get().inspect(|swap| swap.objects.remove(self.id));
    }
}
