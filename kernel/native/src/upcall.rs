//! Upcalls: a thread that misses runs the translator itself.
//!
//! To the kernel, an upcall is a function call. It keeps the thread's registers on its own stack,
//! and serves the translator's traps until that answers. So a system call can make one in the middle
//! of a copy, and nothing that the translator does can damage the state that it returns to.
//!
//! - Upcalls do not nest, which bounds the kernel's stack.
//! - A fault that would raise a signal ends the upcall, and the access that missed gets `SIGBUS`.
//! - Signal handlers wait until it is over, since one might miss too. Other signals act at once, so
//!   an upcall that hangs can be ended like any other loop.

use core::mem::{replace, take};

use pagoda_abi::calls::{Answer, BASE, UPCALL_RETURN};
use pagoda_abi::counters::Counter;
use pagoda_core::Native;
use pagoda_hal::{PageFault, Threads, Trap, UserContext, VirtAddr};

use crate::arch::linux::_NSIG;
use crate::errno::Errno;
use crate::memory::{self, Unresolved};
use crate::signal::{Effect, Next, SigSet, Signal};
use crate::{Task, arch};

pub struct Upcall {
    pub entry: VirtAddr,
    pub context: usize,
    pub saves_fpu: bool,
}

type Outcome = Result<Answer, Unresolved>;

impl Upcall {
    #[inline]
    pub fn make(&self, task: &mut Task, miss: PageFault) -> Outcome {
        if replace(&mut task.in_upcall, true) {
            return Err(Unresolved::Bus);
        }
        task.space.count(Counter::DvmtUpcalls, 1);
        let registers = task.registers.clone();
        let arguments = [self.context, miss.address.0, miss.access.bits().into()];
        arch::enter_function(&mut task.registers, self.entry, arguments);
        let outcome = if self.saves_fpu { run_with_fpu(task) } else { run(task) };
        (task.registers, task.in_upcall) = (registers, false);
        outcome
    }
}

#[inline(never)]
fn run_with_fpu(task: &mut Task) -> Outcome {
    let saved = Native::save_fpu();
    // A function may expect the default rounding, and an empty x87 stack.
    Native::load_fpu(&Default::default());
    let outcome = run(task);
    Native::load_fpu(&saved);
    outcome
}

#[inline]
fn answer_in(task: &Task, trap: Trap) -> Option<Answer> {
    let returns = trap == Trap::Syscall && task.registers.syscall_number() == UPCALL_RETURN;
    returns.then(|| Answer::from_words(task.registers.syscall_arguments().map(|word| word as u64)))
}

#[inline]
fn run(task: &mut Task) -> Outcome {
    let trap = task.registers.run();
    answer_in(task, trap).map_or_else(|| run_on(task, trap), Ok)
}

/// Puts aside what the translator's own calls could change, for the call that missed.
#[cold]
fn run_on(task: &mut Task, trap: Trap) -> Outcome {
    let call = (task.call_deadline, take(&mut task.repeating_call), task.saved_mask.take());
    let mask = block_handlers(task);
    let outcome = serve_until_answered(task, trap);
    task.set_signal_mask(mask);
    (task.call_deadline, task.repeating_call, task.saved_mask) = call;
    outcome
}

/// Returns the old mask.
fn block_handlers(task: &Task) -> SigSet {
    let mut group = task.process.group.lock();
    let blocked = group.member(task.tid).blocked;
    let signals = (1..=_NSIG).flat_map(Signal::new);
    let handled = signals.filter(|&signal| group.effect(signal) == Effect::Handle);
    let mask = handled.fold(blocked, |mask, signal| mask | signal.into());
    group.set_mask(task.tid, mask)
}

/// The call that missed may be an `exec` that counts on being the only thread, in the same program.
fn is_forbidden(number: usize) -> bool {
    // Linux ignores the register's upper half.
    let name = Some(number as u32 as usize).filter(|&it| it < BASE).and_then(arch::call_name);
    matches!(name, Some("execve" | "execveat" | "clone" | "clone3" | "fork" | "vfork"))
}

fn serve_until_answered(task: &mut Task, mut trap: Trap) -> Outcome {
    loop {
        if let Some(answer) = answer_in(task, trap) {
            return Ok(answer);
        }
        match trap {
            Trap::Syscall if is_forbidden(task.registers.syscall_number()) => {
                task.registers.set_syscall_result(Errno::EPERM.to_result());
            }
            Trap::Syscall => task.serve_call(),
            Trap::PageFault(fault) => match memory::resolve(task, fault) {
                Ok(()) | Err(Unresolved::Interrupted) => {}
                Err(_) => return Err(Unresolved::Bus),
            },
            Trap::Exception(_) => return Err(Unresolved::Bus),
            Trap::Interrupt(interrupt) => task.serve_interrupt(interrupt),
        }
        while task.thread.is_interrupted() {
            match task.next_signal() {
                Next::Resume => {}
                // The translator has unblocked the signal, or its handler is new.
                Next::Handle(handler) => task.enter_handler(&handler),
                Next::Die => {
                    task.thread.interrupt();
                    return Err(Unresolved::Interrupted);
                }
            }
        }
        trap = task.registers.run();
    }
}
