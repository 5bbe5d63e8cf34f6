//! `wait4` and `waitid`, with which a parent learns that a child has ended, stopped or continued.

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;

use super::usage::ResourceUsage;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process::table::{ProcessTable, TABLE, WaitClass};
use crate::process::{Process, Status, Usage};
use crate::signal::{SigInfo, Signal};
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::user::UserAccess;

const COMMON_OPTIONS: u32 = WNOHANG | WSTOPPED | WCONTINUED | __WCLONE | __WALL | __WNOTHREAD;

#[derive(Clone, Copy)]
enum Which {
    Any,
    Process(Pid),
    /// The children in a process group. 0 stands for the caller's own group.
    Group(Pid),
}

struct Report {
    child: Arc<Process>,
    status: Status,
    /// What the descendants that the child has waited for have used.
    children_usage: Usage,
}

impl Report {
    /// What the child and its descendants have used.
    fn usage(&self) -> Usage {
        let mut usage = self.child.usage();
        usage += self.children_usage;
        usage
    }

    /// Stores the usage at `to`, unless that is null.
    fn write_usage(&self, task: &mut Task, to: VirtAddr) -> Result<()> {
        if to.0 == 0 { Ok(()) } else { task.write(to, &ResourceUsage::from(self.usage())) }
    }
}

/// Finds a child that `which` and `options` select, and whose report is of one of the `kinds`: each
/// is an option such as `WEXITED`, or 0 for no report.
fn find(
    table: &ProcessTable,
    parent: Pid,
    which: Which,
    options: u32,
    kinds: &[u32],
) -> Option<Pid> {
    let clones: &[bool] = match options {
        _ if options & __WALL != 0 => &[false, true],
        _ => &[options & __WCLONE != 0],
    };
    let mut classes = (kinds.iter()).flat_map(|&option| {
        clones.iter().map(move |&is_clone| WaitClass { parent, is_clone, option })
    });
    let group = match which {
        Which::Process(pid) => {
            let class = table.processes.get(&pid)?.class();
            return classes.any(|it| it == class).then_some(pid);
        }
        Which::Any => None,
        Which::Group(0) => Some(table.processes[&parent].family.process_group),
        Which::Group(group) => Some(group),
    };
    classes.find_map(|class| table.child_of(class, group))
}

/// Takes a report that `options` ask for. `None` means that a child may yet make one.
fn collect(parent: Pid, which: Which, options: u32) -> Result<Option<Report>> {
    let mut table = TABLE.lock();
    let mut wanted = [WEXITED, WSTOPPED, WCONTINUED].into_iter().filter(|it| options & it != 0);
    let Some(pid) = wanted.find_map(|kind| find(&table, parent, which, options, &[kind])) else {
        // A zombie will never stop or continue.
        let living = find(&table, parent, which, options, &[0, WSTOPPED, WCONTINUED]);
        return living.map(|_| None).ok_or(Errno::ECHILD);
    };
    let entry = table.entry(pid);
    let status = entry.report.expect("the child was found by its report");
    let report =
        Report { child: entry.process.clone(), status, children_usage: entry.children_usage };
    if options & WNOWAIT == 0 && status.option() == WEXITED {
        table.remove(pid);
        table.entry(parent).children_usage += report.usage();
    } else if options & WNOWAIT == 0 {
        table.change(pid, |entry| entry.report = None);
    }
    Ok(Some(report))
}

fn wait(task: &Task, which: Which, options: u32) -> Result<Option<Report>> {
    if options & __WNOTHREAD != 0 {
        // Gap in wait4, waitid: no `__WNOTHREAD`.
        return Err(unsupported(task, "wait:__WNOTHREAD", Errno::EINVAL));
    }
    let collect = || collect(task.process.pid, which, options);
    if options & WNOHANG != 0 {
        return collect();
    }
    task.process.changed.wait_until(None, || collect().transpose())?.map(Some)
}

pub fn wait4(
    task: &mut Task,
    pid: i32,
    status: VirtAddr,
    options: u32,
    usage: VirtAddr,
) -> Result<usize> {
    if options & !COMMON_OPTIONS != 0 {
        return Err(Errno::EINVAL);
    }
    let which = match pid {
        // The lowest integer cannot be negated into the ID of a process group.
        i32::MIN => return Err(Errno::ESRCH),
        -1 => Which::Any,
        1.. => Which::Process(pid.unsigned_abs()),
        _ => Which::Group(pid.unsigned_abs()),
    };
    let Some(report) = wait(task, which, options | WEXITED)? else { return Ok(0) };
    task.write_optional(status, &report.status.wait_status())?;
    report.write_usage(task, usage)?;
    Ok(report.child.pid as usize)
}

pub fn waitid(
    task: &mut Task,
    kind: u32,
    id: i32,
    info: VirtAddr,
    options: u32,
    usage: VirtAddr,
) -> Result<usize> {
    let asks_for_nothing = options & (WEXITED | WSTOPPED | WCONTINUED) == 0;
    if asks_for_nothing || options & !(COMMON_OPTIONS | WEXITED | WNOWAIT) != 0 {
        return Err(Errno::EINVAL);
    }
    let which = match (kind, id) {
        (P_ALL, _) => Which::Any,
        (P_PID, 1..) => Which::Process(id.unsigned_abs()),
        (P_PGID, 0..) => Which::Group(id.unsigned_abs()),
        // Gap in waitid: no `P_PIDFD`.
        (P_PIDFD, _) => return Err(unsupported(task, "waitid:P_PIDFD", Errno::EINVAL)),
        _ => return Err(Errno::EINVAL),
    };
    let mut found = SigInfo::default();
    if let Some(report) = wait(task, which, options)? {
        found = report.child.status_signal(Signal::CHLD, report.status);
        report.write_usage(task, usage)?;
    }
    task.write_optional(info, &found.padded())?;
    Ok(0)
}
