//! Choosing what each CPU runs: round robin over per-CPU run queues.
//!
//! Every runnable thread gets its turn on a CPU that its affinity allows, and no CPU sleeps while a
//! thread is in its queue. There is no global lock.
//!
//! # Where a thread runs
//!
//! A thread that wakes goes back to its last CPU if that is idle, and otherwise to the least loaded
//! one. It also goes back if the waker is running there with nobody in the queue, since wakers
//! often block next. If this waker does not, the next tick moves the thread: each tick pushes one
//! waiting thread to a CPU with less to do. A CPU that runs out of work steals some.
//!
//! # For how long
//!
//! A thread runs for a [`TIME_SLICE`] while others wait. One that has lately used a whole slice
//! counts as *CPU-bound* until it blocks. Its slice ends as soon as another thread wakes on its
//! CPU, so threads that mostly wait do not have to sit that slice out.
//!
//! A nice value scales a thread's slices, and so its share of a busy CPU. It changes no order.
//!
//! # Locks, and going to sleep
//!
//! No CPU holds two queues' locks at once. The only lock taken inside a queue's is that of a
//! thread's affinity.
//!
//! A CPU must not go to sleep just as another gives it a thread. So each side writes its own flag
//! and then reads the other's. The accesses are sequentially consistent, so at least one side sees
//! what the other wrote:
//!
//! ```text
//!   the CPU with nothing to do          the CPU that queues a thread for it
//!   sets `sleeping`                     raises `waiting`
//!   sleeps only if `waiting` is 0       interrupts if `sleeping` is set
//! ```

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};
use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_base::trace::trace;
use pagoda_hal::{CpuSet, Interrupt, Ipi, MAX_CPUS, Mmu, Port};
use spin::Once;

use crate::accounting::{self, Mode};
use crate::machine::{cpu_count, spin_until};
use crate::switch::{self, Execution, SwitchReason, switch_to};
use crate::sync::Lock;
use crate::thread::Start;
use crate::time::{self, MICROSECOND, MILLISECOND};
use crate::{Kernel, Native, Thread, barrier, counters, interrupts, reclaim, settings, thread, vm};

/// How long a thread runs while others wait. Threads that hand the CPU directly to each other, as
/// in IPC, share one slice.
pub const TIME_SLICE: u64 = 3 * MILLISECOND;

/// Nice values further from 0 than this change a slice no more. A shorter slice could be over
/// before its thread reached user mode, and a longer one would keep the others waiting too long.
const NICE_REACH: i8 = 10;

/// How long a thread counts as CPU-bound after using a whole slice. After that it is due another
/// whole slice, so that threads which keep waking cannot starve it.
const CPU_BOUND_FOR: u64 = 4 * TIME_SLICE;

/// The value of `slice_end` when a wake-up has ended the slice early. It is always in the past.
const PREEMPTED: u64 = 0;

/// How far down a queue to look for a thread to move, so that a tick costs the same at any load.
const LOOK_AHEAD: usize = 8;

/// How many times in a row the members of a zygote's group may overtake a waiting thread from
/// outside the group.
const MEMBER_TURNS: usize = 8;

intrusive_adapter!(Runnable = Arc<Thread>: Thread { run_link => LinkedListAtomicLink });

/// One CPU's run queue, and what other CPUs need to know to place threads on it.
#[repr(align(64))]
struct Cpu {
    /// The threads that wait to run here, with the next at the front.
    queue: Lock<LinkedList<Runnable>>,
    /// The length of `queue`, which can be read without its lock.
    waiting: AtomicUsize,
    /// True while the CPU runs a thread other than `idle`.
    busy: AtomicBool,
    /// True while the CPU waits for an interrupt, or is about to.
    sleeping: AtomicBool,
    /// When the running thread's time slice ends, or [`PREEMPTED`].
    slice_end: AtomicU64,
    /// True if the running thread is CPU-bound, and no wake-up has ended its slice yet.
    wakeup_preempts: AtomicBool,
    /// How many times in a row a member of a zygote's group has overtaken other threads.
    member_turns: AtomicUsize,
    /// The thread that runs when no other can. It is never on a queue.
    idle: Once<Arc<Thread>>,
}

