//! What huge pages waste on a sparse program, and how many can be had on a machine that is in use.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_runtime::linux::MADV_NOHUGEPAGE;
use pagoda_runtime::memory::{HUGE_PAGE_SIZE, Memory, PAGE_SIZE};
use pagoda_runtime::vm::Counters;
use pagoda_runtime::{Errno, Result};

use crate::measure::*;
use crate::turns::{Turn, in_turn};

fn kibibytes(field: &str) -> Result<u64> {
    Counters::meminfo()?.named(field).ok_or(Errno::ENOENT)
}

/// Touches one page in each 256 KiB of 64 MiB, and reports how much less memory is free.
pub fn sparse(_: &str) -> Result<()> {
    stay_on_one_cpu()?;
    let memory = Memory::anonymous(64 * MIB)?;
    let before = kibibytes("MemFree")?;
    for page in (0..memory.pages()).step_by(64) {
        assert_eq!(memory.page(page).swap(1, Relaxed), 0);
    }
    report("memory taken", "KiB", before as f64 - kibibytes("MemFree")? as f64);
    Ok(())
}

/// In each round every process replaces a quarter of its memory, in this many steps. Between two
/// steps the others take one.
const STEPS: usize = 4;

/// One process keeps replacing its mappings of 2 MiB, which are a quarter of the machine. Three
/// co-runners do the same with mappings of one to seven small pages, and an eighth of the machine each.
/// There are 100 rounds, unless told.
pub fn churn(rounds: &str) -> Result<()> {
    let (rounds, ram) = (number(rounds, 100)?, kibibytes("MemTotal")? as usize * 1024);
    stay_on_one_cpu()?;
    in_turn(4, |turn| {
        let is_measured = turn.position == 0;
        let count = if is_measured { ram / 4 / HUGE_PAGE_SIZE } else { ram / 8 / (4 * PAGE_SIZE) };
        let mut tenant = Tenant { is_measured, random: 1 + turn.position as u64, held: Vec::new() };
        for round in 0..=rounds {
            tenant.fill_up_to(count, turn)?;
            turn.take(|| {
                if is_measured && (round == 0 || round == rounds) {
                    let when = if round == 0 { "at the start" } else { "after the churn" };
                    let huge = 1024 * kibibytes("AnonHugePages")?;
                    let metric = alloc::format!("percent of its memory in huge pages, {when}");
                    report_ratio(metric, 100 * huge, count * HUGE_PAGE_SIZE);
                }
                (0..count / 4).for_each(|_| tenant.unmap_one());
                Ok(())
            })?;
        }
        Ok(())
    })
}

struct Tenant {
    is_measured: bool,
    random: u64,
    held: Vec<Memory>,
}

impl Tenant {
    fn below(&mut self, limit: usize) -> usize {
        self.random = scramble(self.random);
        (self.random >> 20) as usize % limit
    }

    fn fill_up_to(&mut self, count: usize, turn: &Turn) -> Result<()> {
        (1..=STEPS).rev().try_for_each(|steps_left| {
            turn.take(|| {
                (0..(count - self.held.len()) / steps_left).try_for_each(|_| self.map_one())
            })
        })
    }

    fn map_one(&mut self) -> Result<()> {
        let len = if self.is_measured { HUGE_PAGE_SIZE } else { (1 + self.below(7)) * PAGE_SIZE };
        let memory = Memory::anonymous(len)?;
        if !self.is_measured {
            memory.advise(0..len, MADV_NOHUGEPAGE)?;
        }
        stamp(&memory, memory.address());
        self.held.push(memory);
        Ok(())
    }

    fn unmap_one(&mut self) {
        let victim = self.below(self.held.len());
        let memory = self.held.swap_remove(victim);
        assert_stamped(&memory, memory.address());
    }
}
