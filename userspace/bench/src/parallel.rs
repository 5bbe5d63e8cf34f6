//! A pinned worker on each CPU, whose work has nothing to do with the others'.
//!
//! Whatever they contend for is the kernel's doing. `pagoda simulate --smp N` counts that, and on a
//! machine with that many cores the time shows it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use pagoda_runtime::linux::PROT_READ;
use pagoda_runtime::memory::{Memory, PAGE_SIZE};
use pagoda_runtime::thread::{self, Thread};
use pagoda_runtime::{Result, process, simulator, time};

use crate::measure::{assert_stamped, number, reap, report, scratch_file, stamp, touch_fresh};

/// How many operations each worker does, unless told. A `fork` counts for [`FORK_WEIGHT`] of them.
const OPERATIONS: usize = 1024;
const FORK_WEIGHT: usize = 16;

/// What the workers share. They spin at its barriers, so that no CPU sleeps and has to be woken.
struct Team {
    cpus: Vec<usize>,
    /// Its first word counts the arrivals at all barriers so far.
    arrivals: Memory,
}

/// One worker's place in its team.
struct Worker {
    team: Arc<Team>,
    is_leader: bool,
    barriers_passed: usize,
}

impl Worker {
    fn wait_for_the_others(&mut self) {
        self.barriers_passed += 1;
        let arrivals = self.team.arrivals.page(0);
        arrivals.fetch_add(1, AcqRel);
        while arrivals.load(Acquire) < self.barriers_passed * self.team.cpus.len() {
            spin_loop();
        }
    }

    /// The counted part: every worker does `operation` that many times, and nothing else happens.
    fn count(
        &mut self,
        times: usize,
        mut operation: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        self.wait_for_the_others();
        if self.is_leader {
            simulator::count();
        }
        self.wait_for_the_others();
        let start = time::now();
        let outcome =
            (0..times).try_for_each(|nth| operation(nth).map(|()| simulator::operation()));
        self.wait_for_the_others();
        if self.is_leader {
            let elapsed = time::now() - start;
            simulator::skip();
            report("time per operation", "ns", elapsed.as_nanos() as f64 / times as f64);
        }
        self.wait_for_the_others();
        outcome
    }

    /// [`Worker::count`], after doing as much to warm up.
    fn warm_and_count(&mut self, times: usize, operation: impl Fn() -> Result<()>) -> Result<()> {
        self.wait_for_the_others();
        let warmed = (0..times).try_for_each(|_| operation());
        self.count(times, |_| operation()).and(warmed)
    }
}

fn new_team() -> Result<Arc<Team>> {
    simulator::skip();
    Ok(Arc::new(Team { cpus: thread::cpus()?, arrivals: Memory::shared(PAGE_SIZE)? }))
}

fn join(team: &Arc<Team>, nth: usize) -> Worker {
    thread::run_on(&team.cpus[nth..=nth]).expect("cannot move to a CPU");
    Worker { team: team.clone(), is_leader: nth == 0, barriers_passed: 0 }
}

fn in_threads(work: impl Fn(&mut Worker) -> Result<()> + Copy + Send + 'static) -> Result<()> {
    let team = new_team()?;
    let start = |nth| {
        let team = team.clone();
        thread::spawn(move || work(&mut join(&team, nth)).expect("a worker failed"))
    };
    let others = Result::<Vec<_>>::from_iter((1..team.cpus.len()).map(start))?;
    work(&mut join(&team, 0))?;
    others.into_iter().for_each(Thread::join);
    Ok(())
}

fn in_processes(work: impl Fn(&mut Worker) -> Result<()>) -> Result<()> {
    let team = new_team()?;
    let start = |nth| {
        process::fork(|| {
            work(&mut join(&team, nth)).expect("a worker failed");
            0
        })
    };
    Result::<Vec<_>>::from_iter((0..team.cpus.len()).map(start))?.into_iter().try_for_each(reap)
}

/// Threads touch fresh pages of their own.
pub fn threads_touch(pages: &str) -> Result<()> {
    let pages = number(pages, OPERATIONS)?;
    in_threads(move |worker| {
        let memory = Memory::anonymous(pages.saturating_mul(PAGE_SIZE))?;
        worker.count(pages, |page| {
            memory.page(page).store(1 + page, Relaxed);
            Ok(())
        })?;
        assert_stamped(&memory, 1);
        Ok(())
    })
}

fn map_touch_unmap() -> Result<()> {
    Memory::anonymous(PAGE_SIZE).map(|memory| touch_fresh(&memory))
}

/// Threads each map, touch and unmap a page.
pub fn threads_map(times: &str) -> Result<()> {
    let times = number(times, OPERATIONS)?;
    in_threads(move |worker| worker.warm_and_count(times, map_touch_unmap))
}

/// Processes do the same. The page lands beside memory that is still untouched, as it does in most
/// programs, so each touch makes a reservation and each unmap ends one.
pub fn processes_map(times: &str) -> Result<()> {
    let times = number(times, OPERATIONS)?;
    in_processes(|worker| {
        let mut below = Memory::anonymous(32 * PAGE_SIZE)?;
        // What is kept begins in the middle of a group of eight pages.
        let skipped = 20 - below.address() / PAGE_SIZE % 8;
        let _untouched = below.split_off(skipped * PAGE_SIZE);
        drop(below);
        worker.warm_and_count(times, map_touch_unmap)
    })
}

/// Processes each write to the same pages of their parent's, and so copy them.
pub fn processes_cow(pages: &str) -> Result<()> {
    let memory = Memory::anonymous(number(pages, OPERATIONS)?.saturating_mul(PAGE_SIZE))?;
    stamp(&memory, 1);
    in_processes(|worker| {
        worker.count(memory.pages(), |page| {
            memory.page(page).store(2 + page, Relaxed);
            Ok(())
        })?;
        assert_stamped(&memory, 2);
        Ok(())
    })?;
    assert_stamped(&memory, 1);
    Ok(())
}

/// Processes each map, read and unmap the one page of a file that they have in common.
pub fn processes_file(times: &str) -> Result<()> {
    let (times, file) = (number(times, OPERATIONS)?, scratch_file(&[0xff; PAGE_SIZE], 1)?);
    let read = || {
        let memory = Memory::file(*file, PAGE_SIZE, PROT_READ)?;
        assert_eq!(memory.page(0).load(Relaxed), usize::MAX);
        Ok(())
    };
    in_processes(|worker| worker.warm_and_count(times, read))
}

/// Processes each fork a child that exits at once, and wait for it.
pub fn processes_fork(times: &str) -> Result<()> {
    let times = number(times, OPERATIONS / FORK_WEIGHT)?;
    in_processes(|worker| worker.warm_and_count(times, || reap(process::fork(|| 0)?)))
}
