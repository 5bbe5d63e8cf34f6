//! The thread that frees memory: it takes back spare frames first, and then evicts pages.
//!
//! The guarantee: a thread that finds no memory is told that there is none only after eviction has
//! been tried for it, at some time after it asked.
//!
//! The thread works in the background, from the low watermark to the high one, or a little earlier
//! if eviction is lazy. A thread that cannot go on takes a *ticket* and sleeps. Serving a ticket is
//! *direct reclaim*, which may interrupt other CPUs in order to be quick. One round of it answers
//! every ticket that was taken before it began.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use pagoda_hal::{VirtAddr, VirtRange};
use pagoda_vm::{Eviction, Evictor, Pressure};

use crate::machine::cpu_count;
use crate::sync::Lock;
use crate::thread::{NewThread, Start};
use crate::time::{self, MILLISECOND};
use crate::{Kernel, Space, WaitError, WaitQueue, frames, sched, vm, wait};

/// How long background eviction rests after it has found nothing to evict.
const REST: u64 = 100 * MILLISECOND;
/// Failed writes in a row after which a waiting thread is told that there is no memory.
const WRITE_ATTEMPTS: usize = 4;

/// Where the thread sleeps while it has nothing to do.
static WORK: WaitQueue = WaitQueue::new();
/// Set when free memory has fallen low enough for background work.
static NUDGED: AtomicBool = AtomicBool::new(false);
/// The last [period](pagoda_vm::Period) of scarcity for which the thread has been roused.
static ROUSED_FOR: AtomicU32 = AtomicU32::new(0);
static STOPPING: AtomicBool = AtomicBool::new(false);
/// Background eviction is pointless before this time.
static RESTING_UNTIL: AtomicU64 = AtomicU64::new(NO_SWAP);
const NO_SWAP: u64 = u64::MAX;

/// The last ticket that was taken. They are numbered from 1.
static TICKETS: AtomicU64 = AtomicU64::new(0);
/// The last ticket that has been answered.
static SERVED: AtomicU64 = AtomicU64::new(0);
/// The last ticket for which something was freed.
static HELPED: AtomicU64 = AtomicU64::new(0);
/// Where the holders of tickets sleep.
static ANSWERS: WaitQueue = WaitQueue::new();
/// Woken when a token's owner may have been asked for victims.
pub static NOTICES: WaitQueue = WaitQueue::new();
/// Woken when a read from swap ends, for the threads that need the same pages.
pub(crate) static READS: WaitQueue = WaitQueue::new();

/// A call of [`page_out`], on its way to the thread and back.
enum Request {
    None,
    Posted(Arc<Space>, VirtRange),
    Answered(VirtAddr),
    /// The thread has ended, for power-off.
    Closed,
}

static REQUEST: Lock<Request> = Lock::new(Request::None);

/// Starts the thread. Without an `evictor` there is no swap, and it only takes back spare frames.
pub fn start(evictor: Option<Evictor<Kernel>>) -> pagoda_vm::Result<()> {
    if evictor.is_some() {
        RESTING_UNTIL.store(0, Relaxed);
    }
    NewThread::new((0..cpu_count()).collect(), None)?.start(Start::Apart, || run(evictor));
    Ok(())
}

/// Tells the thread to end, for power-off.
pub(crate) fn stop() {
    STOPPING.store(true, SeqCst);
    WORK.wake_all();
}

fn eviction_is_due(watermark: Pressure) -> bool {
    frames().pressure() >= watermark && time::now() >= RESTING_UNTIL.load(Relaxed)
}

/// Wakes the thread if memory is low. It is called after each fault.
#[inline]
pub fn check_watermark() {
    if frames().pressure() >= Pressure::BelowHigh {
        wake_if_due();
    }
}

#[cold]
fn wake_if_due() {
    // The start of a scarcity ends any wait or rest that the thread began on its head start.
    let period = frames().period();
    if period.is_scarce() && ROUSED_FOR.load(Relaxed) != period.0 {
        ROUSED_FOR.store(period.0, SeqCst);
        end_rest();
        WORK.wake_all();
    }
    if eviction_is_due(vm().eviction_watermarks().0) {
        nudge();
    }
}

fn end_rest() {
    if RESTING_UNTIL.load(Relaxed) != NO_SWAP {
        RESTING_UNTIL.store(0, SeqCst);
    }
}

/// Wakes the thread if there is work for it. It is called at each timer tick.
pub(crate) fn on_tick() {
    if vm().needs_trimming() {
        nudge();
    }
    check_watermark();
}

fn nudge() {
    if !NUDGED.load(Relaxed) && !NUDGED.swap(true, SeqCst) {
        WORK.wake_all();
    }
}

