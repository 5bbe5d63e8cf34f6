//! The calls that make a pipe, an eventfd or a signalfd.

use linux_raw_sys::general::{
    EFD_CLOEXEC, EFD_NONBLOCK, EFD_SEMAPHORE, O_CLOEXEC, O_DIRECT, O_NONBLOCK,
};
use pagoda_hal::VirtAddr;

use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::signal::check_set_size;
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::user::UserAccess;
use crate::vfs::open_file::Stream;
use crate::vfs::{eventfd, pipe, signalfd};

pub fn pipe(task: &mut Task, address: usize, flags: u32) -> Result<usize> {
    if flags & O_DIRECT != 0 {
        // Gap in pipe2: no `O_DIRECT`.
        return Err(unsupported(task, "pipe2:O_DIRECT", Errno::EINVAL));
    }
    check_flags(flags, O_CLOEXEC | O_NONBLOCK)?;
    let ends = pipe::create(task, flags)?;
    task.install_pair(&ends, flags, address)
}

pub fn eventfd(task: &mut Task, count: u32, flags: u32) -> Result<usize> {
    check_flags(flags, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)?;
    task.install(&eventfd::create(task, count, flags)?, flags)
}

/// Makes a signalfd if `fd` is -1, and otherwise gives the one that `fd` names a new mask.
pub fn signalfd(task: &mut Task, fd: i32, mask: usize, size: usize, flags: u32) -> Result<usize> {
    check_set_size(size)?;
    let mask = task.read(VirtAddr(mask))?;
    check_flags(flags, O_CLOEXEC | O_NONBLOCK)?;
    if fd == -1 {
        return task.install(&signalfd::create(task, mask, flags)?, flags);
    }
    let file = task.files.get(fd as usize)?;
    file.stream().and_then(Stream::as_signalfd).ok_or(Errno::EINVAL)?.set_mask(mask);
    Ok(fd as usize)
}
