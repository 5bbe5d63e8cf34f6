//! An address space's counters and sizes.
//!
//! Every fault adds to several of them. While one thread runs the address space they are one row of
//! cells. Once it has threads, each CPU gets a row of its own, so that their faults share no cache
//! line, and a reader sums the rows.
//!
//! The peak of a size is not compared at every fault: as in Linux, it is noted just before the size
//! may fall. That must not read every row either. So a CPU moves its share of a size to the common row
//! whenever the share passes [`BATCH`], and the peak is noted from the common row and its own. With
//! threads, a peak can therefore be wrong by that much for each other CPU. The size itself is exact.

use alloc::boxed::Box;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

use pagoda_abi::counters::Counter;
use pagoda_base::per_cpu::CachePadded;
use pagoda_hal::Mmu;

use crate::{Machine, boxed_slice};

/// The most pages of a size that a CPU keeps in its own row.
const BATCH: usize = 64;

/// Something that is counted in pages, and goes up and down.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    /// The pages that the tables map, the zero page aside. A table that has been unlinked counts until
    /// its flush is complete, since its frames are not free until then.
    Resident,
    /// The pages that the mappings span.
    Mapped,
}

struct Row {
    sizes: [AtomicIsize; 2],
    counters: [AtomicU64; Counter::COUNT],
}

impl Row {
    const fn zeros() -> Self {
        Self {
            sizes: [const { AtomicIsize::new(0) }; _],
            counters: [const { AtomicU64::new(0) }; _],
        }
    }
}

/// Each row is a block of its own, since a machine that is short of memory may have no large one.
type Rows = Box<[Box<CachePadded<Row>>]>;

/// One address space's counters and sizes.
pub(crate) struct Statistics<M> {
    common: Row,
    /// Only its own CPU writes a row, so it needs no atomic read-modify-write.
    per_cpu: spin::Once<Rows>,
    peaks: [AtomicUsize; 2],
    machine: PhantomData<M>,
}

impl<M: Machine> Statistics<M> {
    /// Starts with everything at zero.
    #[inline]
    pub const fn new() -> Self {
        let peaks = [const { AtomicUsize::new(0) }; _];
        Self { common: Row::zeros(), per_cpu: spin::Once::new(), peaks, machine: PhantomData }
    }

    /// Gives each CPU a row, unless they have them. If memory is short, they go on sharing one.
    pub fn spread_over_cpus(&self) {
        if self.per_cpu.is_completed() {
            return;
        }
        let row = || M::frames().headroom().map(|()| Box::new(CachePadded(Row::zeros())));
        if let Ok(rows) = boxed_slice(M::vm().tlbs.cpu_count(), row) {
            self.per_cpu.call_once(|| rows);
        }
    }

    #[inline(always)]
    fn own_row(&self) -> Option<&Row> {
        self.per_cpu.get().map(|rows| &rows[M::Mmu::cpu()].0)
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.per_cpu.get().into_iter().flatten().map(|row| &row.0).chain([&self.common])
    }

    /// Adds `events` to a counter.
    #[inline(always)]
    pub fn count(&self, counter: Counter, events: u64) {
        match self.own_row().map(|row| &row.counters[counter as usize]) {
            Some(cell) => cell.store(cell.load(Relaxed) + events, Relaxed),
            None => _ = self.common.counters[counter as usize].fetch_add(events, Relaxed),
        }
    }

    /// Returns a counter's total.
    pub fn counter(&self, counter: Counter) -> u64 {
        self.rows().map(|row| row.counters[counter as usize].load(Relaxed)).sum()
    }

    /// Adds `pages` to a size. It is negative if they have gone.
    #[inline(always)]
    pub fn adjust(&self, size: Size, mut pages: isize) {
        if let Some(cell) = self.own_row().map(|row| &row.sizes[size as usize]) {
            pages += cell.load(Relaxed);
            if pages.unsigned_abs() <= BATCH {
                return cell.store(pages, Relaxed);
            }
            cell.store(0, Relaxed);
        }
        self.common.sizes[size as usize].fetch_add(pages, Relaxed);
    }

    /// Returns a size. While other CPUs change it, the sum is not of one instant.
    pub fn size(&self, size: Size) -> usize {
        self.rows().map(|row| row.sizes[size as usize].load(Relaxed)).sum::<isize>().max(0) as usize
    }

    /// Returns a size without reading other CPUs' rows.
    #[inline]
    pub fn estimate(&self, size: Size) -> usize {
        let share = |row: &Row| row.sizes[size as usize].load(Relaxed);
        (share(&self.common) + self.own_row().map_or(0, share)).max(0) as usize
    }

    /// Remembers a size if it is the largest so far. Call it before pages are taken away.
    #[inline]
    pub fn note_peak(&self, size: Size) {
        let (pages, peak) = (self.estimate(size), &self.peaks[size as usize]);
        if pages > peak.load(Relaxed) {
            peak.fetch_max(pages, Relaxed);
        }
    }

    /// Forgets every value of a size before the present one.
    pub fn reset_peak(&self, size: Size) {
        self.peaks[size as usize].store(0, Relaxed);
    }

    /// The most that a size has been. No later call returns less, unless the peak is reset.
    pub fn peak(&self, size: Size) -> usize {
        let pages = self.size(size);
        self.peaks[size as usize].fetch_max(pages, Relaxed).max(pages)
    }
}
