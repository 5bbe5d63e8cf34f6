//! A stale entry's life, and then a search for the shortest way to misuse one.

use pagoda_hal::{PAGE_SIZE, Rights};
use pagoda_model::hardware::{Access, Privilege};
use pagoda_model::op::{At, Op, Place, Source};
use pagoda_model::search::{Search, Step, Violation};
use pagoda_model::{Chip, Config, World, boot};

use crate::{Checked, Goal, goal};

const LATEST: At = At::Latest(0);
const MAP: Op = Op::Map(Place::Anywhere, 1, Source::Anonymous, Rights::WRITE);
const WRITE: Op = Op::Touch(LATEST, 1, Access::Write, Privilege::User);
const UNMAP: Op = Op::Unmap(LATEST, 1);
const TICK: Op = Op::Tick;

/// Two threads of one process, one on each CPU.
const SETUP: Step = (0, Op::Crowd);
const STORY: [Step; 6] = [(0, MAP), (1, WRITE), (0, UNMAP), (0, TICK), (1, TICK), (0, TICK)];
const ALPHABET: [Step; 8] =
    [(0, MAP), (1, WRITE), (0, UNMAP), (0, TICK), (1, MAP), (0, WRITE), (1, UNMAP), (1, TICK)];
const LONGEST: u32 = 4;

fn machine(shootdown: &'static str) -> Config {
    Config { frames: 128, ..Config::new(Chip::Invpcid, 2) }.with(shootdown)
}

fn search(config: &Config) -> Search<'_> {
    Search { config, setup: &[SETUP], alphabet: &ALPHABET, longest: LONGEST }
}

/// What `step` has just done.
fn sentence(world: &dyn World, (cpu, op): Step) -> String {
    let address = world.locate(LATEST) * PAGE_SIZE;
    match op {
        MAP => format!("CPU {cpu} maps a new page, and gets {address:#x}."),
        WRITE => format!("CPU {cpu} writes to {address:#x}."),
        UNMAP => format!("CPU {cpu} unmaps {address:#x}."),
        _ => format!("CPU {cpu} takes a timer tick."),
    }
}

fn state(world: &dyn World) -> String {
    let who = match [0, 1].map(|cpu| world.reaches(cpu, LATEST)) {
        [true, true] => "both CPUs",
        [true, false] => "CPU 0 alone",
        [false, true] => "CPU 1 alone",
        [false, false] => "neither CPU",
    };
    format!("Reached by {who}; frames in quarantine: {}.", world.gauges().held.quarantined)
}

fn tell(config: &Config, steps: &[Step]) {
    let told = || -> Checked<()> {
        let mut world = boot(config);
        world.step(SETUP.0, SETUP.1)?;
        for (number, &(cpu, op)) in (1..).zip(steps) {
            let verdict = world.step(cpu, op);
            let sentence = sentence(&*world, (cpu, op));
            verdict.inspect_err(|_| println!("  {number}. {sentence}"))?;
            println!("  {number}. {sentence:48} {}", state(&*world));
        }
        world.finish()
    };
    if let Err(complaint) = told() {
        println!("  Now {complaint}.");
    }
}

pub fn goals() -> Vec<Goal> {
    let (lazy, sync) = (machine("shootdown=lazy"), machine("shootdown=sync"));
    println!("The life of a stale entry:");
    tell(&lazy, &STORY);

    println!("\nEither CPU may map a page, write to the latest one, unmap it, or take a tick.");
    let found = search(&lazy).shortest_violation();
    match &found {
        Some(Violation { steps, .. }) => {
            println!("This goes wrong, and no shorter sequence does:");
            tell(&lazy, steps);
        }
        None => {
            println!("All {} sequences of up to {LONGEST} steps are safe.", search(&lazy).size())
        }
    }
    let shows_old_data = |it: &Violation| {
        it.steps.last().is_some_and(|step| step.1 == MAP)
            && it.complaint.contains("in place of 0x0")
    };
    vec![
        goal(found.is_some(), "some sequence goes wrong"),
        goal(found.as_ref().is_some_and(shows_old_data), "in it, a new page holds old data"),
        goal(
            found.is_some_and(|it| search(&sync).run(&it.steps).is_ok()),
            "the same steps are safe with shootdown=sync",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_every_rule_in_place_no_sequence_goes_wrong() {
        let found = search(&machine("shootdown=lazy")).shortest_violation();
        assert!(found.is_none(), "{found:?}");
    }
}
