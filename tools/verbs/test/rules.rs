//! `pagoda test --rules`: takes each safety rule out of the kernel in turn, and expects the model's
//! tests to notice. The name of a patch in tests/rules starts with its rule.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::print;
use crate::build::patch::Changes;
use crate::build::source_copy::SourceCopy;
use crate::host::scratch::Scratch;
use crate::{root, say};

/// For one build, or one run of a suite.
const TIME_LIMIT: Duration = Duration::from_secs(1200);

/// A name, and what tells cargo to build it.
type Suite = (&'static str, &'static [&'static str]);

const DIRECTED: Suite = ("directed", &["--test", "directed"]);
const INTERLEAVINGS: Suite = ("loom", &["--lib", "--features", "loom"]);

struct Removal {
    name: String,
    changes: Changes,
}

impl Removal {
    fn load(path: &Path) -> Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, changes: Changes::of(path)? })
    }

    /// What the names of the rule's own tests hold.
    fn test_filter(&self) -> String {
        format!("::{}_", self.name.split('-').next().unwrap_or_default())
    }
}

fn removals(filter: &str) -> Result<Vec<Removal>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(root().join("tests/rules"))? {
        let entry = entry?;
        if entry
            .file_name()
            .to_str()
            .is_some_and(|it| it.ends_with(".patch") && it.contains(filter))
        {
            paths.push(entry.path());
        }
    }
    paths.sort();
    ensure!(!paths.is_empty(), "no patch in tests/rules matches {filter:?}");
    paths.iter().map(|path| Removal::load(path)).collect()
}

/// A copy of the source that goes when the command ends.
struct Copy {
    source: SourceCopy,
    scratch: Scratch,
}

impl Copy {
    fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        let source = SourceCopy::new(scratch.path().join("tree"), &Changes::default())?;
        Ok(Self { source, scratch })
    }

    fn cargo_test(&self, (_, selection): Suite) -> Command {
        let mut command = self.source.cargo("test");
        command.args(["-p", "pagoda-model"]).args(selection);
        command
    }

    /// The output, if the command fails.
    fn complaint(&self, command: &mut Command) -> Result<Option<String>> {
        let path = self.scratch.path().join("log");
        let log = File::create(&path)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let status =
            self.scratch.spawn(command.env_remove("RUST_BACKTRACE"))?.wait_at_most(TIME_LIMIT)?;
        let failed = !status.with_context(|| format!("timed out after {TIME_LIMIT:?}"))?.success();
        Ok(failed.then_some(String::from_utf8_lossy(&fs::read(path)?).into_owned()))
    }

    /// What objects to the tree as it is, among the tests of `suite` whose names hold `filter`.
    fn objector(&self, suite: Suite, filter: &str) -> Result<Option<String>> {
        // That proves nothing about the rule: the patch may just be out of date.
        if let Some(log) = self.complaint(self.cargo_test(suite).arg("--no-run"))? {
            bail!("the tests do not build:\n{log}");
        }
        let arguments = ["--", "--format=pretty", "--test-threads=1", filter];
        let Some(log) = self.complaint(self.cargo_test(suite).args(arguments))? else {
            return Ok(None);
        };
        let test = first_failure(&log).with_context(|| format!("no test failed in:\n{log}"))?;
        Ok(Some(format!("{} test {test}", suite.0)))
    }

    /// Tries the rule's own tests, and then all the others.
    fn catcher(&self, removal: &Removal) -> Result<Option<String>> {
        let own = &*removal.test_filter();
        let stages = [(DIRECTED, own), (INTERLEAVINGS, own), (DIRECTED, ""), (INTERLEAVINGS, "")];
        let write =
            |changes| removal.changes.0.keys().try_for_each(|it| self.source.write(it, changes));
        let none = Changes::default();
        write(&removal.changes)?;
        let mut objectors = stages.into_iter().map(|(suite, filter)| self.objector(suite, filter));
        let catcher = objectors.find_map(Result::transpose).transpose();
        write(&none)?;
        catcher
    }
}

/// A test that aborts the process leaves its line unfinished.
fn first_failure(log: &str) -> Option<&str> {
    let mut results = log.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ..."));
    results.find(|(_, result)| result.trim() != "ok").map(|(test, _)| test)
}

/// Returns the exit status.
pub fn run(filter: &str, list: bool) -> Result<u8> {
    let removals = removals(filter)?;
    if list {
        return removals.iter().try_for_each(|removal| print(&removal.name)).map(|()| 0);
    }
    let copy = Copy::new()?;
    // A test that fails anyway would seem to catch everything.
    say!("testing the unpatched copy first");
    for suite in [DIRECTED, INTERLEAVINGS] {
        if let Some(objector) = copy.objector(suite, "")? {
            bail!("{objector} fails with every rule in place");
        }
    }
    let mut survivors = 0;
    for removal in &removals {
        match copy.catcher(removal).with_context(|| format!("with {}", removal.name))? {
            Some(catcher) => print(&format!("caught   {:34} by {catcher}", removal.name))?,
            None => {
                survivors += 1;
                print(&format!("SURVIVED {}", removal.name))?;
            }
        }
    }
    print(&format!("{} caught, {survivors} survived", removals.len() - survivors))?;
    Ok(u8::from(survivors > 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_patch_applies() {
        assert!(!removals("").unwrap().is_empty());
    }

    #[test]
    fn the_first_test_that_did_not_pass_is_named() {
        assert_eq!(
            first_failure("test a ... ok\ntest b ... FAILED\ntest c ... FAILED\n"),
            Some("b")
        );
        assert_eq!(first_failure("test a ... ok\ntest b ... error: signal 6\n"), Some("b"));
        assert_eq!(first_failure("test a ... ok\ntest result: ok. 1 passed\n"), None);
    }
}
