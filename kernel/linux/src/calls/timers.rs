//! The calls that make, set and read timers:  `setitimer`, `timer_create` and their relatives.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use pagoda_core::time::MICROSECOND;
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, IntoBytes};

use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process::clock::Clock;
use crate::process::timers::{Schedule, SignalTimer, reschedule};
use crate::signal::{SigInfo, Signal};
use crate::task::Task;
use crate::user::UserAccess;

/// One of `setitimer`'s three timers, which is made when it is first named.
pub fn interval_timer(task: &Task, which: u32) -> Result<Arc<SignalTimer>> {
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
        None => Ok(slot.insert(SignalTimer::new(&task.process, clock, signal, None)?).clone()),
    }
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
    let is_member = |tid| task.process.thread_group.lock().members.contains_key(&tid);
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
    timers.created.insert(id, SignalTimer::new(&task.process, clock, signal, thread)?);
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
