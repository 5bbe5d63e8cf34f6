//! Timers that send signals: `alarm`, `setitimer` and `timer_create`.
//!
//! A timer's `schedule` is the truth. The core timer only prompts a look at it, so a late or
//! stale expiry is harmless.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use pagoda_core::headroom;
use pagoda_core::sync::Lock;
use pagoda_core::time::{Expire, MICROSECOND, Timer, now};
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, IntoBytes};

use super::{Clock, Time};
use crate::Task;
use crate::errno::{Errno, Result};
use crate::process::table::TABLE;
use crate::process::{Pid, Process};
use crate::signal::{SigInfo, Signal};

pub const MAX_TIMERS: usize = 256;
/// A periodic timer signals no more often than this. The periods in between count as overruns.
const SHORTEST_PERIOD: u64 = 100 * MICROSECOND;

/// A process's timers.
#[derive(Default)]
pub struct Timers {
    /// Those of `setitimer`, by their number.
    interval: [Option<Arc<SignalTimer>>; 3],
    created: BTreeMap<u32, Arc<SignalTimer>>,
    /// IDs go round, so that a deleted timer's pending signal is not taken for a new timer's.
    next_id: u32,
}

impl Timers {
    /// For `execve`, which only the timers of `setitimer` survive.
    pub fn delete_created(&mut self) {
        self.created.clear();
    }

    fn allocate_id(&mut self) -> Result<u32> {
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

/// In nanoseconds on the timer's own clock.
#[derive(Clone, Copy, Default)]
struct Schedule {
    deadline: Option<u64>,
    interval: u64,
}

/// `itimerval` or `itimerspec`: the interval, then the time left.
type Setting<const UNIT: u64> = [Time<UNIT>; 2];

impl Schedule {
    /// The setting's time counts from when the clock read `origin`.
    fn from_setting<const UNIT: u64>([interval, time]: Setting<UNIT>, origin: u64) -> Result<Self> {
        Ok(match (interval.nanoseconds()?, time.nanoseconds()?) {
            (_, 0) => Self::default(),
            (interval, time) => Self { deadline: Some(origin.saturating_add(time)), interval },
        })
    }

    /// At least `unit` while it is armed, since 0 would say that it is not.
    fn time_left(self, clock: &Clock, unit: u64) -> u64 {
        self.deadline.zip(clock.read()).map_or(0, |(due, now)| due.saturating_sub(now).max(unit))
    }

    fn to_setting<const UNIT: u64>(self, clock: &Clock) -> Setting<UNIT> {
        [self.interval, self.time_left(clock, UNIT)].map(Time::from_nanoseconds)
    }
}

struct SignalTimer {
    timer: Timer,
    schedule: Lock<Schedule>,
    clock: Clock,
    process: Weak<Process>,
    /// What to send, if anything, and to which thread, if it matters.
    signal: Option<SigInfo>,
    thread: Option<Pid>,
    /// Those of the signal that was last taken.
    overruns: AtomicU32,
}

impl SignalTimer {
    fn new(
        task: &Task,
        clock: Clock,
        signal: Option<SigInfo>,
        thread: Option<Pid>,
    ) -> Result<Arc<Self>> {
        headroom()?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            timer: Timer::new(this.clone()),
            schedule: Lock::new(Schedule::default()),
            clock,
            process: Arc::downgrade(&task.process),
            signal,
            thread,
            overruns: AtomicU32::new(0),
        }))
    }

    /// Returns the old schedule.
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

    /// What its clock reads, unless that was of a process or a thread that has gone.
    fn now(&self) -> Result<u64> {
        self.clock.read().ok_or(Errno::ESRCH)
    }
}

