//! Timers that send signals: `alarm`, `setitimer` and `timer_create`.
//!
//! A timer's `schedule` alone says when it is due. The core timer only prompts a look at it, so a
//! late or stale expiry is harmless.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use pagoda_core::headroom;
use pagoda_core::sync::Lock;
use pagoda_core::time::{Expire, MICROSECOND, Timer, now};

use super::Process;
use super::clock::Clock;
use super::cpu_limit::CpuLimitTimer;
use super::table::TABLE;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::signal::{MAX_TIMERS, SigInfo};
use crate::time::Time;

/// A periodic timer signals no more often than this. The periods in between count as overruns.
const SHORTEST_PERIOD: u64 = 100 * MICROSECOND;

/// A process's timers.
#[derive(Default)]
pub struct Timers {
    /// The three timers of `setitimer`, by their number.
    pub interval: [Option<Arc<SignalTimer>>; 3],
    pub created: BTreeMap<u32, Arc<SignalTimer>>,
    pub cpu_limit: Option<Arc<CpuLimitTimer>>,
    /// The next ID to try. IDs are not reused at once, so that a deleted timer's pending signal is
    /// not taken for a new timer's.
    next_id: u32,
}

impl Timers {
    /// Deletes the timers of `timer_create`. Only those of `setitimer` survive `execve`.
    pub fn delete_created(&mut self) {
        self.created.clear();
    }

    /// An unused ID for `timer_create`, or `EAGAIN` if the process has too many timers.
    pub fn allocate_id(&mut self) -> Result<u32> {
        if self.created.len() >= MAX_TIMERS {
            return Err(Errno::EAGAIN);
        }
        loop {
            let id = self.next_id;
            self.next_id = (id + 1) & i32::MAX as u32;
            if !self.created.contains_key(&id) {
                return Ok(id);
            }
        }
    }
}

/// When a timer next expires, and its period, in nanoseconds on the timer's own clock.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub deadline: Option<u64>,
    pub interval: u64,
}

/// `itimerval` or `itimerspec`: the interval, then the time left.
type Setting<const UNIT: u64> = [Time<UNIT>; 2];

impl Schedule {
    /// Decodes a program's setting, whose time counts from when the clock read `origin`.
    pub fn from_setting<const UNIT: u64>(
        [interval, time]: Setting<UNIT>,
        origin: u64,
    ) -> Result<Self> {
        Ok(match (interval.nanoseconds()?, time.nanoseconds()?) {
            (_, 0) => Self::default(),
            (interval, time) => Self { deadline: Some(origin.saturating_add(time)), interval },
        })
    }

    /// The nanoseconds until the deadline. They are at least `unit` while the timer is armed, since
    /// 0 would say that it is not.
    pub fn time_left(self, clock: &Clock, unit: u64) -> u64 {
        self.deadline.zip(clock.read()).map_or(0, |(due, now)| due.saturating_sub(now).max(unit))
    }

    /// The schedule as a program reads it back.
    pub fn to_setting<const UNIT: u64>(self, clock: &Clock) -> Setting<UNIT> {
        [self.interval, self.time_left(clock, UNIT)].map(Time::from_nanoseconds)
    }
}

/// A timer that sends a signal to its process when it expires.
pub struct SignalTimer {
    timer: Timer,
    pub schedule: Lock<Schedule>,
    pub clock: Clock,
    process: Weak<Process>,
    /// What to send, if anything, and to which thread, if it matters.
    signal: Option<SigInfo>,
    thread: Option<Pid>,
    /// The overruns of the signal that was last taken, for `timer_getoverrun`.
    pub overruns: AtomicU32,
}

impl SignalTimer {
    /// Makes a timer of `process` that is not armed.
    pub fn new(
        process: &Arc<Process>,
        clock: Clock,
        signal: Option<SigInfo>,
        thread: Option<Pid>,
    ) -> Result<Arc<Self>> {
        headroom()?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            timer: Timer::new(this.clone()),
            schedule: Lock::new(Schedule::default()),
            clock,
            process: Arc::downgrade(process),
            signal,
            thread,
            overruns: AtomicU32::new(0),
        }))
    }

    /// Arms or cancels the timer as `new` says, and returns the old schedule.
    fn set(&self, new: Schedule) -> Schedule {
        let mut schedule = self.schedule.lock();
        match new.deadline {
            Some(deadline) => self.timer.arm(self.clock.deadline(deadline)),
            None => self.timer.cancel(),
        }
        core::mem::replace(&mut schedule, new)
    }

    /// Moves on to the next deadline if this one has passed, and returns the periods missed.
    fn advance(&self) -> Option<u64> {
        let mut schedule = self.schedule.lock();
        let (due, reading) = schedule.deadline.zip(self.clock.poll())?;
        if reading < due {
            self.timer.arm(self.clock.deadline(due));
            return None;
        }
        schedule.deadline = None;
        let Some(missed) = (reading - due).checked_div(schedule.interval) else { return Some(0) };
        let next = (due + missed * schedule.interval).saturating_add(schedule.interval);
        schedule.deadline = Some(next);
        self.timer.arm(self.clock.deadline(next).max(now() + SHORTEST_PERIOD));
        Some(missed)
    }

    /// What the timer's clock reads. `ESRCH` if it is the clock of a process or thread that has
    /// gone.
    pub fn now(&self) -> Result<u64> {
        self.clock.read().ok_or(Errno::ESRCH)
    }
}

impl Expire for SignalTimer {
    fn expire(self: Arc<Self>) {
        // The process table stays locked throughout, so that a signal cannot arrive after its timer
        // was disarmed.
        let mut table = TABLE.lock();
        if let Some(missed) = self.advance()
            && let Some((info, process)) = self.signal.zip(self.process.upgrade())
        {
            let info = if info.code == SI_TIMER { info.with_overruns(missed) } else { info };
            // There is nobody to tell if the thread has gone or its queue is full.
            let _ = table.send(&process, info, self.thread);
        }
    }
}

/// Changes a schedule, after any expiry in progress has sent its signal.
pub fn reschedule(timer: &SignalTimer, new: Schedule) -> Schedule {
    let _expiries = TABLE.lock();
    timer.set(new)
}

impl Process {
    /// Keeps a timer's overruns for `timer_getoverrun`, as its signal is taken.
    pub fn note_delivery(&self, info: &SigInfo) {
        if let Some([id, overruns]) = info.timer_source()
            && let Some(timer) = self.timers.lock().created.get(&id)
        {
            timer.overruns.store(overruns, Relaxed);
        }
    }
}
