//! The calls that send signals, wait for them, and say what is to be done with them.

use linux_raw_sys::general::*;
use pagoda_core::WaitError;
use pagoda_core::wait::block_until;
use pagoda_hal::{UserContext, VirtAddr};

use crate::arch;
use crate::arch::SavedSignalState;
use crate::caller::Caller;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process::table::{ProcessTable, TABLE};
use crate::process::{INIT, Process};
use crate::signal::{Action, AltStack, SigInfo, SigSet, Signal, check_set_size};
use crate::task::Task;
use crate::user::UserAccess;

/// The flags that `sigaction` keeps. A program learns that a flag is unknown by reading its action
/// back.
const KNOWN_FLAGS: u32 = SA_NOCLDSTOP
    | SA_NOCLDWAIT
    | SA_SIGINFO
    | SA_RESTORER
    | SA_ONSTACK
    | SA_RESTART
    | SA_NODEFER
    | SA_RESETHAND;

pub fn sigaction(
    task: &mut Task,
    signal: u32,
    new: VirtAddr,
    old: VirtAddr,
    size: usize,
) -> Result<usize> {
    check_set_size(size)?;
    let signal = Signal::new(signal)?;
    let new = task.read_optional::<Action>(new)?;
    let mut group = task.process.thread_group.lock();
    let previous = group.actions[signal];
    if let Some(new) = new {
        if SigSet::UNBLOCKABLE.contains(signal) {
            return Err(Errno::EINVAL);
        }
        let (flags, mask) = (new.flags & KNOWN_FLAGS as usize, new.mask & !SigSet::UNBLOCKABLE);
        group.set_action(signal, Action { flags, mask, ..new });
    }
    drop(group);
    task.write_optional(old, &previous).map(|()| 0)
}

pub fn sigprocmask(
    task: &mut Task,
    how: u32,
    set: VirtAddr,
    old: VirtAddr,
    size: usize,
) -> Result<usize> {
    check_set_size(size)?;
    let set = task.read_optional::<SigSet>(set)?;
    let mut group = task.process.thread_group.lock();
    let previous = group.member(task.tid).blocked;
    if let Some(set) = set {
        let mask = match how {
            SIG_BLOCK => previous | set,
            SIG_UNBLOCK => previous & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        };
        group.set_mask(task.tid, mask);
    }
    drop(group);
    task.write_optional(old, &previous).map(|()| 0)
}

pub fn sigpending(task: &mut Task, to: VirtAddr, size: usize) -> Result<usize> {
    check_set_size(size)?;
    let mut group = task.process.thread_group.lock();
    let shared = group.pending.signals();
    let member = group.member(task.tid);
    let pending = (shared | member.pending.signals()) & member.blocked;
    drop(group);
    task.write(to, &pending).map(|()| 0)
}

pub fn sigaltstack(task: &mut Task, new: VirtAddr, old: VirtAddr) -> Result<usize> {
    let sp = task.registers.sp();
    let previous = task.alt_stack.seen_from(sp);
    if let Some(new) = task.read_optional::<AltStack>(new)? {
        task.alt_stack.replace(new, sp)?;
    }
    task.write_optional(old, &previous).map(|()| 0)
}

pub fn pause() -> Result<usize> {
    block_until(None, || None).or(Err(Errno::ERESTARTNOHAND))
}

pub fn sigsuspend(task: &mut Task, mask: VirtAddr, size: usize) -> Result<usize> {
    if mask.0 == 0 {
        return Err(Errno::EFAULT);
    }
    task.with_signal_mask(mask, size, |_| pause())
}

pub fn sigtimedwait(
    task: &mut Task,
    set: VirtAddr,
    info: VirtAddr,
    timeout: VirtAddr,
    size: usize,
) -> Result<usize> {
    check_set_size(size)?;
    let wanted = task.read::<SigSet>(set)? & !SigSet::UNBLOCKABLE;
    let timeout = task.read_nanoseconds::<1>(timeout)?;
    let deadline = timeout.map(|timeout| task.deadline_after(timeout));

    task.process.thread_group.lock().member(task.tid).awaited = wanted;
    let outcome = block_until(deadline, || task.process.thread_group.lock().take(task.tid, wanted));
    let mut group = task.process.thread_group.lock();
    group.member(task.tid).awaited = SigSet::EMPTY;
    let outcome = outcome.or_else(|error| group.take(task.tid, wanted).ok_or(error));
    // Senders may have picked this thread for several signals, and it takes only one. The rest need
    // another thread.
    group.retarget_pending(wanted);
    drop(group);

    let taken = outcome.map_err(|error| match error {
        WaitError::Interrupted => Errno::ERESTARTNOHAND,
        WaitError::TimedOut => Errno::EAGAIN,
    })?;
    task.process.note_delivery(&taken);
    task.write_optional(info, &taken.padded())?;
    Ok(taken.signal().number() as usize)
}

