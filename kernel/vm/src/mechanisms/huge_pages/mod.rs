//! Huge pages for anonymous memory: when to make one. `table::huge` says what one is, and splits it
//! whenever a part of it must change.
//!
//! A huge page can lie wherever one private, anonymous mapping covers a whole leaf table. It comes
//! about in one of two ways:
//!
//! | way | when | its frames |
//! |---|---|---|
//! | a fault | the first write there, with `huge=always` or `MADV_HUGEPAGE` | are all taken and zeroed at once |
//! | promotion | a write fault, `mprotect` or `mremap` leaves the table full, with the right frames in order | are mapped already, and nothing is copied |
//!
//! With `huge=promote`, reservations come from an earmarked huge page, so a table that fills up has
//! the right frames. One that never fills holds no more than it would have.
//!
//! A fault may take 2 MiB for a program that wants 4 KiB. `untouched` gets the rest back when memory
//! is short.

mod untouched;

use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::choice::Huge;
use pagoda_abi::trace::Event;
use pagoda_hal::{LEAF_ENTRIES, LEAF_SPAN, PAGE_SIZE, Pfn, VirtAddr, VirtRange};

use super::zygote;
use crate::frames::{Earmark, HugeFrames};
use crate::space::{Fault, Intent, Layout, Scope, check_range, with_implied_read};
use crate::table::{LinkedLeaf, LockedLeaf, index_of};
use crate::tlb::Invalidation;
use crate::{Backing, Error, Frame, Machine, Mapping, Result, Space};
pub(super) use untouched::{Suspect, Suspects, is_suspect, shrink_some, suspect};

/// What a program has said about huge pages in a mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HugeAdvice {
    /// Nothing, so the `huge` setting decides.
    #[default]
    None,
    /// `MADV_HUGEPAGE`.
    Wanted,
    /// `MADV_NOHUGEPAGE`.
    Unwanted,
}

/// How a mapping gets huge pages. Each way includes those before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Never,
    ByPromotion,
    ByFault,
}

#[inline(always)]
fn way_of<M: Machine>(space: &Space<M>, mapping: &Mapping<M>) -> Way {
    let settings = M::settings();
    let way = match mapping.mechanisms.huge {
        HugeAdvice::None if settings.is(Huge::Madvise) => return Way::Never,
        HugeAdvice::None if settings.is(Huge::Promote) => Way::ByPromotion,
        HugeAdvice::None | HugeAdvice::Wanted => Way::ByFault,
        HugeAdvice::Unwanted => return Way::Never,
    };
    // A stack grows a page at a time, and a watcher must hear of each page by itself (U1).
    let is_suitable = matches!(mapping.backing, Backing::Anonymous)
        && !mapping.role.is_stack()
        && mapping.mechanisms.watch.is_none();
    if is_suitable && !settings.is(Huge::Never) && !space.refuses_huge_pages() {
        way
    } else {
        Way::Never
    }
}

/// [`way_of`] for `part` of a mapping, which lies under one leaf table. The zygote area's links carry
/// domains, and are taken out and put back by hand, so it has no huge pages.
#[inline(always)]
fn way_at<M: Machine>(space: &Space<M>, mapping: &Mapping<M>, part: VirtRange) -> Way {
    match way_of(space, mapping) {
        Way::Never => Way::Never,
        _ if part.len() < LEAF_SPAN || zygote::area::<M>().overlaps(part) => Way::Never,
        way => way,
    }
}

/// True if the table maps nothing but the zero page.
fn is_unwritten<M: Machine>(table: &LockedLeaf<M>) -> bool {
    table.used(table.span()).all(|page| table.with_frame(page, Frame::is_zero_page) == Some(true))
}

/// Serves the first write under a leaf table with a whole huge page. Returns false if the fault is to
/// be served as usual.
#[inline(always)]
pub(super) fn serve_fault<M: Machine>(fault: &Fault<M>) -> bool {
    fault.write
        && way_at(fault.space, fault.mapping, fault.range) == Way::ByFault
        && fill_huge_page(fault)
}

#[inline(never)]
fn fill_huge_page<M: Machine>(fault: &Fault<M>) -> bool {
    let (tree, context) = (&fault.layout.tree, &fault.space.context);
    let is_fit = |table: &LockedLeaf<M>| !table.is_shared() && is_unwritten(table);
    if tree.leaf(fault.page).is_some_and(|leaf| !is_fit(&leaf.table.lock())) {
        return false;
    }
    // No table is locked while the frames are zeroed, so another fault may get there first.
    let Some(frames) = HugeFrames::zeroed() else {
        fault.space.count(Counter::HugeFallbacks, 1);
        return false;
    };
    let finish = |table: &mut LockedLeaf<M>| {
        table.set_locked(fault.range, fault.mapping.locked);
        suspect(table);
    };
    if let Some(leaf) = tree.leaf(fault.page) {
        let mut table = leaf.table.lock();
        if !is_fit(&table) {
            return false;
        }
        // No CPU may still read the zero page once another can write the new one (L0).
        let mut invalidation = Invalidation::new(context, Counter::IpiHuge);
        table.clear(fault.range, &mut invalidation);
        invalidation.finish();
        table.fill_all(frames, fault.rights());
        leaf.promote(&mut table, context, fault.rights());
        finish(&mut table);
    } else if tree.add_huge_page(fault.page, frames, fault.rights(), finish) != Ok(true) {
        return false;
    }
    fault.space.count(Counter::AnonymousFaults, 1);
    fault.space.count(Counter::HugeFaults, 1);
    context.trace(|| Event::Huge { address: fault.range.start.0, promoted: false });
    true
}

