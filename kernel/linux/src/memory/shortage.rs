//! The one place that decides what happens when memory runs out.
//!
//! By the time that `pagoda_vm` reports a shortage, it has drained its epochs and reservations.
//! What is left is to free the untouched parts of huge pages, to wait for pages to be swapped out,
//! and last of all to kill a process.
//! Everything that tries again after a shortage does so through [`retry`], and says how far that
//! may go:
//!
//! | who | remedy | why |
//! |---|---|---|
//! | a page fault | [`Remedy::EvictOrKill`] | an instruction cannot return an error |
//! | a whole system call, one allocation in it, or populating a range | [`Remedy::Evict`] | a call can return `ENOMEM` |

use pagoda_core::time::MILLISECOND;
use pagoda_core::{WaitError, frames, reclaim, time, vm, wait};
use pagoda_vm::{Error, Pressure};

use crate::caller::{Caller, Killable};

/// How often a fault tries again, a millisecond apart, while there seems to be free memory.
const PATIENCE: u32 = 100;

/// How far [`retry`] may go to find memory.
#[derive(Clone, Copy)]
pub enum Remedy {
    /// Wait for eviction. Give up when that frees nothing, or the thread is killed.
    Evict,
    /// Wait for eviction, and kill a process if that frees nothing. Give up only at a signal.
    EvictOrKill,
}

/// The outcome of one attempt at something that needs memory.
pub enum Attempt<T> {
    /// It succeeded, or failed for a reason that more memory would not mend.
    Done(T),
    /// It found no memory. The value is what [`retry`] returns if it gives up.
    RanShort(T),
}

/// Repeats `attempt` until it is done or `remedy` can do no more. The caller holds no spin lock.
#[inline(always)]
pub fn retry<C: Caller + ?Sized, T>(
    task: &mut C,
    remedy: Remedy,
    mut attempt: impl FnMut(&mut C) -> Attempt<T>,
) -> T {
    let mut patience = PATIENCE;
    loop {
        match attempt(task) {
            Attempt::RanShort(_) if find_memory(task, remedy, &mut patience) => {}
            Attempt::RanShort(outcome) | Attempt::Done(outcome) => return outcome,
        }
    }
}

/// [`retry`] for one allocation, in a call that is half done and so cannot be repeated whole.
#[inline]
pub fn retry_allocation<T>(
    task: &mut dyn Caller,
    mut allocate: impl FnMut() -> pagoda_vm::Result<T>,
) -> pagoda_vm::Result<T> {
    retry(task, Remedy::Evict, |_| match allocate() {
        Err(Error::OutOfMemory) => Attempt::RanShort(Err(Error::OutOfMemory)),
        outcome => Attempt::Done(outcome),
    })
}

/// Applies `remedy` once. Returns true if another attempt is worth making.
#[cold]
fn find_memory(task: &mut (impl Caller + ?Sized), remedy: Remedy, patience: &mut u32) -> bool {
    if vm().reclaim_more() {
        return task.preempt_killable().is_ok();
    }
    match remedy {
        Remedy::Evict => task.wait_killable(|_| reclaim::wait_for_memory()) == Ok(true),
        Remedy::EvictOrKill if task.thread().is_interrupted() => false,
        Remedy::EvictOrKill => match reclaim::wait_for_memory() {
            Ok(true) => true,
            Ok(false) => {
                // Memory may have been freed since the fault failed, or be free but in too small
                // pieces.
                *patience = patience.saturating_sub(1);
                if frames().pressure() >= Pressure::BelowMin || *patience == 0 {
                    task.kill_largest_process();
                }
                let pause = wait::block_until(Some(time::now() + MILLISECOND), || None::<()>);
                pause != Err(WaitError::Interrupted)
            }
            Err(_) => false,
        },
    }
}
