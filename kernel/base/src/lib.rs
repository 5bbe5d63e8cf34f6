//! What every part of the kernel stands on: locks, per-CPU data, settings, counters and tracing.
//!
//! Nothing here knows about pages or threads. What it needs from the layers above, such as a way to
//! answer a TLB shootdown while it waits, comes through the [`Platform`] trait. The real kernel
//! implements that trait, and so does the model that tests the memory system on the host.
#![no_std]
#![warn(missing_docs)]

extern crate alloc;

mod counters;
pub mod per_cpu;
pub mod preemption;
mod settings;
pub mod sync;
pub mod trace;

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use alloc::vec::Vec;

use pagoda_abi::counters::Counter;
use pagoda_hal::Mmu;

pub use counters::{Counters, Gauge};
pub use settings::Settings;
use trace::Tracer;

/// A machine, as far as this crate needs to know it. A type that implements this is only a name:
/// its state is in statics, so no call needs a pointer to it.
pub trait Platform: Sized + Send + Sync + 'static {
    /// The CPU's number, its busy-wait instruction and its TLB operations.
    type Mmu: Mmu;

    /// How many page-table entries a long call works through between two calls of
    /// [`Platform::preempt`].
    const PREEMPTION_INTERVAL: usize = 2048;

    /// The machine's one [`Base`].
    fn base() -> &'static Base<Self>;

    /// Does what other CPUs have asked of this one's TLB. Interrupts are masked in the kernel, so
    /// every busy wait calls this instead.
    fn serve_shootdowns();

    /// Serves the timer if it is due, and runs other threads if the caller's time is up. The caller
    /// may hold an address space's lock, but no other spin lock.
    fn preempt() {}

    /// Runs the other threads that wait for this CPU. The caller holds no spin lock.
    fn yield_now() {}

    /// The current settings.
    #[inline(always)]
    fn settings() -> &'static Settings {
        &Self::base().settings
    }

    /// Adds `events` to one of the machine's counters.
    #[inline(always)]
    fn count(counter: Counter, events: u64) {
        Self::base().counters.add(counter, events);
    }
}

/// A machine's settings, counters and trace.
pub struct Base<P: Platform> {
    /// What the kernel command line and `/proc/sys/vm` have chosen.
    pub settings: Settings,
    /// What `/proc/vmstat` shows.
    pub counters: Counters<P>,
    /// The latest events, if tracing is on.
    pub tracer: Tracer<P>,
    reader_slots: sync::ReaderSlots,
}

impl<P: Platform> Base<P> {
    /// Starts with every counter at zero, and tracing off. The heap must be working.
    pub fn new(cpu_count: usize, settings: Settings) -> Result<Self, TryReserveError> {
        Ok(Self {
            settings,
            counters: Counters::new(cpu_count)?,
            tracer: Tracer::new(cpu_count),
            reader_slots: sync::ReaderSlots::new(cpu_count)?,
        })
    }
}

/// Builds a slice of `len` elements on the heap. Unlike `collect`, it returns an error if there is
/// no memory for it.
pub fn boxed_slice<T, E: From<TryReserveError>>(
    len: usize,
    mut element: impl FnMut() -> Result<T, E>,
) -> Result<Box<[T]>, E> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len)?;
    for _ in 0..len {
        elements.push(element()?);
    }
    Ok(elements.into_boxed_slice())
}
