//! The clocks that programs can name, and how to wait for one to reach a given time.

use alloc::sync::{Arc, Weak};

use linux_raw_sys::general::*;
use pagoda_core::Thread;
use pagoda_core::accounting::CpuTime;
use pagoda_core::machine::cpu_count;
use pagoda_core::time::{MILLISECOND, UPTIME_AT_BOOT, boot_time, now};

use crate::Task;
use crate::errno::{Errno, Result};
use crate::process::scheduling::find_thread;
use crate::process::{self, Process};

/// The least time between two looks at a CPU-time clock that somebody waits for.
const CPU_CLOCK_POLL: u64 = MILLISECOND;

/// The low bits of a negative ID that ask for user time alone, and that stand for no CPU clock.
const USER_TIME: i32 = 1;
const NOT_CPU_TIME: i32 = 3;

/// A process's CPU time as last summed over its threads. All timers on its clock share the sum, since
/// they look in the timer's interrupt, and there may be hundreds of them and thousands of threads.
#[derive(Default)]
pub struct PolledTime {
    time: CpuTime,
    good_until: u64,
}

impl PolledTime {
    /// A sum is kept for at least this many times as long as it took, which bounds its share of a CPU.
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
    #[inline]
    pub fn from_id(task: &Task, id: i32) -> Result<Self> {
        match id as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => Ok(Self::Realtime),
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
                Ok(Self::Monotonic)
            }
            _ => Self::cpu_clock(task, id).ok_or(Errno::EINVAL),
        }
    }

    /// [`Clock::from_id`] for a sleep or a timer, which the raw and coarse clocks do not serve.
    pub fn for_waiting(task: &Task, id: i32) -> Result<Self> {
        match id as u32 {
            CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_REALTIME_COARSE => {
                Err(Errno::EOPNOTSUPP)
            }
            _ => Self::from_id(task, id),
        }
    }

    fn cpu_clock(task: &Task, id: i32) -> Option<Self> {
        // A negative ID holds the complement of a process or thread ID, above three bits of kind.
        let (owner, is_thread, user_only) = match id {
            ..0 if id & 3 != NOT_CPU_TIME => (!(id >> 3) as u32, id & 4 != 0, id & 3 == USER_TIME),
            _ if id as u32 == CLOCK_PROCESS_CPUTIME_ID => (0, false, false),
            _ if id as u32 == CLOCK_THREAD_CPUTIME_ID => (0, true, false),
            _ => return None,
        };
        let is_caller = owner == 0 || owner == task.tid;
        let process = if is_caller { task.process.clone() } else { process::find(owner)? };
        if is_thread {
            // A thread's clock is for its own process only.
            let thread =
                find_thread(task, owner).ok().filter(|_| process.pid == task.process.pid)?;
            Some(Self::Thread { thread: Arc::downgrade(&thread), user_only })
        } else {
            let is_named = is_caller || owner == process.pid;
            is_named.then(|| Self::Process { process: Arc::downgrade(&process), user_only })
        }
    }

    /// In nanoseconds. `None` once its process or thread has gone.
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

/// What the monotonic clock reads, in nanoseconds.
#[inline]
pub fn uptime() -> u64 {
    now() + UPTIME_AT_BOOT
}