static CPUS: [Cpu; MAX_CPUS] = [const {
    Cpu {
        queue: Lock::new(LinkedList::new(Runnable::NEW)),
        waiting: AtomicUsize::new(0),
        busy: AtomicBool::new(false),
        sleeping: AtomicBool::new(false),
        slice_end: AtomicU64::new(0),
        wakeup_preempts: AtomicBool::new(false),
        member_turns: AtomicUsize::new(0),
        idle: Once::new(),
    }
}; MAX_CPUS];

/// Serves the interrupts of devices. The kernel binary supplies it, so the core names no driver.
static DEVICE_HANDLER: Once<fn(Interrupt)> = Once::new();

/// Tells each idle CPU to go offline for good.
static SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);
/// How many CPUs have gone offline.
static OFFLINE_CPUS: AtomicUsize = AtomicUsize::new(0);

impl Cpu {
    /// Returns how many threads this CPU is running or has waiting.
    fn load(&self) -> usize {
        self.waiting.load(Relaxed) + usize::from(self.busy.load(Relaxed))
    }

    /// Removes the first thread that is `wanted`, among the first [`LOOK_AHEAD`] of the queue.
    #[inline]
    fn take(&self, mut wanted: impl FnMut(&Thread) -> bool) -> Option<Arc<Thread>> {
        if self.waiting.load(SeqCst) == 0 {
            return None;
        }
        let mut queue = self.queue.lock();
        let mut cursor = queue.front_mut();
        for _ in 0..LOOK_AHEAD {
            if wanted(cursor.get()?) {
                self.waiting.fetch_sub(1, Relaxed);
                return cursor.remove();
            }
            cursor.move_next();
        }
        None
    }

    /// Removes the first waiting thread that is in the same zygote's group as the running one, if
    /// switching out of that group would flush the TLB. Returns `None` after [`MEMBER_TURNS`]
    /// overtakings in a row, so that the head of the queue gets its turn.
    #[inline]
    fn take_group_member(&self) -> Option<Arc<Thread>> {
        let group = switch::running_group();
        let turns = self.member_turns.load(Relaxed);
        self.member_turns.store(0, Relaxed);
        if group == 0 || turns == MEMBER_TURNS {
            return None;
        }
        let mut overtaken = false;
        let member = self.take(|thread| {
            let is_member = thread.group.load(Relaxed) == group;
            overtaken |= !is_member;
            is_member
        })?;
        if overtaken {
            self.member_turns.store(turns + 1, Relaxed);
            counters().add(Counter::GroupOvertakes, 1);
        }
        Some(member)
    }

    fn idle_thread(&self) -> &Arc<Thread> {
        self.idle.get().expect("the scheduler has been set up")
    }
}

/// Sets up the scheduler. Call it once, before any CPU calls [`run`].
///
/// `device_handler` will serve each interrupt from a device, with no lock held, and must not block.
/// The idle threads are all created here, so that no CPU has to allocate as it starts.
pub fn init(device_handler: fn(Interrupt)) {
    DEVICE_HANDLER.call_once(|| device_handler);
    for (index, cpu) in CPUS[..cpu_count()].iter().enumerate() {
        cpu.idle.call_once(|| Thread::new(CpuSet::from_iter([index]), Execution::new(None, None)));
    }
}

/// Returns the longest that user code may run between ticks, in nanoseconds.
pub(crate) fn epoch() -> u64 {
    u64::from(settings().get(Setting::EpochMicros)) * MICROSECOND
}

/// Returns the nanoseconds in a slice of a thread with the value `nice`. As on Linux, each step
/// changes its share by a quarter.
pub(crate) fn slice_for(nice: i8) -> u32 {
    let step = |slice, _| if nice < 0 { slice * 5 / 4 } else { slice * 4 / 5 };
    (0..nice.clamp(-NICE_REACH, NICE_REACH).abs()).fold(TIME_SLICE as u32, step)
}

/// Returns the time between ticks on `cpu`: an epoch, but at most a slice if threads are waiting.
fn tick_period(cpu: &Cpu) -> u64 {
    if cpu.waiting.load(Relaxed) > 0 { epoch().min(TIME_SLICE) } else { epoch() }
}

/// Returns how many threads `cpu` is running or has waiting.
pub fn runnable_on(cpu: usize) -> usize {
    CPUS[cpu].load()
}

/// Interrupts `cpu`, unless it is the caller's, so that it looks again at its queue and at the
/// state of its running thread.
pub(crate) fn kick(cpu: usize) {
    if cpu != Native::cpu() {
        send_reschedule(cpu);
    }
}

