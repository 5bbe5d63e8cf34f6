//! Starts and stops the other CPUs.
//!
//! No interrupt reaches a CPU in the kernel, so one that is told to stop does so at its next
//! interrupt or in its next busy wait. Kernel code always comes to one or the other.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use pagoda_hal::{Ipi, MAX_CPUS, PhysAddr, Stopped};
use pagoda_support::options::OPTIONS;
use pagoda_support::topology::Topology;
use pagoda_support::{SetAtBoot, deadline};

use super::instructions::{self, cpu_number, dsb_ish};
use super::power::{self, cannot_start};
use super::{clock, interrupts};

/// Generous, since an emulator's CPUs may be waiting for a busy host.
const START_NANOS: u64 = 30_000_000_000;
const STOP_NANOS: u64 = 2_000_000_000;

/// By CPU number.
pub(super) static AFFINITIES: SetAtBoot<&[u64]> = SetAtBoot::new(&[]);
static ENTRY: SetAtBoot<Option<fn() -> !>> = SetAtBoot::new(None);
static STARTED: AtomicUsize = AtomicUsize::new(1);
/// The CPU that has told the others to stop.
static STOPPER: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = usize::MAX;
/// The frame record of each CPU that has stopped.
static STOPPED_AT: [AtomicPtr<[usize; 2]>; MAX_CPUS] = [const { AtomicPtr::new(null_mut()) }; _];

/// Chooses and numbers the CPUs, with the calling one first.
///
/// # Safety
/// No other CPU has started.
pub(super) unsafe fn init(topology: &'static mut Topology) -> &'static Topology {
    if !topology.choose(instructions::affinity(), OPTIONS.max_cpus, OPTIONS.smt) {
        cannot_start("firmware does not list the running CPU");
    }
    // SAFETY: the caller's promise.
    unsafe { AFFINITIES.set(&topology.ids) };
    topology
}

pub fn cpu_count() -> usize {
    AFFINITIES.len()
}

/// Each CPU starts at `code` with its MMU off and its number in the first argument register. The
/// port gives it tables, vectors and a stack, and calls [`begin`].
///
/// # Safety
/// Called once, and `code` does as above.
pub unsafe fn start_cpus(code: PhysAddr, entry: fn() -> !) {
    // SAFETY: no other CPU has started.
    unsafe { ENTRY.set(Some(entry)) };
    dsb_ish();
    for (cpu, &affinity) in AFFINITIES.iter().enumerate().skip(1) {
        if let Err(error) = power::cpu_on(affinity, code, cpu) {
            cannot_start(format_args!("PSCI did not start CPU {cpu}: {error}"));
        }
    }
    let deadline = clock::now() + START_NANOS;
    while let waiting @ 1.. = cpu_count() - STARTED.load(Acquire) {
        if clock::now() > deadline {
            cannot_start(format_args!("{waiting} of {} CPUs did not start", cpu_count()));
        }
        relax();
    }
}

/// # Safety
/// `number` is what [`start_cpus`] passed to this CPU.
pub unsafe fn begin(number: usize) -> ! {
    instructions::set_cpu_number(number);
    interrupts::init_cpu();
    STARTED.fetch_add(1, Release);
    ENTRY.expect("a CPU starts only when asked")()
}

/// Waits for them to stop, but not for ever.
pub fn stop_other_cpus() {
    // Of two CPUs that stop each other, the first must live to report.
    _ = STOPPER.compare_exchange(NOBODY, cpu_number(), Relaxed, Relaxed);
    if STARTED.load(Acquire) > 1 {
        let others = (0..cpu_count()).filter(|&cpu| cpu != cpu_number());
        others.clone().for_each(|cpu| interrupts::send(cpu, Ipi::Reschedule));
        let limit = clock::now() + STOP_NANOS;
        while others.clone().any(|cpu| stopped_at(cpu).is_none()) && clock::now() < limit {
            instructions::yield_cpu();
        }
    }
}

/// It was at its call of `stop`.
pub fn stopped_at(cpu: usize) -> Option<Stopped> {
    const CALL_BYTES: usize = 4;
    // SAFETY: it is null, or the frame record of a function that never returns.
    let &[frame, return_address] = unsafe { STOPPED_AT[cpu].load(Acquire).as_ref() }?;
    Some(Stopped { pc: return_address.wrapping_sub(CALL_BYTES), frame })
}

/// One round of a busy wait.
#[inline]
pub fn relax() {
    stop_if_told();
    deadline::check(clock::now);
    instructions::yield_cpu();
}

#[inline]
pub(super) fn stop_if_told() {
    let stopper = STOPPER.load(Relaxed);
    if stopper != NOBODY && stopper != cpu_number() {
        stop();
    }
}

#[inline(never)]
fn stop() -> ! {
    STOPPED_AT[cpu_number()].store(instructions::frame_pointer() as _, Release);
    park()
}

pub(super) fn park() -> ! {
    loop {
        instructions::wfi();
    }
}
