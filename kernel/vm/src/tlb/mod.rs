//! Keeping every CPU's TLB in step with the page tables.
//!
//! The guarantee: a frame or a table that has left an address space is not freed while any CPU could
//! still reach it through a cached entry.
//!
//! Every change to an address space's tables gets the next *version* of its [`Context`], and a short
//! log remembers which pages the latest versions made stale. A CPU *sweeps* by invalidating whatever
//! has changed since the version that it last saw, and then *acknowledging* the new one. It sweeps
//! when it switches in, at each tick, while it waits for a lock, and when it is interrupted.
//!
//! ```text
//! CPU 0   change entries ─▶ publish version 8 ─▶ interrupt ─▶ wait ············▶ free the frames
//!                                                    │                  ▲
//! CPU 1   running the same address space ············└─▶ sweep ─▶ acknowledge 8
//! ```
//! A version is *settled* once every CPU that is running the address space has acknowledged it. The
//! other CPUs may hold stale entries too, but cannot use them without switching in, and so sweeping,
//! first. Where the MMU can broadcast an invalidation, one CPU sweeps for all, and interrupts none.
//!
//! | file | job |
//! |---|---|
//! | `invalidation` | collects what an edit made stale, and owns it until it is safe to free |
//! | `context` | the versions, the log and the acknowledgements |
//! | `switch` | each CPU's side: switching, sweeping, and its pool of tags |
//! | `rollover` | tags that are the same on every CPU, for MMUs that broadcast |

mod context;
mod invalidation;
mod rollover;
mod switch;

pub(crate) use context::Context;
pub(crate) use invalidation::{Invalidation, Released};
pub(crate) use switch::Tlbs;
