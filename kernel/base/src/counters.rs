//! The machine's event counters.
//!
//! Counting costs no atomic read-modify-write and shares no cache line: each CPU writes only its
//! own row of cells, and a reader sums the rows. A sum is therefore not a snapshot of one instant.

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use core::marker::PhantomData;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_hal::Mmu;

use crate::per_cpu::CachePadded;
use crate::{Platform, boxed_slice};

/// A number that goes up and down.
#[derive(Clone, Copy)]
pub enum Gauge {
    /// The pages that the page tables of all address spaces take.
    TablePages,
    /// The huge pages that are mapped as such.
    HugePages,
}

/// The gauges' cells come after the counters'.
const CELLS: usize = Counter::COUNT + 2;

/// Every [`Counter`] and every [`Gauge`].
pub struct Counters<P> {
    cpus: Box<[CachePadded<[AtomicU64; CELLS]>]>,
    platform: PhantomData<P>,
}

impl<P: Platform> Counters<P> {
    /// Allocates a row of zeros for each CPU.
    pub(crate) fn new(cpu_count: usize) -> Result<Self, TryReserveError> {
        let zeros = || Ok(CachePadded([const { AtomicU64::new(0) }; CELLS]));
        boxed_slice(cpu_count, zeros).map(|cpus| Self { cpus, platform: PhantomData })
    }

    #[inline]
    fn add_to_cell(&self, cell: usize, amount: u64) {
        let cell = &self.cpus[P::Mmu::cpu()][cell];
        cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    fn sum_of_cell(&self, cell: usize) -> u64 {
        self.cpus.iter().fold(0, |sum, cpu| sum.wrapping_add(cpu[cell].load(Relaxed)))
    }

    /// Adds `events` to a counter.
    #[inline]
    pub fn add(&self, counter: Counter, events: u64) {
        self.add_to_cell(counter as usize, events);
    }

    /// Returns a counter's total over all CPUs.
    pub fn get(&self, counter: Counter) -> u64 {
        self.sum_of_cell(counter as usize)
    }

    /// Raises a gauge by `amount`, or lowers it if that is negative.
    #[inline]
    pub fn adjust(&self, gauge: Gauge, amount: isize) {
        self.add_to_cell(Counter::COUNT + gauge as usize, amount as u64);
    }

    /// Returns a gauge's level.
    pub fn level(&self, gauge: Gauge) -> usize {
        // One CPU may free a table that another allocated, so a sum that reads the first CPU's row
        // after the free, and the second's before the allocation, is below zero.
        (self.sum_of_cell(Counter::COUNT + gauge as usize) as i64).max(0) as usize
    }
}
