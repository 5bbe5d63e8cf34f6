//! Lazy TLB shootdown, after *ECOTLB: Eventually Consistent TLBs*.
//!
//! A plain `munmap` interrupts every other CPU that runs the address space, and waits for it. A lazy
//! one returns at once, since those CPUs sweep at their next tick anyway. The time until the last of
//! them has done so is the unmap's *epoch*.
//!
//! ```text
//! CPU 0   munmap ─▶ publish version 8, return ·························▶ tick: free the frames
//! CPU 1   can still reach the old pages ·········▶ tick: sweep, acknowledge 8
//!                   └──────────────── the epoch ────────────────┘
//! ```
//! During the epoch a thread may still read or write a page that it has been told is gone. That is
//! harmless as long as the stale entry leads nowhere that matters, which takes three things:
//!
//! - The frames and tables are not freed. They wait in a record on the CPU's ring, in `epochs`.
//! - The addresses are not mapped again. They wait in the address space's `quarantine` (L2).
//! - Whatever cannot wait ends the epoch early, with interrupts: a call on the same addresses (L3), a
//!   full ring, or a shortage of memory (L5).

mod epochs;
mod quarantine;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::choice::Shootdown;
use pagoda_hal::{Format, Rights, VirtRange};

use super::Policy;
use crate::space::{Intent, Layout, LockedSpace, Scope};
use crate::tlb::Invalidation;
use crate::{FormatOf, Machine, Mapping, Object, Space};
pub use epochs::EpochFacts;
pub(super) use epochs::Epochs;
use epochs::MAX_PAGES_PER_TICK;
pub(super) use quarantine::Quarantine;

/// The gate: an edit that takes effect at once first ends any epoch that its range is part of. Its
/// own flush would not do, since it finds those entries empty already (L2, L3).
#[inline(always)]
pub(super) fn gate<M: Machine>(layout: &mut Layout<M>, scope: Scope) {
    let cause = match scope.intent {
        Intent::Map | Intent::Replace | Intent::MoveTo => Counter::IpiAddressReuse,
        Intent::Protect | Intent::MoveFrom => scope.intent.cause(),
        // These may turn out to be lazy themselves, so they wait for `after_flush`.
        Intent::Unmap | Intent::Shrink | Intent::Discard => return,
        // `fork` flushes everything, and the rest take nothing away.
        Intent::Fork | Intent::Redefine | Intent::WriteTables | Intent::ResetFlag => return,
    };
    layout.mechanisms.quarantine.drain(&layout.context, scope.range, cause);
}

/// Ends the epochs that a synchronous removal overlaps. It comes after the removal's own flush, which
/// has usually settled them too, so that no CPU is interrupted twice (L3).
#[inline(always)]
pub(super) fn after_flush<M: Machine>(layout: &mut Layout<M>, scope: Scope) {
    if matches!(scope.intent, Intent::Unmap | Intent::Shrink | Intent::Discard) {
        layout.mechanisms.quarantine.drain(&layout.context, scope.range, scope.intent.cause());
    }
}

/// True if an edit's flush can be left to an epoch. Only removals can (L0).
#[inline(always)]
pub(super) fn may_defer<M: Machine>(
    policy: Policy,
    layout: &Layout<M>,
    scope: Scope,
    invalidation: &Invalidation<M>,
) -> bool {
    let is_wanted = match scope.intent {
        Intent::Unmap => !policy.contains(Policy::STRICT_UNMAP),
        // The addresses stay valid, so by default every thread must see the change at once. And a
        // fault must never link a new table while a CPU's caches still lead to the old one (L1).
        Intent::Discard => policy.contains(Policy::LAZY_DISCARD) && !invalidation.changed_links(),
        _ => false,
    };
    is_wanted
        && M::settings().is(Shootdown::Lazy)
        && !layout.mappings.within(scope.range).any(|(_, it)| needs_synchronous_unmap(it))
}

