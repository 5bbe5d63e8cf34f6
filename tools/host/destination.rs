//! Files that the user has named for results: a bad path shows before the work and not after, and
//! an earlier file stays until its replacement is whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::host::scratch::Scratch;

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

/// For a file that will be written in place, and so may be a pipe or a device.
pub fn check_writable(path: &Path) -> Result<()> {
    probe(path, || Ok(File::options().append(true).create(true).open(path).map(drop)?))
}

/// Where a file that is written after the run led before it. `--copy-out` makes the guest's links,
/// and one of those must not lead the command's own writing elsewhere.
#[derive(PartialEq)]
pub struct Route {
    path: PathBuf,
    folder: Option<PathBuf>,
    /// If the path is a link: its target, and the file at its end.
    link: Option<(PathBuf, Option<PathBuf>)>,
}

impl Route {
    pub fn of(path: &Path) -> Self {
        let folder = std::path::absolute(path).and_then(|it| it.with_file_name("").canonicalize());
        let link = fs::read_link(path).ok().map(|target| (target, path.canonicalize().ok()));
        Self { path: path.into(), folder: folder.ok(), link }
    }

    /// Fails if the path now leads somewhere else.
    pub fn confirm(&self) -> Result<()> {
        let is_same = *self == Self::of(&self.path);
        ensure!(is_same, "{}: a link on its way changed during the run", cannot_write(&self.path));
        Ok(())
    }
}

/// For a file that one of [`Drafts`] will replace, or a folder that will get such files.
pub fn check_replaceable(path: &Path) -> Result<()> {
    probe(path, || match path.is_dir() {
        true => Scratch::within(path).map(drop),
        false => Drafts::default().beside(path).map(drop),
    })
}

/// Leaves what is there as it is.
fn probe(path: &Path, if_present: impl FnOnce() -> Result<()>) -> Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path).map_err(Into::into),
        Err(_) if path.symlink_metadata().is_ok() => if_present(),
        Err(error) => Err(error.into()),
    }
    .with_context(|| cannot_write(path))
}

/// Where files are written before they are renamed into place. One that is not renamed goes,
/// however the command ends.
#[derive(Default)]
pub struct Drafts(Option<Scratch>);

impl Drafts {
    /// A path that can be renamed to `target`. It lasts until the next call.
    pub fn beside(&mut self, target: &Path) -> Result<PathBuf> {
        ensure!(!target.exists() || target.is_file(), "it is not a regular file");
        self.within(&std::path::absolute(target)?.with_file_name(""))
    }

    /// A path that can be renamed into the absolute `folder`. It lasts until the next call.
    pub fn within(&mut self, folder: &Path) -> Result<PathBuf> {
        // Each costs a process, so a folder's files share one.
        let scratch = self.0.take().filter(|it| it.path().parent() == Some(folder));
        let scratch = scratch.map_or_else(|| Scratch::within(folder), Ok)?;
        Ok(self.0.insert(scratch).path().join("draft"))
    }
}
