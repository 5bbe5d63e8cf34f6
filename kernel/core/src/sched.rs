//! Choosing what each CPU runs: round robin over per-CPU queues.
//!
//! A thread that wakes goes back to its last CPU if that is free, and otherwise to the least
//! loaded one. It also stays if the waker runs there with nobody else in line, since wakers often
//! block next; if this one does not, the next tick moves the thread. Each tick pushes a waiting
//! thread to a CPU with less to do, and a CPU that runs out of work steals some.
//!
//! A thread that has lately used up a time slice is *greedy* until it blocks. Its slice ends as soon
//! as another thread wakes on its CPU, so those that mostly wait need not sit it out.
//!
//! No CPU holds two queues' locks, and only a thread's affinity is locked inside one. Sleeping is
//! a handshake on sequentially consistent atomics: a CPU sets `sleeping` and then reads `waiting`;
//! whoever queues a thread raises `waiting` and then reads `sleeping`, and interrupts if it is set.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};
use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_hal::{CpuSet, Interrupt, Ipi, MAX_CPUS, Mmu, Port};
use pagoda_vm::trace;
use spin::Once;

use crate::accounting::{self, Mode};
use crate::machine::{cpu_count, spin_until};
use crate::switch::{self, Execution, Leave, switch_to};
use crate::sync::Lock;
use crate::thread::Start;
use crate::time::{self, MICROSECOND, MILLISECOND};
use crate::{Kernel, Native, Thread, reclaim, thread, vm};

/// How long a thread runs while others wait. Threads that hand the CPU over share one slice.
pub const TIME_SLICE: u64 = 3 * MILLISECOND;

/// How long a whole slice makes a thread greedy. Then it is due another, so wakers cannot starve it.
const GREEDY_FOR: u64 = 4 * TIME_SLICE;

/// The end of a slice that a wake-up has ended.
const CUT_SHORT: u64 = 0;

/// How far down a queue to look for a thread to move, so that a tick costs the same at any load.
const LOOK_AHEAD: usize = 8;

/// How many members of a zygote's group may run ahead of an outsider that waits.
const MEMBER_TURNS: usize = 8;

intrusive_adapter!(Runnable = Arc<Thread>: Thread { run_link => LinkedListAtomicLink });

#[repr(align(64))]
struct Cpu {
    queue: Lock<LinkedList<Runnable>>,
    /// The queue's length.
    waiting: AtomicUsize,
    /// It is running a thread other than `idle`.
    busy: AtomicBool,
    sleeping: AtomicBool,
    slice_end: AtomicU64,
    /// Its thread is greedy, and no wake-up has ended the slice yet.
    gives_way: AtomicBool,
    member_turns: AtomicUsize,
    idle: Once<Arc<Thread>>,
}

static CPUS: [Cpu; MAX_CPUS] = [const {
    Cpu {
        queue: Lock::new(LinkedList::new(Runnable::NEW)),
        waiting: AtomicUsize::new(0),
        busy: AtomicBool::new(false),
        sleeping: AtomicBool::new(false),
        slice_end: AtomicU64::new(0),
        gives_way: AtomicBool::new(false),
        member_turns: AtomicUsize::new(0),
        idle: Once::new(),
    }
}; MAX_CPUS];

/// Serves the interrupts of devices. The kernel binary supplies it, so the core names no driver.
static DEVICE_HANDLER: Once<fn(Interrupt)> = Once::new();

static RETIRING: AtomicBool = AtomicBool::new(false);
static RETIRED: AtomicUsize = AtomicUsize::new(0);

impl Cpu {
    fn load(&self) -> usize {
        self.waiting.load(Relaxed) + usize::from(self.busy.load(Relaxed))
    }

    /// Removes a thread near the front that is `wanted`.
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

    /// Removes the first waiting thread of the running one's zygote group, if leaving the group
    /// would flush the TLB. After [`MEMBER_TURNS`] in a row it is the head of the queue's turn.
    #[inline]
    fn take_member(&self) -> Option<Arc<Thread>> {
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
            vm().count(Counter::GroupOvertakes, 1);
        }
        Some(member)
    }

    fn idle_thread(&self) -> &Arc<Thread> {
        self.idle.get().expect("the scheduler has been set up")
    }
}

/// Creates the idle threads, so that no CPU allocates as it starts.
pub fn init(device_handler: fn(Interrupt)) {
    DEVICE_HANDLER.call_once(|| device_handler);
    for (index, cpu) in CPUS[..cpu_count()].iter().enumerate() {
        cpu.idle.call_once(|| Thread::new(CpuSet::from_iter([index]), Execution::new(None, None)));
    }
}

/// The longest that user code may run between ticks.
pub(crate) fn epoch() -> u64 {
    u64::from(vm().settings.get(Setting::EpochMicros)) * MICROSECOND
}

fn tick_period(cpu: &Cpu) -> u64 {
    if cpu.waiting.load(Relaxed) > 0 { epoch().min(TIME_SLICE) } else { epoch() }
}

