//! A copy of the source tree to patch and build, so that the checkout itself is never changed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::build::cargo;
use crate::build::patch::Changes;
use crate::root;

/// Every file that building and testing read, by its path within the tree.
pub fn source_files() -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for top in env!("PAGODA_SOURCE").split_whitespace() {
        for entry in WalkDir::new(root().join(top)) {
            let entry = entry?;
            if entry.file_type().is_file() {
                files.push(entry.path().strip_prefix(root())?.into());
            }
        }
    }
    Ok(files)
}

pub struct SourceCopy(pub PathBuf);

impl SourceCopy {
    pub fn new(folder: PathBuf, changes: &Changes) -> Result<Self> {
        let copy = Self(folder);
        source_files()?
            .iter()
            .chain(changes.0.keys())
            .try_for_each(|it| copy.write(it, changes))?;
        Ok(copy)
    }

    /// Makes `file` what it is in the source tree, after `changes`.
    pub fn write(&self, file: &Path, changes: &Changes) -> Result<()> {
        let path = self.0.join(file);
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            match changes.0.get(file) {
                Some(text) => fs::write(&path, text),
                None => fs::copy(root().join(file), &path).map(drop),
            }
        };
        write().with_context(|| format!("cannot write {path:?}"))
    }

    /// Unoptimised, since each edit is built once and runs briefly.
    pub fn cargo(&self, verb: &str) -> Command {
        let mut command = cargo::command(verb);
        command.current_dir(&self.0).env("CARGO_TARGET_DIR", self.0.join("target"));
        for profile in ["", ".package.pagoda-base", ".package.pagoda-vm", ".package.pagoda-dvmt"] {
            command.args(["--config", &format!("profile.dev{profile}.opt-level=0")]);
        }
        command.args(["--config", "profile.dev.debug=false"]);
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_example_builds_and_passes_its_tests() {
        let (folder, patch) = (tempfile::tempdir().unwrap(), root().join("docs/extending.patch"));
        let copy = SourceCopy::new(folder.path().into(), &Changes::of(&patch).unwrap()).unwrap();
        let arguments = ["-p", "pagoda-model", "--test", "directed", "drop_behind::"];
        let run = copy.cargo("test").args(arguments).output().unwrap();
        let [output, errors] = [&run.stdout, &run.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.contains("test result: ok. 2 passed"), "{errors}{output}");
    }
}
