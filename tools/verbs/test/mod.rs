//! `pagoda test`: the linters, the host's tests and the booted tests, as one list with one report.
//!
//! Each test is a process of its own, so it has its own log and time limit, and leaves nothing.

mod cases;
mod checks;
mod junit;
mod preparation;
mod report;
mod rules;

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::build::setup::Need;
use crate::host::scratch::Scratch;
use crate::machine::loader;
use crate::options::{Accel, Emulator, Kernel, Options, word};
use cases::{Case, Group};
use preparation::Preparation;
use report::{Report, Totals, Verdict};

pub use report::{BROKEN_SETUP, SKIPPED};

/// What the tests are told, besides [`crate::machine::ACCEL_VARIABLE`]: their seconds, and the seed.
pub const TIME_LIMIT_VARIABLE: &str = "PAGODA_TEST_TIMEOUT";
pub const SEED_VARIABLE: &str = "PAGODA_TEST_SEED";
pub const TIME_LIMIT: Duration = Duration::from_secs(300);

const TESTS_FAILED: u8 = 1;
const SETUP_BROKEN: u8 = 125;

/// What a host may lack. The tests that need one have its name in theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Optional {
    Limine,
    Kvm,
}

#[derive(Args, Debug)]
pub struct Arguments {
    /// Runs only the tests whose names contain this
    filter: Option<String>,
    /// Tests one architecture, and skips the tests under `slow::`
    #[arg(long)]
    quick: bool,
    /// Also runs the tests under `long::`, as any FILTER does
    #[arg(long, conflicts_with = "quick")]
    long: bool,
    /// Writes the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fails the tests that need these, where they would be skipped
    #[arg(long, value_enum, value_delimiter = ',')]
    require: Vec<Optional>,
    /// Runs the tests this many times, each time with the next seed
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZero<u32>,
    /// Chooses what the random tests try
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u32,
    /// Names the tests without running them
    #[arg(long)]
    list: bool,
    /// Removes each safety rule in turn, in a copy, and says which test caught that
    #[arg(long, conflicts_with_all = ["quick", "junit", "require", "repeat", "seed"])]
    rules: bool,
    #[command(flatten)]
    options: Options,
}

/// Returns the exit status. Unless `one_arch`, it tests every architecture.
pub fn run(arguments: &Arguments, one_arch: bool) -> Result<u8> {
    if arguments.rules {
        ensure!(arguments.options == Options::default(), "--rules takes only FILTER and --list");
        return rules::run(arguments.filter.as_deref().unwrap_or_default(), arguments.list);
    }
    arguments.check()?;
    let select = || arguments.select(one_arch || arguments.quick);
    if arguments.list {
        return select()?.iter().try_for_each(|case| print(&case.name)).map(|()| 0);
    }
    let create = |path| File::create(path).with_context(|| format!("cannot write {path:?}"));
    let junit = arguments.junit.as_ref().map(create).transpose()?;
    let mut reports = Vec::new();
    let is_everything = !one_arch && arguments.selects_everything();
    let mut prepared = Preparation::default();
    let cases = if is_everything { prepared.start_beside(select) } else { select() };
    let result = cases.and_then(|cases| arguments.run_all(&cases, prepared, &mut reports));
    if let Err(error) = &result {
        reports.push(Report::new("set-up", Verdict::Broken(format!("{error:#}"))));
    }
    if let Some(mut file) = junit {
        file.write_all(junit::document(&reports).as_bytes()).context("cannot write --junit")?;
    }
    result.and_then(|()| summarise(&reports))
}

fn summarise(reports: &[Report]) -> Result<u8> {
    for report in reports.iter().filter(|report| report.went_wrong()) {
        print(&format!("failed: {}", report.reproduction()))?;
    }
    let Totals { passed, failed, broken, skipped } = Totals::of(reports);
    print(&format!("{passed} passed, {} failed, {skipped} skipped", failed + broken))?;
    Ok(match (failed, broken) {
        (0, 0) => 0,
        (0, _) => SETUP_BROKEN,
        _ => TESTS_FAILED,
    })
}

fn print(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write the report")
}

impl Arguments {
    fn check(&self) -> Result<()> {
        let Options { arch, machine, kernel, accel, timeout, verbose, .. } = self.options;
        let mut usable =
            Options { arch, machine, kernel, accel, timeout, verbose, ..Options::default() };
        usable.check()?;
        usable.loader.limine.clone_from(&self.options.loader.limine);
        ensure!(
            self.options == usable,
            "each test chooses its own machine; test takes --arch, --machine, --kernel, --accel, \
             --timeout, --limine and -v"
        );
        Ok(())
    }

    fn select(&self, one_arch: bool) -> Result<Vec<Case>> {
        let Options { arch, machine, kernel, .. } = self.options;
        let filter = self.filter.as_deref().unwrap_or_default();
        let mut cases = cases::find(filter)?;
        cases.retain(|case| !one_arch || case.arch().is_none_or(|its| its == arch));
        cases.retain(|case| machine != Emulator::Bochs || case.needs(Need::Bochs));
        cases.retain(|case| !kernel.is_linux() || case.needs(Need::Linux));
        ensure!(!cases.is_empty(), "no test matches {filter:?}; --list names them");
        Ok(cases)
    }

