//! Counts TLB instructions and domain faults. Each CPU adds to its own copy.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::MAX_CPUS;

use super::instructions::cpu_number;
use super::smp;

#[derive(Clone, Copy)]
pub enum Counter {
    LocalPage,
    BroadcastPage,
    LocalAsid,
    BroadcastAsid,
    LocalAll,
    BroadcastAll,
    AsidWrites,
    /// This and the rest are ARMv7's alone.
    DacrWrites,
    DomainFaults,
    FetchDomainFaults,
    DataDomainFaults,
    CopyDomainFaults,
}

const NAMES: [&str; 12] = [
    "arm_tlbi_page",
    "arm_tlbi_page_broadcast",
    "arm_tlbi_asid",
    "arm_tlbi_asid_broadcast",
    "arm_tlbi_all",
    "arm_tlbi_all_broadcast",
    "arm_asid_writes",
    "arm_dacr_writes",
    "arm_domain_faults",
    "arm_domain_faults_fetch",
    "arm_domain_faults_data",
    "arm_domain_faults_copy",
];
const COUNT: usize =
    if cfg!(target_arch = "arm") { NAMES.len() } else { Counter::DacrWrites as usize };

#[repr(align(128))]
struct Row([AtomicU64; COUNT]);

static ROWS: [Row; MAX_CPUS] = [const { Row([const { AtomicU64::new(0) }; _]) }; _];

impl Counter {
    #[inline]
    pub fn increment(self) {
        let counter = &ROWS[cpu_number() % MAX_CPUS].0[self as usize];
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }
}

pub fn visit_totals(visit: &mut dyn FnMut(&'static str, u64)) {
    let rows = &ROWS[..smp::cpu_count()];
    for (index, name) in NAMES[..COUNT].iter().enumerate() {
        visit(name, rows.iter().map(|row| row.0[index].load(Relaxed)).sum());
    }
}
