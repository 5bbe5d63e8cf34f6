//! Finds the handler of a file or socket call that every architecture has.

#![allow(non_upper_case_globals)]

pub mod attributes;
pub mod descriptors;
pub mod epoll;
pub mod io;
pub mod locks;
pub mod names;
pub mod open;
mod owner;
pub mod path;
pub mod poll;
mod staging;
pub mod streams;
pub mod sync;
mod timerfd;

use self::attributes::FileArgument::{Descriptor, Path};
use self::io::Direction::{Read, Write};
use self::path::UserPath;
use crate::arch::linux::*;
use crate::arch::{split_offset, wide_argument};
use crate::calls::net::{messages, options};
use crate::calls::{net, own};
use crate::errno::Result;
use crate::task::Task;
use crate::vfs::path::CWD;

/// How many registers a 64-bit argument takes.
const WIDE: usize = size_of::<i64>() / size_of::<usize>();

/// Serves a file or socket call. `None` if `number` is not one.
#[inline]
pub fn dispatch(task: &mut Task, number: u32, args: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, ..] = args;
    match number {
        __NR_read => Some(io::single(task, Read, [a, b, c], None)),
        __NR_write => Some(io::single(task, Write, [a, b, c], None)),
        _ => other_call(task, number, args),
    }
}

