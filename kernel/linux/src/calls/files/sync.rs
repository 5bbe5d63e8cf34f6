//! The calls that write cached data back, or read it ahead. RAM is the only place that a file has,
//! so its data is always where it belongs, and these only check their arguments as Linux does.

use linux_raw_sys::general::{
    POSIX_FADV_NOREUSE, S_IFDIR, S_IFIFO, S_IFREG, SYNC_FILE_RANGE_WAIT_AFTER,
    SYNC_FILE_RANGE_WAIT_BEFORE, SYNC_FILE_RANGE_WRITE,
};

use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::task::Task;
use crate::vfs::inode::FileSystem;

/// Serves `fsync` and `fdatasync`.
pub fn fsync(task: &Task, fd: usize) -> Result<usize> {
    let inode = &task.files.get(fd)?.inode;
    let stored = matches!(inode.file_type(), S_IFREG | S_IFDIR);
    if stored && inode.file_system == FileSystem::Ram { Ok(0) } else { Err(Errno::EINVAL) }
}

/// Accepts any open file, since each is on some file system.
pub fn syncfs(task: &Task, fd: usize) -> Result<usize> {
    task.files.get(fd).and(Ok(0))
}

/// Accepts a range of a regular file or a directory. A length of 0 means the rest of the file.
pub fn sync_file_range(
    task: &Task,
    fd: usize,
    [start, len]: [i64; 2],
    flags: u32,
) -> Result<usize> {
    const FLAGS: u32 =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    let file = task.files.get(fd)?;
    check_flags(flags, FLAGS)?;
    match file.inode.file_type() {
        _ if start < 0 || len < 0 || start.checked_add(len).is_none() => Err(Errno::EINVAL),
        S_IFREG | S_IFDIR => Ok(0),
        _ => Err(Errno::ESPIPE),
    }
}

/// Accepts a regular file that is open for reading.
pub fn readahead(task: &Task, fd: usize) -> Result<usize> {
    let file = task.files.get(fd)?;
    match file.inode.file_type() {
        _ if !file.readable() => Err(Errno::EBADF),
        S_IFREG => Ok(0),
        _ => Err(Errno::EINVAL),
    }
}

/// Accepts any of `posix_fadvise`'s advice about `len` bytes, for any file but a pipe.
pub fn fadvise(task: &Task, fd: usize, len: i64, advice: u32) -> Result<usize> {
    match task.files.get(fd)?.inode.file_type() {
        S_IFIFO => Err(Errno::ESPIPE),
        _ if len < 0 || advice > POSIX_FADV_NOREUSE => Err(Errno::EINVAL),
        _ => Ok(0),
    }
}
