//! The load of `pagoda soak`: workers that use every mechanism at once, and check what they read.
//!
//! A worker's life is a series of short rounds, each in a new process. A wrong value or a failed
//! call is a panic, whose message names the line. This process starts the rounds, and watches.
#![no_std]
#![no_main]

extern crate alloc;

mod calls;
mod coverage;
mod ledger;
mod plan;
mod round;
mod sabotage;
mod tally;
mod trapdoor;
mod workers;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use fastrand::Rng;
use pagoda_runtime::memory::{Memory, PAGE_SIZE};
use pagoda_runtime::process::{self, Pid, Status};
use pagoda_runtime::{eprintln, println, time};

use crate::coverage::Coverage;
use crate::plan::Plan;
use crate::round::Round;
use crate::workers::Work;

pagoda_runtime::main!(main);

/// Patience is counted in these naps and not by the clock, which runs on while a host holds the
/// whole machine up.
const NAP: Duration = Duration::from_millis(20);
const NAPS_A_SECOND: u64 = 1000 / NAP.as_millis() as u64;
const LONGEST_REST_NAPS: u64 = 3 * NAPS_A_SECOND;
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

fn main() -> u8 {
    let Some(plan) = Plan::from_arguments() else {
        eprintln!("usage: {}", plan::USAGE);
        return 2;
    };
    soak(&plan).inspect_err(|failure| eprintln!("soak: {failure}")).is_err().into()
}

fn soak(plan: &Plan) -> Result<(), String> {
    workers::settings::lengthen_timeouts(plan);
    let board = Box::leak(Box::new(Memory::shared(PAGE_SIZE).unwrap()));
    let mut dice = Rng::with_seed(plan.seed);
    let hire = |(&(name, work), steps)| {
        let work = plan.sabotage.filter(|_| name == sabotage::VICTIM).unwrap_or(work);
        let (round, steps_seen, idle_naps, rest_naps) = Default::default();
        Worker { name, work, dice: dice.fork(), steps, round, steps_seen, idle_naps, rest_naps }
    };
    let mut workers = Vec::from_iter(workers::ALL.iter().zip(board.words()).map(hire));
    let (coverage, start) = (Coverage::begin(plan), time::now());
    let patience = plan.patience.saturating_mul(NAPS_A_SECOND);
    let (mut is_ending, mut extra_naps, mut next_progress) = (false, 0, PROGRESS_EVERY);
    loop {
        for worker in &mut workers {
            worker.watch(patience)?;
            if worker.round.is_none() && !is_ending {
                worker.rest_or_start(plan, extra_naps > 0);
            }
        }
        let elapsed = time::now() - start;
        let has_ended = is_ending && workers.iter().all(|worker| worker.round.is_none());
        if has_ended || elapsed >= next_progress {
            let steps = workers.iter().map(|it| format!(" {} {}", it.name, it.steps_seen));
            println!("{:5} s:{}", elapsed.as_secs(), String::from_iter(steps));
            next_progress = elapsed + PROGRESS_EVERY;
        }
        if has_ended {
            coverage.print();
            return Ok(());
        }
        // On a slow machine, a short run takes longer to get round to every mechanism.
        if !is_ending && elapsed.as_secs() >= plan.seconds {
            let unmoved = coverage.unmoved();
            (is_ending, extra_naps) = (unmoved.is_empty(), extra_naps + 1);
            if !is_ending && extra_naps > patience {
                return Err(format!("these counters did not move: {}", unmoved.join(", ")));
            }
        }
        time::sleep(NAP);
    }
}

struct Worker {
    name: &'static str,
    work: Work,
    dice: Rng,
    /// Shared with its rounds, which count their steps in it.
    steps: &'static AtomicUsize,
    round: Option<Pid>,
    steps_seen: usize,
    idle_naps: u64,
    rest_naps: u64,
}

impl Worker {
    /// With every worker always at work, a process's threads would seldom run at the same time.
    fn rest_or_start(&mut self, plan: &Plan, is_overtime: bool) {
        if self.rest_naps > 0 && !is_overtime {
            self.rest_naps -= 1;
            return;
        }
        self.rest_naps = self.dice.u64(..LONGEST_REST_NAPS);
        let mut round = Round::new(self.dice.fork(), self.steps, plan.held);
        self.round = Some(round.fork(|mut round| {
            round.choose_policy();
            (self.work)(round)
        }));
    }

    fn watch(&mut self, patience: u64) -> Result<(), String> {
        let (name, Some(pid)) = (self.name, self.round) else { return Ok(()) };
        match process::try_wait(pid).unwrap() {
            None => {}
            Some((_, Status::SUCCESS)) => self.round = None,
            Some((_, end)) => return Err(format!("worker {name} failed: {end:?}")),
        }
        let steps = self.steps.load(Relaxed);
        self.idle_naps = if steps == self.steps_seen { self.idle_naps + 1 } else { 0 };
        self.steps_seen = steps;
        if self.idle_naps > patience {
            return Err(format!("worker {name}, process {pid}, has stopped making progress"));
        }
        Ok(())
    }
}
