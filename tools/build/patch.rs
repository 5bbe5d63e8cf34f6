//! The patches of the rules, the labs and the manual: a description, then a diff of some files.
//!
//! They are applied in memory, so one that no longer fits leaves nothing half done.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::root;

const NO_FILE: &str = "/dev/null";
/// What `git diff` puts before each file.
const GIT_HEADERS: [&str; 3] = ["diff --git ", "index ", "new file mode "];

/// The new contents of some files of the source tree, by their paths within it.
#[derive(Clone, Default)]
pub struct Changes(pub BTreeMap<PathBuf, String>);

/// The description, and each file's diff.
fn split(text: &str) -> (String, Vec<String>) {
    let (mut description, mut diffs) = (String::new(), Vec::new());
    for line in text.split_inclusive('\n') {
        if line.starts_with("--- a/") || line.trim_end().strip_prefix("--- ") == Some(NO_FILE) {
            diffs.push(String::new());
        }
        if !GIT_HEADERS.iter().any(|header| line.starts_with(header)) {
            diffs.last_mut().unwrap_or(&mut description).push_str(line);
        }
    }
    (description, diffs)
}

pub fn description(patch: &Path) -> Result<String> {
    let text = fs::read_to_string(patch).with_context(|| format!("cannot read {patch:?}"))?;
    Ok(split(&text).0.trim_end().into())
}

impl Changes {
    pub fn of(patch: &Path) -> Result<Self> {
        Self::default().then(patch)
    }

    /// These changes, with a patch on top.
    pub fn then(mut self, patch: &Path) -> Result<Self> {
        let applied = fs::read_to_string(patch).map_err(Into::into).and_then(|it| self.apply(&it));
        applied.map(|()| self).with_context(|| format!("cannot apply {patch:?}"))
    }

    fn apply(&mut self, text: &str) -> Result<()> {
        let (_, diffs) = split(text);
        ensure!(!diffs.is_empty(), "it names no file under a/");
        for diff in diffs {
            let diff = diffy::Patch::from_str(&diff)?;
            let file = diff.modified().and_then(|name| name.strip_prefix("b/"));
            let file = PathBuf::from(file.context("it names no file under b/")?);
            let inside = file.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(inside, "{file:?} is outside the checkout");
            let before = if diff.original() == Some(NO_FILE) {
                ensure!(self.read(&file).is_err(), "{file:?} exists already");
                String::new()
            } else {
                String::from_utf8(self.read(&file)?)?
            };
            let after = diffy::apply(&before, &diff).with_context(|| format!("in {file:?}"))?;
            ensure!(after != before, "it changes nothing in {file:?}");
            self.0.insert(file, after);
        }
        Ok(())
    }

    /// A file of the source tree, as these changes leave it.
    pub fn read(&self, file: &Path) -> Result<Vec<u8>> {
        match self.0.get(file) {
            Some(text) => Ok(text.clone().into()),
            None => fs::read(root().join(file)).with_context(|| format!("cannot read {file:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATE: &str = "diff --git a/new b/new\nnew file mode 100644\n\
                          --- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+one\n";
    const EDIT: &str = "--- a/new\n+++ b/new\n@@ -1 +1 @@\n-one\n+two\n";

    #[test]
    fn diffs_apply_on_top_of_each_other() {
        let mut changes = Changes::default();
        changes.apply(&["Why.\n\n", CREATE, EDIT].concat()).unwrap();
        assert_eq!(changes.read(Path::new("new")).unwrap(), b"two\n");
        assert_eq!(split(&["Why.\n\n", CREATE].concat()).0, "Why.\n\n");
    }

    #[test]
    fn a_patch_that_does_not_fit_is_refused() {
        for (text, reason) in [
            ("Why.\n".into(), "names no file"),
            (EDIT.into(), "cannot read"),
            ([CREATE, CREATE].concat(), "exists already"),
            ([CREATE, EDIT, EDIT].concat(), "in \"new\""),
            (CREATE.replace("b/new", "b/../new"), "outside the checkout"),
        ] {
            let error = Changes::default().apply(&text).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
