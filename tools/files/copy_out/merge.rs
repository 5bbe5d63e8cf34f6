//! Brings the guest's changes into one destination, and loses nothing of either side's.
//!
//! | the guest's | the host's | outcome |
//! |---|---|---|
//! | unchanged | anything | the host's stays |
//! | changed or new | unchanged, or absent from the start | the guest's takes its place |
//! | changed or new | changed, removed, or of another type | the guest's gets a spare name |
//! | removed | anything | the host's stays |
//!
//! Nothing is written through a link. The top is made canonical before the run, every folder below
//! it is checked to be a real one on each use, and a folder is never replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

use super::baseline::{Baseline, Content, Original, PERMISSIONS};
use crate::files::archive::{Archive, FOLDER_MODE};
use crate::host::destination::cannot_write;
use crate::options::CopyOut;

/// Leaves room for the ending of a spare name, within the 255 bytes that a name may have.
const LONGEST_STEM: usize = 240;

/// Paths called `below` start from the top of the request, and hold only plain names.
pub struct Merge {
    /// The destination. No link is on the way to it.
    top: PathBuf,
    /// The name that a single file gets if `top` is a folder.
    file_name: OsString,
    pub baseline: Baseline,
    /// When the run began, on the clock of the destination's file system.
    began: (i64, i64),
    /// The guest's folders and their permissions.
    folders: BTreeMap<PathBuf, u32>,
    /// The originals that the guest still has.
    surviving: BTreeSet<PathBuf>,
    /// The folders that were made on the host, and where. They get their permissions last.
    made: BTreeMap<PathBuf, PathBuf>,
    /// A line for each thing of the guest's that is not where the user asked for it.
    pub conflicts: Vec<String>,
}

impl Merge {
    /// Notes the state of the destination. Call it before the guest starts.
    pub fn new(request: &CopyOut, archive: &Archive) -> Result<Self> {
        let prepare = || -> io::Result<_> {
            let top = request.host.canonicalize().or_else(|error| {
                let host = std::path::absolute(&request.host)?;
                let (parent, name) = host.parent().zip(host.file_name()).ok_or(error)?;
                parent.canonicalize().map(|parent| parent.join(name))
            })?;
            let folder = if top.is_dir() { top.clone() } else { top.with_file_name("") };
            Ok((top, changed_at(&tempfile::tempfile_in(folder)?.metadata()?)))
        };
        let (top, began) = prepare().with_context(|| cannot_write(&request.host))?;
        let file_name = request.guest.file_name().unwrap_or("file".as_ref()).to_owned();
        let (baseline, folders, surviving, made, conflicts) = Default::default();
        let mut this =
            Self { top, file_name, baseline, began, folders, surviving, made, conflicts };
        let place = |below: &Path, is_folder| this.usual_place(below, is_folder);
        this.baseline = Baseline::take(archive, &request.guest, place)?;
        Ok(this)
    }

    /// Where something goes if nothing is in its way.
    pub fn usual_place(&self, below: &Path, is_folder: bool) -> PathBuf {
        let is_real_folder = || self.top.symlink_metadata().is_ok_and(|it| it.is_dir());
        match below.as_os_str().is_empty() && !is_folder && is_real_folder() {
            true => self.top.join(&self.file_name),
            false => self.top.iter().chain(below).collect(),
        }
    }

    /// Notes that the guest still has something at `below`, and gives what it had at first.
    pub fn survives(&mut self, below: &Path) -> Option<Original> {
        let original = self.baseline.originals.get(below)?.clone();
        self.surviving.insert(below.into());
        Some(original)
    }

    /// Takes a folder of the guest's. An original that the host has removed does not come back.
    pub fn folder(&mut self, below: &Path, mode: u32) -> Result<()> {
        self.folders.insert(below.into(), mode);
        match self.survives(below) {
            Some(original) if original.content == Content::Folder => Ok(()),
            _ => self.make_folder(below).map(drop),
        }
    }

    /// Makes the folders on the way to a file or link, and returns where it belongs.
    pub fn make_way(&mut self, below: &Path) -> Result<PathBuf> {
        Ok(match below.parent().zip(below.file_name()) {
            Some((parent, name)) => self.make_folder(parent)?.join(name),
            None => self.usual_place(below, false),
        })
    }

