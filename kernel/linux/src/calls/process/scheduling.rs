//! The scheduling calls. There is one policy, and nice values are in [`super::priority`].

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use pagoda_core::machine::cpu_count;
use pagoda_core::{Native, Thread, sched};
use pagoda_hal::{CpuSet, Mmu, VirtAddr};
use zerocopy::IntoBytes;

use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process;
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::user::UserAccess;

/// The kernel thread that runs thread `tid`. 0 stands for the caller.
pub fn find_thread(task: &Task, tid: Pid) -> Result<Arc<Thread>> {
    if tid == 0 {
        return Ok(task.thread.clone());
    }
    let process = process::find(tid).ok_or(Errno::ESRCH)?;
    let thread = process.thread_group.lock().members.get(&tid).map(|member| member.thread.clone());
    thread.ok_or(Errno::ESRCH)
}

/// [`find_thread`] for the calls that refuse a negative ID, or a null pointer to their parameters.
fn find_with_parameters(
    task: &Task,
    tid: Pid,
    parameters: Option<VirtAddr>,
) -> Result<Arc<Thread>> {
    if (tid as i32) < 0 || parameters == Some(VirtAddr(0)) {
        return Err(Errno::EINVAL);
    }
    find_thread(task, tid)
}

/// Whether the caller may change how thread `tid` is scheduled.
fn check_permission(task: &Task, tid: Pid) -> Result<()> {
    let other = process::find(tid).filter(|process| process.pid != task.process.pid);
    other.map_or(Ok(()), |process| task.credentials.may_signal(&process))
}

pub fn sched_yield() -> Result<usize> {
    sched::yield_now();
    Ok(0)
}

pub fn sched_setaffinity(task: &mut Task, tid: Pid, len: u32, from: VirtAddr) -> Result<usize> {
    let mut cpus = CpuSet::EMPTY;
    let len = size_of::<CpuSet>().min(len as usize);
    task.read_bytes(from, &mut cpus.0.as_mut_bytes()[..len])?;
    check_permission(task, tid)?;
    if !find_thread(task, tid)?.set_affinity(cpus) {
        return Err(Errno::EINVAL);
    }
    sched::preempt();
    Ok(0)
}

pub fn sched_getaffinity(task: &mut Task, tid: Pid, len: u32, to: VirtAddr) -> Result<usize> {
    let needed = cpu_count().div_ceil(8).next_multiple_of(size_of::<usize>());
    if (len as usize) < needed || !(len as usize).is_multiple_of(size_of::<usize>()) {
        return Err(Errno::EINVAL);
    }
    let cpus = find_thread(task, tid)?.affinity();
    task.write_bytes(to, &cpus.0.as_bytes()[..needed])?;
    Ok(needed)
}

pub fn getcpu(task: &mut Task, cpu: VirtAddr, node: VirtAddr) -> Result<usize> {
    task.write_optional(cpu, &(Native::cpu() as u32))?;
    task.write_optional(node, &(pagoda_core::frames().local_node() as u32))?;
    Ok(0)
}

pub fn sched_getscheduler(task: &mut Task, tid: Pid) -> Result<usize> {
    find_with_parameters(task, tid, None).map(|_| SCHED_NORMAL as usize)
}

pub fn sched_getparam(task: &mut Task, tid: Pid, to: VirtAddr) -> Result<usize> {
    find_with_parameters(task, tid, Some(to))?;
    task.write(to, &0_u32).map(|()| 0)
}

pub fn sched_setscheduler(task: &mut Task, tid: Pid, policy: u32, from: VirtAddr) -> Result<usize> {
    find_with_parameters(task, tid, Some(from))?;
    match (policy, task.read::<u32>(from)?) {
        (SCHED_NORMAL, 0) => check_permission(task, tid).map(|()| 0),
        (SCHED_NORMAL, _) => Err(Errno::EINVAL),
        // Gap in sched_setscheduler: the one policy is `SCHED_OTHER`.
        _ => Err(unsupported(task, "sched_setscheduler:policy", Errno::EINVAL)),
    }
}

/// `sched_get_priority_min` and `max`, given the answer for the real-time policies.
pub fn priority_bound(policy: u32, real_time: usize) -> Result<usize> {
    match policy {
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok(0),
        SCHED_FIFO | SCHED_RR => Ok(real_time),
        _ => Err(Errno::EINVAL),
    }
}
