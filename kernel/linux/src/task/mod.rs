//! A user thread, and the loop that serves its traps.

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use pagoda_core::accounting::Mode;
use pagoda_core::ipc::Reply;
use pagoda_core::{Native, Space, Thread, WaitError, sched, time};
use pagoda_hal::{Exception, Interrupt, PageFault, Port, Trap, UserContext, VirtAddr};

use crate::dispatch::dispatch;
use crate::errno::Errno;
use crate::fs::{FileTable, FsContext};
use crate::memory::shortage::repeat_call;
use crate::memory::{self, Unresolved};
use crate::process::{Credentials, Pid, Process, VforkHold};
use crate::signal::{AltStack, Next, SigInfo, SigSet, Signal};
use crate::{arch, trace};

pub type Registers = <Native as Port>::UserContext;

/// What only the thread itself uses. What others may see of it is its process's `Member`.
pub struct Task {
    pub registers: Registers,
    pub tid: Pid,
    pub thread: Arc<Thread>,
    pub process: Arc<Process>,
    pub space: Arc<Space>,
    pub files: Arc<FileTable>,
    pub fs: Arc<FsContext>,
    pub credentials: Credentials,
    /// The reply that it owes for the last IPC call it received.
    pub reply: Option<Reply>,
    /// The mask to go back to, when a signal has ended a wait under a temporary one.
    pub saved_mask: Option<SigSet>,
    pub alt_stack: AltStack,
    /// A futex word to clear and wake at exit, or 0.
    pub clear_tid: VirtAddr,
    pub robust_list: VirtAddr,
    pub vfork_hold: Option<VforkHold>,
    /// The deadline of the call in progress, and whether that call is being made again.
    pub call_deadline: u64,
    pub repeating_call: bool,
    /// Whether its next program is to be a zygote.
    pub zygote_on_exec: bool,
    /// The allocator's count of failures when a call last returned an error.
    pub shortages_seen: usize,
    pub in_upcall: bool,
    /// Where the kernel last left the program after working for it: see [`Task::serve_interrupt`].
    resumed_at: usize,
    /// Each of the file system's sleeping locks that it holds has a clone of this.
    pub turns: Arc<()>,
}

impl Task {
    pub fn new(
        registers: Registers,
        tid: Pid,
        thread: Arc<Thread>,
        process: Arc<Process>,
        space: Arc<Space>,
        files: Arc<FileTable>,
        fs: Arc<FsContext>,
    ) -> Self {
        Self {
            tid,
            thread,
            process,
            space,
            files,
            fs,
            credentials: Credentials::default(),
            reply: None,
            saved_mask: None,
            alt_stack: AltStack::default(),
            clear_tid: VirtAddr(0),
            robust_list: VirtAddr(0),
            vfork_hold: None,
            call_deadline: 0,
            repeating_call: false,
            zygote_on_exec: false,
            shortages_seen: 0,
            in_upcall: false,
            resumed_at: registers.pc().0,
            turns: Arc::new(()),
            registers,
        }
    }

    pub fn holds_turn(&self) -> bool {
        Arc::strong_count(&self.turns) > 1
    }

    /// Runs the program until the thread ends.
    pub fn run(mut self) {
        loop {
            if self.thread.is_interrupted() {
                match self.next_signal() {
                    Next::Resume => {}
                    Next::Handle(handler) => {
                        self.enter_handler(&handler);
                        self.resumed_at = self.registers.pc().0;
                        continue;
                    }
                    Next::Die => return self.finish(),
                }
            }
            match self.registers.run() {
                Trap::Syscall => self.serve_call(),
                Trap::PageFault(fault) => self.serve_fault(fault),
                Trap::Exception(exception) => self.serve_exception(exception),
                Trap::Interrupt(interrupt) => {
                    self.serve_interrupt(interrupt);
                    trace::survey_memory();
                }
            }
        }
    }

    #[inline]
    pub fn serve_call(&mut self) {
        match dispatch(self) {
            Ok(value) => self.registers.set_syscall_result(value),
            Err(error) => self.fail_call(error),
        }
        self.resumed_at = self.registers.pc().0;
    }

    /// The kernel masks interrupts, so a tick that falls due there arrives as the program is about
    /// to resume. It counts as system time if the program is still where the kernel left it.
    pub fn serve_interrupt(&mut self, interrupt: Interrupt) {
        let held_off = [self.registers.pc().0, self.progress()].contains(&self.resumed_at);
        if interrupt == Interrupt::Timer {
            // A loop may be at the same place at every tick.
            self.resumed_at = 0;
        }
        sched::on_interrupt(interrupt, if held_off { Mode::System } else { Mode::User });
    }

