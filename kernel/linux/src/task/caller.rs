//! How a [`Task`] answers the layers below it.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicU32;

use linux_raw_sys::general::{RLIMIT_FSIZE, SI_USER};
use pagoda_core::{Space, Thread, WaitError, time};
use pagoda_hal::PageFault;
use pagoda_native::Unresolved;

use super::{Task, fault};
use crate::arch::{Registers, UserThread};
use crate::caller::{Caller, Killable};
use crate::credentials::{Credentials, Pid};
use crate::errno::{Errno, Result};
use crate::process::oom;
use crate::process::table::TABLE;
use crate::signal::{Dequeued, SigSet, Signal, Watcher};
use crate::userfaultfd::Accessor;

impl Caller for Task {
    #[inline]
    fn pid(&self) -> Pid {
        self.process.pid
    }

    #[inline]
    fn tid(&self) -> Pid {
        self.tid
    }

    #[inline]
    fn thread(&self) -> &Arc<Thread> {
        &self.thread
    }

    #[inline]
    fn space(&self) -> &Space {
        &self.space
    }

    #[inline]
    fn credentials(&self) -> Credentials {
        self.credentials.clone()
    }

    fn file_size_limit(&self) -> u64 {
        self.process.limits.lock().0[RLIMIT_FSIZE as usize].soft
    }

    #[inline]
    fn held_mutexes(&self) -> &Arc<AtomicU32> {
        &self.held_mutexes
    }

    fn is_killed(&self) -> bool {
        self.process.thread_group.lock().member(self.tid).killed
    }

    #[cold]
    fn resolve_copy_fault(&mut self, fault: PageFault) -> Result<()> {
        let outcome =
            self.wait_killable(|task| match fault::resolve(task, fault, Accessor::Kernel) {
                Err(Unresolved::Interrupted) => Err(WaitError::Interrupted),
                outcome => Ok(outcome),
            });
        outcome.ok().and_then(|resolved| resolved.ok()).ok_or(Errno::EFAULT)
    }

    fn deadline_after(&mut self, nanoseconds: u64) -> u64 {
        self.keep_deadline(time::now().saturating_add(nanoseconds))
    }

    fn raise(&self, signal: Signal) {
        let info = self.outgoing_signal(signal, SI_USER as i32);
        let sent = self.process.thread_group.lock().send(info, Some(self.tid));
        sent.expect("a plain signal to a running thread is never refused");
    }

    fn watch_signals(&self, watcher: Weak<dyn Watcher>) -> Result<SigSet> {
        let mut group = self.process.thread_group.lock();
        group.watchers.add(watcher)?;
        Ok(group.pending.signals() | group.member(self.tid).pending.signals())
    }

    fn dequeue_signal(&self, wanted: SigSet) -> Option<Dequeued> {
        let mut group = self.process.thread_group.lock();
        let is_for_thread = !(group.member(self.tid).pending.signals() & wanted).is_empty();
        let info = group.take(self.tid, wanted)?;
        drop(group);
        self.process.note_delivery(&info);
        Some(Dequeued { info, is_for_thread })
    }

    fn requeue_signal(&self, Dequeued { info, is_for_thread }: Dequeued) {
        // The signal is lost only if others have filled the queue meanwhile.
        let _ = TABLE.lock().send(&self.process, info, is_for_thread.then_some(self.tid));
    }

    fn kill_largest_process(&self) {
        oom::kill_largest(&self.process, &self.space);
    }
}

impl UserThread for Task {
    #[inline]
    fn registers(&mut self) -> &mut Registers {
        &mut self.registers
    }
}
