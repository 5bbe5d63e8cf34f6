//! The memory system's half of Linux's userfaultfd, by which a program serves some of its own faults.
//!
//! A *watcher* registers anonymous mappings, in either or both of two modes. The fault is then refused
//! with [`FaultError::Watched`](crate::FaultError::Watched), and the kernel makes its thread wait for
//! the watcher.
//!
//! | mode | watches | the watcher's answer |
//! |---|---|---|
//! | missing | any access to a page that has no entry | [`Space::supply_page`] |
//! | write-protect | a write to a page that it has protected | [`Space::protect_watched`] |
//!
//! The guarantee: no such access succeeds unseen. So a watched mapping gets no huge page, no other
//! address space links its tables, and its pages leave every TLB at once (U1). And a protected page gets the right to write from a write
//! fault alone, never from `mprotect` or on its way back from swap (U2).

use alloc::boxed::Box;
use core::num::NonZeroU32;

use pagoda_abi::counters::Counter;
use pagoda_hal::{PAGE_SIZE, Pte, Rights, VirtAddr, VirtRange};

use crate::space::{Fault, Intent, Layout, check_range, with_implied_read};
use crate::table::{EntrySet, LockedLeaf, Page, index_of, user_range};
use crate::tlb::Invalidation;
use crate::{Backing, Error, Frame, Machine, Mapping, Result, Space, shortage};

bitflags::bitflags! {
    /// Which faults a watcher hears of. The values are Linux's `UFFDIO_REGISTER_MODE_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct WatchModes: u8 {
        /// Those on a page that has no entry.
        const MISSING = 1;
        /// Writes to a page that it has protected.
        const WRITE_PROTECT = 2;
    }
}

/// Who watches a mapping, and for what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    /// The kernel's number for the watcher.
    pub watcher: NonZeroU32,
    /// What it watches for.
    pub modes: WatchModes,
}

/// A fault that was left to a watcher: its [`Watch`], with the one mode that applies.
pub type WatchedFault = Watch;

/// The entries of a leaf table that a watcher has protected. A mark outlives a trip to swap, and
/// means nothing while its entry is empty.
pub(super) type Protected = Option<Box<EntrySet>>;

/// True if a watcher has protected `page`, or did so when it was last watched.
#[inline]
pub(super) fn is_protected<M: Machine>(table: &LockedLeaf<M>, page: VirtAddr) -> bool {
    table.mechanisms().protected.as_ref().is_some_and(|marks| marks.contains(index_of(page)))
}

fn set_protected<M: Machine>(table: &mut LockedLeaf<M>, range: VirtRange, protected: bool) {
    let entries = EntrySet::of(range.intersection(table.span()));
    if let Some(marks) = &mut table.mechanisms_mut().protected {
        **marks = if protected { marks.with(entries) } else { marks.without(entries) };
    }
}

/// Does the part of protecting a page that can fail.
fn make_room_to_protect<M: Machine>(table: &mut LockedLeaf<M>) -> Result<()> {
    M::frames().headroom()?;
    table.mechanisms_mut().protected.get_or_insert_default();
    Ok(())
}

/// Returns what the watcher is to be told of this access, if anything.
fn verdict<M: Machine>(
    watch: Watch,
    table: Option<&LockedLeaf<M>>,
    page: VirtAddr,
    write: bool,
) -> Option<WatchedFault> {
    let modes = match table.filter(|table| table.get(page) != Pte::Empty) {
        None => WatchModes::MISSING,
        Some(table) if write && is_protected(table, page) => WatchModes::WRITE_PROTECT,
        Some(_) => return None,
    };
    watch.modes.contains(modes).then_some(Watch { modes, ..watch })
}

/// Refuses a fault that a watcher is to hear of.
#[inline(always)]
pub(super) fn intercept<M: Machine>(
    fault: &Fault<M>,
    table: &LockedLeaf<M>,
) -> Option<WatchedFault> {
    let watched = verdict(fault.mapping.mechanisms.watch?, Some(table), fault.page, fault.write)?;
    let is_missing = watched.modes == WatchModes::MISSING;
    let counter =
        if is_missing { Counter::UserfaultsMissing } else { Counter::UserfaultsProtected };
    fault.space.count(counter, 1);
    Some(watched)
}

/// A page that a fault has just filled is not the one that was protected at its address.
#[inline(always)]
pub(super) fn after_fill<M: Machine>(fault: &Fault<M>, table: &mut LockedLeaf<M>) {
    if fault.mapping.mechanisms.watch.is_some() {
        set_protected(table, VirtRange::new(fault.page, PAGE_SIZE), false);
    }
}

impl<M: Machine> Layout<M> {
    /// True if all of `range` is mapped, and watched by `watcher` in each of `modes`.
    fn is_watched(&self, range: VirtRange, watcher: NonZeroU32, modes: WatchModes) -> bool {
        let is_so = |mapping: &Mapping<M>| {
            mapping
                .mechanisms
                .watch
                .is_some_and(|it| it.watcher == watcher && it.modes.contains(modes))
        };
        self.mappings.covers(range) && self.mappings.within(range).all(|(_, it)| is_so(it))
    }
}

