//! Objects whose bytes start out somewhere else, as those of the host's files do.
//!
//! The guarantee: such an object reads as its source did when the object was made, plus whatever has
//! been written to it since. The source itself is never written.
//!
//! A page is *clean* while it is still the same as the source's. A clean page is fetched when it is
//! first used, and can be dropped without a write, so it needs no swap device and counts against no
//! quota. The first write, hole or truncation makes it an ordinary page of the object, for good:
//!
//! ```text
//!                    fetch                   write
//! clean, absent ───────────▶ clean, in memory ─────▶ ordinary: in memory, in swap, or a hole
//!               ◀───────────
//!                    drop
//! ```
//! Two rules keep the bytes right:
//!
//! - A page stops being clean before anybody can write to it, or dropping it would lose the write (C7).
//! - No lock is held during a fetch, so the page may be fetched by another thread, written or cut off
//!   meanwhile. The new frame is put in place only if the page is still clean and absent (C8).

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;

use heapless::Vec;
use pagoda_abi::counters::Counter;

use super::{ObjectId, PAGE, Quota, Writers};
use crate::{Error, Frame, IoError, MAX_TRANSFER, Machine, Object, Result, mechanisms};

/// How many pages a fetch reads, unless it continues a scan and so reads [`MAX_TRANSFER`].
const READ_AHEAD: usize = 16;

/// Where an object's clean pages come from.
pub trait PageSource<M: Machine>: Send + Sync {
    /// Fills `frames`, which hold zeros, from the consecutive pages that start at `first`. It gives
    /// the same bytes every time, or an error. It may sleep: no lock is held.
    fn read(&self, first: u64, frames: &[Frame<M>]) -> core::result::Result<(), IoError>;
}

/// The numbers of an object's clean pages. The set only ever shrinks.
#[derive(Default)]
pub(super) struct CleanPages {
    /// The end of each run of clean pages, by its start.
    runs: BTreeMap<u64, u64>,
    /// How many pages the runs have.
    pub total: u64,
    /// How many of those are in memory.
    pub resident: usize,
}

impl CleanPages {
    /// True if page `index` is clean.
    #[inline]
    pub fn contains(&self, index: u64) -> bool {
        self.total > 0 && self.runs.range(..=index).next_back().is_some_and(|run| index < *run.1)
    }

    /// Takes `pages` out of the set. `count_resident` says how many pages of a range are in memory.
    pub fn remove(&mut self, pages: Range<u64>, count_resident: impl Fn(Range<u64>) -> usize) {
        while !pages.is_empty()
            && let Some((&start, &end)) = self.runs.range(..pages.end).next_back()
            && end > pages.start
        {
            let lost = start.max(pages.start)..end.min(pages.end);
            self.runs.remove(&start);
            let kept = [(start, lost.start), (lost.end, end)];
            self.runs.extend(kept.into_iter().filter(|(start, end)| start < end));
            self.total -= lost.end - lost.start;
            self.resident -= count_resident(lost);
        }
    }
}

impl<M: Machine> Object<M> {
    /// Returns an object of `len` bytes, whose pages are all clean and come from `source`. The other
    /// arguments are those of [`Object::timed`]. Only a timed object will do, since its mappings
    /// fault before their first store to each page.
    pub fn with_source(
        id: ObjectId,
        name: &str,
        quota: &'static Quota,
        clock: fn() -> u64,
        len: u64,
        source: Box<dyn PageSource<M>>,
    ) -> Result<Arc<Self>> {
        let object = Self::new(id, name, Some(quota), Writers::timed(clock), Some(source))?;
        let (mut contents, total) = (object.contents.lock(), len.div_ceil(PAGE));
        let runs = BTreeMap::from_iter((total > 0).then_some((0, total)));
        (contents.len, contents.clean) = (len, CleanPages { runs, total, resident: 0 });
        drop(contents);
        Ok(object)
    }

    /// Readies page `index`, which is in memory, to be written through a shared mapping (C7). The
    /// error is [`Error::Denied`] if the quota is used up.
    #[inline]
    pub(crate) fn prepare_store(&self, index: u64) -> Result<()> {
        if self.source.is_some() { self.contents.lock().prepare_write(index) } else { Ok(()) }
    }

    /// Fetches page `index` if it is clean and absent, and some of the pages after it. Returns true if
    /// it read anything. No lock may be held.
    pub(super) fn fetch_clean(&self, index: u64, count: impl Fn(Counter, u64)) -> Result<bool> {
        let Some(source) = &self.source else { return Ok(false) };
        let contents = self.contents.lock();
        let is_scan = index > 0 && contents.pages.contains_key(&(index - 1));
        let ahead = (index..).take(if is_scan { MAX_TRANSFER } else { READ_AHEAD });
        let wanted = ahead.take_while(|&at| contents.is_unfetched(at)).count();
        drop(contents);
        if wanted == 0 {
            return Ok(false);
        }
        M::frames().headroom()?;
        let mut frames = Vec::<_, MAX_TRANSFER>::from_iter([Frame::allocate()?.zero()]);
        frames.extend((1..wanted).map_while(|_| Some(Frame::allocate().ok()?.zero())));
        if source.read(index, &frames).is_err() {
            count(Counter::HostReadErrors, 1);
            return Err(Error::Io);
        }
        count(Counter::HostPagesFetched, frames.len() as u64);
        let mut contents = self.contents.lock();
        for (at, frame) in (index..).zip(frames) {
            if contents.is_unfetched(at) {
                let frame = contents.insert(at, frame);
                if at != index {
                    frame.take_used();
                }
            }
        }
        Ok(true)
    }

    /// Drops the clean pages that the evictor has `pinned`, unless they have been used since it marked
    /// them, and returns how many it dropped. This is the engine's exchange, with nothing to write
    /// first. No lock may be held.
    pub(super) fn drop_clean(&self, pinned: &[(u64, Frame<M>)]) -> usize {
        if pinned.is_empty() {
            return 0;
        }
        mechanisms::before_object_page_out(self);
        let (mut contents, mut dropped) = (self.contents.lock(), 0);
        for (index, frame) in pinned {
            if contents.clean.contains(*index) && !frame.was_used() && !contents.unevictable {
                contents.pages.remove(index);
                dropped += 1;
            }
        }
        contents.clean.resident -= dropped;
        contents.update_counts();
        M::count(Counter::HostPagesDropped, dropped as u64);
        dropped
    }
}
