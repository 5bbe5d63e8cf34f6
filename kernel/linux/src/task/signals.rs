//! How a thread takes its signals on the way back to user mode.

use linux_raw_sys::general::*;
use pagoda_core::wait::block_until;
use pagoda_hal::{UserContext, VirtAddr};

use super::Task;
use crate::arch;
use crate::errno::{Errno, Result};
use crate::process::Status;
use crate::process::table::TABLE;
use crate::process::thread_group::ThreadGroup;
use crate::signal::{
    AltStack, DEFAULT, Disposition, Handler, SigInfo, SigSet, Signal, check_set_size,
};
use crate::user::UserAccess;

/// What a thread must do after it has looked at its signals.
pub enum Next {
    Resume,
    Handle(Handler),
    Die,
}

impl Task {
    /// Answers an interrupt: takes signals until one has a handler, and waits out any stop.
    #[cold]
    pub fn next_signal(&mut self) -> Next {
        loop {
            self.thread.take_interrupt();
            let mut group = self.process.thread_group.lock();
            let member = group.member(self.tid);
            if member.killed {
                return Next::Die;
            }
            let blocked = member.blocked;
            if !group.is_running() {
                let stopped = group.halt(self.tid);
                drop(group);
                if stopped {
                    TABLE.lock().report_change(&self.process);
                }
                // Sleep until the process is continued or killed. Both interrupt the thread.
                let _ = block_until(None, || None::<()>);
                continue;
            }
            let Some(info) = group.take(self.tid, !blocked) else { return Next::Resume };
            match group.disposition(info.signal()) {
                Disposition::Ignore => {}
                Disposition::Terminate => drop(group.end(Status::Killed(info.signal()))),
                Disposition::Stop => group.begin_stop(info.signal()),
                Disposition::Handle => {
                    return Next::Handle(take_handler(&mut group, info, blocked));
                }
            }
        }
    }

    /// Makes the program call a handler when it next runs.
    pub fn enter_handler(&mut self, handler: &Handler) {
        let Handler { info, action, blocked } = handler;
        let signal = info.signal();
        self.process.note_delivery(info);
        let old_mask = self.saved_mask.take().unwrap_or(*blocked);
        if self.push_frame(handler, old_mask).is_ok() {
            let itself = if action.has(SA_NODEFER) { SigSet::EMPTY } else { signal.into() };
            self.set_signal_mask(*blocked | action.mask | itself);
        } else if signal == Signal::SEGV {
            self.die_of(info);
        } else {
            self.set_signal_mask(old_mask);
            self.force_signal(SigInfo::from_kernel(Signal::SEGV));
        }
    }

    fn push_frame(&mut self, handler: &Handler, old_mask: SigSet) -> Result<()> {
        let (sp, stack) = (self.registers.sp(), self.alt_stack);
        let switches = handler.action.has(SA_ONSTACK) && stack.size != 0 && !stack.holds(sp);
        let top = if switches {
            stack.base.wrapping_add(stack.size)
        } else {
            sp.0.wrapping_sub(arch::RED_ZONE)
        };
        let floor = if switches || stack.holds(sp) { stack.base } else { 0 };
        let room = VirtAddr(floor)..VirtAddr(top);
        arch::push_signal_frame(self, handler, room, old_mask, stack.seen_from(sp))?;
        if stack.disarms() {
            self.alt_stack = AltStack::default();
        }
        Ok(())
    }

    /// Delivers a signal that the program caused, and so cannot block or ignore.
    pub fn force_signal(&mut self, info: SigInfo) {
        let mut group = self.process.thread_group.lock();
        let blocked = group.member(self.tid).blocked;
        if group.disposition(info.signal()) == Disposition::Handle
            && !blocked.contains(info.signal())
        {
            let handler = take_handler(&mut group, info, blocked);
            drop(group);
            self.enter_handler(&handler);
        } else {
            drop(group);
            self.die_of(&info);
        }
    }

    fn die_of(&self, info: &SigInfo) {
        if self.process.thread_group.lock().end(Status::Killed(info.signal())) {
            log::info!(
                "{} died of signal {} at address {:?}, pc {:?}, sp {:?}",
                self.process,
                info.signal().number(),
                info.address(),
                self.registers.pc(),
                self.registers.sp(),
            );
        }
    }

    /// The details of a signal that this thread sends.
    pub fn outgoing_signal(&self, signal: Signal, code: i32) -> SigInfo {
        SigInfo::sent_by([self.process.pid, self.credentials.user.real], signal, code)
    }

    /// Blocks exactly the signals in `mask`, and returns the old mask.
    pub fn set_signal_mask(&self, mask: SigSet) -> SigSet {
        self.process.thread_group.lock().set_mask(self.tid, mask)
    }

    /// Runs `wait` under the mask at `mask`, if that is not null. A signal that ends the wait is
    /// still taken under that mask, and the call is not restarted after its handler.
    pub fn with_signal_mask(
        &mut self,
        mask: VirtAddr,
        size: usize,
        wait: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<usize> {
        if mask.0 == 0 {
            return wait(self).map_err(Errno::without_restart);
        }
        check_set_size(size)?;
        let mask = self.read(mask)?;
        let old = self.set_signal_mask(mask);
        let result = wait(self).map_err(Errno::without_restart);
        if result == Err(Errno::ERESTARTNOHAND) {
            self.saved_mask = Some(old);
        } else {
            self.set_signal_mask(old);
        }
        result
    }
}

/// Reads the action for a signal that is being taken, and resets it if `SA_RESETHAND` says so.
fn take_handler(group: &mut ThreadGroup, info: SigInfo, blocked: SigSet) -> Handler {
    let action = group.actions[info.signal()];
    if action.has(SA_RESETHAND) {
        group.actions[info.signal()].handler = DEFAULT;
    }
    Handler { info, action, blocked }
}
