//! Threads: what others may know of one, and do to it.
//!
//! A wake-up is never lost, and a thread is never queued twice, however wakers race with each other
//! and with the thread as it *parks*, which is to leave its CPU until it is woken. One atomic
//! `state` ensures both:
//!
//! ```text
//!              wake                       the thread parks: it returns at once
//!   ACTIVE ------------> WOKEN ---------------------------------------------> ACTIVE
//!     |                    ^
//!     | it parks           | wake: this waker alone puts it on a run queue
//!     +-----> PARKED ------+
//! ```
//!
//! A thread becomes `PARKED` only once it is off its CPU, so whoever takes it from there can run
//! it at once, and no CPU ever waits for another to finish a switch.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI8, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use intrusive_collections::LinkedListAtomicLink;
use pagoda_hal::{CpuSet, Mmu};

use crate::accounting::{ThreadAccount, ThreadUsage};
use crate::ipc::Mailbox;
use crate::machine::cpu_count;
use crate::stack::Stack;
use crate::switch::{self, Execution};
use crate::sync::Lock;
use crate::time::{Expire, Timer};
use crate::{Native, Space, headroom, sched};

pub use crate::switch::{current, set_space};

/// The thread is running or runnable, and has no wake-up pending.
const ACTIVE: u8 = 0;
/// The thread has been woken, and has not noticed that yet.
const WOKEN: u8 = 1;
/// The thread is on no CPU and in no run queue.
const PARKED: u8 = 2;

/// How many threads have been started and still have a stack.
static LIVE: AtomicUsize = AtomicUsize::new(0);

/// A thread of the kernel, which may also run user code. [`NewThread`] makes one.
pub struct Thread {
    /// [`ACTIVE`], [`WOKEN`] or [`PARKED`].
    state: AtomicU8,
    /// Set by [`Thread::interrupt`], and cleared by the thread itself.
    interrupted: AtomicBool,
    /// The CPUs that the thread may run on. It is never empty.
    affinity: Lock<CpuSet>,
    /// The CPU on which the thread runs, or last ran.
    pub(crate) cpu: AtomicUsize,
    pub(crate) account: ThreadAccount,
    nice: AtomicI8,
    /// The nanoseconds in each of the thread's time slices, which follow from `nice`.
    pub(crate) slice: AtomicU32,
    /// Until this time the thread counts as CPU-bound, and a thread that wakes preempts it.
    pub(crate) cpu_bound_until: AtomicU64,
    /// What [`switch::running_group`] returned when the thread last ran.
    pub(crate) group: AtomicU64,
    /// Links the thread into a run queue.
    pub(crate) run_link: LinkedListAtomicLink,
    /// Links the thread into an IPC endpoint's callers or receivers.
    pub(crate) endpoint_link: LinkedListAtomicLink,
    pub(crate) mailbox: Lock<Mailbox>,
    /// Wakes the thread when the deadline of its wait has come.
    pub(crate) timeout: Timer,
    pub(crate) execution: Execution,
}

/// Where a new thread would best begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// On this CPU, because its creator is likely to wait for it.
    Here,
    /// On the least busy CPU.
    Apart,
}

/// A thread that has not been started. It already has all that it needs, so starting it cannot
/// fail.
pub struct NewThread(Arc<Thread>);

impl NewThread {
    /// Allocates a thread that will run on the CPUs in `affinity`, in the address space `space`.
    /// Fails if memory is short.
    pub fn new(affinity: CpuSet, space: Option<Arc<Space>>) -> pagoda_vm::Result<Self> {
        headroom()?;
        Ok(Self(Thread::new(affinity, Execution::new(Some(Stack::new()?), space))))
    }

    /// Returns the thread, so that it can be recorded before it starts.
    pub fn thread(&self) -> &Arc<Thread> {
        &self.0
    }

    /// Makes the thread runnable. It runs `body`, and ends when that returns.
    pub fn start(self, start: Start, body: impl FnOnce() + Send + 'static) {
        LIVE.fetch_add(1, Relaxed);
        self.0.execution.set_body(Box::new(body));
        sched::enqueue_new(self.0, start);
    }
}

