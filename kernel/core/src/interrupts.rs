//! How many interrupts of each kind each CPU has taken.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_base::per_cpu::CachePadded;
use pagoda_hal::{Interrupt, Ipi, MAX_CPUS, Mmu};

use crate::Native;

const KINDS: usize = 6;

/// Each CPU writes only its own row, so counting needs no atomic read-modify-write.
static TAKEN: [CachePadded<[AtomicU64; KINDS]>; MAX_CPUS] =
    [const { CachePadded([const { AtomicU64::new(0) }; KINDS]) }; MAX_CPUS];

fn cell(cpu: usize, interrupt: Interrupt) -> &'static AtomicU64 {
    let kind = match interrupt {
        Interrupt::Timer => 0,
        Interrupt::Ipi(Ipi::Shootdown) => 1,
        Interrupt::Ipi(Ipi::Reschedule) => 2,
        Interrupt::Console => 3,
        Interrupt::Virtio => 4,
        Interrupt::Spurious => 5,
    };
    &TAKEN[cpu][kind]
}

/// Counts an interrupt that this CPU has just taken.
pub(crate) fn count(interrupt: Interrupt) {
    let cell = cell(Native::cpu(), interrupt);
    cell.store(cell.load(Relaxed) + 1, Relaxed);
}

/// Returns how many interrupts of this kind `cpu` has taken since boot.
pub fn taken(cpu: usize, interrupt: Interrupt) -> u64 {
    cell(cpu, interrupt).load(Relaxed)
}
