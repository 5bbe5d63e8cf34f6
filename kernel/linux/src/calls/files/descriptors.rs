//! The calls that duplicate, close and configure descriptors.

use linux_raw_sys::general::{
    F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_GETFL, F_GETLK, F_GETPIPE_SZ, F_OFD_GETLK, F_OFD_SETLKW,
    F_SETFD, F_SETFL, F_SETLKW, FASYNC, FD_CLOEXEC, O_APPEND, O_CLOEXEC, O_DIRECT, O_NOATIME,
    O_NONBLOCK,
};
use linux_raw_sys::ioctl::{FIOCLEX, FIONBIO, FIONCLEX, FIONREAD};
use pagoda_hal::VirtAddr;

use super::locks;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::task::Task;
use crate::unsupported::{is_terminal_request, unknown, unsupported};
use crate::user::UserAccess;
use crate::vfs::inode::Content;
use crate::vfs::pipe;
use crate::vfs::table::{Descriptor, index, paced};

const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

pub fn close_range(task: &mut Task, first: usize, last: usize, flags: u32) -> Result<usize> {
    check_flags(flags, CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC)?;
    if index(first) > index(last) {
        return Err(Errno::EINVAL);
    }
    // A table that nobody shares is not copied, because the file locks that it owns would be lost.
    if flags & CLOSE_RANGE_UNSHARE != 0 && task.files.is_shared() {
        task.set_files(task.files.duplicate()?);
    }
    for fd in paced(index(first)..task.files.used().end.min(index(last).saturating_add(1))) {
        let _open = match flags & CLOSE_RANGE_CLOEXEC {
            0 => task.files.close(fd),
            _ => task.files.set_close_on_exec(fd, true),
        };
    }
    Ok(0)
}

pub fn dup3(task: &mut Task, fd: usize, copy: usize, flags: u32) -> Result<usize> {
    if flags & !O_CLOEXEC != 0 || index(fd) == index(copy) {
        return Err(Errno::EINVAL);
    }
    if !task.allowed_fds().contains(&index(copy)) {
        return Err(Errno::EBADF);
    }
    let file = task.files.descriptor(fd)?.file;
    task.files.replace(index(copy), Descriptor { file, close_on_exec: flags != 0 })?;
    Ok(index(copy))
}

pub fn fcntl(task: &mut Task, fd: usize, command: u32, word: usize) -> Result<usize> {
    let argument = word as u32;
    let Descriptor { file, close_on_exec } = task.files.descriptor(fd)?;
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            let allowed = argument as usize..task.allowed_fds().end;
            if allowed.is_empty() {
                return Err(Errno::EINVAL);
            }
            task.files.insert(&file, command == F_DUPFD_CLOEXEC, allowed)
        }
        F_GETFD => Ok(close_on_exec.into()),
        F_SETFD => task.files.set_close_on_exec(fd, argument & FD_CLOEXEC != 0).and(Ok(0)),
        F_GETFL => Ok(file.flags() as usize),
        F_SETFL if argument & (FASYNC | O_DIRECT) != 0 => {
            // Gap in fcntl: no `O_ASYNC` or `O_DIRECT`.
            Err(unsupported(task, "fcntl:F_SETFL", Errno::EINVAL))
        }
        F_SETFL
            if argument & !file.flags() & O_NOATIME != 0
                && !file.inode.is_owner_or_root(&task.credentials()) =>
        {
            Err(Errno::EPERM)
        }
        F_SETFL => {
            task.files.get(fd)?.set_flags(O_APPEND | O_NONBLOCK | O_NOATIME, argument);
            Ok(0)
        }
        F_GETPIPE_SZ if matches!(file.inode.content, Content::Pipe(_)) => Ok(pipe::CAPACITY),
        F_GETPIPE_SZ => Err(Errno::EBADF),
        F_GETLK..=F_SETLKW => locks::lock_range::<isize>(task, fd, command, VirtAddr(word)),
        F_OFD_GETLK..=F_OFD_SETLKW => locks::lock_range::<i64>(task, fd, command, VirtAddr(word)),
        // Gap in fcntl: no seals, leases, owners or `F_SETPIPE_SZ`.
        _ => Err(unknown(task, "fcntl:command", command, Errno::EINVAL)),
    }
}

pub fn ioctl(task: &mut Task, fd: usize, request: u32, argument: usize) -> Result<usize> {
    let file = task.files.get(fd)?;
    match request {
        FIOCLEX | FIONCLEX => task.files.set_close_on_exec(fd, request == FIOCLEX)?,
        FIONBIO => {
            let on = task.read::<i32>(VirtAddr(argument))? != 0;
            file.set_flags(O_NONBLOCK, if on { O_NONBLOCK } else { 0 });
        }
        FIONREAD => {
            let unread = match (file.stream(), &file.inode.content) {
                (Some(stream), _) => stream.unread().ok_or(Errno::ENOTTY)? as i32,
                (_, Content::File(_)) => {
                    file.inode.size().wrapping_sub(file.lock_offset(task)?.value) as i32
                }
                _ => return Err(Errno::ENOTTY),
            };
            task.write(VirtAddr(argument), &unread)?;
        }
        _ => match file
            .stream()
            .ok_or(Errno::ENOTTY)
            .and_then(|it| it.control(task, request, argument))
        {
            Err(Errno::ENOTTY) if !is_terminal_request(request) => {
                // Gap in ioctl: no requests about file systems, disks or network interfaces.
                return Err(unknown(task, "ioctl:request", request, Errno::ENOTTY));
            }
            outcome => outcome?,
        },
    }
    Ok(0)
}
