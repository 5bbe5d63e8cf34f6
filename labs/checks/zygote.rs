//! What `fork` shares, copies and edits, and what the first write then costs.

use pagoda_abi::counters::Counter;
use pagoda_hal::{Pte, Rights};
use pagoda_model::hardware::{Access, Privilege};
use pagoda_model::op::{At, Op, Place, Source};
use pagoda_model::{Chip, Config, boot};

use crate::{Checked, FORK, Goal, START, TABLE, goal, map, write};

const HEAP_TABLES: usize = 4;
/// In each table.
const PAGES: usize = 16;
const LIBRARY: At = At::Page(START + HEAP_TABLES * TABLE);

struct Costs {
    tables_shared: u64,
    entries_copied: u64,
    entries_protected: usize,
    copied_by_first_write: u64,
}

fn heap() -> impl Iterator<Item = usize> {
    (0..HEAP_TABLES).map(|table| START + table * TABLE)
}

fn fork_and_write(chip: Chip) -> Checked<Costs> {
    let mut world = boot(&Config::new(chip, 2));
    world.step(0, map(START, HEAP_TABLES * TABLE))?;
    heap().try_for_each(|first| world.step(0, write(first, PAGES)))?;
    let file = Source::Private { file: 0, first: 0 };
    world.step(0, Op::Map(Place::Exactly(LIBRARY), PAGES, file, Rights::READ))?;
    world.step(0, Op::Touch(LIBRARY, PAGES, Access::Read, Privilege::User))?;

    world.step(0, FORK)?;
    let is_writable = |&page: &usize| {
        let entry = world.entry(0, At::Page(page));
        matches!(entry, Pte::Page { rights, .. } if rights.contains(Rights::WRITE))
    };
    let pages = heap().flat_map(|first| first..first + PAGES);
    let entries_protected = pages.filter(|page| !is_writable(page)).count();

    // CPU 1 runs the child.
    world.step(1, write(START, 1))?;
    let costs = Costs {
        tables_shared: world.counter(Counter::TablesShared),
        entries_copied: world.counter(Counter::ForkPtesCopied),
        entries_protected,
        copied_by_first_write: world.counter(Counter::UnsharePtesCopied),
    };
    heap().try_for_each(|first| world.step(0, write(first, PAGES)))?;
    world.finish().map(|()| costs)
}

pub fn goals() -> Vec<Goal> {
    println!(
        "A parent has {HEAP_TABLES} leaf tables of heap and one of read-only library, with {PAGES} \
         pages in each.\nIt forks, and the child writes to one page of the heap.\n"
    );
    println!("         tables shared  entries copied  entries protected  copied at the write");
    let chips = [("x86-64", Chip::Invpcid), ("AArch64", Chip::Aarch64), ("ARMv7", Chip::Armv7)];
    let [x86, aarch64, armv7] = chips.map(|(name, chip)| {
        let costs =
            fork_and_write(chip).inspect_err(|it| println!("{name:8} unsafe: {it}")).ok()?;
        println!(
            "{name:8} {:13} {:15} {:18} {:20}",
            costs.tables_shared,
            costs.entries_copied,
            costs.entries_protected,
            costs.copied_by_first_write
        );
        Some(costs)
    });
    let all = [&x86, &aarch64, &armv7];
    let shares_all =
        |it: &Costs| (it.tables_shared, it.entries_copied) == (HEAP_TABLES as u64 + 1, 0);
    vec![
        goal(all.iter().all(|it| it.is_some()), "neither process can write the other's memory"),
        goal(all.iter().all(|it| it.as_ref().is_some_and(shares_all)), "fork shares every table"),
        goal(
            [x86, aarch64].into_iter().all(|it| it.is_some_and(|it| it.entries_protected == 0)),
            "on x86-64 and AArch64, fork edits no entry",
        ),
    ]
}