/// True if a stale entry could do more than waste a store on a dead frame: others would see late
/// stores to shared memory (L7), and a frame that a pager takes back must be out of reach at once (D3).
/// A watcher must hear of the first access to a page that has gone (U1).
fn needs_synchronous_unmap<M: Machine>(mapping: &Mapping<M>) -> bool {
    mapping.is_shared() && mapping.rights.contains(Rights::WRITE)
        || mapping.has_pager()
        || mapping.mechanisms.watch.is_some()
}

/// Flushes this CPU now, and leaves the others to their next sweep. It falls back to interrupts if
/// there is no memory for the bookkeeping, or more to free than a tick has time for.
#[allow(unsafe_code)]
pub(super) fn defer<M: Machine>(
    layout: &mut Layout<M>,
    scope: Scope,
    mut invalidation: Invalidation<M>,
) {
    let (context, quarantine) = (invalidation.context(), &mut layout.mechanisms.quarantine);
    quarantine.holds_mapped_pages |= scope.intent == Intent::Discard;
    quarantine.expire(context);
    if quarantine.make_room().is_err() {
        invalidation.set_cause(Counter::IpiLowMemory);
        return invalidation.finish();
    }
    // SAFETY: each path below either sees the version settled, or leaves the frames to its epoch.
    let Some((stale, version)) = (unsafe { invalidation.publish() }) else { return };
    M::vm().sweep();
    if context.is_settled(version) {
        context.count(Counter::ShootdownsLocal, 1);
        return invalidation.finish();
    }
    let pages = invalidation.held_pages();
    if pages > MAX_PAGES_PER_TICK {
        // A tick cannot be preempted, and freeing this much costs far more than an interrupt.
        context.settle(version, scope.intent.cause());
        return invalidation.finish();
    }
    context.count(Counter::ShootdownsLazy, 1);
    quarantine.add(stale, version);
    // SAFETY: a record is dropped only once its version has settled.
    let released = unsafe { invalidation.into_released() };
    M::vm().mechanisms.epochs.record(context.clone(), version, released, pages);
}

/// Lets the address search use again the addresses whose epochs have ended.
#[inline]
pub(super) fn expire_quarantine<M: Machine>(locked: &mut LockedSpace<M>) {
    let context = &locked.space().context;
    locked.mechanisms_mut().quarantine.expire(context);
}

/// Ends the epochs in a range that is about to go to another layout, whose quarantine knows nothing of
/// them (K3).
pub(super) fn before_handover<M: Machine>(
    layout: &mut Layout<M>,
    range: VirtRange,
    cause: Counter,
) {
    layout.mechanisms.quarantine.drain(&layout.context, range, cause);
}

/// Break before make: on a CPU that aborts if it caches two frames for one page, a lazily discarded
/// page's old entry must be gone before a fault makes a new one (L1).
#[inline]
pub(super) fn await_discard<M: Machine>(layout: &Layout<M>, pages: VirtRange) {
    let quarantine = &layout.mechanisms.quarantine;
    if FormatOf::<M>::CONFLICTS_ABORT && quarantine.holds_mapped_pages {
        quarantine.settle(&layout.context, pages, Counter::IpiDiscard);
    }
}

/// Makes sure that no CPU holds a stale entry in `pages`, for a caller that only shares the address
/// space's lock (L3).
pub(super) fn settle<M: Machine>(layout: &Layout<M>, pages: VirtRange, cause: Counter) {
    layout.mechanisms.quarantine.settle(&layout.context, pages, cause);
}

/// Ends every epoch, because a file has been cut short. A lazy unmap of it has left the file's reverse
/// map, so the cut did not find it, and yet its entries may still be cached (L3).
pub(super) fn after_cut<M: Machine>(object: &Object<M>) {
    if object.reverse_map.was_ever_mapped() {
        M::vm().mechanisms.epochs.drain(Counter::IpiTruncate);
    }
}

impl<M: Machine> Space<M> {
    /// Describes its records on `cpu`'s ring, oldest first, for `/proc`.
    pub fn epochs_on(&self, cpu: usize) -> impl Iterator<Item = EpochFacts> {
        M::vm().mechanisms.epochs.pending(&self.context, cpu)
    }
}
