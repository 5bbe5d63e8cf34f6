//! The calls that duplicate, close and configure descriptors.

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{FIOASYNC, FIOCLEX, FIONBIO, FIONCLEX, FIONREAD};
use pagoda_hal::{PAGE_SIZE, VirtAddr};

use super::{locks, owner};
use crate::caller::Caller;
use crate::calls::net::interfaces;
use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::task::Task;
use crate::unsupported::{is_terminal_request, unknown, unsupported};
use crate::user::UserAccess;
use crate::vfs::inode::Content;
use crate::vfs::open_file::OpenFile;
use crate::vfs::pipe::{MAX_CAPACITY, Pipe};
use crate::vfs::ram_file::RamFile;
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
        F_SETFL if argument & O_DIRECT != 0 => {
            // Gap in fcntl: no `O_DIRECT`.
            Err(unsupported(task, "fcntl:F_SETFL", Errno::EINVAL))
        }
        F_SETFL
            if argument & !file.flags() & O_NOATIME != 0
                && !file.inode.is_owner_or_root(&task.credentials()) =>
        {
            Err(Errno::EPERM)
        }
        F_SETFL => {
            let file = task.files.get(fd)?;
            match owner::set_async(task, &file, argument & FASYNC != 0) {
                // As on Linux, a file that sends no signals just goes without the flag.
                Ok(()) | Err(Errno::ENOTTY) => {}
                Err(error) => return Err(error),
            }
            file.set_flags(O_APPEND | O_NONBLOCK | O_NOATIME, argument);
            Ok(0)
        }
        F_SETOWN | F_GETOWN | F_SETOWN_EX | F_GETOWN_EX => {
            let file = task.files.get(fd)?;
            owner::fcntl(task, &file, command, word)
        }
        F_GETPIPE_SZ => Ok(pipe_of(&file)?.capacity()),
        F_SETPIPE_SZ => resize_pipe(task, &*pipe_of(&file)?, argument),
        F_GET_SEALS => Ok(contents_of(&*task.files.get(fd)?)?.seal_bits() as usize),
        F_ADD_SEALS => task.files.get(fd).and_then(|file| add_seals(task, &file, argument)),
        F_GETLK..=F_SETLKW => locks::lock_range::<isize>(task, fd, command, VirtAddr(word)),
        F_OFD_GETLK..=F_OFD_SETLKW => locks::lock_range::<i64>(task, fd, command, VirtAddr(word)),
        // Gap in fcntl: no leases or `F_SETSIG`.
        _ => Err(unknown(task, "fcntl:command", command, Errno::EINVAL)),
    }
}

fn pipe_of(file: &OpenFile) -> Result<Arc<Pipe>> {
    let Content::Pipe(home) = &file.inode.content else { return Err(Errno::EBADF) };
    file.stream().and_then(|_| home.lock().upgrade()).ok_or(Errno::EBADF)
}

fn resize_pipe(task: &mut Task, pipe: &Pipe, wanted: u32) -> Result<usize> {
    let capacity =
        (wanted.checked_next_power_of_two().ok_or(Errno::EINVAL)? as usize).max(PAGE_SIZE);
    if capacity <= MAX_CAPACITY {
        pipe.resize(task, capacity).and(Ok(capacity))
    } else if task.credentials.is_root() {
        // Gap in fcntl: not even root can make a pipe larger than 1 MiB.
        Err(unsupported(task, "fcntl:F_SETPIPE_SZ", Errno::EPERM))
    } else {
        Err(Errno::EPERM)
    }
}

fn contents_of(file: &OpenFile) -> Result<&RamFile> {
    if let Content::File(contents) = &file.inode.content {
        Ok(contents)
    } else {
        Err(Errno::EINVAL)
    }
}

fn add_seals(task: &mut Task, file: &OpenFile, seals: u32) -> Result<usize> {
    if !file.writable() {
        return Err(Errno::EPERM);
    } else if seals & F_SEAL_EXEC != 0 {
        // Gap in fcntl: no `F_SEAL_EXEC`. Under `F_SEAL_FUTURE_WRITE`, a mapping that can still write
        // can use `MADV_REMOVE` too.
        return Err(unsupported(task, "fcntl:F_SEAL_EXEC", Errno::EINVAL));
    }
    check_flags(
        seals,
        F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE,
    )?;
    contents_of(file)?.add_seals(task, seals).and(Ok(0))
}

pub fn ioctl(task: &mut Task, fd: usize, request: u32, argument: usize) -> Result<usize> {
    let file = task.files.get(fd)?;
    if let Some(outcome) =
        file.as_socket().and_then(|_| interfaces::ioctl(task, request, VirtAddr(argument)))
    {
        return outcome;
    }
    match request {
        FIOCLEX | FIONCLEX => task.files.set_close_on_exec(fd, request == FIOCLEX)?,
        FIONBIO => {
            let on = task.read::<i32>(VirtAddr(argument))? != 0;
            file.set_flags(O_NONBLOCK, if on { O_NONBLOCK } else { 0 });
        }
        FIOASYNC => {
            let on = task.read::<i32>(VirtAddr(argument))? != 0;
            owner::set_async(task, &file, on)?;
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
                // Gap in ioctl: no requests about file systems or disks, and none that changes a
                // network interface.
                return Err(unknown(task, "ioctl:request", request, Errno::ENOTTY));
            }
            outcome => outcome?,
        },
    }
    Ok(0)
}
