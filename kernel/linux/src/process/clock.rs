//! The clocks that programs can name, and how to wait for one to reach a given time.

use alloc::sync::Weak;

use pagoda_core::Thread;
use pagoda_core::accounting::CpuTime;
use pagoda_core::machine::cpu_count;
use pagoda_core::time::{MILLISECOND, UPTIME_AT_BOOT, boot_time, now};

use super::Process;
use crate::time::uptime;

/// The least time between two looks at a CPU-time clock that somebody waits for.
const CPU_CLOCK_POLL: u64 = MILLISECOND;

/// A process's CPU time as last summed over its threads. All timers on its clock share the sum,
/// since they look in the timer's interrupt, and there may be hundreds of them and thousands of
/// threads.
#[derive(Default)]
pub struct PolledTime {
    time: CpuTime,
    good_until: u64,
}

impl PolledTime {
    /// A sum is kept for at least this many times as long as it took, which bounds its share of a
    /// CPU.
    const REUSE: u64 = 16;

    fn get(&mut self, process: &Process) -> CpuTime {
        let start = now();
        if start >= self.good_until {
            self.time = process.thread_usage().time;
            self.good_until = start + CPU_CLOCK_POLL.max(Self::REUSE * now().saturating_sub(start));
        }
        self.time
    }
}

/// A clock that a program can read, sleep on, or set a timer by.
#[derive(Clone)]
pub enum Clock {
    Monotonic,
    /// Nothing sets the time, so it differs from [`Clock::Monotonic`] by a constant.
    Realtime,
    /// The CPU time of all a process's threads.
    Process {
        process: Weak<Process>,
        user_only: bool,
    },
    Thread {
        thread: Weak<Thread>,
        user_only: bool,
    },
}

impl Clock {
    /// The clock's reading in nanoseconds. `None` once its process or thread has gone.
    #[inline]
    pub fn read(&self) -> Option<u64> {
        self.read_with(|process| process.thread_usage().time)
    }

    /// Like [`Self::read`], but a process's clock may be a little behind. That is for timers, which
    /// it can only make late.
    pub fn poll(&self) -> Option<u64> {
        self.read_with(|process| process.polled_time.lock().get(process))
    }

    #[inline]
    fn read_with(&self, time_of: impl FnOnce(&Process) -> CpuTime) -> Option<u64> {
        let (time, user_only) = match self {
            Self::Monotonic => return Some(uptime()),
            Self::Realtime => return Some(now() + boot_time()),
            Self::Process { process, user_only } => (time_of(&*process.upgrade()?), user_only),
            Self::Thread { thread, user_only } => (thread.upgrade()?.usage().time, user_only),
        };
        Some(if *user_only { time.user } else { time.total() })
    }

    /// When to look whether the clock has reached `time`, in nanoseconds since boot. For a CPU-time
    /// clock that is the soonest that it could, and the caller may have to wait again.
    pub fn deadline(&self, time: u64) -> u64 {
        let cpus = match self {
            Self::Monotonic => return time.saturating_sub(UPTIME_AT_BOOT),
            Self::Realtime => return time.saturating_sub(boot_time()),
            Self::Process { .. } => cpu_count() as u64,
            Self::Thread { .. } => 1,
        };
        match self.poll().map(|reading| time.saturating_sub(reading)) {
            None => u64::MAX,
            Some(0) => now(),
            Some(left) => now().saturating_add((left / cpus).max(CPU_CLOCK_POLL)),
        }
    }
}
