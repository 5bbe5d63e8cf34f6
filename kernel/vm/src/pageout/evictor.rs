//! The one evictor, and how it shares its work between anonymous pages and those of objects.

use core::marker::PhantomData;

use pagoda_hal::{VirtAddr, VirtRange};

use super::mapped::page_out_table;
use super::{MAX_TRANSFER, Obstacle, attached};
use crate::mechanisms::{self, EvictorState};
use crate::object::ClockHand;
use crate::{Machine, Space};

/// How often in a row the evictor waits for the CPUs' ticks before it gives up on the tables. Each
/// wait brings half of the tables within reach, so this is twice round.
const MAX_WAITS: u8 = 4;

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

/// The right to choose pages for eviction. There is one, which one thread holds at a time.
pub struct Evictor<M: Machine> {
    ordinary: OrdinaryEvictor<M>,
    mechanisms: EvictorState,
}

/// What the evictor needs for anonymous pages and objects' pages.
pub(crate) struct OrdinaryEvictor<M> {
    sole: SoleEvictor,
    hand: ClockHand,
    /// How far the hand is behind, in pages times the machine's frames.
    hand_credit: u64,
    /// How many of the last attempts on the tables, in a row, had to wait.
    waits: u8,
    machine: PhantomData<M>,
}

impl<M: Machine> OrdinaryEvictor<M> {
    /// Evicts one batch, of anonymous pages or of an object's.
    ///
    /// Both kinds should stay for about as long, so the clock hand goes round the objects once for each
    /// half of RAM that is evicted. It hurries on only if no table has anything to give.
    pub fn evict(&mut self, urgent: bool) -> Eviction {
        let (frames, pages) =
            (M::frames().total() as u64, attached::<M>().objects.resident_pages() as u64);
        if self.waits == 0 {
            self.hand_credit += 2 * MAX_TRANSFER as u64 * pages;
        }
        if self.hand_credit >= MAX_TRANSFER as u64 * frames {
            let budget = core::mem::take(&mut self.hand_credit) / frames;
            if let evicted @ Eviction::Evicted(_) = self.evict_from_objects(budget as usize) {
                return evicted;
            }
        }
        let waits = core::mem::take(&mut self.waits);
        match mechanisms::evict_mapped::<M>(&mut self.sole, urgent) {
            Eviction::Waiting if waits < MAX_WAITS => {
                self.waits = waits + 1;
                Eviction::Waiting
            }
            Eviction::Waiting | Eviction::Stuck => self.evict_from_objects(usize::MAX),
            outcome => outcome,
        }
    }

    fn evict_from_objects(&mut self, budget: usize) -> Eviction {
        match self.hand.advance(&mut self.sole, &attached::<M>().objects, budget) {
            Ok(0) | Err(Obstacle::SwapFull | Obstacle::TlbsBehind) => Eviction::Stuck,
            Ok(pages) => Eviction::Evicted(pages),
            Err(Obstacle::WriteFailed) => Eviction::WriteFailed,
        }
    }
}

impl<M: Machine> Evictor<M> {
    /// Returns the evictor of a device that has just been attached.
    pub(super) fn new() -> Self {
        let (sole, hand) = (SoleEvictor(()), ClockHand::default());
        let ordinary =
            OrdinaryEvictor { sole, hand, hand_credit: 0, waits: 0, machine: PhantomData };
        Self { ordinary, mechanisms: EvictorState::default() }
    }

    /// Evicts one batch of pages, of any kind. `urgent` means that a thread is waiting for memory,
    /// and `clock` tells the time in nanoseconds. No lock may be held.
    pub fn evict(&mut self, urgent: bool, clock: fn() -> u64) -> Eviction {
        mechanisms::evict(&mut self.ordinary, &mut self.mechanisms, urgent, clock)
    }

    /// [`Evictor::evict`], for the entries of leaf tables alone.
    pub fn evict_mapped(&mut self, urgent: bool) -> Eviction {
        mechanisms::evict_mapped::<M>(&mut self.ordinary.sole, urgent)
    }

    /// [`Evictor::evict`], for the pages of objects alone.
    pub fn evict_from_objects(&mut self) -> Eviction {
        self.ordinary.evict_from_objects(usize::MAX)
    }

    /// Swaps out the start of `range`, for `MADV_PAGEOUT`: as much as lies in one mapping and under one
    /// leaf table. Returns the address to go on from. Pages stay if they are locked, if they are used
    /// meanwhile, if they are an object's and another table maps them, or if the device cannot take them. No lock may be held.
    pub fn page_out(&mut self, space: &Space<M>, range: VirtRange) -> VirtAddr {
        let layout = space.layout.read(range);
        let Some(leaf) = layout.tree.first_leaf(range) else { return range.end };
        let rest = range.intersection(leaf.table.span);
        let Some((part, mapping)) = layout.mappings.within(rest).next() else { return rest.end };
        let (table, mapping) = (leaf.table.clone(), mapping.clone());
        drop(layout);
        let sole = &mut self.ordinary.sole;
        _ = page_out_table(sole, &table, part);
        if let Some((object, first)) = mapping.object_page(part.start) {
            _ = object.page_out_now(sole, first..first.saturating_add(part.page_count() as u64));
        }
        part.end
    }
}
