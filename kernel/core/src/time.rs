//! Clocks and timers. Every time is in nanoseconds.
//!
//! A timer never expires before the deadline that it was armed with. Each CPU keeps the timers that
//! were armed on it in a tree ordered by deadline, and keeps its one hardware timer set no later
//! than the first of them. Cancelling leaves the hardware alone: a needless interrupt is cheaper
//! than reprogramming on every wait.
//!
//! Lock order: a timer's `home`, then a CPU's tree. A timer expires with neither held, so its
//! target may hear of a deadline that was cancelled or moved a moment before.
#![allow(unsafe_code)]

use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use intrusive_collections::{KeyAdapter, RBTree, RBTreeAtomicLink, intrusive_adapter};
use pagoda_hal::{MAX_CPUS, Mmu, Port};

use crate::Native;
use crate::sync::Lock;

/// The nanoseconds in a microsecond.
pub const MICROSECOND: u64 = 1_000;
/// The nanoseconds in a millisecond.
pub const MILLISECOND: u64 = 1_000_000;
/// The nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;

/// What programs' monotonic clock reads at boot. Linux never starts a program within its first
/// second, and libraries such as Open MPI take a time of zero seconds for one that is not set.
pub const UPTIME_AT_BOOT: u64 = SECOND;

/// The least time between timer interrupts, so that no set of timers can keep a CPU from its work.
const MIN_INTERRUPT_GAP: u64 = 20 * MICROSECOND;
/// A deadline that never passes.
pub const NEVER: u64 = u64::MAX;

static BOOT_TIME: AtomicU64 = AtomicU64::new(0);

/// Returns the nanoseconds since boot, which are the same on every CPU. Deadlines use this clock.
#[inline]
pub fn now() -> u64 {
    Native::now()
}

/// Returns the nanoseconds from 1970 to boot.
pub fn boot_time() -> u64 {
    BOOT_TIME.load(Relaxed)
}

/// Returns the nanoseconds since 1970.
pub fn unix_now() -> u64 {
    boot_time() + now()
}

/// Sets the date of the boot. `unix_seconds` is 0 on a machine without a real-time clock.
pub(crate) fn set_boot_time(unix_seconds: u64) {
    // Even then, no clock that a program reads may be below `UPTIME_AT_BOOT`.
    BOOT_TIME.store((unix_seconds * SECOND).max(UPTIME_AT_BOOT), Relaxed);
}

/// The target of a [`Timer`], which is told when the deadline has come.
pub trait Expire: Send + Sync {
    /// Acts on the deadline. It is called with no lock held, and must not block.
    fn expire(self: Arc<Self>);
}

/// A timer, as a node of a CPU's tree.
struct Entry {
    link: RBTreeAtomicLink,
    /// The tree's key, so it changes only while the entry is in no tree.
    deadline: AtomicU64,
    /// The only CPU whose tree may hold the entry.
    home: Lock<usize>,
    target: Weak<dyn Expire>,
}

intrusive_adapter!(ByDeadline = Arc<Entry>: Entry { link => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByDeadline {
    type Key = u64;

    fn get_key(&self, entry: &Entry) -> u64 {
        entry.deadline.load(Relaxed)
    }
}

/// One CPU's armed timers.
#[repr(align(64))]
struct TimerQueue {
    timers: Lock<RBTree<ByDeadline>>,
    /// When the hardware timer will interrupt. Only the queue's own CPU uses this field.
    programmed: AtomicU64,
}

static TIMER_QUEUES: [TimerQueue; MAX_CPUS] = [const {
    TimerQueue {
        timers: Lock::new(RBTree::new(ByDeadline::NEW)),
        programmed: AtomicU64::new(NEVER),
    }
}; MAX_CPUS];

/// A one-shot timer. Dropping it cancels it.
pub struct Timer(Arc<Entry>);

impl Timer {
    /// Makes a timer that is not armed. It does nothing on expiry if `target` has been dropped.
    pub fn new(target: Weak<dyn Expire>) -> Self {
        let (link, deadline) = (RBTreeAtomicLink::new(), AtomicU64::new(NEVER));
        Self(Arc::new(Entry { link, deadline, home: Lock::new(0), target }))
    }

    /// Sets the timer to expire at `deadline`, on this CPU, in place of any previous deadline.
    pub fn arm(&self, deadline: u64) {
        let mut home = self.0.home.lock();
        self.unlink(*home);
        *home = Native::cpu();
        self.0.deadline.store(deadline, Relaxed);
        TIMER_QUEUES[*home].timers.lock().insert(self.0.clone());
        interrupt_by(deadline);
    }

    /// Disarms the timer. An expiry that has already begun on another CPU still reaches the target.
    pub fn cancel(&self) {
        self.unlink(*self.0.home.lock());
    }

    /// Takes the entry out of the tree of CPU `home`, if it is there. The caller holds the `home`
    /// lock, so meanwhile the entry may expire and leave that tree, but cannot enter one.
    fn unlink(&self, home: usize) {
        // Even `is_linked` needs the tree's lock: while a tree is being rebalanced, its root can
        // look unlinked.
        let mut timers = TIMER_QUEUES[home].timers.lock();
        if self.0.link.is_linked() {
            // SAFETY: a linked entry is in its home's tree, which is locked.
            unsafe { timers.cursor_mut_from_ptr(&*self.0).remove() };
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Makes sure that this CPU's timer interrupts no later than `deadline`.
#[inline]
pub(crate) fn interrupt_by(deadline: u64) {
    let programmed = &TIMER_QUEUES[Native::cpu()].programmed;
    if deadline < programmed.load(Relaxed) {
        programmed.store(deadline, Relaxed);
        Native::set_timer(Some(deadline));
    }
}

/// Returns true if this CPU's timer would have interrupted by now, were interrupts not masked.
pub(crate) fn interrupt_is_due() -> bool {
    now() >= TIMER_QUEUES[Native::cpu()].programmed.load(Relaxed)
}

/// Expires this CPU's timers that are due. Then it sets the hardware for the next timer, or for
/// `next_tick` if that is sooner.
pub(crate) fn expire_timers(next_tick: Option<u64>) {
    let queue = &TIMER_QUEUES[Native::cpu()];
    // A target may arm its timer again. With `programmed` at 0 that leaves the hardware alone, so
    // the hardware is set only once, at the end.
    queue.programmed.store(0, Relaxed);
    let started = now();
    let first = loop {
        let mut timers = queue.timers.lock();
        let first = timers.front().get().map_or(NEVER, |entry| entry.deadline.load(Relaxed));
        if first > started {
            break first;
        }
        let entry = timers.front_mut().remove();
        drop(timers);
        if let Some(target) = entry.and_then(|entry| entry.target.upgrade()) {
            target.expire();
        }
    };
    queue.programmed.store(NEVER, Relaxed);
    interrupt_by(first.min(next_tick.unwrap_or(NEVER)).max(now() + MIN_INTERRUPT_GAP));
}
