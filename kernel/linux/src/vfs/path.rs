//! Turning a path into a file.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, PATH_MAX, X_OK};
use pagoda_core::sync::Lock;
use pagoda_hal::VirtAddr;

use super::inode::{Content, Inode, Volume};
use super::{concat, try_arc};
use crate::Task;
use crate::errno::{Errno, Result};
use crate::process::Credentials;

const MAX_SYMLINKS: u32 = 40;

/// The directory descriptor that stands for the working directory.
pub const CWD: usize = AT_FDCWD as usize;

/// What `CLONE_FS` shares.
pub struct FsContext {
    root: Arc<Inode>,
    cwd: Lock<Arc<Inode>>,
    umask: AtomicU32,
}

impl FsContext {
    /// The first process's.
    pub fn root() -> Result<Arc<Self>> {
        let root = super::mount::root()?;
        try_arc(Self { cwd: Lock::new(root.clone()), root, umask: AtomicU32::new(0o022) })
    }

    pub fn duplicate(&self) -> Result<Arc<Self>> {
        let (cwd, umask) = (Lock::new(self.cwd()), self.umask.load(Relaxed).into());
        try_arc(Self { root: self.root.clone(), cwd, umask })
    }

    fn cwd(&self) -> Arc<Inode> {
        self.cwd.lock().clone()
    }

    fn set_cwd(&self, who: &Credentials, directory: Arc<Inode>) -> Result<usize> {
        if !directory.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        directory.permits(who, X_OK)?;
        *self.cwd.lock() = directory;
        Ok(0)
    }

    pub(super) fn apply_umask(&self, mode: u32) -> u32 {
        mode & !self.umask.load(Relaxed)
    }
}

/// What to do when the last name of a path is a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    /// Stop at it, unless a slash follows.
    Inspect,
    /// Stop at it: the call makes or removes the name itself.
    Keep,
}

/// Where a path ends: a name in a directory, and the file that had it during the walk.
pub struct Place {
    pub directory: Arc<Inode>,
    pub inode: Option<Arc<Inode>>,
    /// Who walked there.
    pub who: Credentials,
    path: Vec<u8>,
    name: Range<usize>,
}

impl Place {
    /// Empty for `/`.
    pub fn name(&self) -> &[u8] {
        &self.path[self.name.clone()]
    }

    pub fn ends_in_slash(&self) -> bool {
        self.name.end < self.path.len()
    }

    /// What has the name at this moment.
    pub fn lookup(&self) -> Result<Option<Arc<Inode>>> {
        self.directory.lookup(self.name())
    }

    pub fn existing(self) -> Result<Arc<Inode>> {
        match (self.ends_in_slash(), self.inode) {
            (true, Some(inode)) if !inode.is_directory() => Err(Errno::ENOTDIR),
            (_, inode) => inode.ok_or(Errno::ENOENT),
        }
    }
}

/// A path in user memory, and the descriptor that it is relative to.
#[derive(Clone, Copy)]
pub struct UserPath(pub usize, pub usize);

impl UserPath {
    pub fn locate(self, task: &mut Task, last: LastLink) -> Result<Place> {
        let path = read_path(task, self.1)?;
        locate(task, self.0, path, last)
    }

    /// The file, under `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`. Other flags are refused.
    pub fn find(self, task: &mut Task, flags: u32) -> Result<Arc<Inode>> {
        super::only_flags(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
        let path = read_path(task, self.1)?;
        if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
            return starting_point(task, self.0);
        }
        let follow = flags & AT_SYMLINK_NOFOLLOW == 0;
        let last = if follow { LastLink::Follow } else { LastLink::Inspect };
        locate(task, self.0, path, last)?.existing()
    }
}

pub fn read_path(task: &mut Task, address: usize) -> Result<Vec<u8>> {
    task.read_string(VirtAddr(address), PATH_MAX as usize)
}

fn starting_point(task: &Task, fd: usize) -> Result<Arc<Inode>> {
    if fd as i32 == AT_FDCWD { Ok(task.fs.cwd()) } else { task.files.inode(fd) }
}

