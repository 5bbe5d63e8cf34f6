//! Swapping the pages of files and of shared memory.
//!
//! Such a page may be mapped by several tables or by none, and `read` and `write` use it without setting
//! any accessed bit. So it leaves in two stages:
//!
//! 1. Each table drops its entry once that has gone unused, just as it would swap out an anonymous page.
//! 2. A page that only its object refers to is in no table and no TLB, so the engine has no TLB to wait
//!    for (C3). Whoever wants the page must ask the object, which notes that in the frame's `used` flag.
//!    The evictor marks a page by clearing the flag, and exchanges it only if it is still clear (C4).
//!
//! The evictor goes round all objects' pages with a clock hand, so a page that was used in one round
//! stays for another. A clean page, which `source` explains, is chosen in the same way, and is then
//! dropped without a write.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use heapless::Vec;
use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::settings::choice::SwapFiles;
use pagoda_base::sync::RawLock;
use pagoda_hal::LEAF_ENTRIES;

use crate::pageout::{Obstacle, Slot, SlotRun, SoleEvictor, Victims, attached, fetch, page_out};
use crate::{Error, Frame, MAX_TRANSFER, Machine, Object, Result, mechanisms};

/// The clock hand leaves one part in so many of RAM to clean pages. A program that took the last of them
/// would fetch its own code again for each instruction, and would never be found to be out of memory.
const CLEAN_FLOOR: usize = 64;

/// Every object of a machine that evicts pages.
pub(crate) struct ObjectList<M: Machine> {
    by_id: RawLock<M, BTreeMap<u64, Weak<Object<M>>>>,
    /// How many pages they have in memory.
    pub(super) resident_pages: AtomicUsize,
    /// How many of those are clean.
    pub(super) clean_pages: AtomicUsize,
}

impl<M: Machine> ObjectList<M> {
    /// Returns an empty list.
    pub const fn new() -> Self {
        let [resident_pages, clean_pages] = [const { AtomicUsize::new(0) }; 2];
        Self { by_id: RawLock::new(BTreeMap::new()), resident_pages, clean_pages }
    }

    /// Lists a new object.
    pub(super) fn add(&self, object: &Arc<Object<M>>) {
        self.by_id.lock().insert(object.id, Arc::downgrade(object));
    }

    /// Takes an object that is being dropped off the list.
    pub(super) fn remove(&self, id: u64) {
        let mut by_id = self.by_id.lock();
        by_id.remove(&id);
        if by_id.is_empty() {
            // An emptied map keeps its root node, which would count as a leak.
            by_id.clear();
        }
    }

    /// How many pages the objects have in memory.
    pub fn resident_pages(&self) -> usize {
        self.resident_pages.load(Relaxed)
    }

    /// How many clean pages the objects have in memory.
    pub fn clean_pages(&self) -> usize {
        self.clean_pages.load(Relaxed)
    }

    /// True if there are more clean pages than the clock hand leaves alone.
    pub fn has_clean_to_spare(&self) -> bool {
        self.clean_pages() > M::frames().total() / CLEAN_FLOOR
    }

    fn first_from(&self, id: u64) -> Option<Arc<Object<M>>> {
        self.by_id.lock().range(id..).find_map(|(_, object)| object.upgrade())
    }
}

/// The evictor's place in its round of all objects' pages.
#[derive(Default)]
pub(crate) struct ClockHand {
    object: u64,
    page: u64,
}

impl ClockHand {
    /// Moves on until some pages have left memory, and returns how many. It returns 0 once it has
    /// passed `budget` pages, or has been round twice. No lock may be held.
    pub fn advance<M: Machine>(
        &mut self,
        sole: &mut SoleEvictor,
        objects: &ObjectList<M>,
        mut budget: usize,
    ) -> Result<usize, Obstacle> {
        // The hand may start anywhere, so two whole rounds take it past the end three times.
        let mut ends_passed = 0;
        while budget > 0 && ends_passed < 3 {
            let Some(object) = objects.first_from(self.object) else {
                (*self, ends_passed) = (Self::default(), ends_passed + 1);
                continue;
            };
            let from = if object.id == self.object { self.page } else { 0 };
            let step = budget.min(LEAF_ENTRIES);
            let mut victims = UnmappedPages::new(sole, &object, from..u64::MAX, step);
            victims.drops_clean = objects.has_clean_to_spare();
            let outcome = victims.page_out();
            budget -= (step - victims.budget).max(1);
            *self = match victims.rest.is_empty() {
                true => Self { object: object.id + 1, page: 0 },
                false => Self { object: object.id, page: victims.rest.start },
            };
            if outcome != Ok(0) {
                return outcome;
            }
            drop(object);
            M::vm().sweep();
            M::preempt();
        }
        Ok(0)
    }
}

/// Those of an object's pages that nothing else refers to, and that have not been used since the
/// evictor last looked.
struct UnmappedPages<'a, M: Machine> {
    object: &'a Object<M>,
    /// The page numbers that have not been looked at yet.
    rest: Range<u64>,
    /// How many more pages may be looked at.
    budget: usize,
    /// True from the pinning of a page until the mechanisms have heard that it is leaving.
    has_new_pins: bool,
    /// False if clean pages are to stay.
    drops_clean: bool,
    /// The clean pages that have been pinned. The engine does not see them, since they need no slot.
    clean: Vec<(u64, Frame<M>), MAX_TRANSFER>,
}

