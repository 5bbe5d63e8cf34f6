//! Clocks and sleeping.

pub mod clock;
pub mod timers;

use linux_raw_sys::general::*;
use pagoda_core::WaitError;
use pagoda_core::time::{MICROSECOND, SECOND, unix_now};
use pagoda_core::wait::block_until;
use pagoda_hal::VirtAddr;

pub use self::clock::{Clock, uptime};
use crate::errno::{Errno, Result};
use crate::{Task, arch};

/// The unit of `times` and of `/proc/PID/stat`.
pub const TICKS_PER_SECOND: u64 = 100;

pub fn clock_ticks(nanoseconds: u64) -> u64 {
    nanoseconds / (SECOND / TICKS_PER_SECOND)
}

/// Seconds, and a fraction that counts in `UNIT` nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Time<const UNIT: u64>(pub [i64; 2]);

pub type Timespec = Time<1>;
pub type Timeval = Time<MICROSECOND>;

impl<const UNIT: u64> Time<UNIT> {
    pub fn from_nanoseconds(time: u64) -> Self {
        Self([(time / SECOND) as i64, (time % SECOND / UNIT) as i64])
    }

    /// Times past 584 years saturate.
    pub fn nanoseconds(self) -> Result<u64> {
        match self.0.map(u64::try_from) {
            [Ok(seconds), Ok(fraction)] if fraction < SECOND / UNIT => {
                Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * UNIT))
            }
            _ => Err(Errno::EINVAL),
        }
    }

    pub fn to_longs(self) -> [isize; 2] {
        self.0.map(|part| part as isize)
    }
}

/// A time in user memory is as wide as the call in progress says.
impl Task {
    /// A null pointer leaves them out.
    pub fn read_times<const UNIT: u64, const N: usize>(
        &mut self,
        from: VirtAddr,
    ) -> Result<Option<[Time<UNIT>; N]>> {
        Ok(if arch::has_time64(self) {
            // The fraction is still a `long`. What follows it is padding.
            let time = |[seconds, fraction]: [i64; 2]| Time([seconds, fraction as isize as i64]);
            self.read_optional::<[_; N]>(from)?.map(|times| times.map(time))
        } else {
            let time = |longs: [isize; 2]| Time(longs.map(|long| long as i64));
            self.read_optional::<[_; N]>(from)?.map(|times| times.map(time))
        })
    }

    pub fn read_nanoseconds<const UNIT: u64>(&mut self, from: VirtAddr) -> Result<Option<u64>> {
        self.read_times::<UNIT, 1>(from)?.map(|[time]| time.nanoseconds()).transpose()
    }

    #[inline]
    pub fn write_times<const UNIT: u64, const N: usize>(
        &mut self,
        to: VirtAddr,
        times: [Time<UNIT>; N],
    ) -> Result<()> {
        if arch::has_time64(self) {
            self.write(to, &times.map(|time| time.0))
        } else {
            self.write(to, &times.map(Time::to_longs))
        }
    }

    /// A null pointer declines them.
    pub fn write_optional_times<const UNIT: u64, const N: usize>(
        &mut self,
        to: VirtAddr,
        times: [Time<UNIT>; N],
    ) -> Result<()> {
        if to.0 == 0 { Ok(()) } else { self.write_times(to, times) }
    }
}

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

#[cfg(target_arch = "x86_64")]
pub fn time(task: &mut Task, to: VirtAddr) -> Result<usize> {
    let seconds = (unix_now() / SECOND) as usize;
    task.write_optional(to, &seconds).map(|()| seconds)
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
