//! A student's copy of the source. Nothing here deletes or overwrites what a student has written.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

use super::Lab;
use crate::build::patch::Changes;
use crate::build::source_copy::{SourceCopy, source_files};
use crate::options::word;
use crate::root;

/// An empty file that tells a lab's folder from any other.
const MARK: &str = ".lab";

pub struct Folder {
    lab: Lab,
    pub copy: SourceCopy,
}

fn is_lab(folder: &Path) -> bool {
    folder.join(MARK).is_file()
}

/// Where labs go: the current folder, unless that is inside a lab or the source tree.
fn parent() -> Result<PathBuf> {
    let here = env::current_dir().context("cannot find the current folder")?;
    let beside_lab = here.ancestors().find(|it| is_lab(it)).and_then(Path::parent);
    let top = fs::canonicalize(root()).ok().filter(|top| here.starts_with(top));
    Ok(beside_lab.map(PathBuf::from).or(top).unwrap_or(here))
}

fn path_of(lab: Lab) -> Result<PathBuf> {
    Ok(parent()?.join(format!("lab-{}", word(lab))))
}

/// A lab's own `./pagoda` has only the student's source to copy from.
fn require_original_source() -> Result<()> {
    ensure!(!is_lab(root()), "this command is a lab's copy; use the one that started the lab");
    Ok(())
}

impl Folder {
    /// The folder appears whole or not at all.
    pub fn create(lab: Lab) -> Result<Self> {
        require_original_source()?;
        let (path, name) = (path_of(lab)?, word(lab));
        ensure!(!is_lab(&path), "{path:?} is started; `pagoda lab reset {name}` starts it again");
        ensure!(path.symlink_metadata().is_err(), "{path:?} is in the way, and is not a lab");
        let cannot_write = || format!("cannot write {path:?}");
        let partial = tempfile::tempdir_in(parent()?).with_context(cannot_write)?;
        let copy = SourceCopy::new(partial.path().join("lab"), &lab.started()?)?;
        let marked = fs::write(copy.0.join(MARK), "");
        marked.and_then(|()| fs::rename(copy.0, &path)).with_context(cannot_write)?;
        Ok(Self { lab, copy: SourceCopy(path) })
    }

    pub fn open(lab: Lab) -> Result<Self> {
        let path = path_of(lab)?;
        ensure!(is_lab(&path), "there is no lab in {path:?}; run `pagoda lab start {}`", word(lab));
        Ok(Self { lab, copy: SourceCopy(path) })
    }

    pub fn path(&self) -> &Path {
        &self.copy.0
    }

    /// Brings every source file to `state`. Edited ones move to a new folder, which it returns.
    pub fn restore(&self, state: fn(Lab) -> Result<Changes>) -> Result<Option<PathBuf>> {
        require_original_source()?;
        let (wanted, started, solved) = (state(self.lab)?, self.lab.started()?, self.lab.solved()?);
        let (mut outdated, mut edited) = (Vec::new(), Vec::new());
        for file in source_files()? {
            let path = self.path().join(&file);
            let found = fs::read(&path).ok();
            if found == Some(wanted.read(&file)?) {
                continue;
            }
            let is_ours = found == Some(started.read(&file)?) || found == Some(solved.read(&file)?);
            if path.is_symlink() || path.exists() && !is_ours {
                edited.push(file.clone());
            }
            outdated.push(file);
        }
        let saved = (!edited.is_empty()).then(|| self.save(&edited)).transpose();
        let saved = saved.with_context(|| format!("cannot save the edits in {:?}", self.path()))?;
        outdated.iter().try_for_each(|file| self.copy.write(file, &wanted))?;
        Ok(saved)
    }

    /// Moves `files` to `saved/N`, for the first N that is free.
    fn save(&self, files: &[PathBuf]) -> io::Result<PathBuf> {
        let all = self.path().join("saved");
        fs::create_dir_all(&all)?;
        let mut number = 1;
        let folder = loop {
            let folder = all.join(number.to_string());
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
                made => break made.map(|()| folder)?,
            }
        };
        for file in files {
            let to = folder.join(file);
            to.parent().map(fs::create_dir_all).transpose()?;
            fs::rename(self.path().join(file), to)?;
        }
        Ok(folder)
    }
}
