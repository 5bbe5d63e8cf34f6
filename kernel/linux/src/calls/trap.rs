//! The loop that runs a user thread: enter user mode, serve the trap that ends that, and repeat.
//!
//! Every system call, page fault, exception and interrupt of a program comes through [`Task::run`].

use linux_raw_sys::general::*;
use pagoda_core::accounting::Mode;
use pagoda_core::{frames, sched};
use pagoda_hal::{Exception, Interrupt, PageFault, Trap, UserContext, VirtAddr};
use pagoda_native::Unresolved;

use crate::arch;
use crate::calls::dispatch;
use crate::errno::{Errno, Result};
use crate::memory::shortage;
use crate::memory::shortage::{Attempt, Remedy};
use crate::process::trace;
use crate::signal::{SigInfo, Signal};
use crate::task::{Next, Task, fault};
use crate::userfaultfd::Accessor;

/// Rounds of eviction that one call may ask for. A contiguous block can take many.
const CALL_ATTEMPTS: usize = 256;

impl Task {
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

    /// Serves the system call that the registers describe, and stores its result in them.
    #[inline]
    pub fn serve_call(&mut self) {
        match dispatch(self) {
            Ok(value) => self.registers.set_syscall_result(value),
            Err(error) => self.fail_call(error),
        }
        self.resumed_at = self.registers.pc().0;
    }

    /// Passes an interrupt to the scheduler, and says whether its time counts as user or system
    /// time.
    ///
    /// The kernel masks interrupts, so a tick that falls due there arrives as the program is about
    /// to resume. It counts as system time if the program is still where the kernel left it.
    pub fn serve_interrupt(&mut self, interrupt: Interrupt) {
        let held_off = [self.registers.pc().0, self.progress()].contains(&self.resumed_at);
        if interrupt == Interrupt::Timer {
            // A loop may be at the same place at every tick, so only the first tick there counts as
            // system time.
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
        let mut error = match repeat_if_short(self, error) {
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
                    let result = dispatch(self).or_else(|error| repeat_if_short(self, error));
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

    /// Resolves a page fault, or raises the signal for it.
    fn serve_fault(&mut self, fault: PageFault) {
        self.resumed_at = self.progress();
        let (signal, code) = match fault::resolve(self, fault, Accessor::Program) {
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
            arch::exception_signal(self, exception).unwrap_or(match exception {
                Exception::IllegalInstruction => (Signal::ILL, ILL_ILLOPC, pc),
                Exception::DivideByZero => (Signal::FPE, FPE_INTDIV, pc),
                Exception::FloatingPoint => (Signal::FPE, FPE_FLTUNK, pc),
                Exception::Breakpoint => (Signal::TRAP, TRAP_BRKPT, pc),
                Exception::Misaligned(address) => (Signal::BUS, BUS_ADRALN, address),
                Exception::Protection => (Signal::SEGV, SI_KERNEL, VirtAddr(0)),
            });
        self.force_signal(SigInfo::fault(signal, code, address));
    }
}

/// Repeats a call that has just failed with `error`, if that was for lack of memory and for as long
/// as swapping frees some. Such a call has changed nothing.
#[cold]
fn repeat_if_short(task: &mut Task, error: Errno) -> Result<usize> {
    let mut attempts = 0;
    shortage::retry(task, Remedy::Evict, |task| {
        let outcome = if attempts == 0 { Err(error) } else { dispatch(task) };
        attempts += 1;
        // These errors also report holes and limits, which no eviction mends. So a call ran short
        // only if the allocator has failed since the last such error.
        let shortages = frames().shortages();
        let ran_short = attempts <= CALL_ATTEMPTS
            && matches!(outcome, Err(Errno::ENOMEM | Errno::ENOSPC))
            && core::mem::replace(&mut task.shortages_seen, shortages) != shortages;
        if ran_short { Attempt::RanShort(outcome) } else { Attempt::Done(outcome) }
    })
}
