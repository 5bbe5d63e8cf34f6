//! Page tables shared across `fork`, after *Shared Address Translation Revisited*.
//!
//! A plain `fork` copies every entry of the parent's private memory. This one links the parent's leaf
//! tables into the child, so its cost is one link for each 2 MiB. A table is copied later, if ever:
//! copy-on-write, one level up.
//!
//! ```text
//! parent's directory ──read-only──┐
//!                                 ├─▶ leaf table ─▶ frames (one reference each)
//! child's directory  ──read-only──┘
//! ```
//! Two promises hold while a table is shared:
//!
//! - No sharer can write a private page through it. The links say so, or where the format's links
//!   cannot, every entry does.
//! - Every sharer has the same mappings over it, so one sharer's read fault may fill it for all.
//!
//! Whatever would break either promise first *unshares* the table, which gives its address space a
//! copy of its own (S1).

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::choice::Fork;
use pagoda_abi::trace::Event;
use pagoda_base::preemption::Pacer;
use pagoda_hal::{Format, LEAF_ENTRIES, PAGE_SIZE, VirtAddr, VirtRange};

use super::zygote;
use crate::space::{Fault, Intent, Layout, Scope};
use crate::table::{LinkedLeaf, LockedLeaf, Subtree, leaf_span};
use crate::tlb::Invalidation;
use crate::{FormatOf, Machine, Mapping, OnFork, Result};

/// Links one of the parent's leaf tables into the child, and returns true, if the two will have the
/// same mappings over it. The table under `stack` is left to be copied, since both are about to write
/// to it.
#[inline]
pub(super) fn share_with_child<M: Machine>(
    parent: &Layout<M>,
    leaf: &LinkedLeaf<M>,
    child: &mut Layout<M>,
    stack: VirtAddr,
    invalidation: &mut Invalidation<M>,
) -> Result<bool> {
    let span = leaf.table.span;
    let is_plain = |it: &Mapping<M>| it.on_fork == OnFork::Inherit && !it.locked;
    let alike = || parent.mappings.within(span).all(|(_, it)| is_plain(it));
    if !M::settings().is(Fork::Share) || span.contains(stack) || !alike() {
        return Ok(false);
    }
    let mut table = leaf.table.lock();
    if FormatOf::<M>::LINKS_PROTECT {
        leaf.forbid_writes(invalidation);
    } else if !table.is_shared() {
        table.write_protect(invalidation);
    }
    let reference = Subtree::share_leaf(&mut table, &child.context)?;
    drop(table);
    child.tree.attach(span, reference, !FormatOf::<M>::LINKS_PROTECT)?;
    Ok(true)
}

/// The gate: unshares each table that an edit is going to change (S1).
#[inline(always)]
pub(super) fn gate<M: Machine>(layout: &mut Layout<M>, scope: Scope) -> Result<()> {
    match scope.intent {
        Intent::Map | Intent::Replace | Intent::Protect => unshare(layout, scope.range),
        Intent::MoveFrom | Intent::MoveTo | Intent::WriteTables => unshare(layout, scope.range),
        Intent::Unmap | Intent::Shrink | Intent::Discard => unshare_ends(layout, scope),
        Intent::Fork | Intent::Redefine | Intent::ResetFlag => Ok(()),
    }
}

/// Unshares the tables at the two ends of a removal, if they are to stay linked. A table that the
/// removal leaves vacant is just unlinked, which leaves it whole to the other sharers.
fn unshare_ends<M: Machine>(layout: &mut Layout<M>, scope: Scope) -> Result<()> {
    let (first, last) = (leaf_span(scope.range.start), leaf_span(scope.range.end - PAGE_SIZE));
    let ends = [Some(first), (last != first).then_some(last)];
    ends.into_iter()
        .flatten()
        .filter(|&span| !scope.vacant.covers(span))
        .try_for_each(|span| unshare(layout, span))
}

/// Makes each leaf table that overlaps `range` this address space's alone. The copy is complete before
/// the old table is unlinked, so running out of memory loses nothing (S3).
pub(super) fn unshare<M: Machine>(layout: &mut Layout<M>, mut range: VirtRange) -> Result<()> {
    let mut pacer = Pacer::<M>::new();
    while let Some(leaf) = layout.tree.first_leaf(range) {
        pacer.after(LEAF_ENTRIES);
        let span = leaf.table.span;
        range.start = span.end;
        if take_over(layout, &leaf, &leaf.table.lock()) {
            continue;
        }
        let copy = Subtree::new_leaf(&layout.context, span)?;
        // Copying write-protects the entries of both tables. That needs no flush, since no sharer
        // has been able to cache a writable entry.
        let mut source = leaf.table.lock();
        let copied = copy.leaf().lock().copy_from(&mut source, span, |_| true);
        zygote::note_copy(&mut copy.leaf().lock(), &source);
        drop(source);
        let entries = copied?;
        layout.context.trace(|| Event::Unshare { address: span.start.0, entries });
        layout.context.count(Counter::UnsharePtesCopied, entries);
        layout.context.count(Counter::TablesUnshared, 1);
        layout.tree.replace_leaf(span, copy, Counter::IpiUnshare);
    }
    Ok(())
}

/// Returns true if no other address space links the table. If the others have left it, its link is
/// made writable again.
#[inline]
fn take_over<M: Machine>(layout: &Layout<M>, leaf: &LinkedLeaf<M>, table: &LockedLeaf<M>) -> bool {
    if table.is_shared() {
        return false;
    }
    if !leaf.is_writable() {
        leaf.allow_writes();
        layout.context.count(Counter::LastSharerReuses, 1);
    }
    true
}

/// Returns false for a write under a shared table. A frame there has one reference, however many
/// processes reach it, so the fault would take it for private and write to it in place (S2).
#[inline]
pub(super) fn admit_fault<M: Machine>(
    fault: &Fault<M>,
    leaf: &LinkedLeaf<M>,
    table: &LockedLeaf<M>,
) -> bool {
    take_over(fault.layout, leaf, table) || !fault.write
}

/// Counts a fault that has filled an entry for every sharer of its table.
#[inline]
pub(super) fn count_fill<M: Machine>(fault: &Fault<M>, table: &LockedLeaf<M>) {
    if table.is_shared() {
        fault.space.count(Counter::SharedTableFills, 1);
    }
}