pub fn locate(task: &Task, fd: usize, path: Vec<u8>, last: LastLink) -> Result<Place> {
    let start = match path.first().ok_or(Errno::ENOENT)? {
        b'/' => task.fs.root.clone(),
        _ => starting_point(task, fd)?,
    };
    walk(Some(task), &task.fs.root, start, path, last)
}

/// Walks `path` from `directory`. A link's target replaces the part already walked.
pub fn walk(
    caller: Option<&Task>,
    root: &Arc<Inode>,
    mut directory: Arc<Inode>,
    mut path: Vec<u8>,
    last: LastLink,
) -> Result<Place> {
    let (mut walked, mut links) = (0, 0);
    let who = caller.map(Task::credentials).unwrap_or_default();
    loop {
        let find = |from: usize, slash| {
            (from..path.len()).find(|&at| (path[at] == b'/') == slash).unwrap_or(path.len())
        };
        let start = find(walked, false);
        let end = find(start, true);
        let is_last = find(end, false) == path.len();
        let follow =
            !is_last || last == LastLink::Follow || (last == LastLink::Inspect && end < path.len());
        let mut found = directory.lookup(&path[start..end])?;
        directory.permits(&who, X_OK)?;
        if follow && let Some(Content::LinkTo(file)) = found.as_ref().map(|link| &link.content) {
            found = file.upgrade();
        }
        match found {
            Some(link) if follow && link.is_symlink() => {
                links += 1;
                if links > MAX_SYMLINKS {
                    return Err(Errno::ELOOP);
                }
                (path, walked) = (concat(&[&link_target(caller, &link)?, &path[end..]])?, 0);
                if path.starts_with(b"/") {
                    directory = root.clone();
                }
            }
            inode if is_last => return Ok(Place { directory, inode, who, path, name: start..end }),
            inode => (directory, walked) = (inode.ok_or(Errno::ENOENT)?, end),
        }
    }
}

fn link_target(caller: Option<&Task>, link: &Inode) -> Result<Vec<u8>> {
    match &link.content {
        Content::Symlink(target) => concat(&[target]),
        Content::LinkToCaller => {
            Ok(alloc::format!("{}", caller.ok_or(Errno::ENOENT)?.process.pid).into_bytes())
        }
        Content::LinkTo(file) => {
            let file = file.upgrade().ok_or(Errno::ENOENT)?;
            let kind = match &file.content {
                Content::File(contents) => return super::ram_file::path_of(&contents.object),
                _ if file.volume != Volume::Nameless => return file.path(),
                Content::Pipe(_) => "pipe",
                Content::Socket => "socket",
                _ => "anon_inode",
            };
            Ok(alloc::format!("{kind}:[{}]", file.number).into_bytes())
        }
        _ => Err(Errno::EINVAL),
    }
}

pub fn readlink(task: &mut Task, path: UserPath, buffer: usize, size: usize) -> Result<usize> {
    if size as i32 <= 0 {
        return Err(Errno::EINVAL);
    }
    // An empty path stands for the descriptor, if that is a link's.
    let is_empty = task.read::<u8>(VirtAddr(path.1))? == 0;
    let link = path.find(task, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
    if is_empty && !link.is_symlink() {
        return Err(Errno::ENOENT);
    }
    let mut target = link_target(Some(task), &link)?;
    link.mark_accessed();
    target.truncate(size as u32 as usize);
    task.write_bytes(VirtAddr(buffer), &target)?;
    Ok(target.len())
}

pub fn chdir(task: &mut Task, path: UserPath) -> Result<usize> {
    let directory = path.find(task, 0)?;
    task.fs.set_cwd(&task.credentials(), directory)
}

pub fn fchdir(task: &mut Task, fd: usize) -> Result<usize> {
    task.fs.set_cwd(&task.credentials(), task.files.inode(fd)?)
}

pub fn getcwd(task: &mut Task, buffer: usize, size: usize) -> Result<usize> {
    let path = concat(&[&task.fs.cwd().path()?, b"\0"])?;
    if path.len() > size {
        return Err(Errno::ERANGE);
    }
    task.write_bytes(VirtAddr(buffer), &path)?;
    Ok(path.len())
}

pub fn umask(task: &mut Task, mask: u32) -> Result<usize> {
    Ok(task.fs.umask.swap(mask & 0o777, Relaxed) as usize)
}
