//! Lazy swap, after *ECOTLB: Eventually Consistent TLBs*.
//!
//! Before a page can be evicted, every CPU that runs its address space must have swept since the
//! page's accessed bit was cleared (L8). The plain evictor interrupts those CPUs, at the moment when it
//! wants the page. But each of them sweeps at its next tick anyway, if there is a version to sweep to.
//!
//! ```text
//! plain   clear the bits ·································· publish, interrupt ─▶ write
//! lazy    clear the bits, publish ····· each CPU's tick ·························▶ write
//! ```
//! So this mechanism publishes the version early, and has the evictor come back later if some CPU
//! still lags. The protocol's steps and their order are the same, so it is just as safe.
//!
//! Programs go on taking memory while the evictor waits. So it starts one watermark earlier than the
//! plain one, and stops waiting at the watermark where that one would start. From there until that one
//! would stop, the two do the same, so a thread has to wait for memory no sooner.

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::choice::Swapout;

use crate::Machine;
use crate::table::LockedLeaf;

/// Publishes the clearing of a table's accessed bits at once, for the CPUs' next ticks to act on.
pub(super) fn after_deactivate<M: Machine>(table: &mut LockedLeaf<M>) {
    if M::settings().is(Swapout::Lazy) {
        table.announce_aging();
    }
}

/// The evictor starts one watermark early, and so has that much memory to spend on waiting.
pub(super) fn has_head_start<M: Machine>() -> bool {
    M::settings().is(Swapout::Lazy)
}

/// Returns what counts the interrupts of background eviction, or `None` if it should wait for ticks.
pub(super) fn background_interrupts<M: Machine>() -> Option<Counter> {
    if !M::settings().is(Swapout::Lazy) {
        return Some(Counter::IpiSwap);
    }
    M::frames().period().is_scarce().then_some(Counter::IpiSwapLate)
}
