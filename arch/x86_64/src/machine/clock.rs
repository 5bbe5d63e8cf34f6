//! Time: the time-stamp counter tells it, and the local APIC's timer wakes for it.

use core::arch::asm;

use pagoda_hal::UserCounter;
use pagoda_support::rate::{NANOS_PER_SECOND, rate, scale};
use pagoda_support::{SetAtBoot, deadline};
use raw_cpuid::CpuId;
use x86_64::instructions::port::Port;

use super::power::cannot_start;
use super::{apic, tsc_sync};

const PM_TIMER_HZ: u64 = 3_579_545;
const PM_TIMER_MASK: u32 = (1 << 24) - 1;
/// 4 ms. One tick of error is then 0.007%.
const CALIBRATION_TICKS: u32 = (PM_TIMER_HZ / 250) as u32;

struct Clock {
    boot_cycles: u64,
    nanos_per_cycle: u64,
    timer_ticks_per_nano: u64,
}

static CLOCK: SetAtBoot<Clock> =
    SetAtBoot::new(Clock { boot_cycles: 0, nanos_per_cycle: 0, timer_ticks_per_nano: 0 });

#[inline]
pub fn cycles() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: only reads. The fence keeps it from running ahead of a load that it should follow.
    unsafe {
        asm!("lfence", "rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags));
    }
    high << 32 | low
}

#[inline]
pub fn now() -> u64 {
    scale(cycles().saturating_sub(CLOCK.boot_cycles), CLOCK.nanos_per_cycle) as u64
}

/// `None` if the roll call found the CPUs' counters out of step.
pub fn user_counter() -> Option<UserCounter> {
    let counter =
        UserCounter { boot_ticks: CLOCK.boot_cycles, nanos_per_tick: CLOCK.nanos_per_cycle };
    tsc_sync::skew_warning().is_none().then_some(counter)
}

#[inline]
pub fn set_timer(deadline: Option<u64>) {
    apic::start_timer(deadline::limit(deadline).map_or(0, |deadline| {
        let ticks = scale(deadline.saturating_sub(now()), CLOCK.timer_ticks_per_nano);
        (ticks + 1).min(u32::MAX.into()) as u32
    }));
}

/// Keeps the `deadline` setting's interrupt coming, even if the kernel asks for no other.
#[inline]
pub fn on_interrupt() {
    if deadline::is_set() {
        deadline::check(now);
        set_timer(None);
    }
}

/// Spins until `done`, or until `nanos` have passed, and says which.
pub fn spin_until(nanos: u64, done: impl Fn() -> bool) -> bool {
    let deadline = now() + nanos;
    while !done() {
        if now() >= deadline {
            return false;
        }
        core::hint::spin_loop();
    }
    true
}

/// A counter's value and the cycle at which it was read. The quickest of several reads is kept, so
/// that firmware or a host that takes the CPU away does not skew it.
fn sample(read: impl Fn() -> u32) -> (u32, u64) {
    let timed = |_| {
        let (before, value, after) = (cycles(), read(), cycles());
        (after - before, value, before.midpoint(after))
    };
    let (_, value, cycle) = (0..8).map(timed).min().unwrap_or_default();
    (value, cycle)
}

/// `None` if the timer does not tick.
fn measure_against_pm_timer(port: u16) -> Option<u64> {
    // SAFETY: the FADT names this port, and reading it changes nothing.
    let read = || unsafe { Port::<u32>::new(port).read() };
    let (first, first_cycle) = sample(read);
    let ticks_to = |value: u32| value.wrapping_sub(first) & PM_TIMER_MASK;
    (0..1 << 20).find(|_| {
        // Reading a port is slow under an emulator that counts instructions, so read it seldom.
        (0..2000).for_each(|round| _ = core::hint::black_box(round));
        ticks_to(read()) >= CALIBRATION_TICKS
    })?;
    let (last, last_cycle) = sample(read);
    let nanos = u64::from(ticks_to(last)) * NANOS_PER_SECOND / PM_TIMER_HZ;
    Some(rate(nanos, last_cycle - first_cycle))
}

fn rate_from_cpuid() -> Option<u64> {
    let cpuid = CpuId::new();
    // Some CPUs leave out the crystal's rate. The counter then runs at their base frequency.
    let base = || Some(cpuid.get_processor_frequency_info()?.processor_base_frequency());
    let exact = cpuid.get_tsc_info().and_then(|leaf| leaf.tsc_frequency());
    let hertz = exact.or_else(|| Some(u64::from(base()?) * 1_000_000)).filter(|&it| it > 0)?;
    // Give the APIC's timer a millisecond to be measured over.
    let end = cycles() + hertz / 1000;
    while cycles() < end {
        core::hint::spin_loop();
    }
    Some(rate(NANOS_PER_SECOND, hertz))
}

/// # Safety
/// No other CPU has started.
pub unsafe fn calibrate(pm_timer: Option<u16>) {
    apic::start_timer(u32::MAX);
    let (first, boot_cycles) = sample(apic::timer_remaining);
    let Some(nanos_per_cycle) =
        pm_timer.and_then(measure_against_pm_timer).or_else(rate_from_cpuid)
    else {
        cannot_start("neither an ACPI timer nor CPUID gives the clock's rate");
    };
    let (last, last_cycle) = sample(apic::timer_remaining);
    apic::start_timer(0);
    let nanos = scale(last_cycle - boot_cycles, nanos_per_cycle) as u64;
    let timer_ticks_per_nano = rate(first.saturating_sub(last).into(), nanos);
    // SAFETY: the caller's promise.
    unsafe { CLOCK.set(Clock { boot_cycles, nanos_per_cycle, timer_ticks_per_nano }) };
    set_timer(None);
}
