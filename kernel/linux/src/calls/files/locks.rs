//! `flock`, and `fcntl`'s commands that lock ranges of a file.

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::{Errno, Result};
use crate::task::Task;
use crate::user::UserAccess;
use crate::vfs::locks::{FOREVER, FileLock, address_of};

pub fn flock(task: &mut Task, fd: usize, operation: u32) -> Result<usize> {
    let kind = match operation & !LOCK_NB {
        LOCK_SH => F_RDLCK,
        LOCK_EX => F_WRLCK,
        LOCK_UN => F_UNLCK,
        _ => return Err(Errno::EINVAL),
    };
    let file = task.files.get(fd)?;
    let (locks, owner) = (&file.inode.locks, address_of(&*file));
    let request = FileLock { by_flock: true, owner, pid: -1, bytes: 0..FOREVER, kind };
    // As on Linux, a conversion that must wait lets go first, so two of them cannot deadlock.
    locks.acquire(&request, false).or_else(|_| {
        locks.acquire(&FileLock { kind: F_UNLCK, ..request.clone() }, false)?;
        locks.acquire(&request, operation & LOCK_NB == 0)
    })
}

/// `fcntl`'s commands on a `struct flock`: two shorts, then two `Offset`s, then a process ID.
pub fn lock_range<Offset>(task: &mut Task, fd: usize, command: u32, at: VirtAddr) -> Result<usize>
where
    Offset: Copy + FromBytes + Immutable + IntoBytes + TryFrom<u64> + TryInto<i64>,
{
    let file = task.files.get(fd)?;
    let [kind, whence] = task.read::<[u16; 2]>(at)?.map(u32::from);
    let (range_at, pid_at) = (at + size_of::<Offset>(), at + 3 * size_of::<Offset>());
    let [start, len] = task.read::<[Offset; 2]>(range_at)?.map(|it| it.try_into().unwrap_or(0));
    let origin = match whence {
        SEEK_SET => 0,
        SEEK_CUR => file.lock_offset(task)?.value,
        SEEK_END => file.inode.size(),
        _ => return Err(Errno::EINVAL),
    };
    let start = i128::from(start) + i128::from(origin);
    let other = if len == 0 { FOREVER.into() } else { start + i128::from(len) };
    let bound = |at: i128| match u64::try_from(at) {
        Ok(at) if at <= FOREVER && start < FOREVER.into() => Ok(at),
        _ => Err(if at < 0 { Errno::EINVAL } else { Errno::EOVERFLOW }),
    };
    let bytes = bound(start.min(other))?..bound(start.max(other))?;
    let (owner, pid) = match command {
        ..F_OFD_GETLK => (address_of(&*task.files), task.process.pid as i32),
        _ if task.read::<i32>(pid_at)? != 0 => return Err(Errno::EINVAL),
        _ => (address_of(&*file), -1),
    };
    let (locks, request) =
        (&file.inode.locks, FileLock { by_flock: false, owner, pid, bytes, kind });

    match (command, kind) {
        (F_GETLK | F_OFD_GETLK, F_RDLCK | F_WRLCK) => {
            let found = locks.first_conflict(&request);
            let Some(FileLock { kind, bytes, pid, .. }) = found else {
                return task.write(at, &(F_UNLCK as u16)).and(Ok(0));
            };
            let len = if bytes.end == FOREVER { 0 } else { bytes.end - bytes.start };
            let narrow = |value| Offset::try_from(value).or(Err(Errno::EOVERFLOW));
            task.write(range_at, &[narrow(bytes.start)?, narrow(len)?])?;
            task.write(at, &[kind as u16, SEEK_SET as u16])?;
            task.write(pid_at, &pid).and(Ok(0))
        }
        (F_GETLK | F_OFD_GETLK, _) => Err(Errno::EINVAL),
        (_, F_RDLCK) if !file.readable() => Err(Errno::EBADF),
        (_, F_WRLCK) if !file.writable() => Err(Errno::EBADF),
        (_, F_RDLCK | F_WRLCK | F_UNLCK) => {
            locks.acquire(&request, matches!(command, F_SETLKW | F_OFD_SETLKW))?;
            // If another thread has closed the descriptor meanwhile, nothing would release the
            // lock.
            let is_open = task.files.get(fd).is_ok_and(|now| Arc::ptr_eq(&now, &file));
            if command < F_OFD_GETLK && !is_open {
                locks.release(&*task.files);
                return Err(Errno::EBADF);
            }
            Ok(0)
        }
        _ => Err(Errno::EINVAL),
    }
}
