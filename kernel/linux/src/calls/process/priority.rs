//! `getpriority` and `setpriority`, which read and set threads' nice values.

use linux_raw_sys::general::{PRIO_PGRP, PRIO_PROCESS, PRIO_USER};
use pagoda_core::{Thread, sched};

use crate::credentials::Ids;
use crate::errno::{Errno, Result};
use crate::process::table::TABLE;
use crate::process::{self, Process};
use crate::task::Task;

/// Visits each thread that a call is about, under the lock of its thread group. `who` is a thread,
/// a process group or a user, as `which` says, and 0 is the caller's.
fn for_each_thread(
    task: &Task,
    [which, who]: [u32; 2],
    mut visit: impl FnMut(Ids, &Thread),
) -> Result<()> {
    let or_own = |own| if who == 0 { own } else { who };
    let who = match which {
        PRIO_PROCESS => or_own(task.tid),
        PRIO_PGRP => or_own(process::family(task.process.pid).process_group),
        PRIO_USER => or_own(task.credentials.user.real),
        _ => return Err(Errno::EINVAL),
    };
    let mut visit_process = |process: &Process| {
        let (user, group) = (process.credentials.lock().user, &process.thread_group);
        let threads = match which {
            PRIO_PROCESS => who..=who,
            PRIO_USER if user.real != who => return,
            _ => 0..=u32::MAX,
        };
        group.lock().members.range(threads).for_each(|(_, member)| visit(user, &member.thread));
    };
    if which == PRIO_PROCESS {
        return process::find(who).map(|process| visit_process(&process)).ok_or(Errno::ESRCH);
    }
    let mut last = 0;
    let mut next = || match which {
        PRIO_PGRP => TABLE.lock().next_member(who, &mut last),
        _ => TABLE.lock().next_process(&mut last),
    };
    while let Some(process) = next() {
        visit_process(&process);
        sched::preempt();
    }
    Ok(())
}

/// Returns 20 minus the lowest nice value of the threads, so that no result looks like an error.
pub fn getpriority(task: &Task, target: [u32; 2]) -> Result<usize> {
    let mut highest = None;
    for_each_thread(task, target, |_, thread| highest = highest.max(Some(20 - thread.nice())))?;
    highest.map(|priority| priority as usize).ok_or(Errno::ESRCH)
}

// Gap in setpriority: each step changes a thread's share of a busy CPU by a quarter, as on Linux,
// but only up to ten steps from 0. CPUs are balanced by their counts of threads.
pub fn setpriority(task: &Task, target: [u32; 2], nice: i32) -> Result<usize> {
    let (nice, who, mut outcome) =
        (nice.clamp(-20, 19) as i8, &task.credentials, Err(Errno::ESRCH));
    for_each_thread(task, target, |user, thread| {
        if !who.is_root() && ![user.real, user.effective].contains(&who.user.effective) {
            outcome = Err(Errno::EPERM);
        } else if !who.is_root() && nice < thread.nice() {
            // `RLIMIT_NICE` is always 0, which lets nobody but root lower a nice value.
            outcome = Err(Errno::EACCES);
        } else {
            thread.set_nice(nice);
            outcome = if outcome == Err(Errno::ESRCH) { Ok(0) } else { outcome };
        }
    })?;
    outcome
}