/// Waits for direct reclaim, and returns true if that freed anything. No lock may be held.
pub fn wait_for_memory() -> Result<bool, WaitError> {
    if RESTING_UNTIL.load(Relaxed) == NO_SWAP {
        return Ok(false);
    }
    let ticket = TICKETS.fetch_add(1, SeqCst) + 1;
    WORK.wake_all();
    ANSWERS
        .wait_until(None, || (SERVED.load(SeqCst) >= ticket).then(|| HELPED.load(SeqCst) >= ticket))
}

/// Has the thread swap out the first pages of `range`, as [`Evictor::page_out`] does, and returns the
/// address to go on from. One thread may call it at a time, with no spin lock held.
pub fn page_out(space: &Arc<Space>, range: VirtRange) -> VirtAddr {
    if RESTING_UNTIL.load(Relaxed) == NO_SWAP {
        return range.end;
    }
    match &mut *REQUEST.lock() {
        Request::Closed => return range.end,
        request => *request = Request::Posted(space.clone(), range),
    }
    WORK.wake_all();
    let answer = || match *REQUEST.lock() {
        Request::None | Request::Posted(..) => None,
        Request::Answered(next) => Some(next),
        Request::Closed => Some(range.end),
    };
    ANSWERS.wait_through_interrupts(time::NEVER, answer).expect("the wait has no deadline")
}

fn serve_request(evictor: &mut Evictor<Kernel>) {
    let mut request = REQUEST.lock();
    let Request::Posted(space, range) = &*request else { return };
    let (space, range) = (space.clone(), *range);
    *request = Request::None;
    drop(request);
    let next = evictor.page_out(&space, range);
    // The caller's handle must be the last, since only that is freed with preemption points.
    drop(space);
    *REQUEST.lock() = Request::Answered(next);
    ANSWERS.wake_all();
}

fn is_called_for() -> bool {
    TICKETS.load(SeqCst) > SERVED.load(SeqCst)
        || matches!(*REQUEST.lock(), Request::Posted(..))
        || STOPPING.load(SeqCst)
}

/// Nothing interrupts this thread, so only a deadline ends one of its waits early.
fn run(mut evictor: Option<Evictor<Kernel>>) {
    while !STOPPING.load(SeqCst) {
        _ = WORK.wait_until(None, || (NUDGED.load(SeqCst) || is_called_for()).then_some(()));
        vm().trim();
        loop {
            let ticket = TICKETS.load(SeqCst);
            if ticket > SERVED.load(SeqCst) {
                if evictor.as_mut().is_some_and(evict_urgently) {
                    HELPED.store(ticket, SeqCst);
                }
                SERVED.store(ticket, SeqCst);
                ANSWERS.wake_all();
            }
            evictor.iter_mut().for_each(serve_request);
            let due = eviction_is_due(vm().eviction_watermarks().1) && !STOPPING.load(SeqCst);
            let Some(evictor) = evictor.as_mut().filter(|_| due) else { break };
            evict_in_background(evictor);
            sched::preempt();
        }
        NUDGED.store(false, SeqCst);
    }
    *REQUEST.lock() = Request::Closed;
    ANSWERS.wake_all();
}

fn after_an_epoch() -> Option<u64> {
    Some(time::now() + sched::epoch())
}

/// Evicts at least one batch, and then until programs can have pages again. Returns true if any
/// page left.
fn evict_urgently(evictor: &mut Evictor<Kernel>) -> bool {
    let (mut helped, mut failures) = (false, 0);
    while failures < WRITE_ATTEMPTS && !(helped && frames().pressure() < Pressure::BelowMin) {
        match evictor.evict(true, time::now) {
            Eviction::Evicted(_) => (helped, failures) = (true, 0),
            Eviction::WriteFailed => failures += 1,
            // Only a token's owner makes direct reclaim wait, and it has a deadline.
            Eviction::Waiting => _ = wait::block_until(after_an_epoch(), || None::<()>),
            Eviction::Stuck => break,
        }
        sched::preempt();
    }
    helped
}

fn evict_in_background(evictor: &mut Evictor<Kernel>) {
    let roused_for = ROUSED_FOR.load(SeqCst);
    let is_roused = || ROUSED_FOR.load(SeqCst) != roused_for;
    match evictor.evict(false, time::now) {
        Eviction::Evicted(_) => {}
        Eviction::Waiting => {
            _ = WORK.wait_until(after_an_epoch(), || (is_roused() || is_called_for()).then_some(()))
        }
        Eviction::Stuck | Eviction::WriteFailed => {
            RESTING_UNTIL.store(time::now() + REST, SeqCst);
            if is_roused() {
                end_rest();
            }
        }
    }
}
