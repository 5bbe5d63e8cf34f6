//! The calls that only x86-64 has, or whose arguments it orders in its own way.

use linux_raw_sys::general::*;
use pagoda_core::Native;
use pagoda_core::time::{SECOND, unix_now};
use pagoda_hal::{Threads, VirtAddr};

pub use super::legacy::file_call;
use crate::calls::process::{clone, identity};
use crate::calls::signal;
use crate::calls::timers::interval_timer;
use crate::errno::{Errno, Result};
use crate::process::timers::{Schedule, reschedule};
use crate::task::Task;
use crate::unsupported::unknown;
use crate::user::{USER_END, UserAccess};

const ARCH_GET_FS: u32 = 0x1003;

/// The calls that newer architectures lack, or whose arguments they order differently.
pub fn dispatch(task: &mut Task, number: u32, arguments: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, d, e, _] = arguments;
    let [stack, parent_tid, child_tid, tls] = [b, c, d, e].map(VirtAddr);
    #[expect(non_upper_case_globals, reason = "Linux's names")]
    Some(match number {
        __NR_clone => {
            let request = clone::Request { flags: a as u32, stack, parent_tid, child_tid, tls };
            clone::clone(task, request)
        }
        __NR_fork => clone::fork(task),
        __NR_vfork => clone::vfork(task),
        __NR_arch_prctl => arch_prctl(task, a as u32, VirtAddr(b)),
        __NR_getpgrp => identity::getpgid(task, 0),
        __NR_pause => signal::pause(),
        __NR_alarm => alarm(task, a as u32),
        __NR_time => time(task, VirtAddr(a)),
        _ => return None,
    })
}

fn arch_prctl(task: &mut Task, code: u32, address: VirtAddr) -> Result<usize> {
    match code {
        ARCH_SET_FS if address >= USER_END => return Err(Errno::EPERM),
        ARCH_SET_FS => Native::set_thread_pointer(address),
        ARCH_GET_FS => task.write(address, &Native::thread_pointer().0)?,
        // Gap in arch_prctl: only the FS base.
        _ => return Err(unknown(task, "arch_prctl:code", code, Errno::EINVAL)),
    }
    Ok(0)
}

fn time(task: &mut Task, to: VirtAddr) -> Result<usize> {
    let seconds = (unix_now() / SECOND) as usize;
    task.write_optional(to, &seconds).map(|()| seconds)
}

fn alarm(task: &mut Task, seconds: u32) -> Result<usize> {
    let timer = interval_timer(task, ITIMER_REAL)?;
    let deadline = (seconds != 0).then_some(timer.now()? + u64::from(seconds) * SECOND);
    let old = reschedule(&timer, Schedule { deadline, interval: 0 });
    Ok((old.time_left(&timer.clock, SECOND).saturating_add(SECOND / 2) / SECOND) as usize)
}
