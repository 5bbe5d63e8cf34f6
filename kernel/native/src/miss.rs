//! Delivering a miss to its region's translator, and acting on the answer.
//!
//! No lock is held meanwhile, so a translator that lies, hangs, dies or misses in its own region
//! costs its client a signal and nobody else anything (D4).

use alloc::sync::Arc;

use pagoda_abi::calls::{Answer, FROM_KERNEL, Message, Miss};
use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_core::handle::{Region, Translator};
use pagoda_core::ipc::{CallError, Endpoint};
use pagoda_core::{Thread, settings};
use pagoda_hal::PageFault;
use pagoda_vm::mechanisms::MissingThread;
use pagoda_vm::{Error, FaultError};

use crate::calling_thread::CallingThread;
use crate::{deadline_after_ms, token, upcall};

/// Why a page fault was not resolved.
pub enum Unresolved {
    /// No mapping covers the address.
    Unmapped,
    /// The mapping, or its translator, does not allow the access.
    Denied,
    /// The page's contents cannot be had, which is reported as a bus error.
    Bus,
    /// A signal arrived first. The access is made again after it.
    Interrupted,
}

/// What the address space made of a fault.
type Verdict = Result<(), FaultError<pagoda_core::Kernel>>;

fn asker(thread: &Thread) -> MissingThread {
    MissingThread(core::ptr::from_ref(thread).addr())
}

/// The thread whose miss `task` may be answering: itself in an upcall, or else the caller that it
/// owes a reply.
pub fn translating_for(task: &impl CallingThread) -> Option<MissingThread> {
    if task.state().in_upcall {
        Some(asker(task.thread()))
    } else {
        task.state().reply.as_ref()?.caller().map(asker)
    }
}

/// Asks the translator of `region` about `fault`, and acts on the answer. The verdict is never
/// another miss.
pub fn serve_miss(
    task: &mut impl CallingThread,
    region: &Arc<Region>,
    fault: PageFault,
) -> Result<Verdict, Unresolved> {
    // Signals are checked first, or a translator that keeps answering without inserting could keep
    // a thread in a kernel copy from ever dying.
    if task.thread().is_interrupted() {
        return Err(Unresolved::Interrupted);
    }
    // Others may be waiting for the mutex, so its holder must not wait for a translator. The
    // transfer asks again once the mutex has been released.
    if task.holds_mutex() {
        return Err(Unresolved::Bus);
    }
    if !region.token().rights().contains(fault.access) {
        return Err(Unresolved::Denied);
    }
    task.space().count(Counter::DvmtMisses, 1);
    task.space().trace(|| Event::Miss { address: fault.address.0 });
    let Ok(pending) = region.begin_miss(fault, asker(task.thread())) else {
        return Ok(Err(FaultError::OutOfMemory));
    };
    let answer = match region.translator() {
        Translator::Upcall(function) => upcall::make(task, function, fault)?,
        Translator::Server(server) => ask_server(task, server, region, fault)?,
    };
    let (frame, rights, pages) = match answer {
        Answer::Retry => return Ok(Ok(())),
        Answer::Refuse if pending.is_overtaken() => return Ok(Ok(())),
        Answer::Refuse => return Err(Unresolved::Denied),
        Answer::Insert { frame, rights, pages } => (frame, rights, pages as usize),
    };
    let rights = token::rights(rights.into()).or(Err(Unresolved::Denied))?;
    Ok(match region.answer(&pending, frame, rights, pages) {
        // If the page has been unmapped meanwhile, the next fault will say so.
        Ok(()) | Err(Error::Unmapped) => Ok(()),
        Err(Error::OutOfMemory) => Err(FaultError::OutOfMemory),
        Err(Error::Io) => Err(FaultError::Bus),
        Err(_) => Err(FaultError::Denied),
    })
}

fn ask_server(
    task: &impl CallingThread,
    server: &Endpoint,
    region: &Region,
    fault: PageFault,
) -> Result<Answer, Unresolved> {
    let miss = Miss {
        address: fault.address.0 as u64,
        access: fault.access.bits().into(),
        start: region.start().0 as u64,
        process: task.pid().into(),
    };
    let mut message = Message { sender: FROM_KERNEL, words: miss.to_words() };
    let patience = settings().get(Setting::DvmtTimeoutMillis).into();
    // Signals that are not fatal wait until the call is over. Otherwise each would throw the answer
    // away and set a new deadline.
    let mut postponed = false;
    let outcome =
        server.call_with_interrupt_handler(&mut message, deadline_after_ms(patience), || {
            postponed |= task.thread().take_interrupt();
            !task.is_killed()
        });
    if postponed {
        task.thread().interrupt();
    }
    match outcome {
        Ok(()) => Ok(Answer::from_words(message.words)),
        Err(CallError::Interrupted) => Err(Unresolved::Interrupted),
        Err(CallError::TimedOut | CallError::Abandoned) => Err(Unresolved::Bus),
    }
}
