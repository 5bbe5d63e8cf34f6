//! Tracing. Each CPU keeps its latest events in a ring, and counts those that it overwrites.
//!
//! While tracing is off, an event costs a load and a branch. While it is on, recording allocates
//! nothing and takes one raw lock, under which no other is taken. So an event may be recorded
//! anywhere, whatever locks are held.

use alloc::boxed::Box;
use alloc::collections::{TryReserveError, VecDeque};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_abi::trace::{Event, Record};
use pagoda_hal::Mmu;

use crate::per_cpu::{CachePadded, PerCpu};
use crate::sync::RawLock;
use crate::{Platform, boxed_slice};

/// Whether events are being recorded. A field of [`Tracer`] would take more instructions to reach.
static ON: AtomicBool = AtomicBool::new(false);

/// True from [`Tracer::start`] until the first record is taken out.
#[inline(always)]
pub fn is_tracing() -> bool {
    ON.load(Relaxed)
}

/// Records an event of the address space with the ID `space`, or of the machine if that is 0. The
/// closure runs only while tracing is on.
#[inline(always)]
pub fn trace<P: Platform>(space: u64, event: impl FnOnce() -> Event) {
    if is_tracing() {
        record::<P>(space, event());
    }
}

#[cold]
#[inline(never)]
fn record<P: Platform>(space: u64, event: Event) {
    let (Some(started), cpu) = (P::base().tracer.started.get(), P::Mmu::cpu()) else { return };
    let mut ring = started.rings[cpu].lock();
    if ring.records.len() == started.ring_size {
        ring.records.pop_front();
        ring.dropped += 1;
        P::count(Counter::TraceDropped, 1);
    }
    ring.records.push_back(Record::new((started.clock)(), cpu, space, event));
}

struct Ring {
    records: VecDeque<Record>,
    /// How many of the oldest records have been overwritten.
    dropped: u64,
}

struct Rings<P: Platform> {
    rings: Box<[PerCpu<P, Ring>]>,
    ring_size: usize,
    clock: fn() -> u64,
}

/// The machine's trace. It takes no memory until it is started.
pub struct Tracer<P: Platform> {
    cpu_count: usize,
    started: spin::Once<Rings<P>>,
}

impl<P: Platform> Tracer<P> {
    /// Returns a tracer that is off.
    pub(crate) fn new(cpu_count: usize) -> Self {
        Self { cpu_count, started: spin::Once::new() }
    }

    /// Allocates a ring of `ring_size` events for each CPU, and turns tracing on. `clock` gives
    /// each event its time.
    pub fn start(&self, ring_size: usize, clock: fn() -> u64) -> Result<(), TryReserveError> {
        let rings = boxed_slice(self.cpu_count, || {
            let mut records = VecDeque::new();
            records.try_reserve_exact(ring_size)?;
            Ok::<_, TryReserveError>(CachePadded(RawLock::new(Ring { records, dropped: 0 })))
        })?;
        self.started.call_once(|| Rings { rings, ring_size, clock });
        ON.store(true, Relaxed);
        Ok(())
    }

    /// Turns tracing off, and takes out the next record. Each CPU's come in turn, oldest first,
    /// after one that says how many were overwritten if any were.
    pub fn take_record(&self) -> Option<Record> {
        ON.store(false, Relaxed);
        self.started.get()?.rings.iter().enumerate().find_map(|(cpu, ring)| {
            let mut ring = ring.lock();
            match core::mem::take(&mut ring.dropped) {
                0 => ring.records.pop_front(),
                events => Some(Record::new(0, cpu, 0, Event::Dropped { events })),
            }
        })
    }
}
