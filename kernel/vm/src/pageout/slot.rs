//! Slots on the swap device, and counted handles to them.
//!
//! A slot is referred to by swapped entries, and by any frame that is a clean copy of it.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use heapless::Vec;
use pagoda_hal::SwapSlot;

use super::{MAX_TRANSFER, attached};
use crate::{Machine, Result, boxed_slice};

/// The most slots that are used, which every table format can name: 64 GiB.
pub const MAX_SLOTS: usize = 1 << 24;

/// The count of references to each slot of the device. A slot with none is free.
pub(crate) struct Slots {
    references: Box<[AtomicU32]>,
    used: AtomicUsize,
    /// The slot after the last that was claimed. Going on from there keeps a program's pages in order.
    cursor: AtomicUsize,
}

impl Slots {
    /// Returns that many free slots.
    pub(super) fn new(count: usize) -> Result<Self> {
        let references = boxed_slice(count.min(MAX_SLOTS), || Ok(AtomicU32::new(0)))?;
        Ok(Self { references, used: AtomicUsize::new(0), cursor: AtomicUsize::new(0) })
    }

    /// How many slots there are.
    pub fn total(&self) -> usize {
        self.references.len()
    }

    /// How many of them are free.
    pub fn free(&self) -> usize {
        // A slot can be claimed again before its release has been counted.
        self.total().saturating_sub(self.used.load(Relaxed))
    }

    /// The first free slot from the cursor on, going round.
    fn next_free(&self) -> Option<usize> {
        let start = self.cursor.load(Relaxed);
        let mut round = (start..self.total()).chain(0..start).take_while(|_| self.free() > 0);
        round.find(|&index| self.references[index].load(Relaxed) == 0)
    }
}

/// A counted reference to one slot. The last to be dropped frees it.
pub(crate) struct Slot<M: Machine>(SwapSlot, PhantomData<M>);

impl<M: Machine> Slot<M> {
    /// Takes the next run of consecutive free slots: at least one, and at most `wanted`. Returns
    /// `None` if the device is full.
    pub(super) fn claim_run(wanted: usize) -> Option<Vec<Self, MAX_TRANSFER>> {
        let (slots, mut run) = (&attached::<M>().slots, Vec::new());
        // Another thread may claim the first slot before this one does.
        while run.is_empty() {
            let first = slots.next_free()?;
            run.extend((first..first + wanted).map_while(Self::claim));
            slots.cursor.store(first + run.len(), Relaxed);
        }
        Some(run)
    }

    /// Takes a slot if it exists and is free.
    fn claim(index: usize) -> Option<Self> {
        let slots = &attached::<M>().slots;
        slots.references.get(index)?.compare_exchange(0, 1, Acquire, Relaxed).ok()?;
        slots.used.fetch_add(1, Relaxed);
        Some(Self(SwapSlot(index as u32), PhantomData))
    }

    /// Its position on the device.
    pub fn number(&self) -> SwapSlot {
        self.0
    }

    /// Gives up the handle but keeps its reference, for an entry or a frame to hold.
    pub fn into_raw(self) -> SwapSlot {
        ManuallyDrop::new(self).0
    }

    /// Makes a handle of a reference that an entry or a frame held.
    ///
    /// # Safety
    /// Takes over a reference that came from [`Slot::into_raw`]. Taking one twice would free the
    /// slot while it is in use, and so give one process another's page.
    pub unsafe fn from_raw(number: SwapSlot) -> Self {
        Self(number, PhantomData)
    }

    /// Makes another reference to a slot that an entry or a frame holds.
    ///
    /// # Safety
    /// That holder keeps its own reference until this returns.
    pub unsafe fn clone_raw(number: SwapSlot) -> Self {
        Self::clone(&ManuallyDrop::new(Self(number, PhantomData)))
    }

    /// How many entries, frames and handles refer to it.
    pub fn references(&self) -> u32 {
        Self::count(self.0).load(Relaxed)
    }

    fn count(number: SwapSlot) -> &'static AtomicU32 {
        &attached::<M>().slots.references[number.0 as usize]
    }
}

impl<M: Machine> Clone for Slot<M> {
    fn clone(&self) -> Self {
        Self::count(self.0).fetch_add(1, Relaxed);
        Self(self.0, PhantomData)
    }
}

impl<M: Machine> Drop for Slot<M> {
    fn drop(&mut self) {
        if Self::count(self.0).fetch_sub(1, Release) == 1 {
            attached::<M>().slots.used.fetch_sub(1, Relaxed);
        }
    }
}