impl<M: Machine> Space<M> {
    /// Lets `watcher` watch the mappings in `range` in these `modes`, or in none any longer. As on
    /// Linux, a mapping that is watched in all those modes already keeps any other too. The error
    /// is [`Error::Invalid`] unless there are some and all are anonymous, and [`Error::Occupied`] if
    /// another watches one.
    pub fn watch(&self, range: VirtRange, watcher: NonZeroU32, modes: WatchModes) -> Result<()> {
        check_range::<M>(range)?;
        let watch = (!modes.is_empty()).then_some(Watch { watcher, modes });
        self.with_lock(range, |locked| {
            let all = || locked.mappings.within(range).map(|(_, mapping)| mapping);
            if all().next().is_none() || !all().all(|it| matches!(it.backing, Backing::Anonymous)) {
                return Err(Error::Invalid);
            }
            if all().any(|it| it.mechanisms.watch.is_some_and(|it| it.watcher != watcher)) {
                return Err(Error::Occupied);
            }
            locked.mappings.check_room(2)?;
            self.note_paged_by_user();
            let mut edit = locked.edit(range, Intent::WriteTables)?;
            let (layout, _) = edit.tables();
            super::lazy_shootdown::settle(layout, range, Counter::IpiProtect);
            for (part, _) in layout.mappings.within(range) {
                // Marks count only for a watcher that made them, and has watched for them ever since.
                if !layout.is_watched(part, watcher, WatchModes::WRITE_PROTECT) {
                    let tables = layout.tree.paced_leaves(part);
                    tables.for_each(|leaf| set_protected(&mut leaf.table.lock(), part, false));
                }
            }
            edit.commit(|mappings| {
                mappings.modify(range, |mapping| {
                    let has_all = |old: &Watch| watch.is_some() && old.modes.contains(modes);
                    mapping.mechanisms.watch = mapping.mechanisms.watch.filter(has_all).or(watch);
                });
            });
            Ok(())
        })
    }

    /// Ends all of a watcher's watches. Only whole mappings change, so it needs no memory.
    pub fn end_watches(&self, watcher: NonZeroU32) {
        let mut locked = self.lock_all();
        let edit = locked.edit(user_range::<M>(), Intent::ResetFlag);
        edit.expect("no gate has work for this intent").commit(|mappings| {
            mappings.modify(user_range::<M>(), |mapping| {
                mapping.mechanisms.watch.take_if(|watch| watch.watcher == watcher);
            });
        });
    }

    /// True if `watcher` watches all of `range`.
    pub fn is_watched_by(&self, range: VirtRange, watcher: NonZeroU32) -> bool {
        self.layout.read(range).is_watched(range, watcher, WatchModes::empty())
    }

    /// True if this access would still be left to a watcher, in the same way.
    pub fn is_still_watched(&self, page: VirtAddr, write: bool, watched: WatchedFault) -> bool {
        let layout = self.layout.read_at(page);
        let watch = layout.mappings.get(page).and_then(|(_, mapping)| mapping.mechanisms.watch);
        let leaf = watch.and_then(|_| layout.tree.leaf(page));
        let table = leaf.as_ref().map(|leaf| leaf.table.lock());
        watch.and_then(|watch| verdict(watch, table.as_ref(), page, write)) == Some(watched)
    }

    /// Takes the frame out of `contents` and maps it at `page`, or else maps the zero page. With
    /// `protect`, the page starts as protected. The error is [`Error::Unmapped`] unless `watcher`
    /// watches the page, [`Error::Invalid`] if it cannot protect it, and [`Error::Occupied`] if the page
    /// is not missing.
    pub fn supply_page(
        &self,
        watcher: NonZeroU32,
        page: VirtAddr,
        contents: &mut Option<Frame<M>>,
        protect: bool,
    ) -> Result<()> {
        let range = VirtRange::new(page, PAGE_SIZE);
        check_range::<M>(range)?;
        shortage::retry::<M, _>(|| {
            let layout = self.layout.read(range);
            let found = layout.mappings.get(page);
            let (_, mapping) = found
                .filter(|_| layout.is_watched(range, watcher, WatchModes::empty()))
                .ok_or(Error::Unmapped)?;
            if protect && !layout.is_watched(range, watcher, WatchModes::WRITE_PROTECT) {
                return Err(Error::Invalid);
            }
            let leaf = layout.tree.leaf_or_create(page)?;
            let mut table = leaf.table.lock();
            if table.get(page) != Pte::Empty {
                return Err(Error::Occupied);
            }
            if protect {
                make_room_to_protect(&mut table)?;
            }
            set_protected(&mut table, range, protect);
            let mut rights = with_implied_read(mapping.rights);
            if protect || !contents.as_ref().is_some_and(Frame::is_sole_reference) {
                rights -= Rights::WRITE;
            }
            let frame = contents.take().unwrap_or_else(|| M::vm().zero_page.clone());
            table.fill(page, Page::new(frame, rights));
            if mapping.locked {
                table.set_locked(range, true);
            }
            self.count(Counter::UserfaultPagesFilled, 1);
            Ok(())
        })
    }

    /// Protects the pages of `range` that have an entry, or ends their protection. No CPU can write to
    /// a protected page once this has returned. The error is [`Error::Unmapped`] unless `watcher`
    /// watches all of it for writes. If memory runs out, the first pages may have been protected.
    pub fn protect_watched(
        &self,
        watcher: NonZeroU32,
        range: VirtRange,
        protect: bool,
    ) -> Result<()> {
        check_range::<M>(range)?;
        shortage::retry::<M, _>(|| {
            let layout = self.layout.read(range);
            if !layout.is_watched(range, watcher, WatchModes::WRITE_PROTECT) {
                return Err(Error::Unmapped);
            }
            for leaf in layout.tree.paced_leaves(range) {
                let mut table = leaf.table.lock();
                if protect {
                    make_room_to_protect(&mut table)?;
                    // The flush comes before the table is unlocked, so that a second caller, which finds
                    // nothing to change, cannot return before it.
                    let mut invalidation = Invalidation::new(&self.context, Counter::IpiProtect);
                    table
                        .for_each_entry(range, |it, page| it.forbid_write(page, &mut invalidation));
                    invalidation.finish();
                }
                set_protected(&mut table, range, protect);
            }
            Ok(())
        })
    }
}
