//! What each thread and each CPU has used.
//!
//! Total CPU time is exact, because the clock is read at every switch. Its user and system parts
//! add up to that total, and neither ever decreases.
//!
//! The split between the two is an estimate. Reading the clock at every trap would make each system
//! call a fifth dearer. So, as on Linux, each busy CPU notes at its tick which mode it was in, and
//! the total is divided in the proportion of those samples. A sample falls due once an epoch
//! (`epoch_us`), on a fixed grid that switches and idling do not shift, so a program cannot fall
//! into step with the samples.

use core::ops::AddAssign;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_hal::MAX_CPUS;

use crate::sync::Lock;
use crate::time;

/// Where a CPU was when its tick fell due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Running a program's own code.
    User,
    /// Running the kernel.
    System,
}

/// Time spent running on a CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    /// Nanoseconds in user mode.
    pub user: u64,
    /// Nanoseconds in the kernel.
    pub system: u64,
}

impl CpuTime {
    const ZERO: Self = Self { user: 0, system: 0 };

    /// Returns the user and system time together.
    pub fn total(self) -> u64 {
        self.user + self.system
    }
}

impl AddAssign for CpuTime {
    fn add_assign(&mut self, other: Self) {
        self.user += other.user;
        self.system += other.system;
    }
}

/// The samples of one thread or one CPU, from which its time is split into user and system time.
struct Samples {
    /// The samples in each mode, each weighted by the nanoseconds that it stands for.
    sampled: CpuTime,
    /// The last result of [`Samples::divide`], which the next must not fall below.
    reported: CpuTime,
}

impl Samples {
    const NONE: Self = Self { sampled: CpuTime::ZERO, reported: CpuTime::ZERO };

    fn add(&mut self, mode: Mode, nanoseconds: u64) {
        match mode {
            Mode::User => self.sampled.user += nanoseconds,
            Mode::System => self.sampled.system += nanoseconds,
        }
    }

    /// Splits `total` in the proportion of the samples. With no samples, it is all user time. The
    /// proportion can move either way, but neither part is ever less than it was last time.
    fn divide(&mut self, total: u64) -> CpuTime {
        let total = total.max(self.reported.total());
        let share = u128::from(total) * u128::from(self.sampled.system);
        let system = share.checked_div(self.sampled.total().into()).unwrap_or(0) as u64;
        let system = system.clamp(self.reported.system, total - self.reported.user);
        self.reported = CpuTime { user: total - system, system };
        self.reported
    }
}

/// What a thread has used, or the sum for several.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadUsage {
    /// Time spent running.
    pub time: CpuTime,
    /// Page faults that needed no I/O.
    pub minor_faults: u64,
    /// Page faults that read from swap.
    pub major_faults: u64,
    /// Pages that were read from swap for the thread.
    pub pages_swapped_in: u64,
    /// How often the thread left its CPU to wait.
    pub voluntary_switches: u64,
    /// How often the thread left its CPU although it could have run on.
    pub involuntary_switches: u64,
}

impl AddAssign for ThreadUsage {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.minor_faults += other.minor_faults;
        self.major_faults += other.major_faults;
        self.pages_swapped_in += other.pages_swapped_in;
        self.voluntary_switches += other.voluntary_switches;
        self.involuntary_switches += other.involuntary_switches;
    }
}

/// One of a thread's counts. Any CPU may read it, but only the CPU that runs the thread adds to it,
/// so adding needs no atomic read-modify-write.
#[derive(Default)]
pub(crate) struct ThreadCounter(AtomicU64);

impl ThreadCounter {
    /// Adds `amount`. The caller is running the thread.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }

    /// Returns the count.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The running totals of one thread, from which a [`ThreadUsage`] is made.
pub(crate) struct ThreadAccount {
    /// Nanoseconds on a CPU, in either mode.
    pub time: ThreadCounter,
    pub voluntary_switches: ThreadCounter,
    pub involuntary_switches: ThreadCounter,
    /// All page faults, the major ones included.
    faults: ThreadCounter,
    major_faults: ThreadCounter,
    pages_swapped_in: ThreadCounter,
    samples: Lock<Samples>,
}

impl ThreadAccount {
    /// Returns the account of a thread that has not run yet.
    pub fn new() -> Self {
        Self {
            time: ThreadCounter::default(),
            voluntary_switches: ThreadCounter::default(),
            involuntary_switches: ThreadCounter::default(),
            faults: ThreadCounter::default(),
            major_faults: ThreadCounter::default(),
            pages_swapped_in: ThreadCounter::default(),
            samples: Lock::new(Samples::NONE),
        }
    }

    /// Returns a function that picks a thread's own count of `counter`, or `None` if that counter
    /// is kept only for the whole machine.
    #[inline]
    pub fn counter_for(counter: Counter) -> Option<fn(&Self) -> &ThreadCounter> {
        match counter {
            Counter::Faults => Some(|account| &account.faults),
            Counter::MajorFaults => Some(|account| &account.major_faults),
            Counter::PagesSwappedIn => Some(|account| &account.pages_swapped_in),
            _ => None,
        }
    }

    /// Returns the totals so far.
    pub fn usage(&self) -> ThreadUsage {
        let major_faults = self.major_faults.get();
        ThreadUsage {
            time: self.samples.lock().divide(self.time.get()),
            minor_faults: self.faults.get().saturating_sub(major_faults),
            major_faults,
            pages_swapped_in: self.pages_swapped_in.get(),
            voluntary_switches: self.voluntary_switches.get(),
            involuntary_switches: self.involuntary_switches.get(),
        }
    }
}

#[repr(align(64))]
struct CpuAccount {
    /// The nanoseconds in all the busy periods that have ended.
    busy: u64,
    /// When the present busy period began, or `None` if the CPU is idle.
    busy_since: Option<u64>,
    samples: Samples,
}

static CPUS: [Lock<CpuAccount>; MAX_CPUS] =
    [const { Lock::new(CpuAccount { busy: 0, busy_since: None, samples: Samples::NONE }) };
        MAX_CPUS];

/// Notes that `cpu` is leaving its idle thread.
pub(crate) fn leave_idle(cpu: usize, now: u64) {
    CPUS[cpu].lock().busy_since = Some(now);
}

/// Notes that `cpu` is back in its idle thread.
pub(crate) fn enter_idle(cpu: usize) {
    let mut account = CPUS[cpu].lock();
    account.busy += account.busy_since.take().map_or(0, |start| time::now() - start);
}

/// Records that `cpu` was running `thread` in `mode`, at ticks that stand for `nanoseconds`.
pub(crate) fn sample(cpu: usize, thread: &ThreadAccount, mode: Mode, nanoseconds: u64) {
    thread.samples.lock().add(mode, nanoseconds);
    CPUS[cpu].lock().samples.add(mode, nanoseconds);
}

/// How a CPU has spent the nanoseconds since boot.
#[derive(Clone, Copy, Debug)]
pub struct CpuUsage {
    /// Time spent running threads.
    pub busy: CpuTime,
    /// Time spent in the idle thread, or before the CPU started.
    pub idle: u64,
}

/// Returns how `cpu` has spent its time, up to this moment.
pub fn cpu_usage(cpu: usize) -> CpuUsage {
    let mut account = CPUS[cpu].lock();
    let now = time::now();
    let busy = account.busy + account.busy_since.map_or(0, |start| now.saturating_sub(start));
    CpuUsage { busy: account.samples.divide(busy), idle: now.saturating_sub(busy) }
}