    fn selects_everything(&self) -> bool {
        let Options { machine, kernel, .. } = self.options;
        self.filter.is_none()
            && !self.quick
            && (machine, kernel) == (Emulator::Qemu, Kernel::Pagoda)
    }

    fn reason_to_skip(&self, case: &Case) -> Option<&'static str> {
        if self.quick && (case.is_under("slow") || case.is_under("long")) {
            return Some("--quick");
        }
        (case.is_under("long") && !self.long && self.filter.is_none()).then_some("needs --long")
    }

    fn run_all(
        &self,
        cases: &[Case],
        mut prepared: Preparation,
        reports: &mut Vec<Report>,
    ) -> Result<()> {
        let chosen = Vec::from_iter(cases.iter().filter(|it| self.reason_to_skip(it).is_none()));
        prepared.finish(&chosen, &self.options)?;
        for seed in (u64::from(self.seed)..).take(self.repeat.get() as usize) {
            if self.repeat.get() > 1 {
                print(&format!("seed {seed}"))?;
            }
            for group in cases.chunk_by(|one, other| one.group == other.group) {
                reports.extend(self.run_group(group, &prepared, seed)?);
            }
        }
        Ok(())
    }

    fn run_group(&self, cases: &[Case], prepared: &Preparation, seed: u64) -> Result<Vec<Report>> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers = match cases[0].group {
            Group::Cargo => 1,
            Group::OneCore => cores,
            Group::TwoCores => cores.div_euclid(2).max(1),
        };
        let queue = Mutex::new(cases.iter());
        let next = || queue.lock().ok()?.next();
        let work = || -> Result<Vec<Report>> {
            let reported = |case| {
                let report = self.run_case(case, prepared, seed)?;
                report.save_log()?;
                print(&report.text(self.options.verbose)).map(|()| report)
            };
            std::iter::from_fn(next).map(reported).collect()
        };
        thread::scope(|scope| {
            let workers = Vec::from_iter((0..workers).map(|_| scope.spawn(work)));
            let mut reports = Vec::new();
            for worker in workers {
                reports.extend(worker.join().expect("a worker panicked")?);
            }
            Ok(reports)
        })
    }

    fn run_case(&self, case: &Case, prepared: &Preparation, seed: u64) -> Result<Report> {
        if let Some(reason) = self.reason_to_skip(case) {
            return Ok(Report::new(&case.name, Verdict::Skipped(reason.into())));
        }
        if let Some(lack) = prepared.lack_of(case) {
            return Ok(self.report(case, Verdict::Skipped(lack.to_string()), seed));
        }
        let (start, scratch) = (Instant::now(), Scratch::new()?);
        let path = scratch.path().join("log");
        let log = File::create(&path)?;
        let limit = self.options.timeout.unwrap_or(TIME_LIMIT);
        let mut command = (case.command)()?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.env("TMPDIR", scratch.path());
        command.env(TIME_LIMIT_VARIABLE, limit.as_secs_f64().to_string());
        command.env(SEED_VARIABLE, seed.to_string()).envs(prepared.variables.iter().cloned());
        if let Some(folder) = &self.options.loader.limine {
            command.env(loader::LIMINE_VARIABLE, std::path::absolute(folder)?);
        }
        let status = scratch.spawn(&mut command)?.wait_at_most(limit)?;
        let log = String::from_utf8_lossy(&fs::read(path)?).into_owned();
        let verdict = match status {
            None => Verdict::Failed(format!("timed out after {limit:?}")),
            Some(status) if !status.success() => Verdict::of_failure(&log, status.to_string()),
            Some(_) if case.is_whole_tool => Verdict::Passed,
            Some(_) => Verdict::of_test_binary(&log),
        };
        Ok(Report { log, time: start.elapsed(), ..self.report(case, verdict, seed) })
    }

    /// A skipped test counts as broken if `--require` names what it needs.
    fn report(&self, case: &Case, verdict: Verdict, seed: u64) -> Report {
        let is_required = self.require.iter().any(|&it| case.is_under(&word(it)));
        let verdict = match verdict {
            Verdict::Skipped(why) if is_required => Verdict::Broken(format!("required: {why}")),
            verdict => verdict,
        };
        Report { seed, options: self.options_that_matter(), ..Report::new(&case.name, verdict) }
    }

    fn options_that_matter(&self) -> String {
        let Options { accel, timeout, .. } = self.options;
        let accel = (accel != Accel::Auto).then(|| format!(" --accel {}", word(accel)));
        let timeout = timeout.map(|limit| format!(" --timeout {}", limit.as_secs_f64()));
        let required = self.require.iter().map(|&it| format!(" --require {}", word(it)));
        accel.into_iter().chain(timeout).chain(required).collect()
    }
}
