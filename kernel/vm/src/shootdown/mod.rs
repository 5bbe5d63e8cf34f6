//! Lazy TLB shootdown, after *ECOTLB: Eventually Consistent TLBs*.
//!
//! Every change to an address space's tables gets the next *version* of its [`Context`]. A CPU
//! *sweeps* by invalidating whatever changed since its tag's version, and acknowledging the new
//! one. It does so when it switches in, at each tick, while it waits, and when interrupted:
//! that is `Vm::sweep`, in `tags`.
//!
//! ```text
//!  edit ─▶ Invalidation ─┬─ finish: interrupt the CPUs that run the space, wait, free
//!                        └─ defer:  a record on this CPU's ring ─▶ freed once all acknowledge
//!                                   the addresses ─▶ the space's Quarantine, likewise
//! ```
//! Only CPUs that are running the space need acknowledge. The others cannot use their stale
//! entries without switching in, and so sweeping, first. Where the MMU broadcasts, `finish` sweeps
//! for all of them, and interrupts none.

mod context;
mod epochs;
mod invalidation;
mod quarantine;
mod rollover;
mod tags;

pub(crate) use context::Context;
pub use epochs::EpochFacts;
pub(crate) use epochs::Epochs;
pub(crate) use invalidation::Invalidation;
pub(crate) use quarantine::Quarantine;
pub(crate) use tags::Tags;