impl Thread {
    /// Returns a thread that is on no queue yet, and may run on the CPUs of `affinity`.
    pub(crate) fn new(affinity: CpuSet, execution: Execution) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            state: AtomicU8::new(ACTIVE),
            interrupted: AtomicBool::new(false),
            affinity: Lock::new(affinity),
            cpu: AtomicUsize::new(Native::cpu()),
            account: ThreadAccount::new(),
            nice: AtomicI8::new(0),
            slice: AtomicU32::new(sched::TIME_SLICE as u32),
            cpu_bound_until: AtomicU64::new(0),
            group: AtomicU64::new(switch::running_group()),
            run_link: LinkedListAtomicLink::new(),
            endpoint_link: LinkedListAtomicLink::new(),
            mailbox: Lock::new(Mailbox::default()),
            timeout: Timer::new(this.clone()),
            execution,
        })
    }

    /// Makes the thread test again the condition that it waits for. If it is not waiting, its next
    /// park returns at once. The caller may hold locks.
    pub fn wake(self: &Arc<Self>) {
        if self.mark_woken() {
            sched::make_runnable(self.clone());
        }
    }

    /// Gets the thread's attention, as for a signal: wakes it, or brings it out of user mode. Its
    /// waits then fail until it calls [`Thread::take_interrupt`].
    pub fn interrupt(self: &Arc<Self>) {
        self.interrupted.store(true, SeqCst);
        if self.mark_woken() {
            sched::make_runnable(self.clone());
        } else {
            sched::kick(self.cpu.load(SeqCst));
        }
    }

    /// Returns true if [`Thread::interrupt`] has been called since the last
    /// [`Thread::take_interrupt`].
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Acquire)
    }

    /// Clears the interrupted flag, and returns its previous value. Only the thread itself calls
    /// this, and it must look for the reason, such as a pending signal, afterwards and not before.
    pub fn take_interrupt(&self) -> bool {
        self.interrupted.swap(false, SeqCst)
    }

    /// Returns true if the thread is parked. That may change at any moment.
    pub fn is_blocked(&self) -> bool {
        self.state.load(Relaxed) == PARKED
    }

    /// Returns the CPU on which the thread runs, or last ran.
    pub fn last_cpu(&self) -> usize {
        self.cpu.load(Relaxed)
    }

    /// Returns the nanoseconds that the thread has spent running. For a thread that is running on
    /// another CPU, the figure lags by up to a tick.
    pub fn cpu_time(&self) -> u64 {
        switch::charge_time();
        self.account.time.get()
    }

    /// Returns the thread's time, faults and switches. The time lags as in [`Thread::cpu_time`].
    pub fn usage(&self) -> ThreadUsage {
        switch::charge_time();
        self.account.usage()
    }

    /// Returns the thread's nice value. It is 0 at first, and a higher one means less of a busy CPU.
    pub fn nice(&self) -> i8 {
        self.nice.load(Relaxed)
    }

    /// Sets the nice value, which holds from the thread's next time slice. Callers must not race.
    pub fn set_nice(&self, nice: i8) {
        self.nice.store(nice, Relaxed);
        self.slice.store(sched::slice_for(nice), Relaxed);
    }

    /// Returns the CPUs that the thread may run on.
    pub fn affinity(&self) -> CpuSet {
        *self.affinity.lock()
    }

    /// Restricts the thread to those of `cpus` that exist. Returns false, and changes nothing, if
    /// none does.
    ///
    /// A thread that rules out its own CPU moves at its next [`sched::preempt`]. A thread that is
    /// running on another CPU is interrupted, so that it moves.
    pub fn set_affinity(&self, cpus: CpuSet) -> bool {
        let cpus: CpuSet = cpus.iter().take_while(|&cpu| cpu < cpu_count()).collect();
        if cpus.is_empty() {
            return false;
        }
        *self.affinity.lock() = cpus;
        let cpu = self.cpu.load(SeqCst);
        if !cpus.contains(cpu) {
            sched::kick(cpu);
        }
        true
    }

    /// True if `cpu` is in the thread's affinity mask.
    #[inline(always)]
    pub(crate) fn may_run_on(&self, cpu: usize) -> bool {
        self.affinity.lock().contains(cpu)
    }

    /// Records a wake-up. Returns true if the thread was parked, in which case the caller now owns
    /// it and must queue it or switch to it.
    #[inline]
    pub(crate) fn mark_woken(&self) -> bool {
        self.state.swap(WOKEN, SeqCst) == PARKED
    }

    /// Clears the running thread's pending wake-up, and returns whether there was one.
    #[inline]
    pub(crate) fn take_wake(&self) -> bool {
        self.state.swap(ACTIVE, AcqRel) == WOKEN
    }

    /// Marks as parked a thread that has left its CPU. Returns false if it was woken on the way, in
    /// which case the caller must queue it again.
    #[inline]
    pub(crate) fn try_park(&self) -> bool {
        self.state.compare_exchange(ACTIVE, PARKED, AcqRel, Acquire).is_ok()
    }

    /// Drops the CPU's reference to a thread that has ended, and only then stops counting it as
    /// live.
    pub(crate) fn reap(self: Arc<Self>) {
        drop(self);
        LIVE.fetch_sub(1, Release);
    }
}

impl Expire for Thread {
    fn expire(self: Arc<Self>) {
        self.wake();
    }
}

/// Returns how many threads have been started and have not yet given up their stacks. Idle threads
/// do not count.
pub fn live_count() -> usize {
    LIVE.load(Acquire)
}
