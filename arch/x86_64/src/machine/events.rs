//! The performance counters: the first counts cycles, and the second loads that walk the tables.

use core::arch::asm;

use pagoda_hal::{Events, MAX_CPUS};
use raw_cpuid::CpuId;
use spin::Once;
use x86_64::registers::model_specific::Msr;

use super::{features, per_cpu};

/// Enabled, in user mode and in the kernel.
const COUNT_ALWAYS: u64 = 1 << 22 | 0b11 << 16;

/// How many counters run on each CPU.
static RUNNING: [Once<u8>; MAX_CPUS] = [const { Once::new() }; _];

/// An event is a unit mask above an event number.
struct Unit {
    selectors: [u32; 2],
    cycles: u64,
    tlb_misses: Option<u64>,
    /// A register with one more enable bit for each counter.
    master: Option<u32>,
}

fn intel(cpuid: &CpuId<raw_cpuid::CpuIdReaderNative>) -> Option<Unit> {
    let leaf = cpuid.get_performance_monitoring_info()?;
    let is_usable = leaf.version_id() > 0 && leaf.number_of_counters() >= 2;
    let identity = cpuid.get_feature_info()?;
    // DTLB_LOAD_MISSES is not architectural, and hybrid CPUs have two numbers for it.
    let tlb_misses = match (identity.family_id(), identity.model_id()) {
        // Haswell and Broadwell: walks begun. Later CPUs count walks completed.
        (6, 0x3c | 0x3f | 0x45 | 0x46 | 0x3d | 0x47 | 0x4f | 0x56) => Some(0x0108),
        // Skylake and its refreshes; Ice, Tiger and Rocket Lake.
        (6, 0x4e | 0x5e | 0x55 | 0x8e | 0x9e | 0xa5 | 0xa6)
        | (6, 0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => Some(0x0e08),
        // Sapphire, Emerald and Granite Rapids.
        (6, 0x8f | 0xcf | 0xad | 0xae) => Some(0x0e12),
        _ => None,
    };
    let master = (leaf.version_id() >= 2).then_some(0x38f);
    is_usable.then_some(Unit { selectors: [0x186, 0x187], cycles: 0x3c, tlb_misses, master })
}

fn amd(cpuid: &CpuId<raw_cpuid::CpuIdReaderNative>) -> Option<Unit> {
    const ZEN: u8 = 0x17;
    let is_usable =
        cpuid.get_extended_processor_and_feature_identifiers()?.has_perf_cntr_extensions();
    // Misses of the first-level data TLB that miss the second too.
    let tlb_misses = (cpuid.get_feature_info()?.family_id() >= ZEN).then_some(0xf045);
    let selectors = [0xc001_0200, 0xc001_0202];
    is_usable.then_some(Unit { selectors, cycles: 0x76, tlb_misses, master: None })
}

/// Returns how many counters it has started.
#[cold]
fn start() -> u8 {
    let cpuid = CpuId::new();
    let Some(unit) = (if features::is_intel() { intel(&cpuid) } else { amd(&cpuid) }) else {
        return 0;
    };
    let events = [unit.cycles].into_iter().chain(unit.tlb_misses);
    // SAFETY: CPUID has reported these registers, and no counter is set to interrupt.
    unsafe {
        for (selector, event) in unit.selectors.into_iter().zip(events.clone()) {
            Msr::new(selector).write(event | COUNT_ALWAYS);
        }
        unit.master.into_iter().for_each(|master| Msr::new(master).write(0b11));
    }
    // An emulator or a hypervisor may offer counters that do not count.
    let first = counter(0);
    if (0..100).any(|_| counter(0) != first) { events.count() as u8 } else { 0 }
}

/// Only for a CPU on which [`start`] has found a unit.
fn counter(index: u32) -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: only reads, and every unit has two counters.
    unsafe {
        asm!("lfence", "rdpmc", in("ecx") index, out("rax") low, out("rdx") high,
            options(nostack, preserves_flags));
    }
    high << 32 | low
}

pub fn read() -> Option<Events> {
    let running = *RUNNING[per_cpu::number()].call_once(start);
    (running > 0)
        .then(|| Events { cycles: counter(0), tlb_misses: (running > 1).then(|| counter(1)) })
}
