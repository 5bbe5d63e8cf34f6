//! Turns benchmarks into boots, and runs them.
//!
//! Columns with the same options share a boot. Every boot runs once a round, so the sides of a
//! comparison alternate and a drift in the host's speed reaches them all. A side that fails is
//! recorded in its table and drops out, and the others go on.

use anyhow::{Context, Error, Result, bail};

use super::catalog::{Benchmark, Source};
use super::layout::{counting, lay_out};
use super::program;
use super::progress::Progress;
use super::results::{Column, NANOSECONDS, Origin, Table};
use super::words::printable;
use crate::boot::{Captured, End, NeverStarted, Unrunnable};
use crate::options::{Emulator, Kernel, Options, Spec};
use crate::say;

/// A column's place: the number of its table, and its own number there.
type Place = (usize, usize);

/// Hears of the tables so far, after each round.
pub type Checkpoint<'a> = &'a dyn Fn(&[Table]);

/// Whether `column` can share its boot. The gauges that a workload needs one for are Pagoda's.
fn can_share(benchmark: &Benchmark, column: &Column) -> bool {
    let is_workload = matches!(benchmark.source, Source::Workload(_));
    !benchmark.needs_own_boot || is_workload && column.options.kernel.is_linux()
}

/// The columns that each boot fills.
fn share_boots(tables: &[Table]) -> Vec<Vec<Place>> {
    let mut boots: Vec<Vec<Place>> = Vec::new();
    for (number, table) in tables.iter().enumerate().filter(|it| it.1.benchmark.source.boots()) {
        for (side, column) in table.columns.iter().enumerate() {
            let fits = |boot: &&mut Vec<Place>| {
                let (other, its_side) = (&tables[boot[0].0], boot[0].1);
                let shares =
                    can_share(&table.benchmark, column) && can_share(&other.benchmark, column);
                shares && other.columns[its_side].options == column.options
            };
            match boots.iter_mut().find(fits) {
                Some(boot) => boot.push((number, side)),
                None => boots.push(vec![(number, side)]),
            }
        }
    }
    boots
}

/// Which boot is the `number`th to run. Every other round goes backwards, so that no side always
/// comes first: the host may have to find memory for that one, which the next then reuses.
fn turn(number: usize, each_round: usize) -> usize {
    let (round, place) = (number / each_round, number % each_round);
    if round % 2 == 0 { place } else { each_round - 1 - place }
}

/// What to run for the columns of one boot.
fn spec(tables: &[Table], boot: &[Place]) -> Spec {
    let (first, side) = (&tables[boot[0].0], boot[0].1);
    let (source, mut options) = (&first.benchmark.source, first.columns[side].options.clone());
    // Under --icount, and in Bochs, the guest's clock stops while the guest waits.
    let follows_the_host = !options.icount || *source == Source::Boot;
    options.watches_host = options.machine == Emulator::Qemu && follows_the_host;
    options.is_benchmark = true;
    if let Source::Program(program) = source {
        return program.spec(options);
    }
    let mut command = vec!["bench"];
    for &(table, side) in boot {
        let request = tables[table].columns[side].request.as_deref();
        command.extend(request.filter(|request| !command.contains(request)));
    }
    Spec::new(options, if command.len() > 1 { command } else { vec!["true"] })
}

/// Boots, and fails unless the program succeeds.
fn run_to_success(spec: &Spec) -> Result<Captured> {
    let ran = match spec.capture() {
        // It rarely does, in the emulator. Nothing has been measured, and it is not on trial.
        Err(error) if spec.options.kernel.is_linux() && error.is::<NeverStarted>() => {
            say!("Linux hung while booting, so it is started once more");
            spec.capture()?
        }
        ran => ran?,
    };
    let (how, log) = match ran.outcome.end {
        End::Exited(0) => return Ok(ran),
        End::Exited(status) => (format!("it ended with status {status}"), &ran.outcome.log),
        End::Killed(signal) => (format!("signal {signal} killed it"), &ran.outcome.log),
        End::TimedOut => ("it timed out".into(), &ran.outcome.log),
    };
    let complaint = String::from_utf8_lossy(&ran.stderr);
    let lines = Vec::from_iter(complaint.lines().chain(log.lines()));
    bail!("{how}\n{}", lines[lines.len().saturating_sub(60)..].join("\n"))
}

