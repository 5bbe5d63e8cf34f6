//! Load averages: how many threads have been able to run, over about 1, 5 and 15 minutes.
//!
//! At each of its samples, a busy CPU adds its threads to a sum of its own. Every five seconds the
//! sums are folded into the averages. An idle machine takes no samples, so whoever comes next, to
//! sample or to read, first folds in the intervals that have ended.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::MAX_CPUS;

use crate::machine::cpu_count;
use crate::sync::Lock;
use crate::time::{self, SECOND};

/// A load of one thread, in the fixed-point form that `sysinfo` uses.
pub const ONE: u64 = 1 << 16;

/// How often the sums are folded into the averages.
const INTERVAL: u64 = 5 * SECOND;
/// The share of each average that survives an interval: `exp(-5 s / the average's span)`.
const DECAY: [u64; 3] = [60_296, 64_453, 65_173];

/// One CPU's load in this interval: runnable threads, times the nanoseconds for which they were.
#[repr(align(64))]
struct Sum(AtomicU64);

static SUMS: [Sum; MAX_CPUS] = [const { Sum(AtomicU64::new(0)) }; MAX_CPUS];
static AVERAGES: Lock<[u64; 3]> = Lock::new([0; 3]);
/// When the present interval ends. It changes only under the lock of [`AVERAGES`].
static INTERVAL_END: AtomicU64 = AtomicU64::new(INTERVAL);

/// Records that `threads` could run on `cpu` for the `nanoseconds` up to `now`.
pub(crate) fn sample(cpu: usize, threads: usize, nanoseconds: u64, now: u64) {
    SUMS[cpu].0.fetch_add(threads as u64 * nanoseconds, Relaxed);
    if now >= INTERVAL_END.load(Relaxed) {
        averages();
    }
}

/// Returns the averages over 1, 5 and 15 minutes, in units of 1/[`ONE`], after folding in any
/// intervals that have ended.
pub fn averages() -> [u64; 3] {
    let mut averages = AVERAGES.lock();
    let Some(late) = time::now().checked_sub(INTERVAL_END.load(Relaxed)) else { return *averages };
    let intervals = late / INTERVAL + 1;
    INTERVAL_END.fetch_add(intervals * INTERVAL, Relaxed);
    let sum: u64 = SUMS[..cpu_count()].iter().map(|sum| sum.0.swap(0, Relaxed)).sum();
    let load = sum / (INTERVAL / ONE);
    for (average, decay) in averages.iter_mut().zip(DECAY) {
        *average = (*average * decay + load * (ONE - decay)) / ONE;
        // The machine was idle in any further intervals: a sample
        // there would have folded in the first.
        for _ in 1..intervals {
            *average = *average * decay / ONE;
            if *average == 0 {
                break;
            }
        }
    }
    *averages
}
