//! `bench -- PROGRAM`: a user's own program as a benchmark.
//!
//! It runs once in each boot, so one that changes its files, as `make` does, always starts afresh.
//! In the guest, the bundled `bench` starts it and takes the measurements.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use regex_lite::{Regex, RegexBuilder};

use super::catalog::{self, Benchmark, Machine, Side, Source};
use super::results::{Column, PRINTED, Table};
use crate::options::{Options, Spec};
use crate::quote;

/// The benchmark's name and group, and the heading of its samples.
pub const NAME: &str = "program";
/// Stands in an argument for each value of `--sweep size=`.
const SIZE: &[u8] = b"{size}";
/// The names that a printed figure cannot take.
const OWN_METRICS: [&str; 6] = [
    "time",
    "faults",
    "shootdown interrupts",
    "shootdown broadcasts",
    "peak memory",
    "peak page tables",
];

/// `NAME=PATTERN`: a number in the program's output, which the pattern's one group captures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Figure {
    name: String,
    pattern: String,
}

impl FromStr for Figure {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, pattern) = text.split_once('=').ok_or("expected NAME=PATTERN")?;
        let figure = Self { name: name.trim().into(), pattern: pattern.into() };
        let groups = figure.regex().map_err(|error| error.to_string())?.captures_len() - 1;
        match &*figure.name {
            "" => Err("expected a name before the =".into()),
            name if name.contains(char::is_control) => Err("the name must be one line".into()),
            name if OWN_METRICS.contains(&name) => Err(format!("{name:?} is measured already")),
            _ if groups != 1 => Err("the pattern needs one group, around the number".into()),
            _ => Ok(figure),
        }
    }
}

impl Figure {
    fn regex(&self) -> Result<Regex, regex_lite::Error> {
        RegexBuilder::new(&self.pattern).multi_line(true).crlf(true).build()
    }

    /// Every match in `output`. There must be one, so that no figure goes missing unnoticed.
    fn find(&self, output: &str) -> Result<Vec<f64>> {
        let (regex, name) = (self.regex()?, &self.name);
        let number = |text: &str| {
            let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
            number.with_context(|| format!("--figure {name} matched {text:?}, which is no number"))
        };
        let matches = regex.captures_iter(output).filter_map(|groups| groups.get(1));
        let numbers = Result::<Vec<_>>::from_iter(matches.map(|it| number(it.as_str())))?;
        ensure!(!numbers.is_empty(), "--figure {name} matches nothing that it printed");
        Ok(numbers)
    }
}

/// What to run, and what to take from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    command: Vec<OsString>,
    figures: Vec<Figure>,
    /// How the guest measures it: see `userspace/bench/src/program.rs`.
    mode: &'static str,
}

impl Program {
    /// The boot that measures it on the machine of `options`.
    pub fn spec(&self, options: Options) -> Spec {
        Spec::new(Options { measurement: Some(self.mode), ..options }, &self.command)
    }

    /// The same command, run to sample its page tables and not to be timed.
    pub fn for_tables(&self) -> Self {
        Self { command: self.command.clone(), figures: Vec::new(), mode: "tables" }
    }

    /// Adds the figures in one run's `output` to `column`.
    pub fn record_figures(&self, column: &mut Column, output: &str) -> Result<()> {
        for figure in &self.figures {
            figure
                .find(output)?
                .into_iter()
                .for_each(|it| column.record(&figure.name, PRINTED, it));
        }
        Ok(())
    }

    /// Writes `size` in place of each `{size}` in the arguments. Returns whether there was one.
    pub fn set_size(&mut self, size: usize) -> bool {
        let mut found = false;
        for argument in &mut self.command[1..] {
            while let Some(at) = argument.as_bytes().windows(SIZE.len()).position(|it| it == SIZE) {
                let mut bytes = std::mem::take(argument).into_vec();
                bytes.splice(at..at + SIZE.len(), size.to_string().into_bytes());
                (*argument, found) = (OsString::from_vec(bytes), true);
            }
        }
        found
    }
}

/// Adds to `table` the peaks that the boots of [`Program::for_tables`] put in `sampled`.
pub fn add_tables(table: &mut Table, sampled: &Table) {
    for (column, sampled) in table.columns.iter_mut().zip(&sampled.columns) {
        // Every program has tables, so a peak of none means that no sample saw it.
        match sampled.metrics.iter().any(|peak| peak.median() == 0.0) {
            true => {
                table.skipped.push(format!("page tables of {}: it ends too soon", column.label))
            }
            false => column.metrics.extend(sampled.metrics.iter().cloned()),
        }
    }
}

/// All on and all off, then with `each_alone` a side for each mechanism, with only that one off.
fn sides([on, off]: [Side; 2], each_alone: bool) -> &'static [Side] {
    let alone = off.settings.split(' ').filter(|_| each_alone).map(|setting| {
        // The last value given for a key wins.
        Side { label: setting, settings: format!("{} {setting}", on.settings).leak(), ..on }
    });
    Vec::from_iter([on, off].into_iter().chain(alone)).leak()
}

/// The benchmark that runs `command`, which must not be empty.
pub fn benchmark(command: &[OsString], figures: &[Figure], each_alone: bool) -> Result<Benchmark> {
    for (at, Figure { name, .. }) in figures.iter().enumerate() {
        ensure!(figures[..at].iter().all(|it| it.name != *name), "--figure {name} is given twice");
    }
    let mode = if figures.is_empty() { "time" } else { "figures" };
    let basics = catalog::select(&["basics".into()], false)?.remove(0);
    Ok(Benchmark {
        name: NAME,
        group: NAME,
        title: Vec::from_iter(command.iter().map(quote)).join(" "),
        source: Source::Program(Program { command: command.into(), figures: figures.into(), mode }),
        sides: sides([basics.sides[0], basics.sides[1]], each_alone),
        linux_sides: catalog::linux::BOTH_PAGE_SIZES,
        machine: Machine::Any,
        needs_own_boot: true,
        is_counted: false,
        boots_once: false,
        ..basics
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_every_number_that_its_pattern_captures() {
        let figure: Figure = r"rate=^rate=(\S+) a second$".parse().unwrap();
        let found = figure.find("rate=1.5 a second\r\nno rate=9 a second\nrate=-2e3 a second");
        assert_eq!(found.unwrap(), [1.5, -2000.0]);
        for (output, why) in [("", "matches nothing"), ("rate=inf a second", "no number")] {
            assert!(figure.find(output).unwrap_err().to_string().contains(why));
        }
        for text in ["rate", "=(1)", "time=(1)", "rate=1", "rate=(1)(2)", "rate=(", "a\nb=(1)"] {
            assert!(text.parse::<Figure>().is_err(), "{text}");
        }
    }

    #[test]
    fn each_side_turns_off_one_mechanism() {
        let sides = benchmark(&["true".into()], &[], true).unwrap().sides;
        assert_eq!((sides[0].label, sides[1].label, sides.len()), ("all on", "all off", 8));
        assert_eq!(sides[4].settings, format!("{} fork=stock", sides[0].settings));
    }
}
