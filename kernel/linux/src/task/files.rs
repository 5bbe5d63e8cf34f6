//! A thread's view of files: its descriptor table, and the directories that its paths start from.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use linux_raw_sys::general::{AT_FDCWD, O_CLOEXEC, R_OK, RLIMIT_NOFILE, X_OK};
use pagoda_core::WriteDenial;
use pagoda_hal::VirtAddr;

use super::Task;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::concat;
use crate::user::UserAccess;
use crate::vfs::FileTableUser;
use crate::vfs::inode::{Content, Inode};
use crate::vfs::open_file::OpenFile;
use crate::vfs::path::{CWD, LastLink, Location, walk};

impl Task {
    /// Gives `file` the lowest free descriptor. Of `flags`, only `O_CLOEXEC` counts.
    pub fn install(&self, file: &Arc<OpenFile>, flags: u32) -> Result<usize> {
        self.files.insert(file, flags & O_CLOEXEC != 0, self.allowed_fds())
    }

    /// Installs both and stores their descriptors at `to`, or does neither.
    pub fn install_pair(
        &mut self,
        pair: &[Arc<OpenFile>; 2],
        flags: u32,
        to: usize,
    ) -> Result<usize> {
        let files = self.files.share();
        let undo = |fd| _ = files.close(fd);
        let first = self.install(&pair[0], flags)?;
        let second = self.install(&pair[1], flags).inspect_err(|_| undo(first))?;
        let stored = self.write(VirtAddr(to), &[first as i32, second as i32]);
        stored.inspect_err(|_| [first, second].into_iter().for_each(undo)).and(Ok(0))
    }

    /// Replaces the thread's descriptor table.
    pub fn set_files(&mut self, files: FileTableUser) {
        self.files = files;
        self.publish_files();
    }

    /// Lets `/proc` see a change of descriptor table, if this is the process's first thread.
    pub fn publish_files(&self) {
        if self.tid == self.process.pid {
            *self.process.files.lock() = self.files.downgrade();
        }
    }

    /// The descriptors that this thread may open.
    pub fn allowed_fds(&self) -> Range<usize> {
        0..self.process.limit(RLIMIT_NOFILE)
    }
}

/// The directory that a relative path starts from: that of `fd`, or the working directory.
pub fn starting_point(task: &Task, fd: usize) -> Result<Arc<Inode>> {
    if fd as i32 == AT_FDCWD { Ok(task.fs.cwd()) } else { task.files.inode(fd) }
}

/// Walks `path` with the thread's credentials. A relative path starts from descriptor `fd`.
pub fn locate(task: &Task, fd: usize, path: Vec<u8>, last: LastLink) -> Result<Location> {
    let start = match path.first().ok_or(Errno::ENOENT)? {
        b'/' => task.fs.root.clone(),
        _ => starting_point(task, fd)?,
    };
    walk(Some(task), &task.fs.root, start, path, last)
}

/// The contents of the program that `path` names, which nobody can write to for as long as the
/// result lives, and whether the caller may read them. `ETXTBSY` if somebody can write to them now.
pub fn open_executable(task: &Task, path: &[u8]) -> Result<(WriteDenial, bool)> {
    let inode = locate(task, CWD, concat(&[path])?, LastLink::Follow)?.existing()?;
    match &inode.content {
        Content::File(file) => {
            inode.check_permission(&task.credentials(), X_OK)?;
            inode.mark_accessed();
            let is_readable = inode.check_permission(&task.credentials(), R_OK).is_ok();
            Ok((file.object.deny_writes().ok_or(Errno::ETXTBSY)?, is_readable))
        }
        _ => Err(Errno::EACCES),
    }
}
