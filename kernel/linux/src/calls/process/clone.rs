//! `clone`, `fork` and `vfork`, which create processes and threads.
//!
//! All that can fail is done before the child is listed, and the child starts only after that.

use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use linux_raw_sys::general::*;
use pagoda_core::thread::{NewThread, Start};
use pagoda_core::wait::block_until;
use pagoda_core::{Native, Space, Thread, headroom};
use pagoda_hal::{Threads, UserContext, VirtAddr};

use crate::caller::{Caller, Killable};
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process::table::TABLE;
use crate::process::thread_group::{Member, ThreadGroup};
use crate::process::{Family, Image, Process};
use crate::signal::{AltStack, Signal};
use crate::task::{SpaceUsers, Task, VforkHold};
use crate::unsupported::unsupported;
use crate::user::{USER_END, UserAccess};

/// The flags that `clone` accepts. Linux too ignores `CLONE_DETACHED`.
const SUPPORTED: u32 = CSIGNAL
    | CLONE_VM
    | CLONE_FS
    | CLONE_FILES
    | CLONE_SIGHAND
    | CLONE_VFORK
    | CLONE_THREAD
    | CLONE_SYSVSEM
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_CLEARTID
    | CLONE_CHILD_SETTID
    | CLONE_DETACHED;

/// The arguments of `clone`, whose order depends on the architecture.
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub flags: u32,
    pub stack: VirtAddr,
    pub parent_tid: VirtAddr,
    pub child_tid: VirtAddr,
    pub tls: VirtAddr,
}

impl Request {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    fn check(&self, task: &Task) -> Result<()> {
        if self.has(CLONE_THREAD) && !self.has(CLONE_SIGHAND)
            || self.has(CLONE_SIGHAND) && !self.has(CLONE_VM)
        {
            Err(Errno::EINVAL)
        } else if self.has(!SUPPORTED)
            || self.has(CLONE_SIGHAND | CLONE_SYSVSEM) && !self.has(CLONE_THREAD)
        {
            // Gap in clone: no namespaces, pidfds, tracing or `CLONE_PARENT`; only threads share
            // handlers and the adjustments of `SEM_UNDO`.
            Err(unsupported(task, "clone:flags", Errno::EINVAL))
        } else if self.has(CLONE_SETTLS) && self.tls >= USER_END {
            Err(Errno::EPERM)
        } else {
            Ok(())
        }
    }
}

#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "a legacy call"))]
pub fn fork(task: &mut Task) -> Result<usize> {
    clone(task, Request { flags: SIGCHLD, ..Request::default() })
}

#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "a legacy call"))]
pub fn vfork(task: &mut Task) -> Result<usize> {
    clone(task, Request { flags: CLONE_VM | CLONE_VFORK | SIGCHLD, ..Request::default() })
}

pub fn clone(task: &mut Task, request: Request) -> Result<usize> {
    request.check(task)?;
    let (new_thread, mut child) = create_child(task, &request)?;
    let tid = child.tid;

    let released = request.has(CLONE_VFORK).then(|| Arc::new(AtomicBool::new(false)));
    let hold = |released| VforkHold { released, parent: task.thread.clone() };
    child.vfork_hold = released.clone().map(hold);
    // As on Linux, a bad address for an ID does not undo the child.
    if request.has(CLONE_PARENT_SETTID) {
        let _ = task.write(request.parent_tid, &tid);
    }

    let fpu = Native::save_fpu();
    let tls = if request.has(CLONE_SETTLS) { request.tls } else { Native::thread_pointer() };
    let start = if request.has(CLONE_THREAD) { Start::Apart } else { Start::Here };
    new_thread.start(start, move || {
        Native::load_fpu(&fpu);
        Native::set_thread_pointer(tls);
        if request.has(CLONE_CHILD_SETTID) {
            let _ = child.write(request.child_tid, &tid);
        }
        child.run();
    });

    if let Some(released) = released {
        task.wait_killable(|_| block_until(None, || released.load(Acquire).then_some(())))?;
    }
    Ok(tid as usize)
}

fn create_child(task: &Task, request: &Request) -> Result<(NewThread, Task)> {
    let files =
        if request.has(CLONE_FILES) { task.files.share() } else { task.files.duplicate()? };
    let fs = if request.has(CLONE_FS) { task.fs.clone() } else { task.fs.duplicate()? };
    let alongside = request.has(CLONE_VM) && !request.has(CLONE_VFORK);
    if alongside {
        task.space.expect_threads();
    }
    let space = if request.has(CLONE_VM) {
        task.space.clone()
    } else {
        task.space.fork(task.registers.sp())?
    };
    let new_thread = NewThread::new(task.thread.affinity(), Some(space.clone()))?;
    let thread = new_thread.thread();
    thread.set_nice(task.thread.nice());
    headroom()?;
    let users = if request.has(CLONE_VM) { task.space_users.share() } else { SpaceUsers::first() };
    let (tid, process) = register_child(task, request, thread, &space)?;
    if !request.has(CLONE_THREAD) {
        process.inherit_limits();
    }

    let mut registers = task.registers.clone();
    registers.set_syscall_result(0);
    if request.stack.0 != 0 {
        registers.set_sp(request.stack);
    }
    let mut child = Task::new(registers, tid, thread.clone(), process, (space, users), files, fs);
    child.credentials = task.credentials();
    child.publish_files();
    // Two threads that run at once cannot share a signal stack.
    child.alt_stack = if alongside { AltStack::default() } else { task.alt_stack };
    if request.has(CLONE_CHILD_CLEARTID) {
        child.clear_tid = request.child_tid;
    }
    Ok((new_thread, child))
}

/// Gives the child an ID, and a place in this process or in a new one.
fn register_child(
    task: &Task,
    request: &Request,
    thread: &Arc<Thread>,
    space: &Arc<Space>,
) -> Result<(Pid, Arc<Process>)> {
    let parent = &task.process;
    let limits = *parent.limits.lock();
    let program = parent.image().expect("a running process has an image").program;

    let mut table = TABLE.lock();
    let mut group = parent.thread_group.lock();
    let creator = group.member(task.tid);
    // Whatever has killed the creator has already gone over the threads, and would miss a new one.
    if creator.killed {
        return Err(Errno::ERESTARTSYS);
    }
    let member = Member::new(thread.clone(), creator.name, creator.blocked);
    let tid = table.allocate_id(limits.soft(RLIMIT_NPROC))?;
    if request.has(CLONE_THREAD) {
        if !group.is_running() {
            thread.interrupt();
        }
        group.members.insert(tid, member);
        table.threads.insert(tid, parent.clone());
        return Ok((tid, parent.clone()));
    }

    let group = ThreadGroup::new(tid, member, group.actions.clone());
    let image = Image { space: space.clone(), program, is_borrowed: request.has(CLONE_VM) };
    let process = Process::new(tid, group, image, limits);
    *process.credentials.lock() = task.credentials();
    process.uses_membarrier.store(parent.uses_membarrier.load(Relaxed), Relaxed);
    process.is_dumpable.store(parent.is_dumpable.load(Relaxed), Relaxed);
    let inherited = table.entry(parent.pid).family;
    let family = Family { parent: parent.pid, ..inherited };
    table.insert(process.clone(), family, Signal::new(request.flags & CSIGNAL).ok());
    Ok((tid, process))
}
