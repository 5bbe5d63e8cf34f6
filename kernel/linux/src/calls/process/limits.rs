//! The calls that read and change resource limits.

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;

use crate::caller::Caller;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process;
use crate::process::limits::{Limit, UNLIMITED, ceiling};
use crate::task::Task;
use crate::unsupported::unknown;
use crate::user::UserAccess;

/// The limits that can be changed, because the kernel enforces them. No core is ever dumped, which
/// satisfies any limit on its size.
const ENFORCED: &[u32] = &[
    RLIMIT_AS,
    RLIMIT_CORE,
    RLIMIT_CPU,
    RLIMIT_DATA,
    RLIMIT_FSIZE,
    RLIMIT_MEMLOCK,
    RLIMIT_NOFILE,
    RLIMIT_NPROC,
    RLIMIT_STACK,
];

pub fn prlimit(
    task: &mut Task,
    pid: Pid,
    resource: u32,
    new: VirtAddr,
    old: VirtAddr,
) -> Result<usize> {
    let new = task.read_optional::<Limit>(new)?;
    let previous = exchange(task, pid, resource, new)?;
    task.write_optional(old, &previous).map(|()| 0)
}

/// Serves `getrlimit`. Like `setrlimit`, it holds each limit in a word, whose highest value means
/// no limit.
pub fn getrlimit(task: &mut Task, resource: u32, to: VirtAddr) -> Result<usize> {
    let Limit { soft, hard } = exchange(task, 0, resource, None)?;
    task.write(to, &[soft, hard].map(|limit| limit.try_into().unwrap_or(usize::MAX))).map(|()| 0)
}

pub fn setrlimit(task: &mut Task, resource: u32, from: VirtAddr) -> Result<usize> {
    let widen = |word| if word == usize::MAX { UNLIMITED } else { word as u64 };
    let [soft, hard] = task.read::<[usize; 2]>(from)?.map(widen);
    exchange(task, 0, resource, Some(Limit { soft, hard })).map(|_| 0)
}

/// Sets a limit of process `pid` to `new`, if that is given, and returns the old limit. 0 stands
/// for the caller.
fn exchange(task: &Task, pid: Pid, resource: u32, new: Option<Limit>) -> Result<Limit> {
    let process = if pid == 0 { Some(task.process.clone()) } else { process::find(pid) };
    let process = process.ok_or(Errno::ESRCH)?;
    let who = task.credentials();
    if process.pid != task.process.pid && !who.owns(&process) {
        return Err(Errno::EPERM);
    }
    if new.is_some() && resource == RLIMIT_CPU {
        // The limit needs a timer.
        pagoda_core::headroom()?;
    }
    let mut limits = process.limits.lock();
    let limit = limits.0.get_mut(resource as usize).ok_or(Errno::EINVAL)?;
    let previous = *limit;
    match new {
        Some(new) if new.soft > new.hard => return Err(Errno::EINVAL),
        Some(new) if new.hard > ceiling(resource) => return Err(Errno::EPERM),
        Some(new) if new.hard > previous.hard && !who.is_root() => return Err(Errno::EPERM),
        Some(new) if new != previous && !ENFORCED.contains(&resource) => {
            // Gap in prlimit64, setrlimit: the limits on resident size, locks, queued signals,
            // message queues and real-time scheduling cannot change, nor can `RLIMIT_NICE`.
            return Err(unknown(task, "setrlimit:resource", resource, Errno::EINVAL));
        }
        _ => *limit = new.unwrap_or(previous),
    }
    drop(limits);
    if new.is_some() && matches!(resource, RLIMIT_AS | RLIMIT_DATA | RLIMIT_CPU) {
        process.apply_limits();
    }
    Ok(previous)
}
