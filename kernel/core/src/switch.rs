//! Moving a CPU from one thread to another.
//!
//! No two CPUs ever use one thread's stack or saved registers at once, and a switch takes no lock
//! to ensure it. Instead, a thread that is not parked has one *owner*: a run queue, or the CPU that
//! runs it. Only the owner touches the thread's [`Execution`].
//!
//! A switch has two halves. [`switch_to`] runs on the old thread's stack, and loads the new
//! thread's address space and registers. [`finish_switch`] runs on the new thread's stack, and only
//! it parks, queues or frees the old thread. So the CPU owns the old thread until it is off that
//! one's stack.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use pagoda_abi::counters::Counter;
use pagoda_hal::{MAX_CPUS, Mmu, Threads};

use crate::accounting::{self, Mode, ThreadAccount};
use crate::stack::Stack;
use crate::sync::Lock;
use crate::{Native, Space, Thread, counters, load, sched, time, vm};

/// The code that a thread runs.
type Body = Box<dyn FnOnce() + Send>;

/// What a thread needs in order to run: its saved registers, stack, address space and code.
pub struct Execution {
    owned: UnsafeCell<Owned>,
    /// Set when the thread is started, and taken when it first runs.
    body: Lock<Option<Body>>,
}

/// The part of an [`Execution`] that only the thread's owner may touch.
struct Owned {
    /// The kernel's registers, saved while the thread is not running.
    context: <Native as Threads>::KernelContext,
    /// `None` for an idle thread, which runs on the stack that its CPU started with.
    stack: Option<Stack>,
    /// `None` for a thread that runs no user code.
    space: Option<Arc<Space>>,
}

// SAFETY: only the thread's owner touches `owned`, and each change of owner synchronises,
// through a queue's lock or the thread's atomic `state`.
unsafe impl Sync for Execution {}

impl Execution {
    /// Prepares a thread to start in [`thread_entry`] on `stack`. An idle thread has no stack here.
    pub fn new(stack: Option<Stack>, space: Option<Arc<Space>>) -> Self {
        let context = stack.as_ref().map_or_else(Default::default, |stack| {
            // SAFETY: the stack is this thread's until it has left its CPU for good.
            unsafe { Native::new_kernel_context(stack.top(), thread_entry) }
        });
        let owned = UnsafeCell::new(Owned { context, stack, space });
        Self { owned, body: Lock::new(None) }
    }

    /// Sets the code that the thread runs when it first gets a CPU.
    pub fn set_body(&self, body: Body) {
        *self.body.lock() = Some(body);
    }
}

/// Why a thread leaves its CPU, which decides what [`finish_switch`] does with it.
#[derive(Clone, Copy)]
pub enum SwitchReason {
    /// The thread waits to be woken.
    Park,
    /// The thread can still run, and goes back on a queue.
    Yield,
    /// The thread has ended, and its stack is freed.
    Exit,
    /// The thread is the idle one, which is on no queue.
    Idle,
}

/// The state that only its own CPU uses, and so needs no lock.
#[repr(align(64))]
struct PerCpu {
    /// `None` until the CPU has started scheduling.
    running: Option<Arc<Thread>>,
    /// The thread that the CPU is leaving, between the two halves of a switch.
    previous: Option<(Arc<Thread>, SwitchReason)>,
    /// The moment up to which the running thread has been charged for its CPU time.
    charged_until: u64,
    /// When the CPU's next [`accounting`] sample is due.
    next_sample: u64,
}

struct AllCpus([UnsafeCell<PerCpu>; MAX_CPUS]);

// SAFETY: each CPU reaches only its own element, through `with_this_cpu`.
unsafe impl Sync for AllCpus {}

static CPUS: AllCpus = AllCpus(
    [const {
        UnsafeCell::new(PerCpu { running: None, previous: None, charged_until: 0, next_sample: 0 })
    }; MAX_CPUS],
);

/// Lends `action` the calling CPU's state. `action` must not switch threads or call this again,
/// since either would make a second mutable reference.
#[inline(always)]
fn with_this_cpu<T>(action: impl FnOnce(&mut PerCpu) -> T) -> T {
    // SAFETY: the element is this CPU's, nothing interrupts the kernel, and calls do not nest.
    action(unsafe { &mut *CPUS.0[Native::cpu()].get() })
}

impl PerCpu {
    #[inline]
    fn running(&self) -> &Arc<Thread> {
        self.running.as_ref().expect("the CPU has started scheduling")
    }

    /// Adds the time since the last charge to the running thread's account.
    #[inline(always)]
    fn charge_time(&mut self) {
        let now = time::now();
        self.running().account.time.add(now.saturating_sub(self.charged_until));
        self.charged_until = now;
    }

    /// Moves `next_sample` past `now` by whole epochs, and returns how far it moved.
    fn advance_next_sample(&mut self, now: u64) -> u64 {
        let Some(late) = now.checked_sub(self.next_sample) else { return 0 };
        let period = sched::epoch();
        let passed = (late / period + 1) * period;
        self.next_sample += passed;
        passed
    }

    /// Charges the running thread, and takes the samples that have fallen due.
    #[inline(always)]
    fn charge_and_sample(&mut self, mode: Mode) {
        self.charge_time();
        if self.charged_until >= self.next_sample {
            self.sample(mode);
        }
    }

    /// Makes `next` the running thread. Returns the state of the one that leaves.
    #[inline(always)]
    fn begin_switch(&mut self, next: Arc<Thread>, reason: SwitchReason) -> *mut Owned {
        // A sample that fell due while interrupts were masked is charged to the thread that leaves.
        self.charge_and_sample(Mode::System);
        let previous = self.running.replace(next).expect("the CPU has started scheduling");
        match reason {
            SwitchReason::Park => previous.account.voluntary_switches.add(1),
            SwitchReason::Yield => previous.account.involuntary_switches.add(1),
            SwitchReason::Exit | SwitchReason::Idle => {}
        }
        self.previous.insert((previous, reason)).0.execution.owned.get()
    }