/// How many threads `cpu` is running or has waiting.
pub fn runnable_on(cpu: usize) -> usize {
    CPUS[cpu].load()
}

/// Interrupts `cpu`, unless it is the caller's, to make it look at its queue and its thread.
pub(crate) fn poke(cpu: usize) {
    if cpu != Native::cpu() {
        interrupt(cpu);
    }
}

fn interrupt(cpu: usize) {
    vm().count(Counter::IpiReschedule, 1);
    Native::interrupt(cpu, Ipi::Reschedule);
}

fn enqueue(index: usize, thread: Arc<Thread>) {
    let cpu = &CPUS[index];
    let mut queue = cpu.queue.lock();
    queue.push_back(thread);
    let first = cpu.waiting.fetch_add(1, SeqCst) == 0;
    drop(queue);
    // A busy CPU notices at its next tick, which is soon enough unless epochs are long.
    let ticks_rarely = first && epoch() > TIME_SLICE;
    if index == Native::cpu() {
        if ticks_rarely {
            time::interrupt_by(time::now() + TIME_SLICE);
        }
    } else if cpu.sleeping.swap(false, SeqCst) || ticks_rarely {
        poke(index);
    }
}

/// The allowed CPU with the least to do. The thread's last one wins a tie.
fn least_loaded(thread: &Thread) -> usize {
    let last = thread.last_cpu();
    let best = thread.affinity().iter().min_by_key(|&cpu| (CPUS[cpu].load(), cpu != last));
    best.expect("no affinity is empty")
}

pub(crate) fn admit(thread: Arc<Thread>, start: Start) {
    match start {
        Start::Here => enqueue(place(&thread), thread),
        Start::Apart => enqueue(least_loaded(&thread), thread),
    }
}

fn place(thread: &Thread) -> usize {
    let last = thread.last_cpu();
    let stays = CPUS[last].load() <= usize::from(last == Native::cpu()) && thread.may_run_on(last);
    if stays { last } else { least_loaded(thread) }
}

/// Queues a thread that the caller has claimed.
pub(crate) fn make_runnable(thread: Arc<Thread>) {
    let index = place(&thread);
    enqueue(index, thread);
    let cpu = &CPUS[index];
    // If that CPU has just switched, a slice ends early, which does no harm.
    if cpu.gives_way.load(Relaxed) && cpu.gives_way.swap(false, Relaxed) {
        cpu.slice_end.store(CUT_SHORT, SeqCst);
        // This CPU too: the caller may hold locks, and the interrupt comes in user mode.
        interrupt(index);
    }
}

/// Queues a thread that has just left this CPU, or its queue, and can still run.
pub(crate) fn requeue(thread: Arc<Thread>) {
    let here = Native::cpu();
    enqueue(if thread.may_run_on(here) { here } else { least_loaded(&thread) }, thread);
}

/// Takes the next thread from this CPU's queue, and starts its time slice.
fn next_in_line() -> Option<Arc<Thread>> {
    let here = Native::cpu();
    loop {
        let thread = CPUS[here].take_member().or_else(|| CPUS[here].take(|_| true))?;
        if thread.may_run_on(here) {
            let now = time::now();
            CPUS[here].slice_end.store(now + TIME_SLICE, Relaxed);
            CPUS[here].gives_way.store(now < thread.greedy_until.load(Relaxed), Relaxed);
            return Some(thread);
        }
        requeue(thread);
    }
}

fn switch_away(leave: Leave) {
    let next = next_in_line().unwrap_or_else(|| CPUS[Native::cpu()].idle_thread().clone());
    switch_to(next, leave);
}

/// Blocks `current` until it is woken. Wakes `successor` too, on this CPU if it may run here.
#[inline]
pub(crate) fn park(current: &Thread, successor: Option<Arc<Thread>>) {
    current.greedy_until.store(0, Relaxed);
    CPUS[Native::cpu()].gives_way.store(false, Relaxed);
    match successor.filter(|successor| successor.claim()) {
        Some(successor) if successor.may_run_on(Native::cpu()) => switch_to(successor, Leave::Park),
        elsewhere => {
            if let Some(successor) = elsewhere {
                make_runnable(successor);
            }
            if current.take_wake() {
                return;
            }
            switch_away(Leave::Park);
        }
    }
    current.take_wake();
}

pub(crate) fn exit() -> ! {
    CPUS[Native::cpu()].gives_way.store(false, Relaxed);
    switch_away(Leave::Exit);
    unreachable!("a buried thread ran")
}

/// Lets the threads that wait for this CPU run first.
pub fn yield_now() {
    if let Some(next) = next_in_line() {
        switch_to(next, Leave::Yield);
    }
}

/// Does what interrupts would have done, and may run other threads. Long loops call it, with no
/// lock held.
pub fn preempt() {
    vm().sweep();
    if time::interrupt_is_due() {
        tick(Mode::System);
    }
    reschedule();
}

