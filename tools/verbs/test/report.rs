//! What came of one test, and how that is told.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::host::home;
use crate::{quote, root};

/// A test prints a line that starts with one of these, and goes on with the reason.
pub const SKIPPED: &str = "test skipped: ";
pub const BROKEN_SETUP: &str = "broken set-up: ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed(String),
    /// The host could not run it, which says nothing about the kernel.
    Broken(String),
    Skipped(String),
}

fn reason(log: &str, mark: &str) -> Option<String> {
    log.lines().find_map(|line| line.strip_prefix(mark)).map(String::from)
}

impl Verdict {
    pub fn of_failure(log: &str, status: String) -> Self {
        reason(log, BROKEN_SETUP).map_or(Self::Failed(status), Self::Broken)
    }

    /// A test binary also succeeds when it ran nothing, or when the test called `exit`.
    pub fn of_test_binary(log: &str) -> Self {
        let summary = log.rsplit_once("test result: ok. ").map_or("", |(_, summary)| summary);
        if summary.starts_with("1 passed") {
            Self::Passed
        } else if summary.starts_with("0 passed; 0 failed; 1 ignored") {
            Self::Skipped(reason(log, SKIPPED).unwrap_or("by the test".into()))
        } else {
            Self::Failed("it reported no result".into())
        }
    }
}

pub struct Report {
    pub name: String,
    pub verdict: Verdict,
    pub log: String,
    pub time: Duration,
    pub seed: u64,
    /// The options that it ran under, for [`Self::reproduction`].
    pub options: String,
}

impl Report {
    pub fn new(name: &str, verdict: Verdict) -> Self {
        let (log, time, seed, options) = Default::default();
        Self { name: name.into(), verdict, log, time, seed, options }
    }

    pub fn went_wrong(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_) | Verdict::Broken(_))
    }

    pub fn reproduction(&self) -> String {
        let seed = if self.seed == 0 { String::new() } else { format!(" --seed {}", self.seed) };
        format!("{} test {}{seed}{}", home::command_name(), quote(&self.name), self.options)
    }

    fn log_path(&self) -> PathBuf {
        let name = self.name.replace("::", ".").replace('/', "_");
        root().join(format!("target/test-logs/{name}.{}.log", self.seed))
    }

    /// Keeps the log of a test that went wrong, until it next runs with this seed.
    pub fn save_log(&self) -> Result<()> {
        let path = self.log_path();
        if !self.went_wrong() {
            let _ = fs::remove_file(path);
            return Ok(());
        }
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(&path, &self.log))
            .with_context(|| format!("cannot write {path:?}"))
    }

    pub fn text(&self, verbose: bool) -> String {
        let (name, seconds) = (&self.name, self.time.as_secs_f32());
        let mut text = match &self.verdict {
            Verdict::Passed => format!("ok      {name} ({seconds:.1} s)"),
            Verdict::Failed(why) => format!("FAILED  {name} ({why})"),
            Verdict::Broken(why) => format!("BROKEN  {name} ({why})"),
            Verdict::Skipped(why) => format!("skipped {name} ({why})"),
        };
        if verbose || self.went_wrong() {
            text.extend(self.log.trim().lines().flat_map(|line| ["\n    ", line]));
        }
        if self.went_wrong() {
            text += &format!("\n    log kept in: {}", quote(self.log_path()));
            text += &format!("\n    reproduce with: {}", self.reproduction());
        }
        text
    }
}

/// How many reports have each verdict.
#[derive(Default)]
pub struct Totals {
    pub passed: usize,
    pub failed: usize,
    pub broken: usize,
    pub skipped: usize,
}

impl Totals {
    pub fn of(reports: &[Report]) -> Self {
        let mut totals = Self::default();
        for report in reports {
            *match report.verdict {
                Verdict::Passed => &mut totals.passed,
                Verdict::Failed(_) => &mut totals.failed,
                Verdict::Broken(_) => &mut totals.broken,
                Verdict::Skipped(_) => &mut totals.skipped,
            } += 1;
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reported_pass_passes() {
        let verdict = |counts| {
            Verdict::of_test_binary(&format!("{SKIPPED}why\ntest result: ok. {counts}; 0 measured"))
        };
        assert_eq!(verdict("1 passed; 0 failed; 0 ignored"), Verdict::Passed);
        assert_eq!(verdict("0 passed; 0 failed; 1 ignored"), Verdict::Skipped("why".into()));
        assert!(matches!(verdict("0 passed; 0 failed; 0 ignored"), Verdict::Failed(_)));
        assert!(matches!(Verdict::of_test_binary("running 1 test"), Verdict::Failed(_)));
    }
}
