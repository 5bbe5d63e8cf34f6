//! One round of a worker: its dice, its end, and the threads and processes that it starts.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use fastrand::Rng;
use pagoda_runtime::process::{self, Pid, Status};
use pagoda_runtime::thread::{self, Thread};
use pagoda_runtime::vm::{POLICY_LAZY_DISCARD, POLICY_NO_RESERVATIONS, POLICY_STRICT_UNMAP};
use pagoda_runtime::{time, vm};

use crate::plan::Held;

const MILLISECONDS: Range<u64> = 50..1500;

pub struct Round {
    pub dice: Rng,
    pub held: Held,
    steps: &'static AtomicUsize,
    end: Duration,
}

impl Round {
    pub fn new(mut dice: Rng, steps: &'static AtomicUsize, held: Held) -> Self {
        let end = time::now() + Duration::from_millis(dice.u64(MILLISECONDS));
        Self { dice, held, steps, end }
    }

    pub fn choose_policy(&mut self) {
        let bits = [POLICY_STRICT_UNMAP, POLICY_LAZY_DISCARD, POLICY_NO_RESERVATIONS];
        vm::set_policy(bits.into_iter().filter(|_| self.one_in(5)).sum()).unwrap();
    }

    /// Shows that the worker is not stuck.
    pub fn step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }

    pub fn is_over(&self) -> bool {
        time::now() >= self.end
    }

    /// Calls `step` until the round is over, and at least once.
    pub fn repeat(&mut self, mut step: impl FnMut(&mut Self)) {
        loop {
            step(self);
            self.step();
            if self.is_over() {
                return;
            }
        }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.dice.u32(..chances) == 0
    }

    /// Some of `0..len`: at least one, and at most `most`.
    pub fn part_of(&mut self, len: usize, most: usize) -> Range<usize> {
        let start = self.dice.usize(..len);
        start..len.min(start + self.dice.usize(1..=most))
    }

    fn split(&mut self) -> Self {
        Self { dice: self.dice.fork(), ..*self }
    }

    pub fn fork(&mut self, body: impl FnOnce(Self)) -> Pid {
        let round = self.split();
        let child = process::fork(|| {
            body(round);
            0
        });
        child.unwrap()
    }

    pub fn spawn(&mut self, body: impl FnOnce(Self) + Send + 'static) -> Thread {
        let round = self.split();
        thread::spawn(move || body(round)).unwrap()
    }
}

#[track_caller]
pub fn reap(child: Pid) {
    assert_eq!(process::wait(child), Ok(Status::SUCCESS), "a child failed");
}

/// Ends a child by way of `exec`.
pub fn become_another_program() -> ! {
    let error = process::exec(c"/bin/true", [c"true"], pagoda_runtime::environment());
    panic!("exec failed: {error}")
}