    /// Returns the real folder that stands for `below`, which has a spare name if its own is taken.
    fn make_folder(&mut self, below: &Path) -> Result<PathBuf> {
        let (mut path, mut walked) = (self.top.clone(), PathBuf::new());
        let mut names = below.iter();
        loop {
            if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                path = self.new_folder(&walked, path)?;
            }
            let Some(name) = names.next() else { return Ok(path) };
            path.push(name);
            walked.push(name);
        }
    }

    fn new_folder(&mut self, below: &Path, wanted: PathBuf) -> Result<PathBuf> {
        let is_real = |path: &&PathBuf| path.symlink_metadata().is_ok_and(|it| it.is_dir());
        if let Some(earlier) = self.made.get(below).filter(is_real) {
            return Ok(earlier.clone());
        }
        let obstacle = Content::at(&wanted)?;
        let path = if obstacle.is_some() { spare_name(&wanted, None)? } else { wanted.clone() };
        DirBuilder::new().mode(0o700).create(&path)?;
        if let Some((obstacle, _)) = obstacle {
            self.tell_of_both(&wanted, &format!("is {} on the host", obstacle.kind()), &path);
        }
        self.made.insert(below.into(), path.clone());
        Ok(path)
    }

    /// Takes a whole file or link of the guest's, which is at `draft` and belongs at `path`.
    pub fn install(
        &mut self,
        below: &Path,
        (content, mode): (Content, u32),
        draft: &Path,
        path: &Path,
    ) -> Result<()> {
        // An original says nothing of a place in a spare folder, or of a file put into the top.
        let original = self
            .survives(below)
            .filter(|it| path == self.usual_place(below, it.content == Content::Folder));
        let put = |path: &Path, mode| {
            if let Content::File(_) = content {
                fs::set_permissions(draft, Permissions::from_mode(mode))?;
            }
            fs::rename(draft, path)
        };
        let hosts = Content::at(path)?;
        match self.decide(original.as_ref(), hosts.as_ref(), &content, mode) {
            Ok(mode) => match hosts {
                Some((Content::Link(target), _)) if content == Content::Link(target.clone()) => {}
                Some((hosts, metadata)) if hosts == content => set_mode(path, &metadata, mode)?,
                Some((_, metadata)) => {
                    // Only root may give a file away, and anyone else's own will do.
                    let _ = lchown(draft, Some(metadata.uid()), Some(metadata.gid()));
                    put(path, mode)?;
                }
                None => put(path, mode)?,
            },
            Err(why) => {
                let spare = spare_name(path, Some(&content))?;
                // The guest's version is no more public than the file that it stands beside.
                let hosts_file = hosts.filter(|(_, metadata)| metadata.is_file());
                put(&spare, hosts_file.map_or(mode, |(_, it)| narrowed(mode, it.mode())))?;
                self.tell_of_both(path, &why, &spare);
            }
        }
        Ok(())
    }

    /// The permissions with which the guest's version takes the host's place, or else why it cannot.
    fn decide(
        &self,
        original: Option<&Original>,
        hosts: Option<&(Content, Metadata)>,
        guests: &Content,
        mode: u32,
    ) -> Result<u32, String> {
        const BOTH: &str = "changed both on the host and in the guest";
        let Some((hosts, metadata)) = hosts else {
            return original.map_or(Ok(mode), |_| Err("was removed on the host".into()));
        };
        let is_file = |content: &Content| matches!(content, Content::File(_));
        let in_the_way = || Err(format!("is {} on the host", hosts.kind()));
        match original {
            _ if *hosts == Content::Folder => in_the_way(),
            Some(original) if hosts == guests || *hosts == original.content => {
                match is_file(hosts) && is_file(guests) && is_file(&original.content) {
                    true => merged_mode(original, metadata, mode).ok_or_else(|| BOTH.into()),
                    false => Ok(mode),
                }
            }
            Some(original) if hosts.kind() == original.content.kind() => Err(BOTH.into()),
            None if hosts.kind() == guests.kind() => {
                match hosts == guests || changed_at(metadata) <= self.began {
                    true => Ok(narrowed(mode, metadata.mode())),
                    false => Err(BOTH.into()),
                }
            }
            _ => in_the_way(),
        }
    }

    /// Takes the permissions of an original file or folder, if the guest changed them.
    pub fn update_mode(&mut self, below: &Path, original: &Original, mode: u32) -> Result<()> {
        if mode == original.guest_mode {
            return Ok(());
        }
        let is_folder = original.content == Content::Folder;
        let path = self.usual_place(below, is_folder);
        let has_no_link = path.canonicalize().is_ok_and(|real| real == path);
        let metadata = path.symlink_metadata().ok();
        let metadata = metadata.filter(|it| has_no_link && it.is_dir() == is_folder);
        match metadata.and_then(|it| Some((merged_mode(original, &it, mode)?, it))) {
            Some((mode, metadata)) => set_mode(&path, &metadata, mode)?,
            None => self.conflicts.push(format!(
                "{:?} did not get the guest's mode {mode:03o}: it changed on the host, or is \
                 behind a link",
                shown(&path)
            )),
        }
        Ok(())
    }

    /// Gives folders their permissions, the deepest first, since those may forbid any more work.
    pub fn settle_folders(&mut self) {
        for (below, &mode) in self.folders.clone().iter().rev() {
            let result = if let Some(path) = self.made.remove(below) {
                let given = self.baseline.folder_modes.get(below).filter(|_| mode == FOLDER_MODE);
                let mode = given.copied().unwrap_or(mode);
                path.metadata().and_then(|it| set_mode(&path, &it, mode)).map_err(Into::into)
            } else if let Some(original) = self.baseline.originals.get(below).cloned() {
                self.update_mode(below, &original, mode)
            } else {
                Ok(())
            };
            if let Err(error) = result {
                let path = self.usual_place(below, true);
                self.conflicts.push(format!("{}: {error}", cannot_write(shown(&path))));
            }
        }
        self.folders.clear();
    }

    /// A line for each topmost thing that the guest removed. Call it once all has arrived, and
    /// before [`Self::settle_folders`].
    pub fn removals(&self) -> impl Iterator<Item = String> {
        let is_gone = |below: &&PathBuf| {
            let was_listed = below.parent().is_some_and(|it| self.folders.contains_key(it));
            was_listed && !self.surviving.contains(*below)
        };
        let paths = self.baseline.originals.keys().filter(is_gone).map(|it| self.top.join(it));
        let paths = paths.filter(|path| path.symlink_metadata().is_ok());
        paths.map(|path| format!("the guest removed {:?}, which stays on the host", shown(&path)))
    }

    fn tell_of_both(&mut self, path: &Path, why: &str, spare: &Path) {
        let (path, spare) = (shown(path), shown(spare));
        self.conflicts.push(format!("{path:?} {why}, so the guest's version is {spare:?}"));
    }
}

