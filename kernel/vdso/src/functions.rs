//! The library's functions, under the names and with the arguments that Linux's vDSO gives them.
//! Each returns 0 or its result, or else a negated error number.
//!
//! They run in user mode, on the caller's stack. As on Linux, a bad pointer is a fault there, where
//! the system call would return `EFAULT`.
#![allow(unsafe_code)]

use crate::Parameters;
use crate::port;

const SECOND: u64 = 1_000_000_000;
const MICROSECOND: u32 = 1_000;

const CLOCK_REALTIME: i32 = 0;
const CLOCK_MONOTONIC: i32 = 1;
const CLOCK_MONOTONIC_RAW: i32 = 4;
const CLOCK_REALTIME_COARSE: i32 = 5;
const CLOCK_MONOTONIC_COARSE: i32 = 6;
const CLOCK_BOOTTIME: i32 = 7;
const CLOCK_TAI: i32 = 11;

/// The name that C libraries look a function up by.
#[cfg(all(library, target_arch = "aarch64"))]
macro_rules! symbol {
    ($name:literal) => {
        concat!("__kernel_", $name)
    };
}
#[cfg(all(library, not(target_arch = "aarch64")))]
macro_rules! symbol {
    ($name:literal) => {
        concat!("__vdso_", $name)
    };
}

#[cfg_attr(library, unsafe(link_section = ".parameters"))]
static PARAMETERS: Parameters = Parameters {
    boot_ticks: 0,
    nanos_per_tick: 0,
    monotonic_at_boot: 0,
    realtime_at_boot: 0,
    shows_cpu: 0,
};

/// Reads one of the [`PARAMETERS`], which the compiler must not take to be zero.
#[inline]
fn load(parameter: &u64) -> u64 {
    // SAFETY: a reference can be read.
    unsafe { core::ptr::read_volatile(parameter) }
}

/// What `clock` read at boot, or `None` if the counter does not tell that clock's time.
#[inline]
fn at_boot(clock: i32) -> Option<u64> {
    match clock {
        _ if load(&PARAMETERS.nanos_per_tick) == 0 => None,
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => {
            Some(load(&PARAMETERS.realtime_at_boot))
        }
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
            Some(load(&PARAMETERS.monotonic_at_boot))
        }
        _ => None,
    }
}

/// Reads `clock` as seconds and nanoseconds, or returns `None` if only the kernel can.
#[inline(always)]
fn read(clock: i32) -> Option<(u64, u32)> {
    let at_boot = at_boot(clock)?;
    let ticks = port::counter().saturating_sub(load(&PARAMETERS.boot_ticks));
    let since_boot = (u128::from(ticks) * u128::from(load(&PARAMETERS.nanos_per_tick))) >> 32;
    let time = at_boot + since_boot as u64;
    let seconds = whole_seconds(time);
    Some((seconds, (time - seconds * SECOND) as u32))
}

/// `nanoseconds / SECOND`. On ARMv7 the compiler would call a slow routine for that, so this is the
/// multiplication that it uses on the 64-bit ports, which is exact for every value.
#[inline]
const fn whole_seconds(nanoseconds: u64) -> u64 {
    /// A second is 2⁹ times this odd number.
    const ODD_PART: u128 = SECOND as u128 >> 9;
    const RECIPROCAL: u128 = (1_u128 << 75).div_ceil(ODD_PART);
    (((nanoseconds >> 9) as u128 * RECIPROCAL) >> 75) as u64
}

const _: () = {
    const LAST: u64 = u64::MAX / SECOND;
    assert!(whole_seconds(SECOND - 1) == 0 && whole_seconds(SECOND) == 1);
    assert!(whole_seconds(LAST * SECOND - 1) == LAST - 1 && whole_seconds(u64::MAX) == LAST);
};

