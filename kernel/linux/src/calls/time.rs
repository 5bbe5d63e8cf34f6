//! The calls that read clocks and sleep.

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use pagoda_core::WaitError;
use pagoda_core::time::unix_now;
use pagoda_core::wait::block_until;
use pagoda_hal::VirtAddr;

use crate::calls::process::scheduling::find_thread;
use crate::errno::{Errno, Result};
use crate::process;
use crate::process::clock::Clock;
use crate::task::Task;
use crate::time::{Timespec, Timeval};
use crate::user::UserAccess;

fn read_clock(task: &Task, id: i32) -> Result<u64> {
    Clock::from_id(task, id)?.read().ok_or(Errno::EINVAL)
}

pub fn clock_gettime(task: &mut Task, id: i32, to: VirtAddr) -> Result<usize> {
    let time = Timespec::from_nanoseconds(read_clock(task, id)?);
    task.write_times(to, [time]).map(|()| 0)
}

pub fn clock_getres(task: &mut Task, id: i32, to: VirtAddr) -> Result<usize> {
    read_clock(task, id)?;
    task.write_optional_times(to, [Timespec::from_nanoseconds(1)]).map(|()| 0)
}

pub fn gettimeofday(task: &mut Task, to: VirtAddr, zone: VirtAddr) -> Result<usize> {
    task.write_optional_times(to, [Timeval::from_nanoseconds(unix_now())])?;
    task.write_optional(zone, &[0_i32; 2]).map(|()| 0)
}

pub fn clock_nanosleep(
    task: &mut Task,
    id: i32,
    flags: u32,
    request: VirtAddr,
    remaining: VirtAddr,
) -> Result<usize> {
    let clock = Clock::for_waiting(task, id)?;
    // The thread's own clock stands still while it sleeps.
    if matches!(&clock, Clock::Thread { thread, .. } if thread.as_ptr() == &*task.thread) {
        return Err(Errno::EINVAL);
    }
    let time = task.read_nanoseconds::<1>(request)?.ok_or(Errno::EFAULT)?;
    let absolute = flags & TIMER_ABSTIME != 0;
    let start = clock.read().ok_or(Errno::EINVAL)?;
    let end = if absolute { time } else { task.keep_deadline(start.saturating_add(time)) };
    loop {
        let outcome = block_until(Some(clock.deadline(end)), || None::<()>);
        let left = end.saturating_sub(clock.read().ok_or(Errno::EINVAL)?);
        if left == 0 {
            return Ok(0);
        } else if outcome == Err(WaitError::Interrupted) {
            if !absolute {
                task.write_optional_times(remaining, [Timespec::from_nanoseconds(left)])?;
            }
            return Err(Errno::ERESTARTNOHAND);
        }
    }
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
}

/// Two values of a negative clock ID's low bits: one asks for user time alone, and the other is no
/// CPU clock at all.
const USER_TIME: i32 = 1;

const NOT_CPU_TIME: i32 = 3;
