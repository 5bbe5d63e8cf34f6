//! Paths as calls receive them, and the calls on links and the working directory.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, PATH_MAX};
use pagoda_hal::VirtAddr;

use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::concat;
use crate::flags::check_flags;
use crate::task::Task;
use crate::task::files::{locate, starting_point};
use crate::user::UserAccess;
use crate::vfs::inode::Inode;
use crate::vfs::path::{LastLink, Location, link_target};

/// A path in user memory, and the descriptor that it is relative to.
#[derive(Clone, Copy)]
pub struct UserPath(pub usize, pub usize);

impl UserPath {
    pub fn locate(self, task: &mut Task, last: LastLink) -> Result<Location> {
        let path = read_path(task, self.1)?;
        locate(task, self.0, path, last)
    }

    /// Finds the file that the path names, obeying `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`. Other
    /// flags are refused.
    pub fn find(self, task: &mut Task, flags: u32) -> Result<Arc<Inode>> {
        check_flags(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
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

pub fn readlink(task: &mut Task, path: UserPath, buffer: usize, size: usize) -> Result<usize> {
    if size as i32 <= 0 {
        return Err(Errno::EINVAL);
    }
    // An empty path stands for the descriptor itself, if that refers to a symbolic link.
    let is_empty = task.read::<u8>(VirtAddr(path.1))? == 0;
    let link = path.find(task, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
    if is_empty && !link.is_symlink() {
        return Err(Errno::ENOENT);
    }
    let mut target = link_target(Some(&*task), &link)?;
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
