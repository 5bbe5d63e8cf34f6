//! The performance counters: the cycle counter, and the first event counter for data TLB refills.

use core::arch::asm;

use pagoda_arm::machine::instructions::cpu_number;
use pagoda_hal::{Events, MAX_CPUS};
use spin::Once;

use super::cpu;

/// In PMCR_EL0: counting is on, and the cycle counter has 64 bits.
const COUNT: u64 = 1 | 1 << 6;
const CYCLE_COUNTER: u64 = 1 << 31;
const L1D_TLB_REFILL: u64 = 5;

/// How many counters run on each CPU.
static RUNNING: [Once<u8>; MAX_CPUS] = [const { Once::new() }; _];

/// Returns how many counters it has started.
#[cold]
fn start() -> u8 {
    if !cpu::has_performance_counters() {
        return 0;
    }
    let (control, events): (u64, u64);
    // SAFETY: the CPU has these registers, and no counter is left able to interrupt.
    unsafe {
        asm!("mrs {}, pmcr_el0", "mrs {}, pmceid0_el0", out(reg) control, out(reg) events);
        let counts_refills = control >> 11 & 0x1f > 0 && events >> L1D_TLB_REFILL & 1 != 0;
        if counts_refills {
            asm!("msr pmevtyper0_el0, {}", in(reg) L1D_TLB_REFILL);
        }
        asm!("msr pmintenclr_el1, {}", "msr pmccfiltr_el0, xzr", "msr pmcntenset_el0, {}",
            "msr pmcr_el0, {}", in(reg) u64::from(u32::MAX),
            in(reg) CYCLE_COUNTER | u64::from(counts_refills), in(reg) COUNT);
        1 + u8::from(counts_refills)
    }
}

pub fn read() -> Option<Events> {
    let running = Some(*RUNNING[cpu_number()].call_once(start)).filter(|&count| count > 0)?;
    let cycles;
    let mut refills = 0;
    // SAFETY: only reads counters that `start` has found.
    unsafe {
        asm!("isb", "mrs {}, pmccntr_el0", out(reg) cycles, options(nostack));
        if running > 1 {
            asm!("mrs {}, pmevcntr0_el0", out(reg) refills, options(nostack));
        }
    }
    Some(Events { cycles, tlb_misses: (running > 1).then_some(refills) })
}