/// Adds one boot's samples to `column`.
fn record(column: &mut Column, source: &Source, ran: &Captured) -> Result<()> {
    match column.request {
        Some(_) => column.record_output(&String::from_utf8_lossy(&ran.stdout))?,
        None => column.record("host time", NANOSECONDS, ran.outcome.elapsed.as_nanos() as f64),
    }
    if let Source::Program(program) = source {
        program.record_figures(column, &String::from_utf8_lossy(&ran.stderr))?;
    }
    column.end_boot(ran.outcome.host_wait);
    Ok(())
}

/// Tells of a failure now, and keeps it for the table's reader.
fn report(table: &mut Table, what: &str, error: &Error) {
    let why = printable(format!("{error:#}").trim_end());
    say!("benchmark failed ({}, {what}): {why}", table.benchmark.name);
    table.failed.push(format!("{what}: {why}"));
}

fn fail(table: &mut Table, side: usize, error: &Error) {
    report(table, table.columns[side].label, error);
    table.columns[side].fail();
}

/// Measures benchmarks on one machine.
pub struct Session<'a> {
    options: &'a Options,
    /// Some boot has succeeded, so a failure is a benchmark's own and not the machine's.
    machine_works: bool,
}

impl<'a> Session<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, machine_works: false }
    }

    /// Runs each side of each benchmark `rounds` times, and then the boots that add to them.
    ///
    /// A benchmark's failure is in its table. An error means that nothing could be measured: the
    /// machine runs no program at all, or the user's does not exist.
    pub fn measure(
        &mut self,
        benchmarks: &[Benchmark],
        rounds: usize,
        checkpoint: Checkpoint,
    ) -> Result<Vec<Table>> {
        let options = self.options;
        let mut tables = self.alternate(benchmarks, options, rounds, "", checkpoint)?;
        if options.machine == Emulator::Qemu && !options.swaps_to_disk() && !options.icount {
            let counted = |it: &Benchmark| it.is_counted.then(|| it.clone());
            let (options, add) = (counting(options, 1), Table::add_instructions);
            self.supplement(&mut tables, counted, &options, "counting instructions", add)?;
        }
        let sampled = |it: &Benchmark| match &it.source {
            Source::Program(program) => {
                Some(Benchmark { source: Source::Program(program.for_tables()), ..it.clone() })
            }
            _ => None,
        };
        self.supplement(
            &mut tables,
            sampled,
            options,
            "sampling page tables",
            program::add_tables,
        )?;
        Ok(tables)
    }

    /// Boots each side once more, for figures that cannot be taken together with times. `derive`
    /// gives the benchmark to run for a table, if any, and `add` merges its results.
    fn supplement(
        &mut self,
        tables: &mut [Table],
        derive: impl Fn(&Benchmark) -> Option<Benchmark>,
        options: &Options,
        purpose: &str,
        add: fn(&mut Table, &Table),
    ) -> Result<()> {
        let measured = tables.iter_mut().filter(|table| table.has_figures());
        let (benchmarks, tables): (Vec<_>, Vec<_>) =
            measured.filter_map(|table| Some((derive(&table.benchmark)?, table))).unzip();
        let further = self.alternate(&benchmarks, options, 1, purpose, &|_| ())?;
        for (table, further) in tables.into_iter().zip(further) {
            add(table, &further);
            table.failed.extend(further.failed.iter().map(|why| format!("{purpose}, {why}")));
            table.columns.iter_mut().filter(|it| it.has_failed).for_each(Column::fail);
        }
        Ok(())
    }

    fn alternate(
        &mut self,
        benchmarks: &[Benchmark],
        options: &Options,
        rounds: usize,
        purpose: &str,
        checkpoint: Checkpoint,
    ) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for benchmark in benchmarks {
            tables.push(lay_out(benchmark.clone(), options).or_else(|error| {
                let mut table = Table::new(benchmark.clone(), Origin::of(options)?, Vec::new());
                report(&mut table, "every side", &error);
                anyhow::Ok(table)
            })?);
        }
        let (boots, progress) = (share_boots(&tables), Progress::new(options));
        let total = rounds * boots.len();
        for number in 0..total {
            let boot = boots[turn(number, boots.len())].iter().copied();
            let boot = boot.filter(|it| number < boots.len() || !tables[it.0].benchmark.boots_once);
            let boot = Vec::from_iter(boot.filter(|it| !tables[it.0].columns[it.1].has_failed));
            if let [(table, side), others @ ..] = &boot[..] {
                let Table { benchmark, columns, .. } = &tables[*table];
                let others = if others.is_empty() { "" } else { " and others" };
                let what = format!("{}{others}, {}", benchmark.name, columns[*side].label);
                progress.show(benchmark.group, (number + 1, total), &what, purpose);
                self.run_or_find_culprit(&mut tables, &boot)?;
            }
            if (number + 1) % boots.len() == 0 {
                tables.iter_mut().for_each(reject_wrong_checksums);
                checkpoint(&tables);
            }
        }
        Ok(tables)
    }

    /// Fills the columns of `boot`, or returns why the boot failed.
    fn run(&mut self, tables: &mut [Table], boot: &[Place]) -> Result<()> {
        let ran = run_to_success(&spec(tables, boot))?;
        self.machine_works = true;
        for &(table, side) in boot {
            let Table { benchmark, columns, .. } = &mut tables[table];
            if let Err(error) = record(&mut columns[side], &benchmark.source, &ran) {
                fail(&mut tables[table], side, &error);
            }
        }
        Ok(())
    }

    /// If a shared boot fails, each of its columns runs alone, so that only the guilty are lost.
    fn run_or_find_culprit(&mut self, tables: &mut [Table], boot: &[Place]) -> Result<()> {
        let Err(error) = self.run(tables, boot) else { return Ok(()) };
        let (first, side) = (&mut tables[boot[0].0], boot[0].1);
        if error.is::<Unrunnable>() && matches!(first.benchmark.source, Source::Program(_)) {
            return Err(error);
        }
        if !self.machine_works {
            let trial = Options { kernel: Kernel::Pagoda, timeout: None, ..self.options.clone() };
            let what = format!("{}, {}", first.benchmark.name, first.columns[side].label);
            let ran = run_to_success(&Spec::new(trial, ["true"]));
            ran.with_context(|| format!("benchmark failed ({what}), and so does any program"))?;
            self.machine_works = true;
        }
        if boot.len() == 1 {
            fail(first, side, &error);
            return Ok(());
        }
        boot.iter().try_for_each(|&place| self.run_or_find_culprit(tables, &[place]))?;
        if !boot.iter().any(|&(table, side)| tables[table].columns[side].has_failed) {
            // A failure that does not come back is still one.
            let first = &mut tables[boot[0].0];
            let what = format!("{}, in a boot shared with others", first.columns[side].label);
            report(first, &what, &error);
        }
        Ok(())
    }
}

/// If the sides computed different results, none of their figures means anything.
fn reject_wrong_checksums(table: &mut Table) {
    if let Err(error) = table.compare_checksums() {
        report(table, "every side", &error);
        table.columns.iter_mut().for_each(Column::fail);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_side_always_comes_first() {
        assert_eq!(Vec::from_iter((0..9).map(|it| turn(it, 3))), [0, 1, 2, 2, 1, 0, 0, 1, 2]);
    }
}