fn send_reschedule(cpu: usize) {
    counters().add(Counter::IpiReschedule, 1);
    Native::interrupt(cpu, Ipi::Reschedule);
}

/// Puts `thread` at the back of the queue of CPU `index`, and makes sure that CPU notices.
fn enqueue(index: usize, thread: Arc<Thread>) {
    let cpu = &CPUS[index];
    let mut queue = cpu.queue.lock();
    queue.push_back(thread);
    let first = cpu.waiting.fetch_add(1, SeqCst) == 0;
    drop(queue);
    // A busy CPU notices the thread at its next tick. If the queue was empty, that tick may be a
    // whole epoch away, so when epochs are longer than slices it has to be brought forward.
    let ticks_rarely = first && epoch() > TIME_SLICE;
    if index == Native::cpu() {
        if ticks_rarely {
            time::interrupt_by(time::now() + TIME_SLICE);
        }
    } else if cpu.sleeping.swap(false, SeqCst) || ticks_rarely {
        kick(index);
    }
}

/// Returns the CPU with the least to do, of those that `thread` may run on. Its last CPU wins a
/// tie.
fn least_loaded(thread: &Thread) -> usize {
    let last = thread.last_cpu();
    let best = thread.affinity().iter().min_by_key(|&cpu| (CPUS[cpu].load(), cpu != last));
    best.expect("no affinity is empty")
}

/// Queues a thread that has never run.
pub(crate) fn enqueue_new(thread: Arc<Thread>, start: Start) {
    match start {
        Start::Here => enqueue(select_cpu(&thread), thread),
        Start::Apart => enqueue(least_loaded(&thread), thread),
    }
}

/// Chooses the CPU for a thread that wakes: its last one if that has nothing to do but run the
/// waker, and otherwise the least loaded.
fn select_cpu(thread: &Thread) -> usize {
    let last = thread.last_cpu();
    let stays = CPUS[last].load() <= usize::from(last == Native::cpu()) && thread.may_run_on(last);
    if stays { last } else { least_loaded(thread) }
}

/// Queues a thread that was parked, and preempts a CPU-bound thread in its way. The caller has had
/// true from [`Thread::mark_woken`].
pub(crate) fn make_runnable(thread: Arc<Thread>) {
    let index = select_cpu(&thread);
    enqueue(index, thread);
    let cpu = &CPUS[index];
    // If that CPU has just switched threads, the wrong thread's slice ends early, which is
    // harmless.
    if cpu.wakeup_preempts.load(Relaxed) && cpu.wakeup_preempts.swap(false, Relaxed) {
        cpu.slice_end.store(PREEMPTED, SeqCst);
        // Even this CPU gets an interrupt. It cannot switch now, since the caller may hold locks,
        // and the interrupt will arrive once it is back in user mode.
        send_reschedule(index);
    }
}

/// Queues a runnable thread that this CPU has just stopped running or has taken off its queue. The
/// thread stays here unless its affinity forbids that.
pub(crate) fn requeue(thread: Arc<Thread>) {
    let here = Native::cpu();
    enqueue(if thread.may_run_on(here) { here } else { least_loaded(&thread) }, thread);
}

/// Takes the next thread from this CPU's queue, and starts its time slice.
fn pick_next() -> Option<Arc<Thread>> {
    let here = Native::cpu();
    loop {
        let thread = CPUS[here].take_group_member().or_else(|| CPUS[here].take(|_| true))?;
        if thread.may_run_on(here) {
            let (now, slice) = (time::now(), u64::from(thread.slice.load(Relaxed)));
            CPUS[here].slice_end.store(now + slice, Relaxed);
            if slice < TIME_SLICE {
                end_slice_before_tick(now + slice);
            }
            CPUS[here].wakeup_preempts.store(now < thread.cpu_bound_until.load(Relaxed), Relaxed);
            return Some(thread);
        }
        requeue(thread);
    }
}

/// Asks for an interrupt at the end of a short slice, which the next tick might overshoot by far.
#[cold]
fn end_slice_before_tick(slice_end: u64) {
    time::interrupt_by(slice_end);
}

/// Switches to the next thread in this CPU's queue, or to the idle thread if there is none.
fn schedule(reason: SwitchReason) {
    let next = pick_next().unwrap_or_else(|| CPUS[Native::cpu()].idle_thread().clone());
    switch_to(next, reason);
}

