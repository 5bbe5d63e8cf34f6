//! The calls that read and change parents, process groups and sessions.

use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process::Family;
use crate::process::table::TABLE;
use crate::task::Task;

/// The family of the process that has ID `id`, or has a thread with it. 0 stands for the caller.
fn family_of(task: &Task, id: Pid) -> Result<Family> {
    let mut table = TABLE.lock();
    let pid = if id == 0 { task.process.pid } else { table.find(id).ok_or(Errno::ESRCH)?.pid };
    Ok(table.entry(pid).family)
}

pub fn getppid(task: &mut Task) -> Result<usize> {
    Ok(family_of(task, 0)?.parent as usize)
}

pub fn getpgid(task: &mut Task, pid: Pid) -> Result<usize> {
    Ok(family_of(task, pid)?.process_group as usize)
}

pub fn getsid(task: &mut Task, pid: Pid) -> Result<usize> {
    Ok(family_of(task, pid)?.session as usize)
}

pub fn setpgid(task: &mut Task, pid: Pid, group: i32) -> Result<usize> {
    let caller = task.process.pid;
    let pid = if pid == 0 { caller } else { pid };
    let group =
        Pid::try_from(if group == 0 { pid as i32 } else { group }).or(Err(Errno::EINVAL))?;
    let mut table = TABLE.lock();
    let session = table.entry(caller).family.session;
    let target = table.processes.get(&pid);
    let target = target.filter(|it| pid == caller || it.family.parent == caller);
    let target = target.ok_or(Errno::ESRCH)?;
    if target.family.session != session || pid == session {
        return Err(Errno::EPERM);
    }
    if pid != caller && target.has_run_exec {
        return Err(Errno::EACCES);
    }
    if group != pid && !table.has_group(session, group) {
        return Err(Errno::EPERM);
    }
    table.change(pid, |entry| entry.family.process_group = group);
    Ok(0)
}

pub fn setsid(task: &mut Task) -> Result<usize> {
    let pid = task.process.pid;
    let mut table = TABLE.lock();
    if table.session_of(pid).is_some() {
        return Err(Errno::EPERM);
    }
    table.change(pid, |entry| (entry.family.process_group, entry.family.session) = (pid, pid));
    Ok(pid as usize)
}
