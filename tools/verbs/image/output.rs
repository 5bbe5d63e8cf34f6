//! Puts results in place. It writes only regular files, and replaces each whole or not at all.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::host::destination::{Drafts, cannot_write};
use crate::machine::loader;

/// The file that `path` leads to, if an image may go there. It opens nothing.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let target = match fs::metadata(path) {
        Ok(it) if it.is_file() => fs::canonicalize(path)?,
        Ok(it) if it.file_type().is_block_device() => {
            bail!("{path:?} is a block device; write a file, and copy it there yourself")
        }
        Ok(_) => bail!("{path:?} is not a regular file"),
        Err(_) => std::path::absolute(path)?,
    };
    // Most likely a drive that is not plugged in.
    let folder = target.parent().and_then(|folder| folder.canonicalize().ok());
    ensure!(
        folder.is_none_or(|it| !it.starts_with("/dev") || it.starts_with("/dev/shm")),
        "{path:?} is a device's name"
    );
    Ok(target)
}

pub fn check_folder(path: &Path) -> Result<()> {
    ensure!(path.is_dir() || !path.exists(), "{path:?} is not a folder");
    Ok(())
}

pub fn install(source: &Path, path: &Path, drafts: &mut Drafts) -> Result<()> {
    let target = resolve(path)?;
    let mut copy = || {
        let draft = drafts.beside(&target)?;
        let mut file = File::create(&draft)?;
        io::copy(&mut File::open(source)?, &mut file)?;
        file.sync_all()?;
        anyhow::Ok(fs::rename(draft, &target)?)
    };
    copy().with_context(|| cannot_write(path))
}

/// Replaces only what an earlier run wrote, and leaves the folder's other files alone.
pub fn install_tree(source: &Path, folder: &Path) -> Result<()> {
    let is_ours = folder.join(&loader::ARCHIVE[1..]).is_file();
    let mut files = Vec::new();
    for entry in WalkDir::new(source).min_depth(1) {
        let entry = entry?;
        let target = folder.join(entry.path().strip_prefix(source)?);
        ensure!(!target.is_symlink(), "{target:?} is a link, which --pxe does not write through");
        if entry.file_type().is_file() {
            ensure!(
                is_ours || !target.exists(),
                "--pxe would replace {target:?}; name a new folder"
            );
            files.push((entry.into_path(), target));
        }
    }
    // Each folder's files together.
    files.sort_by(|one, other| one.1.parent().cmp(&other.1.parent()));
    let mut drafts = Drafts::default();
    files.iter().try_for_each(|(file, target)| {
        fs::create_dir_all(target.with_file_name("")).with_context(|| cannot_write(target))?;
        install(file, target, &mut drafts)
    })
}