    /// A sum of registers, which stands for the program's place after a fault. The program counter
    /// alone would not do: a loop that has faulted soon comes back to the same instruction.
    #[inline]
    fn progress(&self) -> usize {
        let start = self.registers.pc().0.wrapping_add(self.registers.syscall_number());
        self.registers.syscall_arguments().into_iter().fold(start, usize::wrapping_add)
    }

    /// Reports an error, or decides what becomes of a call that a signal cut short.
    #[cold]
    fn fail_call(&mut self, error: Errno) {
        let mut error = match repeat_call(self, error) {
            Ok(value) => return self.registers.set_syscall_result(value),
            Err(error) => error,
        };
        while matches!(error, Errno::ERESTARTSYS | Errno::ERESTARTNOHAND) {
            match self.next_signal() {
                Next::Die => return self.thread.interrupt(),
                Next::Handle(handler) => {
                    if error == Errno::ERESTARTSYS && handler.restarts_calls() {
                        self.registers.restart_syscall();
                    } else {
                        self.registers.set_syscall_result(Errno::EINTR.to_result());
                    }
                    return self.enter_handler(&handler);
                }
                Next::Resume => {
                    if let Some(mask) = self.saved_mask.take() {
                        self.set_signal_mask(mask);
                    }
                    self.repeating_call = true;
                    let result = dispatch(self).or_else(|error| repeat_call(self, error));
                    self.repeating_call = false;
                    match result {
                        Ok(value) => return self.registers.set_syscall_result(value),
                        Err(again) => error = again,
                    }
                }
            }
        }
        self.registers.set_syscall_result(error.to_result());
    }

    fn serve_fault(&mut self, fault: PageFault) {
        self.resumed_at = self.progress();
        let (signal, code) = match memory::resolve(self, fault) {
            // After a signal, the access is simply made again.
            Ok(()) | Err(Unresolved::Interrupted) => return,
            Err(Unresolved::Unmapped) => (Signal::SEGV, SEGV_MAPERR),
            Err(Unresolved::Denied) => (Signal::SEGV, SEGV_ACCERR),
            Err(Unresolved::Bus) => (Signal::BUS, BUS_ADRERR),
        };
        self.force_signal(SigInfo::fault(signal, code, fault.address));
        self.resumed_at = self.registers.pc().0;
    }

    #[cold]
    fn serve_exception(&mut self, exception: Exception) {
        let pc = self.registers.pc();
        let (signal, code, address) =
            arch::own_signal(self, exception).unwrap_or(match exception {
                Exception::IllegalInstruction => (Signal::ILL, ILL_ILLOPC, pc),
                Exception::DivideByZero => (Signal::FPE, FPE_INTDIV, pc),
                Exception::FloatingPoint => (Signal::FPE, FPE_FLTUNK, pc),
                Exception::Breakpoint => (Signal::TRAP, TRAP_BRKPT, pc),
                Exception::Misaligned(address) => (Signal::BUS, BUS_ADRALN, address),
                Exception::Protection => (Signal::SEGV, SI_KERNEL, VirtAddr(0)),
            });
        self.force_signal(SigInfo::fault(signal, code, address));
    }

    /// The deadline of a wait of `nanoseconds`. A call that is made again keeps its first one.
    pub fn deadline_after(&mut self, nanoseconds: u64) -> u64 {
        self.keep_deadline(time::now().saturating_add(nanoseconds))
    }

    /// Returns `deadline`, on whichever clock, unless the call is being made again and so has one.
    pub fn keep_deadline(&mut self, deadline: u64) -> u64 {
        if !self.repeating_call {
            self.call_deadline = deadline;
        }
        self.call_deadline
    }

    pub fn is_killed(&self) -> bool {
        self.process.group.lock().member(self.tid).killed
    }

    /// Between the steps of a long call that no signal but a fatal one cuts short.
    pub fn give_way(&self) -> Result<(), Errno> {
        sched::preempt();
        if self.thread.is_interrupted() && self.is_killed() { Err(Errno::EINTR) } else { Ok(()) }
    }

    /// Repeats `wait` until it is not interrupted, or this thread is killed. Signals that arrive
    /// meanwhile are dealt with on the way back to user mode.
    pub fn despite_signals<T>(
        &mut self,
        mut wait: impl FnMut(&mut Self) -> Result<T, WaitError>,
    ) -> Result<T, WaitError> {
        let mut postponed = false;
        let outcome = loop {
            match wait(self) {
                Err(WaitError::Interrupted) => {
                    postponed = true;
                    self.thread.take_interrupt();
                    if self.is_killed() {
                        break Err(WaitError::Interrupted);
                    }
                }
                outcome => break outcome,
            }
        };
        if postponed {
            self.thread.interrupt();
        }
        outcome
    }
}