/// Serves an interrupt that stopped user code, and may run other threads. `mode` is
/// [`Mode::System`] if the kernel had been holding the interrupt off.
pub fn on_interrupt(interrupt: Interrupt, mode: Mode) {
    match interrupt {
        Interrupt::Timer => {
            trace::<Kernel>(0, || Event::Tick {});
            tick(mode);
        }
        Interrupt::Ipi(Ipi::Shootdown) => {
            trace::<Kernel>(0, || Event::Interrupted {});
            return vm().sweep();
        }
        Interrupt::Ipi(Ipi::Reschedule) => keep_ticking(),
        Interrupt::Console | Interrupt::Disk => serve_device(interrupt),
        Interrupt::Spurious => return,
    }
    reschedule();
}

fn serve_device(interrupt: Interrupt) {
    DEVICE_HANDLER.get().expect("the scheduler has been set up")(interrupt);
}

fn keep_ticking() {
    time::interrupt_by(time::now() + tick_period(&CPUS[Native::cpu()]));
}

fn tick(mode: Mode) {
    let cpu = &CPUS[Native::cpu()];
    vm().tick();
    reclaim::on_tick();
    let next_sample = switch::charge_tick(mode);
    let period = tick_period(cpu);
    time::expire_timers(Some(next_sample.min(time::now() + period)));
    // A thread that a timer has just woken shortens a long period.
    if tick_period(cpu) < period {
        keep_ticking();
    }
    share_work(cpu);
}

/// Leaves this CPU if the thread's time is up or it may no longer run here.
fn reschedule() {
    let (here, current) = (Native::cpu(), thread::current());
    let (now, slice_end) = (time::now(), CPUS[here].slice_end.load(Relaxed));
    if !current.may_run_on(here) {
        switch_away(Leave::Yield);
    } else if now >= slice_end {
        if slice_end != CUT_SHORT {
            current.greedy_until.store(now + GREEDY_FOR, Relaxed);
        }
        CPUS[here].gives_way.store(true, Relaxed);
        yield_now();
    }
}

/// Moves one waiting thread to another CPU, if that evens out the load.
fn share_work(cpu: &Cpu) {
    let mut target = 0;
    let surplus = cpu.take(|thread| {
        target = least_loaded(thread);
        CPUS[target].load() + 1 < cpu.load()
    });
    if let Some(thread) = surplus {
        enqueue(target, thread);
    }
}

/// Takes a thread that waits behind others. One alone in line is left for its CPU's next tick.
fn steal() -> Option<Arc<Thread>> {
    let here = Native::cpu();
    let others = (here + 1..cpu_count()).chain(0..here).map(|index| &CPUS[index]);
    let mut crowded = others.filter(|cpu| cpu.waiting.load(Relaxed) > 1);
    crowded.find_map(|cpu| cpu.take(|thread| thread.may_run_on(here)))
}

/// Becomes this CPU's idle thread, and runs the others.
pub fn run() -> ! {
    let here = Native::cpu();
    let cpu = &CPUS[here];
    switch::adopt(cpu.idle_thread().clone());
    loop {
        if let Some(next) = next_in_line() {
            cpu.busy.store(true, Relaxed);
            let now = time::now();
            accounting::begin_work(here, now);
            time::interrupt_by(switch::resume_sampling(now).min(now + tick_period(cpu)));
            switch_to(next, Leave::Rest);
            accounting::end_work(here);
            cpu.busy.store(false, Relaxed);
        } else if let Some(stolen) = steal() {
            enqueue(here, stolen);
        } else {
            sleep(cpu);
        }
    }
}

/// Waits for an interrupt. The switch to the idle thread has left every address space, and the
/// tick that was already asked for is the last.
fn sleep(cpu: &Cpu) {
    vm().tick();
    cpu.sleeping.store(true, SeqCst);
    let interrupt = (cpu.waiting.load(SeqCst) == 0).then(|| {
        if RETIRING.load(Acquire) {
            retire();
        }
        Native::wait_for_interrupt()
    });
    cpu.sleeping.store(false, Relaxed);
    match interrupt {
        Some(Interrupt::Timer) => {
            // A program that works in bursts shorter than a tick is never running at one.
            reclaim::on_tick();
            time::expire_timers(None);
        }
        Some(Interrupt::Ipi(Ipi::Shootdown)) => vm().sweep(),
        Some(device @ (Interrupt::Console | Interrupt::Disk)) => serve_device(device),
        Some(Interrupt::Ipi(Ipi::Reschedule) | Interrupt::Spurious) | None => {}
    }
}

fn retire() -> ! {
    RETIRED.fetch_add(1, Release);
    loop {
        Native::wait_for_interrupt();
        vm().sweep();
    }
}

/// Waits for every other thread to end, and then stops the other CPUs from touching memory.
/// The caller must not block afterwards.
pub fn wind_down() {
    reclaim::stop();
    while thread::live_count() > 1 {
        // Nobody wakes this thread: it looks again when the time is up.
        let _ = crate::wait::block_until(Some(time::now() + MILLISECOND / 4), || None::<()>);
    }
    RETIRING.store(true, Release);
    (0..cpu_count()).for_each(poke);
    spin_until(|| RETIRED.load(Acquire) == cpu_count() - 1);
}
