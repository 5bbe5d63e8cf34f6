//! Turning a path into a file.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{AT_FDCWD, X_OK};
use pagoda_core::sync::Lock;

use super::inode::{Content, FileSystem, Inode};
use crate::caller::Caller;
use crate::credentials::Credentials;
use crate::errno::{Errno, Result};
use crate::fallible::{concat, try_arc};
use crate::unsupported::missing_file;

const MAX_SYMLINKS: u32 = 40;

/// The directory descriptor that stands for the working directory.
pub const CWD: usize = AT_FDCWD as usize;

/// A thread's root directory, working directory and umask, which `CLONE_FS` shares.
pub struct FsContext {
    pub root: Arc<Inode>,
    cwd: Lock<Arc<Inode>>,
    pub umask: AtomicU32,
}

impl FsContext {
    /// The context of the first process, which starts in the root directory.
    pub fn root() -> Result<Arc<Self>> {
        let root = super::mount::root()?;
        try_arc(Self { cwd: Lock::new(root.clone()), root, umask: AtomicU32::new(0o022) })
    }

    /// A copy for a child that does not share the context.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        let (cwd, umask) = (Lock::new(self.cwd()), self.umask.load(Relaxed).into());
        try_arc(Self { root: self.root.clone(), cwd, umask })
    }

    /// The working directory.
    pub fn cwd(&self) -> Arc<Inode> {
        self.cwd.lock().clone()
    }

    /// Changes the working directory, if `who` may search the new one.
    pub fn set_cwd(&self, who: &Credentials, directory: Arc<Inode>) -> Result<usize> {
        if !directory.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        directory.check_permission(who, X_OK)?;
        *self.cwd.lock() = directory;
        Ok(0)
    }

    /// `mode` without the bits of the umask.
    pub fn apply_umask(&self, mode: u32) -> u32 {
        mode & !self.umask.load(Relaxed)
    }
}

/// What to do when the last name of a path is a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    /// Stop at the link, unless a slash follows it.
    Inspect,
    /// Stop at the link, because the call makes or removes the name itself.
    Keep,
}

/// Where a path ends: a name in a directory, and the file that had it during the walk.
pub struct Location {
    pub directory: Arc<Inode>,
    pub inode: Option<Arc<Inode>>,
    /// The credentials with which the path was walked.
    pub who: Credentials,
    path: Vec<u8>,
    name: Range<usize>,
}

impl Location {
    /// The last name of the path. It is empty for `/`.
    pub fn name(&self) -> &[u8] {
        &self.path[self.name.clone()]
    }

    /// True if a slash follows the last name, which must then be a directory's.
    pub fn ends_in_slash(&self) -> bool {
        self.name.end < self.path.len()
    }

    /// The file that has the name at this moment, which may differ from what the walk found.
    pub fn lookup(&self) -> Result<Option<Arc<Inode>>> {
        self.directory.lookup(self.name())
    }

    /// The file that the walk found, or `ENOENT`.
    pub fn existing(self) -> Result<Arc<Inode>> {
        match (self.ends_in_slash(), self.inode) {
            (true, Some(inode)) if !inode.is_directory() => Err(Errno::ENOTDIR),
            (_, inode) => inode.ok_or(Errno::ENOENT),
        }
    }
}

/// Walks `path` from `directory`. A link's target replaces the part already walked.
pub fn walk(
    caller: Option<&dyn Caller>,
    root: &Arc<Inode>,
    mut directory: Arc<Inode>,
    mut path: Vec<u8>,
    last: LastLink,
) -> Result<Location> {
    let (mut walked, mut links) = (0, 0);
    let who = caller.map(Caller::credentials).unwrap_or_default();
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
        directory.check_permission(&who, X_OK)?;
        if found.is_none()
            && directory.file_system == FileSystem::Kernel
            && let Some(caller) = caller
        {
            missing_file(caller, &directory.path().unwrap_or_default(), &path[start..]);
        }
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
            inode if is_last => {
                return Ok(Location { directory, inode, who, path, name: start..end });
            }
            inode => (directory, walked) = (inode.ok_or(Errno::ENOENT)?, end),
        }
    }
}

/// The text of a symbolic link, as `caller` sees it.
pub fn link_target(caller: Option<&dyn Caller>, link: &Inode) -> Result<Vec<u8>> {
    match &link.content {
        Content::Symlink(target) => concat(&[target]),
        Content::LinkToCaller => {
            Ok(alloc::format!("{}", caller.ok_or(Errno::ENOENT)?.pid()).into_bytes())
        }
        Content::LinkTo(file) => {
            let file = file.upgrade().ok_or(Errno::ENOENT)?;
            let kind = match &file.content {
                Content::File(contents) => return super::ram_file::path_of(&contents.object),
                _ if file.file_system != FileSystem::Nameless => return file.path(),
                Content::Pipe(_) => "pipe",
                Content::Socket => "socket",
                _ => "anon_inode",
            };
            Ok(alloc::format!("{kind}:[{}]", file.number).into_bytes())
        }
        _ => Err(Errno::EINVAL),
    }
}