/// Takes the frames for a new reservation from the table's earmarked huge page, so that they lie where
/// promotion needs them. `None` leaves the choice to the allocator.
#[inline]
pub(super) fn claim_group<M: Machine>(
    fault: &Fault<M>,
    table: &LockedLeaf<M>,
    group: VirtAddr,
) -> Option<Pfn> {
    if way_at(fault.space, fault.mapping, fault.range) != Way::ByPromotion {
        return None;
    }
    let cell = &table.mechanisms().earmark;
    let earmark = cell.take().or_else(|| is_unwritten(table).then(Earmark::new)?)?;
    // An earmark that has lost one piece is of no more use, and is dropped here.
    let first = earmark.claim(index_of(group))?;
    cell.set(Some(earmark));
    Some(first)
}

/// Promotes the table if this fault has completed a huge page.
#[inline(always)]
pub(super) fn after_fault<M: Machine>(fault: &Fault<M>, leaf: &LinkedLeaf<M>) {
    if fault.write
        && fault.range.len() == LEAF_SPAN
        && way_at(fault.space, fault.mapping, fault.range) != Way::Never
    {
        promote_around(fault.space, leaf, fault.mapping, fault.page);
    }
}

/// Promotes the table if it can. The pages on both sides of `page` are looked at first, so a program
/// that works through a table in either direction is not charged a search for every page.
#[inline(never)]
fn promote_around<M: Machine>(
    space: &Space<M>,
    leaf: &LinkedLeaf<M>,
    mapping: &Mapping<M>,
    page: VirtAddr,
) {
    let (mut table, span) = (leaf.table.lock(), leaf.table.span);
    let Some(first) = table.huge_page_start(page) else { return };
    let step = |distance| span.start + (index_of(page) + distance) % LEAF_ENTRIES * PAGE_SIZE;
    if [1, LEAF_ENTRIES - 1].map(step).into_iter().all(|page| table.fits_huge_page(page, first))
        && !mapping.rights.is_empty()
        && leaf.promote(&mut table, &space.context, with_implied_read(mapping.rights))
    {
        table.mechanisms().earmark.take();
        space.count(Counter::HugePromotions, 1);
        space.trace(|| Event::Huge { address: span.start.0, promoted: true });
    }
}

/// Makes huge pages again of those that an edit has split, and then changed or moved whole.
#[inline(always)]
pub(super) fn after_edit<M: Machine>(space: &Space<M>, layout: &Layout<M>, scope: Scope) {
    match scope.intent {
        Intent::Protect | Intent::MoveTo => promote_range(space, layout, scope.range),
        Intent::Map | Intent::Replace | Intent::MoveFrom | Intent::Fork => {}
        Intent::Unmap | Intent::Shrink | Intent::Discard => {}
        Intent::Redefine | Intent::WriteTables | Intent::ResetFlag => {}
    }
}

fn promote_range<M: Machine>(space: &Space<M>, layout: &Layout<M>, range: VirtRange) {
    for leaf in layout.tree.paced_leaves(range) {
        if let Some((part, mapping)) = layout.mappings.within(leaf.table.span).next()
            && way_at(space, mapping, part) != Way::Never
        {
            promote_around(space, &leaf, mapping, part.start);
        }
    }
}

/// Returns a place near `found` that starts at a leaf table's first page, for anonymous memory whose
/// length is a whole number of tables. Linux does the same.
#[inline]
pub(super) fn align<M: Machine>(
    layout: &Layout<M>,
    found: VirtRange,
    mapping: &Mapping<M>,
) -> Option<VirtRange> {
    let is_wanted = found.len().is_multiple_of(LEAF_SPAN)
        && matches!(mapping.backing, Backing::Anonymous)
        && !M::settings().is(Huge::Never);
    is_wanted.then(|| layout.aligned_to_tables(found))?
}

impl<M: Machine> Space<M> {
    /// Notes what a program wants of the mappings in `range` from now on. Pages that are there stay as
    /// they are. As on Linux, a hole in the range is reported after the rest has been done.
    pub fn advise_huge_pages(&self, range: VirtRange, advice: HugeAdvice) -> Result<()> {
        check_range::<M>(range)?;
        self.with_lock(range, |locked| {
            locked.mappings.check_room(2)?;
            locked.edit(range, Intent::ResetFlag)?.commit(|mappings| {
                mappings.modify(range, |mapping| {
                    if matches!(mapping.backing, Backing::Anonymous) {
                        mapping.mechanisms.huge = advice;
                    }
                });
            });
            if locked.mappings.covers(range) { Ok(()) } else { Err(Error::Unmapped) }
        })
    }

    /// True if a huge page could come about in this mapping, which lies at `range`.
    pub fn may_have_huge_pages(&self, range: VirtRange, mapping: &Mapping<M>) -> bool {
        let first = VirtRange::new(VirtAddr(range.start.0.next_multiple_of(LEAF_SPAN)), LEAF_SPAN);
        way_at(self, mapping, first.intersection(range)) != Way::Never
    }

    /// True if it gets no new huge pages, whatever the setting and its advice say.
    #[inline]
    pub fn refuses_huge_pages(&self) -> bool {
        self.mechanisms.refuses_huge_pages.load(Relaxed)
    }

    /// Sets [`Space::refuses_huge_pages`], for `PR_SET_THP_DISABLE`. A child of `fork` inherits it.
    pub fn refuse_huge_pages(&self, refuse: bool) {
        self.mechanisms.refuses_huge_pages.store(refuse, Relaxed);
    }
}
