//! The calls that make, set and read a timerfd.

use linux_raw_sys::general::*;
use pagoda_core::time::{UPTIME_AT_BOOT, boot_time};
use pagoda_hal::VirtAddr;

use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::task::Task;
use crate::time::Timespec;
use crate::unsupported::unsupported;
use crate::vfs::open_file::{OpenFile, Stream};
use crate::vfs::timerfd::{self, TimerFd};

pub fn create(task: &mut Task, clock: u32, flags: u32) -> Result<usize> {
    check_flags(flags, TFD_CLOEXEC | TFD_NONBLOCK)?;
    let origin = match clock {
        CLOCK_REALTIME => boot_time(),
        CLOCK_MONOTONIC | CLOCK_BOOTTIME => UPTIME_AT_BOOT,
        CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM => {
            // Gap in timerfd_create: no alarm clocks.
            return Err(unsupported(task, "timerfd_create:clock", Errno::EINVAL));
        }
        _ => return Err(Errno::EINVAL),
    };
    task.install(&timerfd::create(task, origin, flags)?, flags)
}

fn timer_of(file: &OpenFile) -> Result<&TimerFd> {
    file.stream().and_then(Stream::as_timerfd).ok_or(Errno::EINVAL)
}

pub fn settime(task: &mut Task, fd: usize, flags: u32, new: usize, old: usize) -> Result<usize> {
    let [interval, time] = task.read_times::<1, 2>(VirtAddr(new))?.ok_or(Errno::EFAULT)?;
    // Nothing sets a clock, so `TFD_TIMER_CANCEL_ON_SET` never has anything to do.
    check_flags(flags, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET)?;
    let (new, file) = ([interval.nanoseconds()?, time.nanoseconds()?], task.files.get(fd)?);
    let previous = timer_of(&file)?.set(new, flags & TFD_TIMER_ABSTIME != 0);
    task.write_optional_times(VirtAddr(old), previous.map(Timespec::from_nanoseconds)).and(Ok(0))
}

pub fn gettime(task: &mut Task, fd: usize, to: usize) -> Result<usize> {
    let file = task.files.get(fd)?;
    task.write_times(VirtAddr(to), timer_of(&file)?.get().map(Timespec::from_nanoseconds))
        .and(Ok(0))
}
