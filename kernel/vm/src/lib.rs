//! The memory system. It knows no CPU: it runs on any [`Machine`], the host's model included.
//!
//! The crate has two halves. The first is the memory system of a textbook, and is best read in
//! this order:
//!
//! | module | job |
//! |---|---|
//! | `frames` | physical memory: the allocator, counted handles to frames, and the kernel's heap |
//! | `table` | page tables, in any of the ports' formats |
//! | `tlb` | switching address spaces, and removing stale entries from every CPU's TLB |
//! | `space` | address spaces: faults, `mmap`, `munmap`, `fork` and the other calls |
//! | `object` | the pages of files and of shared memory |
//! | `pageout` | swapping |
//! | `shortage` | what happens when an allocation fails |
//!
//! The second half is [`mechanisms`], with a folder for each paper's idea. The first half knows
//! none of them by name. It only calls the hooks at the top of that module.
//!
//! # Principles
//!
//! - A frame is a counted handle. Each leaf table that maps it holds one reference.
//! - Whatever is taken out of a table goes to an `Invalidation`, which frees it only when no TLB
//!   can reach it.
//! - An address space's mappings change only inside an `Edit`, which runs every mechanism's checks.
//! - Only the swap device sleeps, with no lock held. A fault that must wait for anything else
//!   returns an error that says so.
//! - A long call lets other threads run, but keeps its address space locked.
//! - Running out of memory is [`Error::OutOfMemory`], and leaves what the caller sees unchanged.
//!
//! Names such as L2 or S10 are rules from `docs/rules.md`.
//!
//! # Lock order
//!
//! an address space's main layout → one of its arenas → a pager's own locks → leaf table → object → any raw lock
#![no_std]
#![warn(missing_docs)]

extern crate alloc;

mod error;
mod frames;
mod machine;
pub mod mechanisms;
mod object;
mod pageout;
mod registry;
mod shortage;
mod space;
mod survey;
mod table;
mod tlb;

pub use error::{Error, Result};
pub use frames::{
    Block, Frame, Frames, Heap, Nodes, Period, Pressure, Reader, Writer, describable,
};
use machine::FormatOf;
pub use machine::{Gauges, Machine, Vm};
pub use object::{Charge, Object, ObjectId, PageSource, Quota, WriteAccess, WriteDenial};
pub use pageout::{Eviction, Evictor, IoError, MAX_SLOTS, MAX_TRANSFER, SwapDevice};
pub use shortage::headroom;
pub use space::{
    Backing, FaultError, GUARD_GAP, LOWEST_ADDRESS, MAX_MAPPINGS, Mapping, OnFork, PageUsage,
    Peaks, Placement, Relocation, Role, SizeLimits, Space, TableFacts, Usage,
};
pub use table::WalkStep;

/// [`pagoda_base::boxed_slice`], with this crate's error.
fn boxed_slice<T>(
    len: usize,
    element: impl FnMut() -> Result<T>,
) -> Result<alloc::boxed::Box<[T]>> {
    pagoda_base::boxed_slice(len, element)
}