impl Expire for SignalTimer {
    fn expire(self: Arc<Self>) {
        // Under the table's lock, so that a signal cannot arrive after its timer was disarmed.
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
fn reschedule(timer: &SignalTimer, new: Schedule) -> Schedule {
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

/// One of `setitimer`'s three timers, which is made when it is first named.
fn interval_timer(task: &Task, which: u32) -> Result<Arc<SignalTimer>> {
    let cpu_time = |user_only| Clock::Process { process: Arc::downgrade(&task.process), user_only };
    let (clock, signal) = match which {
        ITIMER_REAL => (Clock::Monotonic, Signal::ALRM),
        ITIMER_VIRTUAL => (cpu_time(true), Signal::VTALRM),
        ITIMER_PROF => (cpu_time(false), Signal::PROF),
        _ => return Err(Errno::EINVAL),
    };
    let slot = &mut task.process.timers.lock().interval[which as usize];
    let signal = Some(SigInfo::from_kernel(signal));
    match slot {
        Some(timer) => Ok(timer.clone()),
        None => Ok(slot.insert(SignalTimer::new(task, clock, signal, None)?).clone()),
    }
}

#[cfg(target_arch = "x86_64")]
pub fn alarm(task: &mut Task, seconds: u32) -> Result<usize> {
    use pagoda_core::time::SECOND;
    let timer = interval_timer(task, ITIMER_REAL)?;
    let deadline = (seconds != 0).then_some(timer.now()? + u64::from(seconds) * SECOND);
    let old = reschedule(&timer, Schedule { deadline, interval: 0 });
    Ok((old.time_left(&timer.clock, SECOND).saturating_add(SECOND / 2) / SECOND) as usize)
}

pub fn getitimer(task: &mut Task, which: u32, to: VirtAddr) -> Result<usize> {
    let timer = interval_timer(task, which)?;
    let schedule = *timer.schedule.lock();
    task.write_times(to, schedule.to_setting::<MICROSECOND>(&timer.clock)).map(|()| 0)
}

pub fn setitimer(task: &mut Task, which: u32, new: VirtAddr, old: VirtAddr) -> Result<usize> {
    let new = task.read_times::<MICROSECOND, 2>(new)?.unwrap_or_default();
    let timer = interval_timer(task, which)?;
    let previous = reschedule(&timer, Schedule::from_setting(new, timer.now()?)?);
    task.write_optional_times(old, previous.to_setting::<MICROSECOND>(&timer.clock)).map(|()| 0)
}

/// The start of `struct sigevent`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct SigEvent {
    value: usize,
    signal: u32,
    notify: u32,
    thread: Pid,
    padding: u32,
}

pub fn timer_create(task: &mut Task, clock: i32, event: VirtAddr, to: VirtAddr) -> Result<usize> {
    let clock = Clock::for_waiting(task, clock)?;
    let event = task.read_optional::<SigEvent>(event)?;
    let is_member = |tid| task.process.group.lock().members.contains_key(&tid);
    let (signal, thread) = match &event {
        None => (Some(Signal::ALRM), None),
        Some(event) => match event.notify {
            SIGEV_NONE => (None, None),
            SIGEV_SIGNAL | SIGEV_THREAD => (Some(Signal::new(event.signal)?), None),
            SIGEV_THREAD_ID if is_member(event.thread) => {
                (Some(Signal::new(event.signal)?), Some(event.thread))
            }
            _ => return Err(Errno::EINVAL),
        },
    };
    let mut timers = task.process.timers.lock();
    let id = timers.allocate_id()?;
    let value = event.map_or(id as usize, |event| event.value);
    let signal = signal.map(|signal| SigInfo::timer(signal, id, value));
    timers.created.insert(id, SignalTimer::new(task, clock, signal, thread)?);
    drop(timers);
    if let Err(error) = task.write(to, &id) {
        task.process.timers.lock().created.remove(&id);
        return Err(error);
    }
    Ok(0)
}

fn created_timer(task: &Task, id: u32) -> Result<Arc<SignalTimer>> {
    task.process.timers.lock().created.get(&id).cloned().ok_or(Errno::EINVAL)
}

pub fn timer_settime(
    task: &mut Task,
    id: u32,
    flags: u32,
    new: VirtAddr,
    old: VirtAddr,
) -> Result<usize> {
    let timer = created_timer(task, id)?;
    let new = task.read_times::<1, 2>(new)?.ok_or(Errno::EINVAL)?;
    let origin = if flags & TIMER_ABSTIME != 0 { 0 } else { timer.now()? };
    let previous = reschedule(&timer, Schedule::from_setting(new, origin)?);
    timer.overruns.store(0, Relaxed);
    task.write_optional_times(old, previous.to_setting::<1>(&timer.clock)).map(|()| 0)
}

pub fn timer_gettime(task: &mut Task, id: u32, to: VirtAddr) -> Result<usize> {
    let timer = created_timer(task, id)?;
    let schedule = *timer.schedule.lock();
    task.write_times(to, schedule.to_setting::<1>(&timer.clock)).map(|()| 0)
}

pub fn timer_getoverrun(task: &mut Task, id: u32) -> Result<usize> {
    Ok(created_timer(task, id)?.overruns.load(Relaxed) as usize)
}

pub fn timer_delete(task: &mut Task, id: u32) -> Result<usize> {
    let timer = task.process.timers.lock().created.remove(&id).ok_or(Errno::EINVAL)?;
    reschedule(&timer, Schedule::default());
    Ok(0)
}
