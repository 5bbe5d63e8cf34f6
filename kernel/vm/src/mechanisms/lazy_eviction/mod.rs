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

use pagoda_abi::settings::choice::Swapout;

use crate::Machine;
use crate::table::LockedLeaf;

/// Publishes the clearing of a table's accessed bits at once, for the CPUs' next ticks to act on.
pub(super) fn after_deactivate<M: Machine>(table: &mut LockedLeaf<M>) {
    if M::settings().is(Swapout::Lazy) {
        table.announce_aging();
    }
}

/// True if the evictor should wait for ticks. A thread that needs memory now cannot.
pub(super) fn can_wait<M: Machine>(urgent: bool) -> bool {
    !urgent && M::settings().is(Swapout::Lazy)
}
