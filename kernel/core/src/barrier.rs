//! Making every CPU execute a memory barrier, on behalf of a thread that runs on one of them.
//!
//! ```text
//!   the thread that asks                   each CPU, at its next interrupt or tick
//!   1. takes the next ticket               1. reads the latest ticket
//!   2. interrupts the other CPUs           2. executes a barrier
//!   3. waits for all to pass its ticket    3. records that it has passed that ticket
//! ```
//!
//! So a store that the thread made beforehand is seen by whatever a CPU runs after its barrier, and
//! whatever the CPU stored before its barrier is seen by the thread afterwards. The thread sleeps
//! while it waits, so two that ask at once do not hold each other up.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use pagoda_hal::{MAX_CPUS, Mmu};

use crate::machine::cpu_count;
use crate::{Native, WaitError, WaitQueue, sched};

static LATEST_TICKET: AtomicU64 = AtomicU64::new(0);
/// The latest ticket that each CPU has passed.
static PASSED: [AtomicU64; MAX_CPUS] = [const { AtomicU64::new(0) }; MAX_CPUS];
static WAITERS: WaitQueue = WaitQueue::new();

/// Returns when every CPU has executed a full barrier since the call began. Fails if the caller is
/// interrupted first.
pub fn on_every_cpu() -> Result<(), WaitError> {
    let ticket = LATEST_TICKET.fetch_add(1, SeqCst) + 1;
    serve();
    (0..cpu_count()).for_each(sched::kick);
    let all_passed = || PASSED[..cpu_count()].iter().all(|passed| passed.load(Acquire) >= ticket);
    WAITERS.wait_until(None, || all_passed().then_some(()))?;
    fence(SeqCst);
    Ok(())
}

/// Executes this CPU's barrier, if one has been asked for.
pub(crate) fn serve() {
    let (ticket, passed) = (LATEST_TICKET.load(Acquire), &PASSED[Native::cpu()]);
    if passed.load(Relaxed) != ticket {
        fence(SeqCst);
        passed.store(ticket, Release);
        WAITERS.wake_all();
    }
}
