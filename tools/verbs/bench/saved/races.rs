//! Pagoda against Linux, split into what the mechanisms give and what a smaller kernel gives.
//!
//! The two multiply: on against Linux is on against off, times off against Linux.

use super::{Benchmark, Run, Side};
use crate::verbs::bench::results::{INSTRUCTIONS, Metric};
use crate::verbs::bench::statistics::{NoRatio, Ratio};
use crate::verbs::bench::words::digits;

/// A benchmark, its metric or "" for each of its times, a name, and how many times faster than
/// Linux with 4 KiB pages Pagoda aims to be.
const RACES: &[(&str, &str, &str, Option<f64>)] = &[
    ("munmap", "time per call", "munmap beside a reader", Some(8.0)),
    ("large-fork", "fork, exit and wait", "fork of 256 MiB", Some(50.0)),
    ("small-fork", "fork, exit and wait", "fork of a small parent", Some(4.0)),
    ("map-touch-unmap", "one page", "map, touch and unmap", Some(8.0)),
    ("first-touch", "time per page", "first touch", Some(2.5)),
    ("cow-fault", "time per page", "copy-on-write fault", Some(2.2)),
    ("null-call", "getpid", "null call", Some(2.0)),
    ("pipe", "round trip", "pipe round trip", Some(3.0)),
    ("start-to-exit", "host time", "start to exit", Some(5.0)),
    ("miss", "time per miss", "a miss served by upcall", Some(10.0)),
    ("redis", "fork pause", "Redis: pause to fork", None),
    ("redis", "fork pause, counted", "Redis: pause", Some(25.0)),
    ("redis", "p99 latency", "Redis: p99 latency", None),
    ("redis", "worst latency", "Redis: worst latency", None),
    ("redis", "save", "Redis: the whole save", None),
    ("prefork", "time per request", "pre-fork Python server", Some(5.0)),
    ("python", "time per worker", "Python workers", Some(1.5)),
    ("apache", "time per request", "Apache", Some(1.15)),
    ("make", "make -j4", "make -j4", Some(1.0)),
    ("memcached", "time per request", "memcached, half swapped", Some(1.0)),
    ("stress-ng", "", "stress-ng ", Some(1.0)),
];

/// One cost over another, so below 1 is a win. `None` if a side is missing.
pub type Lap = Option<Result<Ratio, NoRatio>>;

/// One operation on both kernels. Each pair is against Linux with 4 KiB pages, then with huge ones.
pub struct Race<'a> {
    pub name: String,
    pub unit: &'a str,
    /// Pagoda with its mechanisms on, over the same with them off.
    pub mechanisms: Lap,
    /// Pagoda with them off, over Linux.
    pub kernel: [Lap; 2],
    /// Pagoda with them on, over Linux.
    pub together: [Lap; 2],
    target: Option<f64>,
    /// The first of the two Linux sides.
    pub linux: &'a Side,
    pub benchmark: &'a Benchmark,
}

impl Race<'_> {
    /// The target and whether it is met, or nothing if there is none.
    pub fn verdict(&self) -> String {
        let Some(target) = self.target else { return String::new() };
        let verdict = match self.together[0].and_then(Result::ok).map(Ratio::inverse) {
            None => "not judged",
            Some(speed) => match (speed.value >= target, speed.straddles(target)) {
                (true, false) => "met",
                (true, true) => "met, within noise",
                (false, true) => "missed, within noise",
                (false, false) => "missed",
            },
        };
        format!("{}: {verdict}", digits(target))
    }
}

fn race<'a>(benchmark: &'a Benchmark, on: &'a Metric, name: &str) -> Option<Race<'a>> {
    let sides = || benchmark.sides.iter();
    let linux = sides().find(|side| side.is_linux() && !side.has_huge_pages())?;
    // Without upcalls, a program on Pagoda serves a miss as it would on Linux.
    let off = benchmark.side("SIGSEGV").or(sides().nth(1)).filter(|side| !side.is_linux());
    let [off, small, huge] = [off, Some(linux), sides().find(|side| side.has_huge_pages())]
        .map(|side| side?.metric(&on.name));
    let lap = |one: Option<&Metric>, other: Option<&Metric>| Some(Ratio::paired(one?, other?));
    let counted = if on.unit == INSTRUCTIONS { ", in instructions" } else { "" };
    Some(Race {
        name: format!("{name}{counted}{}", benchmark.point_of_sweep()),
        unit: &on.unit,
        mechanisms: lap(Some(on), off),
        kernel: [small, huge].map(|linux| lap(off, linux)),
        together: [small, huge].map(|linux| lap(Some(on), linux)),
        target: None,
        linux,
        benchmark,
    })
}

/// Every comparison with Linux that the run holds.
pub fn races(run: &Run) -> Vec<Race<'_>> {
    let mut races = Vec::new();
    let users_program = (crate::verbs::bench::program::NAME, "time", "the program", None);
    for &(name, metric, title, target) in RACES.iter().chain([&users_program]) {
        for benchmark in run.benchmarks.iter().filter(|it| it.name == name) {
            for on in benchmark.sides.iter().take(1).flat_map(|side| &side.metrics) {
                let is_cost = on.follows_the_clock() || on.unit == INSTRUCTIONS;
                let title = match metric {
                    "" if is_cost => format!("{title}{}", on.name),
                    _ if on.name == metric => title.into(),
                    _ => continue,
                };
                races.extend(race(benchmark, on, &title).map(|race| Race { target, ..race }));
            }
        }
    }
    races
}

/// The races as a table of plain text: its header, then its rows.
pub fn table(races: &[Race]) -> Vec<Vec<String>> {
    let header = [
        "",
        "mechanisms: on against off",
        "smaller kernel: off against Linux",
        "on against Linux",
        "on against Linux with huge pages",
        "target",
    ];
    let row = |race: &Race| {
        let laps = [race.mechanisms, race.kernel[0], race.together[0], race.together[1]];
        let cell = |lap: Lap| lap.map(|it| crate::verbs::bench::words::cell(it, race.unit));
        let cells = laps.map(|lap| cell(lap).unwrap_or_default());
        [race.name.clone()].into_iter().chain(cells).chain([race.verdict()]).collect()
    };
    [header.map(String::from).into()].into_iter().chain(races.iter().map(row)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::bench::catalog;

    #[test]
    fn races_name_what_linux_can_run() {
        let all = catalog::all();
        for (name, ..) in RACES {
            assert!(!all.iter().any(|it| it.name == *name && it.needs_pagoda), "{name}");
        }
    }
}