/// Signal 0 sends nothing, and only checks that the target exists.
fn optional_signal(number: u32) -> Result<Option<Signal>> {
    (number != 0).then(|| Signal::new(number)).transpose()
}

/// Sends to process `pid`, to its thread `tid`, or to thread `tid` of any process.
fn send_to(
    task: &Task,
    pid: Option<Pid>,
    tid: Option<Pid>,
    info: Option<SigInfo>,
) -> Result<usize> {
    let mut table = TABLE.lock();
    let process = tid.or(pid).and_then(|id| table.find(id).cloned()).ok_or(Errno::ESRCH)?;
    if let Some(tid) = tid
        && (pid.is_some_and(|pid| pid != process.pid)
            || !process.thread_group.lock().members.contains_key(&tid))
    {
        return Err(Errno::ESRCH);
    }
    send_if_allowed(task, &mut table, &process, info, tid).map(|()| 0)
}

fn send_if_allowed(
    task: &Task,
    table: &mut ProcessTable,
    to: &Process,
    info: Option<SigInfo>,
    tid: Option<Pid>,
) -> Result<()> {
    let session = |pid| table.processes.get(&pid).map(|entry| entry.family.session);
    let continues = info.is_some_and(|info| info.signal() == Signal::CONT);
    if to.pid != task.process.pid && !(continues && session(to.pid) == session(task.process.pid)) {
        task.credentials().may_signal(to)?;
    }
    info.map_or(Ok(()), |info| table.send(to, info, tid))
}

fn positive(id: i32) -> Result<Pid> {
    if id > 0 { Ok(id.unsigned_abs()) } else { Err(Errno::EINVAL) }
}

pub fn kill(task: &mut Task, pid: i32, signal: u32) -> Result<usize> {
    let sender = task.process.pid;
    let info = optional_signal(signal)?.map(|it| task.outgoing_signal(it, SI_USER as i32));
    if let Ok(pid) = positive(pid) {
        return send_to(task, Some(pid), None, info);
    }
    let mut table = TABLE.lock();
    let own_group = table.entry(sender).family.process_group;
    let group = if pid == 0 { own_group } else { pid.unsigned_abs() };
    let (mut result, mut last) = (Err(Errno::ESRCH), 0);
    while let Some(target) =
        if pid == -1 { table.next_process(&mut last) } else { table.next_member(group, &mut last) }
    {
        if pid != -1 || ![INIT, sender].contains(&target.pid) {
            result = result.or(send_if_allowed(task, &mut table, &target, info, None));
        }
    }
    result.map(|()| 0)
}

/// `tgkill`, or `tkill` without a `pid`.
pub fn tgkill(task: &mut Task, pid: Option<i32>, tid: i32, signal: u32) -> Result<usize> {
    let info = optional_signal(signal)?.map(|it| task.outgoing_signal(it, SI_TKILL));
    send_to(task, pid.map(positive).transpose()?, Some(positive(tid)?), info)
}

/// `rt_tgsigqueueinfo`, or `rt_sigqueueinfo` without a `tid`.
pub fn sigqueue(
    task: &mut Task,
    pid: i32,
    tid: Option<i32>,
    signal: u32,
    info: VirtAddr,
) -> Result<usize> {
    let info = task.read::<SigInfo>(info)?;
    let pid = if tid.is_some() { positive(pid)? } else { positive(pid).or(Err(Errno::ESRCH))? };
    let tid = tid.map(positive).transpose()?;
    // A program may pose as the kernel, or as `kill`, only when it signals itself.
    if (info.code >= 0 || info.code == SI_TKILL) && tid.unwrap_or(pid) != task.tid {
        return Err(Errno::EPERM);
    }
    send_to(task, Some(pid), tid, optional_signal(signal)?.map(|signal| info.with_signal(signal)))
}

/// Returns from a handler, whose frame `pop_frame` reads. A bad frame raises `SIGSEGV`. The result
/// is whatever the interrupted code had in its register.
pub fn sigreturn(
    task: &mut Task,
    pop_frame: impl FnOnce(&mut Task) -> Result<SavedSignalState>,
) -> Result<usize> {
    match pop_frame(task) {
        Ok(SavedSignalState { mask, stack }) => {
            task.set_signal_mask(mask);
            if let Some(stack) = stack {
                // This is refused while an outer handler is still on the signal stack, which then
                // stays.
                let _ = task.alt_stack.replace(stack, task.registers.sp());
            }
        }
        Err(_) => task.force_signal(SigInfo::from_kernel(Signal::SEGV)),
    }
    Ok(arch::result_register(&task.registers))
}
