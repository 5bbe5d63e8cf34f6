//! User-level translation, after *Do-It-Yourself Virtual Memory Translation*.
//!
//! Translating and protecting are separate jobs. A user program decides which frame an address in
//! a [`Region`] stands for. The kernel decides only whether it may: each frame that a program can
//! name is tagged in the frame ID table, and the region's [`Token`] must match.
//!
//! ```text
//! access ─miss─▶ translator ─insert─▶ frame ID table ─match─▶ the region's page table
//! ```
//! No CPU has the paper's hardware, so the region's page table plays its TLB, of bounded size.
//!
//! # Protocol
//!
//! A translation is *justified* while its frame is tagged, is marked accessed and is not leaving
//! for swap; its rights are the token's or fewer; and, if it is writable, the frame is dirty.
//!
//! An insert holds the pool's lock from its check to its entry (D2). Whatever takes a justification
//! away does so under that lock, and then has every region drop what is unjustified (D3). So an
//! insert either sees the change, or is complete before the regions are searched. Entries hold
//! references of their own, so no frame is free before its last flush.

mod balance;
mod frame_ids;
mod hints;
mod holder;
mod misses;
mod pool;
mod region;
mod swap;
mod token;

pub(super) use balance::EvictionBalance;
pub(super) use frame_ids::FrameIds;
pub use frame_ids::FrameMarks;
pub use misses::{MissingThread, PendingMiss};
pub(super) use pool::Pools;
pub use region::Region;
pub(super) use region::serve_first_write;
pub use token::{PoolFacts, Token};