/// Every file call but `read` and `write`. It is kept apart so that those do not pay for its stack
/// frame.
#[inline(never)]
fn other_call(task: &mut Task, number: u32, args: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, d, e, f] = args;
    let (at, named) = (UserPath(a, b), UserPath(CWD, a));
    Some(match number {
        __NR_pread64 => io::single(task, Read, [a, b, c], Some(wide_argument(args, 3))),
        __NR_pwrite64 => io::single(task, Write, [a, b, c], Some(wide_argument(args, 3))),
        __NR_readv => io::vectored(task, Read, [a, b, c], None),
        __NR_writev => io::vectored(task, Write, [a, b, c], None),
        __NR_preadv => io::vectored(task, Read, [a, b, c], Some(split_offset(d, e))),
        __NR_pwritev => io::vectored(task, Write, [a, b, c], Some(split_offset(d, e))),
        __NR_lseek => io::lseek(task, a, b as isize as i64, c as u32),
        __NR_getdents64 => io::getdents(task, a, b, c as u32),
        __NR_truncate => io::truncate(task, named, wide_argument(args, 1)),
        __NR_ftruncate => io::ftruncate(task, a, wide_argument(args, 1)),
        __NR_fsync | __NR_fdatasync => sync::fsync(task, a),
        __NR_sync => Ok(0),
        __NR_syncfs => sync::syncfs(task, a),
        #[cfg(target_pointer_width = "64")]
        __NR_sync_file_range => sync::sync_file_range(task, a, [b as i64, c as i64], d as u32),
        __NR_readahead => sync::readahead(task, a),
        __NR_sendfile => io::sendfile::<i64>(task, [a, b], c, d),
        __NR_fallocate => {
            io::fallocate(task, a, b as u32, [2, 2 + WIDE].map(|at| wide_argument(args, at)))
        }
        #[cfg(target_pointer_width = "64")]
        __NR_fadvise64 => sync::fadvise(task, a, c as i64, d as u32),
        __NR_flock => locks::flock(task, a, b as u32),

        __NR_openat => open::open(task, at, c as u32, d as u32),
        __NR_memfd_create => open::memfd_create(task, a, b as u32),
        __NR_pipe2 => streams::pipe(task, a, b as u32),
        __NR_close => task.files.close(a).and(Ok(0)),
        __NR_close_range => descriptors::close_range(task, a, b, c as u32),
        __NR_dup => descriptors::fcntl(task, a, F_DUPFD, 0),
        __NR_dup3 => descriptors::dup3(task, a, b, c as u32),
        __NR_fcntl => descriptors::fcntl(task, a, b as u32, c),
        __NR_ioctl => descriptors::ioctl(task, a, b as u32, c),
        __NR_ppoll => poll::ppoll(task, a, b as u32, c, [d, e]),
        __NR_pselect6 => poll::pselect(task, a as i32, [b, c, d], e, f),
        __NR_epoll_create1 => epoll::create(task, a as u32),
        __NR_epoll_ctl => epoll::control(task, a, b as u32, c, d),
        __NR_epoll_pwait => epoll::wait(task, args),
        __NR_eventfd2 => streams::eventfd(task, a as u32, b as u32),
        __NR_signalfd4 => streams::signalfd(task, a as i32, b, c, d as u32),
        __NR_timerfd_create => timerfd::create(task, a as u32, b as u32),
        __NR_timerfd_settime => timerfd::settime(task, a, b as u32, c, d),
        __NR_timerfd_gettime => timerfd::gettime(task, a, b),

        __NR_socket => net::socket(task, [a as u32, b as u32, c as u32]),
        __NR_socketpair => net::socketpair(task, [a as u32, b as u32, c as u32], d),
        __NR_bind => net::bind(task, a, b, c as u32),
        __NR_listen => net::listen(task, a),
        __NR_connect => net::connect(task, a, b, c as u32),
        __NR_accept => net::accept(task, a, [b, c], 0),
        __NR_accept4 => net::accept(task, a, [b, c], d as u32),
        __NR_getsockname => net::getsockname(task, a, [b, c]),
        __NR_getpeername => net::getpeername(task, a, [b, c]),
        __NR_shutdown => net::shutdown(task, a, b as u32),
        __NR_sendto => messages::sendto(task, args),
        __NR_recvfrom => messages::recvfrom(task, args),
        __NR_sendmsg => messages::sendmsg(task, a, b, c as u32),
        __NR_sendmmsg => messages::sendmmsg(task, a, b, c as u32, d as u32),
        __NR_recvmsg => messages::recvmsg(task, a, b, c as u32),
        __NR_recvmmsg => messages::recvmmsg(task, args),
        __NR_setsockopt => options::set(task, a, [b as u32, c as u32], d, e as i32),
        __NR_getsockopt => options::get(task, a, [b as u32, c as u32], d, e),

        __NR_fstat => attributes::stat(task, Descriptor(a), b),
        __NR_newfstatat => attributes::stat(task, Path(at, d as u32), c),
        __NR_statx => attributes::statx(task, Path(at, c as u32), d as u32, e),
        __NR_statfs => attributes::statfs(task, Path(named, 0), b),
        __NR_fstatfs => attributes::statfs(task, Descriptor(a), b),
        __NR_getxattr => attributes::getxattr(task, Path(named, 0)),
        __NR_lgetxattr => attributes::getxattr(task, Path(named, AT_SYMLINK_NOFOLLOW)),
        __NR_fgetxattr => attributes::getxattr(task, Descriptor(a)),
        __NR_listxattr => attributes::listxattr(task, Path(named, 0)),
        __NR_llistxattr => attributes::listxattr(task, Path(named, AT_SYMLINK_NOFOLLOW)),
        __NR_flistxattr => attributes::listxattr(task, Descriptor(a)),
        __NR_faccessat => attributes::access(task, at, c as u32, 0),
        __NR_faccessat2 => attributes::access(task, at, c as u32, d as u32),
        __NR_fchmod => attributes::chmod(task, Descriptor(a), b as u32),
        __NR_fchmodat => attributes::chmod(task, Path(at, 0), c as u32),
        __NR_fchown => attributes::chown(task, Descriptor(a), b as u32, c as u32),
        __NR_fchownat => attributes::chown(task, Path(at, e as u32), c as u32, d as u32),
        __NR_utimensat => attributes::utimensat(task, at, c, d as u32),

        __NR_mkdirat => names::mkdir(task, at, c as u32),
        __NR_mknodat => names::mknod(task, at, c as u32),
        __NR_symlinkat => names::symlink(task, a, UserPath(b, c)),
        __NR_linkat => names::link(task, at, UserPath(c, d), e as u32),
        __NR_unlinkat => names::unlink(task, at, c as u32),
        __NR_renameat => names::rename(task, at, UserPath(c, d), 0),
        __NR_renameat2 => names::rename(task, at, UserPath(c, d), e as u32),
        __NR_readlinkat => path::readlink(task, at, c, d),
        __NR_chdir => path::chdir(task, named),
        __NR_fchdir => path::fchdir(task, a),
        __NR_getcwd => path::getcwd(task, a, b),
        __NR_umask => path::umask(task, a as u32),
        _ => return own::file_call(task, number, args),
    })
}
