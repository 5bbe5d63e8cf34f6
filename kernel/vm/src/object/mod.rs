//! Objects: the pages of a RAM file or of shared memory.
//!
//! An object owns one reference to each of its pages, and a table that maps one owns another. So
//! shrinking an object does not by itself take a page away from a program, and yet it must: when
//! truncation returns, no CPU can reach a page that was cut off. The *reverse map* makes that
//! possible, by listing the leaf tables that may map each page.

mod quota;
mod reverse_map;
mod writers;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_base::preemption::Pacer;
use pagoda_base::sync::Lock;
use pagoda_hal::{LEAF_ENTRIES, PAGE_SIZE};

use crate::frames::State;
use crate::mechanisms::{self, ObjectState};
use crate::{Error, Frame, Machine, Result, headroom};
pub use quota::{Charge, Quota};
use reverse_map::ReverseMap;
pub(crate) use reverse_map::WindowKey;
use writers::Writers;
pub use writers::{WriteAccess, WriteDenial};

const PAGE: u64 = PAGE_SIZE as u64;

/// A sparse array of pages, with a length in bytes.
pub struct Object<M: Machine> {
    id: u64,
    name: Box<str>,
    contents: Lock<M, Contents<M>>,
    pub(crate) reverse_map: ReverseMap<M>,
    writers: Writers,
    pub(crate) mechanisms: ObjectState<M>,
}

struct Contents<M: Machine> {
    len: u64,
    pages: BTreeMap<u64, Frame<M>>,
    charge: Option<Charge>,
}

/// Pages that have left an object, and so must leave every table.
pub(crate) struct Cut {
    pub pages: Range<u64>,
    /// True if private copies of those pages go too.
    pub takes_copies: bool,
}

impl<M: Machine> Contents<M> {
    /// Zeroes `bytes`, which lie within one page, unless that page is a hole.
    fn zero(&self, bytes: Range<u64>) {
        if let Some(page) = self.pages.get(&(bytes.start / PAGE)).filter(|_| !bytes.is_empty()) {
            let (start, len) = ((bytes.start % PAGE) as usize, (bytes.end - bytes.start) as usize);
            page.writer(start..start + len).fill(0);
        }
    }

    fn page_or_insert(&mut self, index: u64, zeroed: Frame<M>) -> Frame<M> {
        zeroed.descriptor().set_state(State::FilePage);
        zeroed.descriptor().code_published.store(false, Relaxed);
        let page = self.pages.entry(index).or_insert(zeroed).clone();
        self.update_charge();
        page
    }

    fn update_charge(&mut self) {
        self.charge.iter_mut().for_each(|charge| charge.set(self.pages.len() * PAGE_SIZE));
    }

    fn has_room(&self) -> bool {
        self.charge.as_ref().is_none_or(Charge::can_grow_by_a_page::<M>)
    }
}

impl<M: Machine> Object<M> {
    /// An empty object. `name` is what `/proc/PID/maps` shows.
    pub fn file(name: &str) -> Result<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        headroom::<M>()?;
        Ok(Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            name: name.into(),
            writers: Writers::default(),
            contents: Lock::new(Contents { len: 0, pages: BTreeMap::new(), charge: None }),
            reverse_map: ReverseMap::new(),
            mechanisms: ObjectState::new(),
        }))
    }

    /// An empty object whose pages count against `quota`.
    pub fn with_quota(name: &str, quota: &'static Quota) -> Result<Arc<Self>> {
        Self::file(name).inspect(|object| object.contents.lock().charge = Some(quota.charge(0)))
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

    /// How many of its pages are not holes.
    pub fn resident_pages(&self) -> usize {
        self.contents.lock().pages.len()
    }

    /// Returns page `index`, or `None` for a hole, which reads as zeros.
    pub fn page(&self, index: u64) -> Option<Frame<M>> {
        self.contents.lock().pages.get(&index).cloned()
    }

    /// Returns page `index`, after filling it with zeros if it is a hole. It works past the end too,
    /// so that a write can fill a page before it calls [`Object::grow`]. The error is
    /// [`Error::Denied`] if the quota is used up.
    pub fn page_or_zeroed(&self, index: u64) -> Result<Frame<M>> {
        if let Some(page) = self.page(index) {
            return Ok(page);
        }
        if !self.contents.lock().has_room() {
            return Err(Error::Denied);
        }
        headroom::<M>()?;
        let zeroed = Frame::zeroed()?;
        Ok(self.contents.lock().page_or_insert(index, zeroed))
    }

    /// True if page `index` is not past the end.
    pub(crate) fn holds(&self, index: u64) -> bool {
        index < self.len().div_ceil(PAGE)
    }

    /// The page for a fault to map, or `None` past the end or the quota.
    pub(crate) fn page_to_map(&self, index: u64) -> Result<Option<Frame<M>>> {
        let mut contents = self.contents.lock();
        if index >= contents.len.div_ceil(PAGE) {
            return Ok(None);
        }
        if let Some(page) = contents.pages.get(&index) {
            return Ok(Some(page.clone()));
        }
        if !contents.has_room() {
            return Ok(None);
        }
        M::frames().headroom()?;
        Ok(Some(contents.page_or_insert(index, Frame::allocate()?.zero())))
    }

    /// Visits what is resident of `count` pages from `first` on, up to the end of the file.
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
    pub fn set_len(&self, len: u64) {
        let kept_pages = len.div_ceil(PAGE);
        let mut contents = self.contents.lock();
        let old_len = core::mem::replace(&mut contents.len, len);
        if len > old_len {
            return;
        }
        // A page that is cut off whole keeps its bytes for as long as anyone can read them.
        contents.zero(len..kept_pages * PAGE);
        let removed = contents.pages.split_off(&kept_pages);
        contents.update_charge();
        drop(contents);
        if !removed.is_empty() || kept_pages < old_len.div_ceil(PAGE) {
            self.unmap(&Cut { pages: kept_pages..u64::MAX, takes_copies: true }, removed);
        }
    }

    /// Makes `bytes` read as zeros, and frees the whole pages among them. Private copies stay.
    /// This is a preemption point.
    pub fn punch_hole(&self, bytes: Range<u64>) {
        let start = bytes.start.next_multiple_of(PAGE).min(bytes.end);
        let end = (bytes.end / PAGE * PAGE).max(start);
        let pages = start / PAGE..end / PAGE;
        let contents = self.contents.lock();
        contents.zero(bytes.start..start);
        contents.zero(end..bytes.end);
        drop(contents);
        let (mut removed, mut rest) = (BTreeMap::new(), pages.clone());
        loop {
            let (mut contents, before) = (self.contents.lock(), removed.len());
            let found = contents.pages.extract_if(rest.clone(), |_, _| true);
            removed.extend(found.take(LEAF_ENTRIES).inspect(|(index, _)| rest.start = index + 1));
            contents.update_charge();
            drop(contents);
            if removed.len() - before < LEAF_ENTRIES {
                break;
            }
            M::preempt();
        }
        // Even if it found none: another caller may have taken them, and not yet unmapped them.
        if !pages.is_empty() {
            self.unmap(&Cut { pages, takes_copies: false }, removed);
        }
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
