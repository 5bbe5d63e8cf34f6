//! Swapping: writing anonymous pages to a device when memory is short, and reading them back.
//!
//! The guarantee: a program cannot tell that its pages have been away, except by the time that it
//! takes. No store is lost, whatever other CPUs do meanwhile and even if the device fails a write.
//!
//! | file | job |
//! |---|---|
//! | `engine` | the protocol by which a page leaves, whoever has chosen it |
//! | `mapped` | applies it to the pages of a leaf table, in the order that a policy gives |
//! | `two_lists` | the ordinary policy |
//! | `lists` | every leaf table of the machine, on one of two lists |
//! | `slot` | the places on the device, and counted handles to them |
//! | `swap_in` | the fault that reads pages back |
//!
//! The unit of replacement is the leaf table and not the page. A table knows which address spaces
//! link it, so no other reverse map is needed, and a fault touches no list. A slot, like a frame,
//! counts one reference for each table that names it (S4).

mod engine;
mod lists;
mod mapped;
mod slot;
mod swap_in;
mod two_lists;

use alloc::boxed::Box;
use core::marker::PhantomData;

use pagoda_abi::counters::Counter;
use pagoda_hal::SwapSlot;

use crate::mechanisms::{self, EvictorState};
use crate::{Frame, Machine, Result, Vm};
pub(crate) use engine::{Obstacle, Victims, page_out};
use lists::TableLists;
pub(crate) use mapped::{Replacement, evict_tables};
pub use slot::MAX_SLOTS;
pub(crate) use slot::Slot;
use slot::Slots;
pub(crate) use two_lists::TwoLists;

/// The most pages in one transfer.
pub const MAX_TRANSFER: usize = 64;

/// A transfer to or from the swap device failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoError;

/// A device that stores one page in each of its slots. Its calls may sleep: no lock is held.
///
/// A device that gives up on a transfer keeps clones of the frames until it is really over, and
/// never lets a write that it reported as failed land after a later one.
pub trait SwapDevice<M: Machine>: Send + Sync {
    /// How many slots it has.
    fn slots(&self) -> usize;
    /// Fills `frames` from consecutive slots.
    fn read(&self, first: SwapSlot, frames: &[Frame<M>]) -> Result<(), IoError>;
    /// Stores `frames` in consecutive slots.
    fn write(&self, first: SwapSlot, frames: &[Frame<M>]) -> Result<(), IoError>;
}

/// The swap device, and what is kept only while there is one.
pub(crate) struct Swap<M: Machine> {
    device: Box<dyn SwapDevice<M>>,
    pub slots: Slots,
    pub tables: TableLists<M>,
}

/// Fills `frames` from consecutive slots, of which `first` is the first. The caller holds a handle to
/// each, so that none is reused during the read, and no lock. `count` is given the counters' events.
pub(crate) fn read_slots<M: Machine>(
    first: &Slot<M>,
    frames: &[Frame<M>],
    count: impl Fn(Counter, u64),
) -> Result<(), IoError> {
    count(Counter::SwapReads, 1);
    let outcome = attached::<M>().device.read(first.number(), frames);
    match outcome {
        Ok(()) => count(Counter::PagesSwappedIn, frames.len() as u64),
        Err(IoError) => count(Counter::SwapReadErrors, 1),
    }
    outcome
}

/// What came of one step of eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// So many entries were swapped out. A frame that other tables map too is not free yet.
    Evicted(usize),
    /// Pages have been chosen, but cannot leave yet. Try again after the CPUs' next tick.
    Waiting,
    /// Nothing can be evicted: every page is in use or cannot be swapped, or the device is full.
    Stuck,
    /// The device failed, and the pages are still in memory.
    WriteFailed,
}

/// Proof that the caller is the machine's one evictor, and is not in the middle of a batch.
///
/// Marking a table's pages takes this. If anybody else could, they might clear the accessed bit that a
/// store has set while the page was being written out, and that store would be lost (L8).
pub(crate) struct SoleEvictor(());

/// The right to choose pages for eviction. There is one, which the reclaim thread holds.
pub struct Evictor<M: Machine> {
    sole: SoleEvictor,
    mechanisms: EvictorState,
    machine: PhantomData<M>,
}

impl<M: Machine> Evictor<M> {
    /// Evicts one batch of pages, of any kind. `urgent` means that a thread is waiting for memory,
    /// and `clock` tells the time in nanoseconds. No lock may be held.
    pub fn evict(&mut self, urgent: bool, clock: fn() -> u64) -> Eviction {
        mechanisms::evict::<M>(&mut self.sole, &mut self.mechanisms, urgent, clock)
    }

    /// [`Evictor::evict`], for the anonymous pages of ordinary mappings alone.
    pub fn evict_mapped(&mut self, urgent: bool) -> Eviction {
        mechanisms::evict_mapped::<M>(&mut self.sole, urgent)
    }
}

impl<M: Machine> Vm<M> {
    /// Turns swapping on. Call it once, before any address space exists.
    pub fn attach_swap(&self, device: Box<dyn SwapDevice<M>>) -> Result<Evictor<M>> {
        assert!(!self.swap.is_completed(), "there is one swap device");
        let slots = Slots::new(device.slots())?;
        self.swap.call_once(|| Swap { device, slots, tables: TableLists::new() });
        Ok(Evictor {
            sole: SoleEvictor(()),
            mechanisms: EvictorState::default(),
            machine: PhantomData,
        })
    }
}

/// The swap device, for code that holds a slot or the evictor, and so knows that there is one.
fn attached<M: Machine>() -> &'static Swap<M> {
    M::vm().swap.get().expect("swap has been attached")
}