/// Blocks `current`, the calling thread, until it is woken. It may return early, so the caller must
/// test its condition again.
///
/// It also wakes `successor`. If that was parked and may run here, it gets this CPU at once,
/// without passing through a queue.
#[inline]
pub(crate) fn park(current: &Thread, successor: Option<Arc<Thread>>) {
    match successor {
        Some(successor) => hand_off(current, successor),
        None => {
            note_blocking(current);
            park_for_any(current, None);
        }
    }
}

/// [`park`] with a successor. The switch is inlined here, since IPC spends much of its time in it.
#[inline(always)]
pub(crate) fn hand_off(current: &Thread, successor: Arc<Thread>) {
    note_blocking(current);
    match Some(successor).filter(|successor| successor.mark_woken()) {
        Some(successor) if successor.may_run_on(Native::cpu()) => {
            switch::switch_in_line(successor, SwitchReason::Park);
            current.take_wake();
        }
        elsewhere => park_for_any(current, elsewhere),
    }
}

/// A thread that blocks is not CPU-bound.
#[inline(always)]
fn note_blocking(current: &Thread) {
    current.cpu_bound_until.store(0, Relaxed);
    CPUS[Native::cpu()].wakeup_preempts.store(false, Relaxed);
}

/// Queues `woken`, which the caller owns, and parks `current` in favour of whichever thread is next.
fn park_for_any(current: &Thread, woken: Option<Arc<Thread>>) {
    if let Some(woken) = woken {
        make_runnable(woken);
    }
    if !current.take_wake() {
        schedule(SwitchReason::Park);
        current.take_wake();
    }
}

/// Ends the calling thread. The next thread on this CPU frees its stack.
pub(crate) fn exit() -> ! {
    CPUS[Native::cpu()].wakeup_preempts.store(false, Relaxed);
    schedule(SwitchReason::Exit);
    unreachable!("a thread ran after its exit")
}

/// Lets the threads that wait for this CPU run first.
pub fn yield_now() {
    if let Some(next) = pick_next() {
        switch_to(next, SwitchReason::Yield);
    }
}

/// A preemption point. It answers TLB shootdowns and serves the timer, as the masked interrupts
/// would have done, and runs other threads if the caller's time is up. Long loops call it, with no
/// lock held.
pub fn preempt() {
    vm().sweep();
    if time::interrupt_is_due() {
        tick(Mode::System);
    }
    reschedule();
}

/// Serves an interrupt that stopped user code, and may run other threads before it returns.
///
/// `mode` says what a tick is charged to. It is [`Mode::System`] if the interrupt fell due in the
/// kernel, and only arrived on the return to user mode.
pub fn on_interrupt(interrupt: Interrupt, mode: Mode) {
    interrupts::count(interrupt);
    match interrupt {
        Interrupt::Timer => {
            trace::<Kernel>(0, || Event::Tick {});
            tick(mode);
        }
        Interrupt::Ipi(Ipi::Shootdown) => {
            trace::<Kernel>(0, || Event::Interrupted {});
            return vm().sweep();
        }
        Interrupt::Ipi(Ipi::Reschedule) => {
            barrier::serve();
            arm_tick();
        }
        Interrupt::Console | Interrupt::Virtio => serve_device(interrupt),
        Interrupt::Spurious => return,
    }
    reschedule();
}

fn serve_device(interrupt: Interrupt) {
    DEVICE_HANDLER.get().expect("the scheduler has been set up")(interrupt);
}

/// Makes sure that this CPU's next tick comes within one period.
fn arm_tick() {
    time::interrupt_by(time::now() + tick_period(&CPUS[Native::cpu()]));
}

/// Does a busy CPU's periodic work, and asks for the next tick.
fn tick(mode: Mode) {
    let cpu = &CPUS[Native::cpu()];
    vm().tick();
    // A CPU that stays in the kernel takes no interrupt, so it answers here.
    barrier::serve();
    reclaim::on_tick();
    let next_sample = switch::charge_tick(mode);
    let period = tick_period(cpu);
    time::expire_timers(Some(next_sample.min(time::now() + period)));
    // If a timer has just woken a thread here, the next tick must come within a slice.
    if tick_period(cpu) < period {
        arm_tick();
    }
    balance_load(cpu);
}

