//! Each CPU's ring of records: the frames and tables of its lazy invalidations.
//!
//! A record's epoch ends when every CPU that runs its address space has acknowledged its version,
//! never because time has passed (L5). A CPU reaps its own ring at each tick. An idle CPU has no
//! tick, so it leaves its ring to the others.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_base::per_cpu::{AtomicCpuSet, CachePadded, PerCpu};
use pagoda_base::sync::{RawLock, fence};
use pagoda_hal::{CpuSet, Mmu, Pfn, VirtAddr};
use smallvec::SmallVec;

use crate::tlb::{Context, Released};
use crate::{Machine, Result, boxed_slice};

/// About the most that a busy CPU frees from one ring at a tick: 64 MiB, or some 2 ms of work. No
/// record is larger.
pub(super) const MAX_PAGES_PER_TICK: usize = 16 << 10;

/// What one lazy unmap left behind. Dropping it frees that.
struct Record<M: Machine> {
    context: Arc<Context<M>>,
    version: u64,
    pages: usize,
    released: Released<M>,
}

/// A record, for `/proc`.
#[derive(Clone, Debug)]
pub struct EpochFacts {
    /// The version that every CPU must sweep to.
    pub version: u64,
    /// The first address that went stale, if the address space's log can still tell.
    pub address: Option<VirtAddr>,
    /// How many frames it holds, tables included.
    pub pages: usize,
    /// The first few of those.
    pub first_frames: SmallVec<[Pfn; FRAMES_NAMED]>,
    /// The CPUs that the epoch is waiting for.
    pub lagging: CpuSet,
}

const FRAMES_NAMED: usize = 4;

struct Ring<M: Machine> {
    records: VecDeque<Record<M>>,
    pages: usize,
    peak_pages: usize,
}

/// Every CPU's ring.
pub(in crate::mechanisms) struct Epochs<M: Machine> {
    rings: Box<[PerCpu<M, Ring<M>>]>,
    ring_size: usize,
    /// CPUs that went idle with records on their rings.
    unattended: AtomicCpuSet,
}

impl<M: Machine> Epochs<M> {
    /// Allocates the rings at their full size, so that adding a record never needs memory.
    pub fn new(cpu_count: usize) -> Result<Self> {
        let ring_size = M::settings().get(Setting::RingSize) as usize;
        let rings = boxed_slice(cpu_count, || {
            let mut records = VecDeque::new();
            records.try_reserve_exact(ring_size)?;
            Ok(CachePadded(RawLock::new(Ring { records, pages: 0, peak_pages: 0 })))
        })?;
        Ok(Self { rings, ring_size, unattended: AtomicCpuSet::new(cpu_count) })
    }

    /// Holds `released`, which is that many `pages`, until the epoch of `version` has ended.
    pub(super) fn record(
        &self,
        context: Arc<Context<M>>,
        version: u64,
        released: Released<M>,
        pages: usize,
    ) {
        let cpu = M::Mmu::cpu();
        let mut ring = self.rings[cpu].lock();
        while ring.records.len() == self.ring_size {
            drop(ring);
            self.end_oldest_epoch(cpu, Counter::IpiRingFull);
            ring = self.rings[cpu].lock();
        }
        context.trace(|| Event::Defer { version, pages });
        ring.records.push_back(Record { context, version, pages, released });
        ring.pages += pages;
        ring.peak_pages = ring.peak_pages.max(ring.pages);
    }

    fn pop_settled(&self, cpu: usize) -> Option<Record<M>> {
        let mut ring = self.rings[cpu].lock();
        let record = ring.records.pop_front_if(|oldest| oldest.context.is_settled(oldest.version));
        ring.pages -= record.as_ref().map_or(0, |record| record.pages);
        record
    }

    /// Frees what has settled, until it has freed `budget` pages. Freeing takes leaf-table locks,
    /// so it happens outside the ring's.
    fn reap(&self, cpu: usize, mut budget: usize) {
        for record in core::iter::from_fn(|| self.pop_settled(cpu)).take(self.ring_size) {
            record
                .context
                .trace(|| Event::Reclaim { version: record.version, pages: record.pages });
            budget = budget.saturating_sub(record.pages);
            if budget == 0 {
                break;
            }
        }
    }

    fn end_oldest_epoch(&self, cpu: usize, cause: Counter) {
        // The record stays on the ring, where another CPU's drain can see that it is pending.
        let oldest =
            self.rings[cpu].lock().records.front().map(|it| (it.context.clone(), it.version));
        if let Some((context, version)) = oldest {
            context.settle(version, cause);
            self.reap(cpu, MAX_PAGES_PER_TICK);
        }
    }

    /// Ends every epoch that has begun, with interrupts.
    pub fn drain(&self, cause: Counter) {
        for (cpu, ring) in self.rings.iter().enumerate() {
            let pending = ring.lock().records.len();
            (0..pending).for_each(|_| self.end_oldest_epoch(cpu, cause));
        }
    }

    /// Visits the frames that records hold. Those under a whole table are left out, since finding
    /// them would take the table's lock.
    pub fn for_each_frame(&self, mut visit: impl FnMut(Pfn)) {
        for ring in &self.rings {
            ring.lock().records.iter().flat_map(|it| it.released.frames()).for_each(&mut visit);
        }
    }

    /// Describes the records of `context` that are on `cpu`'s ring now, and are still there when
    /// their turn comes. The ring is locked for one record at a time.
    pub fn pending(&self, context: &Context<M>, cpu: usize) -> impl Iterator<Item = EpochFacts> {
        let (mut shown, last) = (0, context.version());
        core::iter::from_fn(move || {
            M::vm().sweep();
            let ring = self.rings.get(cpu)?.lock();
            let mut own = ring.records.iter().filter(|it| it.context.id == context.id);
            let record = own.find(|it| it.version > shown).filter(|it| it.version <= last)?;
            shown = record.version;
            Some(EpochFacts {
                version: record.version,
                address: context.first_address_of(record.version),
                pages: record.pages,
                first_frames: record.released.frames().take(FRAMES_NAMED).collect(),
                lagging: context.lagging(record.version).collect(),
            })
        })
    }

    /// Returns how many frames the records hold, and the sum of the most that each ring has held.
    pub fn pages_now_and_at_peak(&self) -> (usize, usize) {
        let rings = self.rings.iter().map(|ring| ring.lock());
        rings.fold((0, 0), |(now, peak), ring| (now + ring.pages, peak + ring.peak_pages))
    }

    /// Frees what has settled, on this CPU's ring and on those of idle CPUs. The CPU has just swept.
    pub fn tick(&self) {
        let (this_cpu, is_idle) = (M::Mmu::cpu(), M::vm().tlbs.is_idle());
        if is_idle && !self.rings[this_cpu].lock().records.is_empty() {
            self.unattended.insert(this_cpu);
        }
        // Either the last CPU to acknowledge sees the ring unattended, or its owner sees it settled.
        fence(SeqCst);
        // A CPU that is going to sleep has no next tick to leave anything to.
        let budget = if is_idle { usize::MAX } else { MAX_PAGES_PER_TICK };
        self.reap(this_cpu, budget);
        for cpu in self.unattended.iter() {
            self.reap(cpu, budget);
            let ring = self.rings[cpu].lock();
            if ring.records.is_empty() {
                self.unattended.remove(cpu);
            }
        }
    }
}