impl<'a, M: Machine> UnmappedPages<'a, M> {
    fn new(
        _: &'a mut SoleEvictor,
        object: &'a Object<M>,
        pages: Range<u64>,
        budget: usize,
    ) -> Self {
        Self {
            object,
            rest: pages,
            budget,
            has_new_pins: false,
            drops_clean: true,
            clean: Vec::new(),
        }
    }

    fn page_out(&mut self) -> Result<usize, Obstacle> {
        let swapped =
            page_out(self).inspect(|&pages| M::count(Counter::FilePagesEvicted, pages as u64));
        let dropped = self.object.drop_clean(&self.clean);
        self.clean.clear();
        if dropped > 0 { Ok(dropped + swapped.unwrap_or(0)) } else { swapped }
    }
}

impl<M: Machine> Victims<M> for UnmappedPages<'_, M> {
    type Key = u64;

    fn await_tlbs(&mut self) -> bool {
        true
    }

    fn pin_next(&mut self) -> Option<(u64, Frame<M>)> {
        let contents = self.object.contents.lock();
        let swaps = M::settings().is(SwapFiles::On) && attached::<M>().slots.free() > 0;
        let drops = self.drops_clean && contents.clean.resident > 0;
        if !contents.unevictable && (swaps || drops) {
            for (&index, frame) in contents.pages.range(self.rest.clone()) {
                if self.clean.is_full() {
                    return None;
                }
                self.budget = self.budget.checked_sub(1)?;
                self.rest.start = index + 1;
                if !frame.take_used() && frame.references() == 1 {
                    let is_clean = contents.clean.contains(index);
                    if is_clean && drops {
                        self.clean.extend([(index, frame.clone())]);
                    } else if !is_clean && swaps {
                        self.has_new_pins = true;
                        return Some((index, frame.clone()));
                    }
                }
            }
        }
        self.rest.start = self.rest.end;
        None
    }

    fn exchange(&mut self, index: u64, frame: &Frame<M>, slot: Slot<M>) -> bool {
        if core::mem::take(&mut self.has_new_pins) {
            mechanisms::before_object_page_out(self.object);
        }
        let mut contents = self.object.contents.lock();
        let is_there = contents.pages.get(&index).is_some_and(|it| it.pfn() == frame.pfn());
        if !is_there || contents.unevictable {
            return false;
        }
        if frame.was_used() {
            M::count(Counter::PagesRescued, 1);
            return false;
        }
        contents.pages.remove(&index);
        // This may use the heap's reserve, to which it is about to return a whole frame.
        contents.swapped.insert(index, slot);
        contents.update_counts();
        true
    }

    fn spare(&mut self, _: u64, _: Obstacle) {}
}

impl<M: Machine> Object<M> {
    /// Keeps the pages that it has in memory there from now on, and any that it reads back.
    pub(crate) fn keep_resident(&self) {
        self.contents.lock().unevictable = true;
    }

    /// How many of its pages are in swap, if it has no quota. Such an object is shared anonymous memory,
    /// which goes when the processes that map it do.
    pub(crate) fn swapped_without_quota(&self) -> usize {
        let contents = self.contents.lock();
        if contents.quota.is_none() { contents.swapped.len() } else { 0 }
    }

    /// Swaps out those of `pages` that no table maps, however recently they were used. They are at
    /// most one leaf table's worth. No lock may be held.
    pub(crate) fn page_out_now(
        &self,
        sole: &mut SoleEvictor,
        pages: Range<u64>,
    ) -> Result<(), Obstacle> {
        self.contents
            .lock()
            .pages
            .range(pages.clone())
            .for_each(|(_, frame)| _ = frame.take_used());
        let mut victims = UnmappedPages::new(sole, self, pages, usize::MAX);
        while victims.page_out()? > 0 {}
        Ok(())
    }

    /// Reads page `index` back if it is in swap, and as many after it as have been used just before it,
    /// or fetches it if it is clean. Returns true if this thread did the reading. No lock may be held,
    /// and the page may have gone again by the time that the caller looks.
    #[cold]
    pub(crate) fn swap_in(&self, index: u64, count: impl Fn(Counter, u64)) -> Result<bool> {
        let run = self.run_from(index)?;
        if run.is_empty() {
            return self.fetch_clean(index, count);
        }
        let mut fetched = fetch(&run, count)?.or(Err(Error::Io))?;
        debug_assert!(!fetched.were_cached, "an object's slot has no other user");
        let (mut contents, has_read) = (self.contents.lock(), !fetched.frames.is_empty());
        for ((at, slot), frame) in (index..).zip(run).zip(fetched.frames.drain(..)) {
            if contents.swapped.get(&at).is_some_and(|it| it.number() == slot.number()) {
                contents.swapped.remove(&at);
                let frame = contents.insert(at, frame);
                if at != index {
                    frame.take_used();
                }
            }
        }
        Ok(has_read)
    }

    fn run_from(&self, index: u64) -> Result<SlotRun<M>> {
        let contents = self.contents.lock();
        let Some(first) = contents.swapped.get(&index) else { return Ok(SlotRun::new()) };
        M::frames().headroom()?;
        let limit = M::settings().get(Setting::SwapReadAhead) as usize;
        let was_used = |at: &u64| contents.pages.get(at).is_some_and(Frame::was_used);
        let wanted = (0..index).rev().take(limit).take_while(was_used).count().max(1);
        let slots = (index..).zip(first.number().0..).take(wanted).map_while(|(at, next)| {
            contents.swapped.get(&at).filter(|slot| slot.number().0 == next).cloned()
        });
        Ok(slots.collect())
    }
}