    /// Records the samples that have fallen due, for accounting and for the load averages.
    #[cold]
    fn sample(&mut self, mode: Mode) {
        let (cpu, now) = (Native::cpu(), self.charged_until);
        let nanoseconds = self.advance_next_sample(now);
        accounting::sample(cpu, &self.running().account, mode, nanoseconds);
        load::sample(cpu, sched::runnable_on(cpu), nanoseconds, now);
    }
}

/// Returns the calling thread.
#[inline]
pub fn current() -> Arc<Thread> {
    with_this_cpu(|this| this.running().clone())
}

/// Returns the zygote's group of the running thread, if switching out of that group would flush the
/// TLB, and otherwise 0. It also stores that in the thread, where the scheduler can read it while
/// the thread waits in a queue.
#[inline]
pub fn running_group() -> u64 {
    with_this_cpu(|this| {
        let Some(thread) = &this.running else { return 0 };
        // SAFETY: this CPU owns its running thread.
        let space = unsafe { &(*thread.execution.owned.get()).space };
        let group = space.as_ref().map_or(0, |space| space.unguarded_group());
        thread.group.store(group, Relaxed);
        group
    })
}

/// Makes `space` the calling thread's address space, from now on and whenever it runs.
pub fn set_space(space: Option<Arc<Space>>) {
    enter(space.as_ref());
    let owned = with_this_cpu(|this| this.running().execution.owned.get());
    // SAFETY: this CPU owns its running thread.
    unsafe { (*owned).space = space };
}

/// Loads the page tables of `space` on this CPU, or the kernel's own for `None`.
#[inline(always)]
fn enter(space: Option<&Arc<Space>>) {
    match space {
        Some(space) => space.activate(),
        None => vm().leave(),
    }
}

/// Brings the running thread's CPU time up to date.
pub fn charge_time() {
    with_this_cpu(PerCpu::charge_time);
}

/// Accounts for a tick that fell due in `mode`. Returns when the next sample is due.
pub fn charge_tick(mode: Mode) -> u64 {
    with_this_cpu(|this| {
        this.charge_and_sample(mode);
        this.next_sample
    })
}

/// Skips the samples that fell due while this CPU was idle. Returns when the next one is due.
pub fn resume_sampling(now: u64) -> u64 {
    with_this_cpu(|this| {
        this.advance_next_sample(now);
        this.next_sample
    })
}

/// Adds `events` to the running thread's own count of `counter`, if that one is kept for each
/// thread.
#[inline]
pub fn count(counter: Counter, events: u64) {
    if let Some(field) = ThreadAccount::counter_for(counter) {
        with_this_cpu(|this| field(&this.running().account).add(events));
    }
}

/// Records that the code now running on this CPU is the thread `idle`.
pub fn become_idle_thread(idle: Arc<Thread>) {
    with_this_cpu(|this| this.running = Some(idle));
}

/// Gives this CPU to `next`, which the caller owns. Returns when the calling thread next runs,
/// which may be on another CPU.
#[inline]
pub fn switch_to(next: Arc<Thread>, reason: SwitchReason) {
    switch_in_line(next, reason);
}

/// [`switch_to`], for a caller that wants its own copy of the code.
#[inline(always)]
pub fn switch_in_line(next: Arc<Thread>, reason: SwitchReason) {
    counters().add(Counter::ContextSwitches, 1);
    // `Thread::interrupt` sets its flag and then reads `cpu`. So either it kicks this CPU, or the
    // thread sees the flag before it returns to user mode.
    next.cpu.store(Native::cpu(), SeqCst);
    let to = next.execution.owned.get();
    let from = with_this_cpu(
        #[inline(always)]
        |this| this.begin_switch(next, reason),
    );
    // SAFETY: this CPU owns both threads, and its `PerCpu` keeps them alive until `finish_switch`.
    unsafe {
        if let Some(stack) = &(*from).stack {
            stack.check();
        }
        enter((*to).space.as_ref());
        Native::switch(&raw mut (*from).context, &raw const (*to).context);
    }
    finish_switch();
}

/// The second half of a switch: parks, queues or frees the thread that this CPU has just left.
#[inline(always)]
fn finish_switch() {
    let (previous, reason) =
        with_this_cpu(|this| this.previous.take()).expect("a switch is under way");
    if !(matches!(reason, SwitchReason::Park) && previous.try_park()) {
        dispose_of(previous, reason);
    }
}

/// Deals with a thread that has left its CPU, and is not parked.
fn dispose_of(previous: Arc<Thread>, reason: SwitchReason) {
    match reason {
        SwitchReason::Park | SwitchReason::Yield => sched::requeue(previous),
        SwitchReason::Idle => {}
        SwitchReason::Exit => {
            // SAFETY: this CPU still owns the thread, and is off its stack.
            let stack = unsafe { (*previous.execution.owned.get()).stack.take() };
            stack.expect("only idle threads have no stack").recycle();
            previous.reap();
        }
    }
}

/// Where every new thread starts, as if it were returning from [`switch_to`].
extern "C" fn thread_entry() -> ! {
    finish_switch();
    // The thread keeps a reference to itself. While it is parked there may be no other, and its
    // stack would be freed under it.
    let this = current();
    let body = this.execution.body.lock().take();
    body.expect("a started thread has a body")();
    set_space(None);
    drop(this);
    sched::exit()
}
