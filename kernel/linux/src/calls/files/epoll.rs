//! The calls that make, change and wait on an epoll instance.

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use pagoda_core::time::MILLISECOND;
use pagoda_hal::VirtAddr;

use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::flags::{bits_if, check_flags};
use crate::task::Task;
use crate::user::UserAccess;
use crate::vfs::epoll::{DATA_OFFSET, Epoll, EventRequest};
use crate::vfs::inode::Content;
use crate::vfs::open_file::{OpenFile, Stream};
use crate::vfs::{epoll_nesting, table};

/// What may be asked for together with `EPOLLEXCLUSIVE`.
const EXCLUSIVE_EVENTS: u32 =
    EPOLLEXCLUSIVE | EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET;

pub fn create(task: &mut Task, flags: u32) -> Result<usize> {
    check_flags(flags, EPOLL_CLOEXEC)?;
    let epoll = Epoll::new()?;
    task.install(&OpenFile::nameless(task, Content::Handle, O_RDWR, epoll)?, flags)
}

pub fn control(task: &mut Task, fd: usize, action: u32, target: usize, at: usize) -> Result<usize> {
    let mut request = EventRequest::default();
    if action != EPOLL_CTL_DEL {
        request.events = task.read::<u32>(VirtAddr(at))? | EPOLLERR | EPOLLHUP;
        request.data = task.read(VirtAddr(at) + DATA_OFFSET)?;
    }
    let (own, file) = (task.files.get(fd)?, task.files.get(target)?);
    file.stream().and_then(Stream::waker).ok_or(Errno::EPERM)?;
    let epoll = own.as_epoll().filter(|_| !Arc::ptr_eq(&own, &file)).ok_or(Errno::EINVAL)?;
    let is_nested = file.as_epoll().is_some();
    if request.events & EPOLLEXCLUSIVE != 0 {
        // Gap in epoll_ctl: `EPOLLEXCLUSIVE` wakes every epoll.
        let may_be_exclusive = action == EPOLL_CTL_ADD && !is_nested;
        check_flags(request.events, bits_if(may_be_exclusive, EXCLUSIVE_EVENTS))?;
    }
    if is_nested && action == EPOLL_CTL_ADD {
        epoll_nesting::add(&own, &file)?;
    }
    let outcome = epoll.control(task, &own, action, (&file, table::index(target)), request);
    if is_nested && matches!((action, outcome), (EPOLL_CTL_ADD, Err(_)) | (EPOLL_CTL_DEL, Ok(()))) {
        epoll_nesting::remove(&own, &file);
    }
    outcome.and(Ok(0))
}

/// Serves `epoll_pwait`. The last two arguments are the address and size of a signal mask to wait
/// under.
pub fn wait(task: &mut Task, [fd, to, most, millis, mask, size]: [usize; 6]) -> Result<usize> {
    let most = usize::try_from(most as i32).ok().filter(|&it| it > 0).ok_or(Errno::EINVAL)?;
    let file = task.files.get(fd)?;
    let epoll = file.as_epoll().ok_or(Errno::EINVAL)?;
    let deadline =
        u64::try_from(millis as i32).ok().map(|it| task.deadline_after(it * MILLISECOND));
    task.with_signal_mask(VirtAddr(mask), size, |task| {
        epoll.wait(task, VirtAddr(to), most, deadline)
    })
}