/// The permissions of whichever side changed them. `None` if the two did so differently.
fn merged_mode(original: &Original, hosts: &Metadata, guests: u32) -> Option<u32> {
    let hosts = hosts.mode() & PERMISSIONS;
    match guests == original.guest_mode {
        true => Some(hosts),
        false => (hosts == original.host_mode || hosts == guests).then_some(guests),
    }
}

/// `mode`, less what would let anyone read, write or run a file that `earlier` kept from them.
fn narrowed(mode: u32, earlier: u32) -> u32 {
    let may_run = earlier & 0o111 | (earlier & 0o444) >> 2;
    mode & (earlier & 0o666 | may_run)
}

/// Keeps the bits that are not permissions, and leaves a right mode alone.
fn set_mode(path: &Path, now: &Metadata, mode: u32) -> io::Result<()> {
    if now.mode() & PERMISSIONS == mode {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(now.mode() & 0o7000 | mode))
}

fn changed_at(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// The first of `NAME.guest`, `NAME.guest.2` and so on that is free, or holds `content` already.
fn spare_name(path: &Path, content: Option<&Content>) -> io::Result<PathBuf> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let stem = OsStr::from_bytes(&name[..name.len().min(LONGEST_STEM)]);
    let mut number = 1;
    loop {
        let mut name = stem.to_owned();
        name.push(if number == 1 { ".guest".into() } else { format!(".guest.{number}") });
        let spare = path.with_file_name(name);
        if Content::at(&spare)?.is_none_or(|(there, _)| Some(&there) == content) {
            return Ok(spare);
        }
        number += 1;
    }
}

/// `path` from the working directory, if it lies there.
pub fn shown(path: &Path) -> &Path {
    let relative = env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    relative.filter(|it| !it.as_os_str().is_empty()).unwrap_or(path)
}
