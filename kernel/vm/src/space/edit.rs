//! The transaction that every change to an address space's mappings goes through.
//!
//! ```text
//!  LockedSpace::edit          the caller            Edit::commit
//! ┌─────────────────┐   ┌──────────────────┐   ┌──────────┬─────────────────┐
//! │ 1. gates        │ ─▶│ 2. change tables │ ─▶│ 3. flush │ 4. the mappings │
//! └─────────────────┘   └──────────────────┘   └──────────┴─────────────────┘
//! ```
//! 1. Each mechanism gets to ready the range for what the caller intends. These steps are called
//!    *gates*. They may rearrange tables and mappings, and may fail for lack of memory, but none
//!    changes what a program can see.
//! 2. The caller changes the page tables. What it removes goes to the edit's [`Invalidation`].
//! 3. The stale entries are flushed from every TLB, and then their frames are freed. A mechanism may
//!    take this step over and finish it later, but never for a mapping that has a pager.
//! 4. Only now do the mappings change. So a pager, which can find its entries only while it is
//!    mapped, outlives the last of them in any TLB (D3).
//!
//! A call cannot skip a step, or take them in another order. It gets the lock only as a
//! [`LockedSpace`], which lends the layout for reading only. A call can unlink tables only through an [`Edit`],
//! which exists only once the gates have run, and is lent the mappings only by [`Edit::commit`].

use core::ops::Deref;

use pagoda_abi::counters::Counter;
use pagoda_base::sync::WriteGuard;
use pagoda_hal::{PAGE_SIZE, VirtRange};

use super::{Allowance, Layout, Mappings, Size};
use crate::mechanisms::{self, LayoutState};
use crate::table::LockedLeaf;
use crate::tlb::Invalidation;
use crate::{Error, Machine, Result, Space};

/// What an edit is going to do to a range. Each gate matches on this without a wildcard, so a new
/// intent does not compile until every mechanism has decided what it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// Map addresses that are free.
    Map,
    /// Map addresses in place of whatever is there.
    Replace,
    /// Change the rights of the pages.
    Protect,
    /// Move the pages away, for `mremap`.
    MoveFrom,
    /// Move pages here, in place of whatever is there.
    MoveTo,
    /// Remove the pages and the mappings, for `munmap` or `brk`.
    Unmap,
    /// Remove the pages and the mappings, for `mremap`.
    Shrink,
    /// Remove the pages, and keep the mappings.
    Discard,
    /// Change how far the mappings reach, or what a child gets of them, and touch no entry.
    Redefine,
    /// Write to the leaf tables, and take nothing out of them.
    WriteTables,
    /// Put a flag of the mappings back to its default.
    ResetFlag,
    /// Give a child the mappings, and make the private pages copy-on-write.
    Fork,
}

impl Intent {
    /// The counter of the interrupts that this edit's flush sends.
    #[inline(always)]
    pub fn cause(self) -> Counter {
        match self {
            Self::Unmap => Counter::IpiUnmap,
            Self::Discard => Counter::IpiDiscard,
            Self::Fork => Counter::IpiFork,
            Self::Map | Self::Replace | Self::MoveFrom | Self::MoveTo | Self::Shrink => {
                Counter::IpiRemap
            }
            Self::Protect | Self::Redefine | Self::WriteTables | Self::ResetFlag => {
                Counter::IpiProtect
            }
        }
    }
}

/// One range of an edit, and what is to become of it.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub range: VirtRange,
    pub intent: Intent,
    /// If the edit removes pages, a table that lies wholly within these addresses is unlinked, and
    /// not emptied entry by entry. They include `range`, and reach beyond it if mappings go too.
    pub vacant: VirtRange,
}

/// An address space with one layout's lock held alone. Through this that layout can be read, and
/// edits begun.
pub(crate) struct LockedSpace<'a, M: Machine> {
    space: &'a Space<M>,
    layout: WriteGuard<'a, M, Layout<M>>,
}

impl<M: Machine> Deref for LockedSpace<'_, M> {
    type Target = Layout<M>;

    #[inline]
    fn deref(&self) -> &Layout<M> {
        &self.layout
    }
}

impl<'a, M: Machine> LockedSpace<'a, M> {
    /// Wraps the guard of one of the address space's layouts.
    #[inline(always)]
    pub(super) fn new(space: &'a Space<M>, layout: WriteGuard<'a, M, Layout<M>>) -> Self {
        Self { space, layout }
    }

