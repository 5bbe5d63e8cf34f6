//! The calls that later architectures dropped for their `*at` and `p*` forms.
#![allow(non_upper_case_globals)]

use crate::arch::linux::*;
use crate::calls::files::attributes::FileArgument::Path;
use crate::calls::files::path::UserPath;
use crate::calls::files::{attributes, descriptors, epoll, names, open, path, poll, streams};
use crate::errno::{Errno, Result};
use crate::task::Task;
use crate::vfs::path::CWD;
use crate::vfs::table;

/// Serves one of the older file calls. `None` if `number` is not one.
pub fn file_call(task: &mut Task, number: u32, args: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, d, e, _] = args;
    let (first, second) = (UserPath(CWD, a), UserPath(CWD, b));
    Some(match number {
        __NR_open => open::open(task, first, b as u32, c as u32),
        __NR_creat => open::open(task, first, O_CREAT | O_WRONLY | O_TRUNC, b as u32),
        __NR_pipe => streams::pipe(task, a, 0),
        __NR_dup2 if table::index(a) == table::index(b) => {
            task.files.descriptor(a).and(Ok(table::index(a)))
        }
        __NR_dup2 => descriptors::dup3(task, a, b, 0),
        __NR_poll => poll::poll(task, a, b as u32, c as i32),
        __NR_select => poll::select(task, a as i32, [b, c, d], e),
        __NR_epoll_create if a as i32 <= 0 => Err(Errno::EINVAL),
        __NR_epoll_create => epoll::create(task, 0),
        __NR_epoll_wait => epoll::wait(task, [a, b, c, d, 0, 0]),
        __NR_eventfd => streams::eventfd(task, a as u32, 0),
        __NR_signalfd => streams::signalfd(task, a as i32, b, c, 0),
        __NR_stat => attributes::stat(task, Path(first, 0), b),
        __NR_lstat => attributes::stat(task, Path(first, AT_SYMLINK_NOFOLLOW), b),
        __NR_access => attributes::access(task, first, b as u32, 0),
        __NR_chmod => attributes::chmod(task, Path(first, 0), b as u32),
        __NR_chown => attributes::chown(task, Path(first, 0), b as u32, c as u32),
        __NR_lchown => {
            attributes::chown(task, Path(first, AT_SYMLINK_NOFOLLOW), b as u32, c as u32)
        }
        __NR_mkdir => names::mkdir(task, first, b as u32),
        __NR_mknod => names::mknod(task, first, b as u32),
        __NR_symlink => names::symlink(task, a, second),
        __NR_link => names::link(task, first, second, 0),
        __NR_unlink => names::unlink(task, first, 0),
        __NR_rmdir => names::unlink(task, first, AT_REMOVEDIR),
        __NR_rename => names::rename(task, first, second, 0),
        __NR_readlink => path::readlink(task, first, b, c),
        _ => return None,
    })
}