/// Switches threads if the running one's slice has ended, or if it may no longer run here.
fn reschedule() {
    let (here, current) = (Native::cpu(), thread::current());
    let (now, slice_end) = (time::now(), CPUS[here].slice_end.load(Relaxed));
    if !current.may_run_on(here) {
        schedule(SwitchReason::Yield);
    } else if now >= slice_end {
        if slice_end != PREEMPTED {
            current.cpu_bound_until.store(now + CPU_BOUND_FOR, Relaxed);
        }
        CPUS[here].wakeup_preempts.store(true, Relaxed);
        yield_now();
    }
}

/// Moves one waiting thread to another CPU, if that evens out the load.
fn balance_load(cpu: &Cpu) {
    let mut target = 0;
    let surplus = cpu.take(|thread| {
        target = least_loaded(thread);
        CPUS[target].load() + 1 < cpu.load()
    });
    if let Some(thread) = surplus {
        enqueue(target, thread);
    }
}

/// Takes a thread from another CPU that has at least two waiting. A thread that waits alone is left
/// there, since its waker is likely to block soon, and that CPU's next tick moves it otherwise.
fn steal() -> Option<Arc<Thread>> {
    let here = Native::cpu();
    let others = (here + 1..cpu_count()).chain(0..here).map(|index| &CPUS[index]);
    let mut crowded = others.filter(|cpu| cpu.waiting.load(Relaxed) > 1);
    crowded.find_map(|cpu| cpu.take(|thread| thread.may_run_on(here)))
}

/// Makes the caller this CPU's idle thread, which runs other threads and sleeps when there are
/// none. Each CPU calls it once, as the last step of its start.
pub fn run() -> ! {
    let here = Native::cpu();
    let cpu = &CPUS[here];
    switch::become_idle_thread(cpu.idle_thread().clone());
    loop {
        if let Some(next) = pick_next() {
            cpu.busy.store(true, Relaxed);
            let now = time::now();
            accounting::leave_idle(here, now);
            time::interrupt_by(switch::resume_sampling(now).min(now + tick_period(cpu)));
            switch_to(next, SwitchReason::Idle);
            accounting::enter_idle(here);
            cpu.busy.store(false, Relaxed);
        } else if let Some(stolen) = steal() {
            enqueue(here, stolen);
        } else {
            sleep(cpu);
        }
    }
}

/// Waits for one interrupt and serves it, unless a thread has been queued meanwhile.
///
/// The switch to the idle thread has left every address space, so no shootdown waits for this CPU.
/// It asks for no more ticks, although one that was already asked for may still come.
fn sleep(cpu: &Cpu) {
    vm().tick();
    cpu.sleeping.store(true, SeqCst);
    let interrupt = (cpu.waiting.load(SeqCst) == 0).then(|| {
        if SHUTTING_DOWN.load(Acquire) {
            go_offline();
        }
        Native::wait_for_interrupt()
    });
    cpu.sleeping.store(false, Relaxed);
    interrupt.into_iter().for_each(interrupts::count);
    match interrupt {
        Some(Interrupt::Timer) => {
            // Memory is checked here too: a program that works in bursts shorter than a tick is
            // never running when one comes.
            reclaim::on_tick();
            time::expire_timers(None);
        }
        Some(Interrupt::Ipi(Ipi::Shootdown)) => vm().sweep(),
        Some(device @ (Interrupt::Console | Interrupt::Virtio)) => serve_device(device),
        Some(Interrupt::Ipi(Ipi::Reschedule)) => barrier::serve(),
        Some(Interrupt::Spurious) | None => {}
    }
}

/// Stops this CPU from running threads for good. It still answers TLB shootdowns.
fn go_offline() -> ! {
    OFFLINE_CPUS.fetch_add(1, Release);
    loop {
        Native::wait_for_interrupt();
        vm().sweep();
    }
}

/// Prepares for power-off: waits for every other thread to end, and then takes the other CPUs
/// offline, so that they allocate and free nothing more. The caller must not block afterwards.
pub fn wind_down() {
    reclaim::stop();
    while thread::live_count() > 1 {
        // This is a plain sleep: a thread that ends wakes nobody, so the count is polled.
        let _ = crate::wait::block_until(Some(time::now() + MILLISECOND / 4), || None::<()>);
    }
    SHUTTING_DOWN.store(true, Release);
    (0..cpu_count()).for_each(kick);
    spin_until(|| OFFLINE_CPUS.load(Acquire) == cpu_count() - 1);
}
