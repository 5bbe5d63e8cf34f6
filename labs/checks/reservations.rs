//! Where frames lie when processes fault in turn, and what is held back for that.

use std::collections::BTreeSet;

use pagoda_hal::Pte;
use pagoda_model::op::{At, Op};
use pagoda_model::{Chip, Config, World, boot};

use crate::{Checked, FORK, Goal, START, TABLE, goal, map, write};

/// Pages in a group, and host entries in a cache line.
const GROUP: usize = 8;
const PROCESSES: usize = 4;

fn machine() -> Box<dyn World> {
    boot(&Config::new(Chip::Invpcid, 2))
}

fn frame(world: &dyn World, cpu: usize, page: usize) -> Checked<usize> {
    match world.entry(cpu, At::Page(page)) {
        Pte::Page { frame, .. } => Ok(frame.0),
        _ => Err(format!("page {page:#x} has no frame")),
    }
}

fn take_turns() -> Checked<bool> {
    println!("{PROCESSES} processes on one CPU write to {GROUP} pages each, a page in turn.");
    let mut world = machine();
    (1..PROCESSES).try_for_each(|_| world.step(0, FORK))?;
    // Each has addresses of its own, so that no child claims from its parent.
    let first_page = |process| START + process * TABLE;
    for page in 0..GROUP {
        for process in 0..PROCESSES {
            world.step(0, Op::Switch(process))?;
            if page == 0 {
                world.step(0, map(first_page(process), GROUP))?;
            }
            world.step(0, write(first_page(process) + page, 1))?;
        }
    }
    let mut is_compact = true;
    for process in 0..PROCESSES {
        world.step(0, Op::Switch(process))?;
        let frames = (0..GROUP).map(|page| frame(&*world, 0, first_page(process) + page));
        let frames = frames.collect::<Checked<Vec<_>>>()?;
        let lines = BTreeSet::from_iter(frames.iter().map(|frame| frame / GROUP)).len();
        println!("  frames {frames:3?}, cache lines of host entries: {lines}");
        is_compact &= lines == 1;
    }
    world.finish().map(|()| is_compact)
}

fn lone_page() -> Checked<bool> {
    println!("A process maps one page, and writes to it.");
    let mut world = machine();
    [map(START, 1), write(START, 1)].into_iter().try_for_each(|op| world.step(0, op))?;
    let reserved = world.gauges().held.reserved;
    println!("  frames reserved: {reserved}");
    world.finish().map(|()| reserved == 0)
}

fn parent_and_child() -> Checked<bool> {
    println!("After a fork, the parent writes to page 0, the child to 1, and the parent to 1.");
    let mut world = machine();
    [map(START, GROUP), FORK].into_iter().try_for_each(|op| world.step(0, op))?;
    world.step(1, Op::Switch(0))?;
    let mut frames = Vec::new();
    for (cpu, page) in [(0, START), (1, START + 1), (0, START + 1)] {
        world.step(cpu, write(page, 1))?;
        frames.push(frame(&*world, cpu, page)?);
    }
    let reserved = world.gauges().held.reserved;
    println!("  frames {frames:3?}, frames reserved: {reserved}");
    world.finish().map(|()| frames[1] == frames[0] + 1 && reserved == GROUP - 2)
}

pub fn goals() -> Vec<Goal> {
    let held = |outcome: Checked<bool>| {
        outcome.inspect_err(|complaint| println!("  unsafe: {complaint}")) == Ok(true)
    };
    vec![
        goal(held(take_turns()), "each group takes one cache line"),
        goal(held(lone_page()), "nothing is reserved that could never be used"),
        goal(held(parent_and_child()), "a child claims from its parent's reservation"),
    ]
}
