//! `RLIMIT_CPU`: a process gets `SIGXCPU` at its soft limit, and is killed at its hard one.
//!
//! Only a process with such a limit has a timer for it, so no other pays anything at a tick.

use alloc::sync::{Arc, Weak};

use linux_raw_sys::general::RLIMIT_CPU;
use pagoda_core::time::{Expire, SECOND, Timer, now};

use super::Process;
use super::clock::Clock;
use super::limits::UNLIMITED;
use super::table::TABLE;
use crate::signal::{SigInfo, Signal};

/// The timer that prompts a look at how much CPU time a process has used.
///
/// It is armed only under the lock of the process's limits. Otherwise an expiry could put it off
/// to the time of an old limit, just after a new one had brought it forward.
pub struct CpuLimitTimer {
    timer: Timer,
    process: Weak<Process>,
}

impl Process {
    /// Holds the process to its limit on CPU time, which may have changed. The caller has made sure
    /// that the heap has room for a timer.
    pub(super) fn watch_cpu_time(self: &Arc<Self>) {
        let make = |this: &Weak<CpuLimitTimer>| CpuLimitTimer {
            timer: Timer::new(this.clone()),
            process: Arc::downgrade(self),
        };
        let watch =
            self.timers.lock().cpu_limit.get_or_insert_with(|| Arc::new_cyclic(make)).clone();
        let _limits = self.limits.lock();
        watch.timer.arm(now());
    }
}

impl Expire for CpuLimitTimer {
    fn expire(self: Arc<Self>) {
        let Some(process) = self.process.upgrade() else { return };
        let clock = Clock::Process { process: self.process.clone(), user_only: false };
        let seconds = clock.poll().unwrap_or(0) / SECOND;
        let mut limits = process.limits.lock();
        let limit = &mut limits.0[RLIMIT_CPU as usize];
        let signal = if seconds >= limit.hard {
            Some(Signal::KILL)
        } else if seconds >= limit.soft {
            // As on Linux, the soft limit itself moves on, so that the signal comes once a second.
            limit.soft = seconds + 1;
            Some(Signal::XCPU)
        } else {
            None
        };
        if limit.soft != UNLIMITED && seconds < limit.hard {
            self.timer.arm(clock.deadline(limit.soft.saturating_mul(SECOND)));
        }
        drop(limits);
        if let Some(signal) = signal {
            // Only a real-time signal can be refused.
            let _ = TABLE.lock().send(&process, SigInfo::from_kernel(signal), None);
        }
    }
}
