//! Ending threads and processes.
//!
//! A thread lets go of all that it holds before it leaves its process, and the last one frees the
//! image before it tells the parent. So when `wait` returns, the child's memory is free and its
//! files are closed.

use pagoda_core::{WaitQueue, thread};

use crate::credentials::Pid;
use crate::futex;
use crate::futex::robust;
use crate::process::table::TABLE;
use crate::process::timers::Timers;
use crate::process::{INIT, Process, Status, trace};
use crate::sysv::semaphores;
use crate::task::Task;
use crate::user::UserAccess;

/// Woken when init has ended.
pub static INIT_ENDED: WaitQueue = WaitQueue::new();

impl Task {
    /// Tells those who share this thread's memory that it is done with it: releases its robust
    /// futexes, clears its ID for a joiner, and lets a `vfork` parent go on.
    pub fn release_memory(&mut self) {
        // A damaged list of robust futexes is ignored, since there is nobody to report it to.
        self.is_last_to_leave = !self.space_users.is_shared();
        let _ = robust::release_locks(self);
        self.is_last_to_leave = false;
        let clear_tid = core::mem::take(&mut self.clear_tid);
        // If no other thread uses the memory, nobody would see the write, and it could cost a copy
        // of the page.
        if clear_tid.0 != 0 && self.space_users.is_shared() && self.write(clear_tid, &0_u32).is_ok()
        {
            futex::wake_one(self, clear_tid);
        }
        self.vfork_hold = None;
    }

    /// Ends this thread. If it is the last of its process, it frees the process's memory and tells
    /// the parent.
    pub fn finish(mut self) {
        trace::survey_memory();
        // Threads that live on rely on this one's last stores, which may have to wait for a
        // translator. So the interrupt that killed it stays set only if the whole process is going.
        self.thread.take_interrupt();
        let group = self.process.thread_group.lock();
        if group.exit_status.is_some() || group.in_exec {
            self.thread.interrupt();
        }
        drop(group);
        self.release_memory();
        let (tid, thread, process) = (self.tid, self.thread.clone(), self.process.clone());
        drop(self);
        thread::set_space(None);
        if let Some(status) = leave(&process, tid) {
            let before = thread.cpu_time();
            semaphores::undo_all(&process);
            process.set_image(None);
            let timers = core::mem::take::<Timers>(&mut process.timers.lock());
            drop(timers);
            // Freeing a large address space can take longer than the program ran, so that time is
            // counted too.
            process.thread_group.lock().past_usage.threads.time.system +=
                thread.cpu_time() - before;
            TABLE.lock().report_end(process.pid, status);
            if process.pid == INIT {
                INIT_ENDED.wake_all();
            }
        }
    }
}

/// Removes thread `tid`. Returns how the process ended, if that was its last.
fn leave(process: &Process, tid: Pid) -> Option<Status> {
    let mut table = TABLE.lock();
    table.threads.remove(&tid);
    let mut group = process.thread_group.lock();
    let member = group.remove(tid);
    group.past_usage.threads += member.thread.usage();
    if group.members.is_empty() {
        group.report = None;
        table.change(process.pid, |entry| entry.report = None);
        return Some(group.exit_status.unwrap_or(Status::Exited(group.exit_code)));
    }
    group.retarget_pending(!member.blocked);
    let stopped = group.complete_stop();
    drop(group);
    if stopped {
        table.report_change(process);
    }
    process.changed.wake_all();
    None
}