    /// The address space that is locked.
    #[inline]
    pub fn space(&self) -> &'a Space<M> {
        self.space
    }

    /// Begins an edit of `range`, by running the gates. The error is [`Error::NoAddresses`] if part
    /// of it belongs to another layout.
    #[inline(always)]
    pub fn edit(&mut self, range: VirtRange, intent: Intent) -> Result<Edit<'_, M>> {
        let (space, layout) = (self.space, &mut *self.layout);
        let scope = pass_gates(layout, range, intent)?;
        let invalidation = Invalidation::new(&space.context, intent.cause());
        Ok(Edit { space, layout, scope, second_scope: None, invalidation })
    }

    /// Notes that the address search has placed a mapping, which may make arenas worthwhile.
    #[inline]
    pub(super) fn note_search(&mut self) {
        if self.layout.note_search() {
            self.space.layout.open_arenas(&mut self.layout);
        }
    }

    /// Moves the ends of the heap. The caller maps or unmaps the difference.
    pub(super) fn set_heap(&mut self, heap: VirtRange) {
        self.layout.heap = heap;
    }

    /// Sets how many bytes at the top of memory the address search leaves alone.
    pub(super) fn set_stack_area(&mut self, bytes: usize) {
        self.layout.stack_area = bytes;
    }

    /// Makes the address search leave a gap under each mapping that grows down.
    pub(super) fn set_keeps_guard_gaps(&mut self) {
        self.layout.keeps_guard_gaps = true;
    }

    /// Lends the limits on the size of the mappings.
    pub(super) fn allowance_mut(&mut self) -> &mut Option<Allowance> {
        &mut self.layout.allowance
    }

    /// Lends the mechanisms their own part of the layout.
    #[inline]
    pub fn mechanisms_mut(&mut self) -> &mut LayoutState<M> {
        &mut self.layout.mechanisms
    }
}

#[inline(always)]
fn pass_gates<M: Machine>(
    layout: &mut Layout<M>,
    range: VirtRange,
    intent: Intent,
) -> Result<Scope> {
    if !layout.tree.territory.covers(range) {
        return Err(Error::NoAddresses);
    }
    let unmaps = matches!(intent, Intent::Unmap | Intent::Shrink);
    let vacant = if unmaps { layout.mappings.gap_around(range) } else { range };
    let scope = Scope { range, intent, vacant };
    mechanisms::before_edit(layout, scope)?;
    Ok(scope)
}

/// A change to an address space that has passed its gates. If it is dropped and not committed,
/// whatever it has made stale is flushed, and the mappings stay as they were.
#[must_use]
pub(crate) struct Edit<'a, M: Machine> {
    space: &'a Space<M>,
    layout: &'a mut Layout<M>,
    scope: Scope,
    /// Only `mremap` has one.
    second_scope: Option<Scope>,
    invalidation: Invalidation<'a, M>,
}

impl<'a, M: Machine> Edit<'a, M> {
    /// Runs the gates for a second range, and makes it part of the edit.
    pub fn and(mut self, range: VirtRange, intent: Intent) -> Result<Self> {
        debug_assert!(self.second_scope.is_none(), "an edit has at most two ranges");
        self.second_scope = Some(pass_gates(self.layout, range, intent)?);
        Ok(self)
    }

    /// Lends the layout, whose leaf tables can be locked and changed, and the invalidation that
    /// must be told of whatever they lose.
    #[inline]
    pub fn tables(&mut self) -> (&Layout<M>, &mut Invalidation<'a, M>) {
        (self.layout, &mut self.invalidation)
    }

    /// Locks each leaf table over the first range in turn, and lets `change` change it. There is a
    /// preemption point between two tables.
    pub fn for_each_table(
        &mut self,
        mut change: impl FnMut(&mut LockedLeaf<M>, &mut Invalidation<M>),
    ) {
        for leaf in self.layout.tree.paced_leaves(self.scope.range) {
            change(&mut leaf.table.lock(), &mut self.invalidation);
        }
    }

    /// Removes every page of the first range from the tables.
    #[inline]
    pub fn clear(&mut self) {
        self.clear_vacating(self.scope.vacant);
    }

    /// Removes every page of the first range, and unlinks each table there that lies wholly within
    /// `vacant`. Nothing else may be mapped in `vacant` once the edit is committed.
    #[inline]
    pub fn clear_vacating(&mut self, vacant: VirtRange) {
        self.layout.tree.clear(self.scope.range, vacant, &mut self.invalidation);
    }

    /// [`Edit::clear`] for addresses that are being unmapped, which may keep one table as a spare.
    #[inline]
    pub fn clear_keeping_spare(&mut self) {
        let vacant = self.layout.keep_spare_table(self.scope, &mut self.invalidation);
        self.clear_vacating(vacant);
    }

    /// Flushes what the edit has made stale, unless a mechanism defers that, and then lets `change`
    /// bring the mappings into line.
    /// The caller has made sure, with [`Mappings::check_room`], that this cannot fail.
    #[inline(always)]
    pub fn commit(self, change: impl FnOnce(&mut Mappings<M>)) {
        let Self { space, layout, scope, second_scope, invalidation } = self;
        if mechanisms::may_defer_flush(space, layout, scope, &invalidation) {
            mechanisms::defer_flush(layout, scope, invalidation);
        } else {
            invalidation.finish();
            mechanisms::after_flush(layout, scope);
        }
        let pages = |layout: &Layout<M>| (layout.mappings.bytes() / PAGE_SIZE) as isize;
        let before = pages(layout);
        change(&mut layout.mappings);
        let growth = pages(layout) - before;
        if growth < 0 {
            space.context.statistics.note_peak(Size::Mapped);
        }
        space.context.statistics.adjust(Size::Mapped, growth);
        mechanisms::after_edit(space, layout, scope);
        if let Some(scope) = second_scope {
            mechanisms::after_edit(space, layout, scope);
        }
    }
}