/// Stores the time of `clock` as a `timespec`.
#[cfg_attr(library, unsafe(export_name = symbol!("clock_gettime")))]
pub extern "C" fn clock_gettime(clock: i32, to: Option<&mut [isize; 2]>) -> isize {
    match (read(clock), to) {
        (Some((seconds, nanoseconds)), Some(to)) => *to = [seconds as isize, nanoseconds as isize],
        (_, to) => return ask_kernel(port::CLOCK_GETTIME, clock, to),
    }
    0
}

/// [`clock_gettime`] with 64-bit seconds.
#[cfg(target_arch = "arm")]
#[cfg_attr(library, unsafe(export_name = symbol!("clock_gettime64")))]
pub extern "C" fn clock_gettime64(clock: i32, to: Option<&mut [u64; 2]>) -> isize {
    match (read(clock), to) {
        (Some((seconds, nanoseconds)), Some(to)) => *to = [seconds, nanoseconds.into()],
        (_, to) => return ask_kernel(port::CLOCK_GETTIME64, clock, to),
    }
    0
}

/// Stores the resolution of `clock` as a `timespec`.
#[cfg_attr(library, unsafe(export_name = symbol!("clock_getres")))]
pub extern "C" fn clock_getres(clock: i32, to: Option<&mut [isize; 2]>) -> isize {
    match (at_boot(clock), to) {
        (Some(_), Some(to)) => *to = [0, 1],
        (_, to) => return ask_kernel(port::CLOCK_GETRES, clock, to),
    }
    0
}

/// Stores the date as a `timeval`. The time zone is obsolete, and is left to the kernel.
#[cfg_attr(library, unsafe(export_name = symbol!("gettimeofday")))]
pub extern "C" fn gettimeofday(to: Option<&mut [isize; 2]>, zone: Option<&mut [i32; 2]>) -> isize {
    match (read(CLOCK_REALTIME), to, zone) {
        (Some((seconds, nanoseconds)), Some(to), None) => {
            *to = [seconds as isize, (nanoseconds / MICROSECOND) as isize];
        }
        (_, to, zone) => return fill_from_kernel(port::GETTIMEOFDAY, to, zone),
    }
    0
}

/// Returns the seconds since 1970, and stores them too if asked.
#[cfg(target_arch = "x86_64")]
#[cfg_attr(library, unsafe(export_name = symbol!("time")))]
pub extern "C" fn time(to: Option<&mut isize>) -> isize {
    let Some((seconds, _)) = read(CLOCK_REALTIME) else {
        return fill_from_kernel(port::TIME, to, None::<&mut ()>);
    };
    if let Some(to) = to {
        *to = seconds as isize;
    }
    seconds as isize
}

/// Stores the number of the calling CPU. Only the kernel knows that CPU's node.
#[cfg(target_arch = "x86_64")]
#[cfg_attr(library, unsafe(export_name = symbol!("getcpu")))]
pub extern "C" fn getcpu(cpu: Option<&mut u32>, node: Option<&mut u32>) -> isize {
    match (load(&PARAMETERS.shows_cpu), cpu, node) {
        (1, Some(cpu), None) => *cpu = port::cpu(),
        (_, cpu, node) => return fill_from_kernel(port::GETCPU, cpu, node),
    }
    0
}

/// Makes system call `number`, which takes a clock and stores a `T`.
#[inline]
fn ask_kernel<T>(number: usize, clock: i32, to: Option<&mut T>) -> isize {
    // SAFETY: the call writes only to `to`.
    unsafe { port::call(number, clock as usize, address(to)) }
}

/// Makes system call `number`, which stores an `A` and a `B`.
#[inline]
fn fill_from_kernel<A, B>(number: usize, first: Option<&mut A>, second: Option<&mut B>) -> isize {
    // SAFETY: the call writes only to those two places.
    unsafe { port::call(number, address(first), address(second)) }
}

/// An optional result's place as an argument of a system call, which may write to it.
#[inline]
fn address<T>(place: Option<&mut T>) -> usize {
    place.map_or(0, |place| core::ptr::from_mut(place).expose_provenance())
}
