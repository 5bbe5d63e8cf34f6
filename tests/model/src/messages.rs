//! How many interrupts `munmap` sends, on more CPUs than an emulator can run.

use pagoda_abi::counters::Counter;
use pagoda_hal::Rights;

use crate::hardware::{Access, Privilege};
use crate::op::{At, Op, Place, Source};
use crate::{Chip, Config, boot};

const UNMAPS: u64 = 64;
/// Every CPU ticks after this many unmaps.
const UNMAPS_PER_EPOCH: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnmapMessages {
    pub unmaps: u64,
    /// Shootdown interrupts of any cause.
    pub interrupts: u64,
    /// Times that a CPU invalidated, whether interrupted or at its tick.
    pub sweeps: u64,
}

/// One CPU maps and writes a page, every other reads it, and the first unmaps it, over and over.
/// The checker watches, and an `Err` is its complaint.
pub fn unmap_messages(cpus: usize, lazy: bool) -> Result<UnmapMessages, String> {
    let shootdown = if lazy { "shootdown=lazy" } else { "shootdown=sync" };
    let mut world = boot(&Config::new(Chip::Invpcid, cpus).with(shootdown));
    let page = At::Latest(0);
    for round in 1..=UNMAPS {
        world.step(0, Op::Map(Place::Anywhere, 1, Source::Anonymous, Rights::WRITE))?;
        world.step(0, Op::Touch(page, 1, Access::Write, Privilege::User))?;
        world.step(0, Op::Crowd)?;
        world.step(0, Op::Unmap(page, 1))?;
        if round % UNMAPS_PER_EPOCH == 0 {
            world.step(0, Op::TickAll)?;
        }
    }
    let interrupts = Counter::ALL.iter().filter(|counter| counter.name().starts_with("ipi_"));
    let messages = UnmapMessages {
        unmaps: world.counter(Counter::Unmaps),
        interrupts: interrupts.map(|&counter| world.counter(counter)).sum(),
        sweeps: world.counter(Counter::Sweeps),
    };
    world.finish().map(|()| messages)
}
