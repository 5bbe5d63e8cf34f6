//! The calls that make a pipe or an eventfd.

use linux_raw_sys::general::{
    EFD_CLOEXEC, EFD_NONBLOCK, EFD_SEMAPHORE, O_CLOEXEC, O_DIRECT, O_NONBLOCK,
};

use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::vfs::{eventfd, pipe};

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
