//! Upcalls: a thread that misses runs the translator itself.
//!
//! To the kernel, an upcall is a function call. It keeps the thread's registers on its own stack,
//! and serves the translator's traps until that answers. So a system call can make one in the
//! middle of a copy, and nothing that the translator does can damage the state that it returns to.
//!
//! - Upcalls do not nest, which bounds the kernel's stack.
//! - A fault that would raise a signal ends the upcall, and the access that missed gets `SIGBUS`.
//! - Signal handlers wait until it is over, since one might miss too. Other signals act at once, so
//!   an upcall that hangs can be ended like any other loop.

use core::mem::replace;

use pagoda_abi::calls::{Answer, UPCALL_RETURN};
use pagoda_abi::counters::Counter;
use pagoda_core::Native;
use pagoda_core::handle::Upcall;
use pagoda_hal::{PageFault, Threads, Trap, UserContext};

use crate::Unresolved;
use crate::calling_thread::{CallingThread, Registers};

type Outcome = Result<Answer, Unresolved>;

/// Runs `upcall` in user mode until it answers `miss`, and then restores the thread's registers.
#[inline]
pub fn make(task: &mut impl CallingThread, upcall: &Upcall, miss: PageFault) -> Outcome {
    if replace(&mut task.state_mut().in_upcall, true) {
        return Err(Unresolved::Bus);
    }
    task.space().count(Counter::DvmtUpcalls, 1);
    let registers = task.registers().clone();
    task.enter_function(upcall.entry, [upcall.context, miss.address.0, miss.access.bits().into()]);
    let outcome = if upcall.saves_fpu { run_with_fpu(task) } else { run(task) };
    *task.registers() = registers;
    task.state_mut().in_upcall = false;
    outcome
}

#[inline(never)]
fn run_with_fpu(task: &mut impl CallingThread) -> Outcome {
    let saved = Native::save_fpu();
    // A function may expect the default rounding, and an empty x87 stack.
    Native::load_fpu(&Default::default());
    let outcome = run(task);
    Native::load_fpu(&saved);
    outcome
}

/// The translator's answer, if `trap` is the call with which an upcall returns.
#[inline]
pub fn upcall_answer(registers: &Registers, trap: Trap) -> Option<Answer> {
    let returns = trap == Trap::Syscall && registers.syscall_number() == UPCALL_RETURN;
    returns.then(|| Answer::from_words(registers.syscall_arguments().map(|word| word as u64)))
}

/// Enters user mode. Most translators answer with their first trap, and the personality serves the
/// rest.
#[inline(always)]
fn run(task: &mut impl CallingThread) -> Outcome {
    let trap = task.registers().run();
    upcall_answer(task.registers(), trap).map_or_else(|| task.serve_upcall_traps(trap), Ok)
}
