//! The calls that only ARMv7 has, or whose arguments it orders in its own way.

#![allow(non_upper_case_globals)]

use linux_raw_sys::general::*;
use pagoda_core::Native;
use pagoda_hal::{Mmu, PAGE_SIZE, Pte, Threads, VirtAddr, VirtRange};
use zerocopy::{Immutable, IntoBytes};

use crate::arch;
use crate::arch::split_offset;
use crate::calls::files::attributes::FileArgument::{Descriptor, Path};
use crate::calls::files::attributes::{FileArgument, StatFs};
use crate::calls::files::path::UserPath;
use crate::calls::files::{descriptors, io, locks, sync};
use crate::calls::net::messages;
use crate::calls::process::{clone, identity};
use crate::calls::{legacy, signal};
use crate::errno::{Errno, Result};
use crate::task::Task;
use crate::user::UserAccess;
use crate::vfs::path::CWD;

/// Each call that takes 64-bit times, and the older one that it is otherwise the same as.
const TIME64_CALLS: [(u32, u32); 14] = [
    (__NR_clock_gettime64, __NR_clock_gettime),
    (__NR_futex_time64, __NR_futex),
    (__NR_clock_getres_time64, __NR_clock_getres),
    (__NR_clock_nanosleep_time64, __NR_clock_nanosleep),
    (__NR_timer_gettime64, __NR_timer_gettime),
    (__NR_timer_settime64, __NR_timer_settime),
    (__NR_timerfd_gettime64, __NR_timerfd_gettime),
    (__NR_timerfd_settime64, __NR_timerfd_settime),
    (__NR_utimensat_time64, __NR_utimensat),
    (__NR_pselect6_time64, __NR_pselect6),
    (__NR_ppoll_time64, __NR_ppoll),
    (__NR_recvmmsg_time64, __NR_recvmmsg),
    (__NR_rt_sigtimedwait_time64, __NR_rt_sigtimedwait),
    (__NR_semtimedop_time64, __NR_semtimedop),
];

/// The calls that newer architectures lack, or whose arguments they order differently.
pub fn dispatch(task: &mut Task, number: u32, arguments: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, d, e, _] = arguments;
    let [stack, parent_tid, tls, child_tid] = [b, c, d, e].map(VirtAddr);

    Some(match number {
        __NR_clone => {
            let request = clone::Request { flags: a as u32, stack, parent_tid, child_tid, tls };
            clone::clone(task, request)
        }
        __NR_fork => clone::fork(task),
        __NR_vfork => clone::vfork(task),
        __NR_getpgrp => identity::getpgid(task, 0),
        __NR_pause => signal::pause(),
        __NR_sigreturn => signal::sigreturn(task, arch::pop_plain_signal_frame),
        __ARM_NR_cacheflush => cacheflush(task, VirtAddr(a), VirtAddr(b), c),
        __ARM_NR_get_tls => Ok(Native::thread_pointer().0),
        __ARM_NR_set_tls => {
            Native::set_thread_pointer(VirtAddr(a));
            Ok(0)
        }
        _ => {
            let (_, older) = TIME64_CALLS.into_iter().find(|&(newer, _)| newer == number)?;
            return super::common_call(task, older, arguments);
        }
    })
}

/// Makes instruction fetches see what a program has stored. A page that is not in the tables is
/// published as it enters them.
fn cacheflush(task: &Task, start: VirtAddr, end: VirtAddr, flags: usize) -> Result<usize> {
    if end < start || flags != 0 {
        return Err(Errno::EINVAL);
    }
    let mut next = start.align_down(PAGE_SIZE);
    while next < end {
        let mapped = task.space.mapping_from(next).map(|(range, _)| range);
        let mapped = mapped.filter(|range| range.contains(next)).ok_or(Errno::EFAULT)?;
        let last = VirtAddr(end.min(mapped.end).0.next_multiple_of(PAGE_SIZE));
        for page in (VirtRange { start: next, end: last }).pages() {
            if let Pte::Page { frame, .. } = task.space.entry(page) {
                Native::publish_code(frame);
            }
            pagoda_core::sched::preempt();
        }
        next = last;
    }
    Ok(0)
}

/// `struct statfs64`.
#[derive(Immutable, IntoBytes)]
#[repr(C, packed(4))]
struct StatFs64 {
    magic: usize,
    block_size: usize,
    blocks: [u64; 3],
    files: [u64; 2],
    id: [u32; 2],
    name_max: usize,
    fragment_size: usize,
    flags_and_spare: [usize; 5],
}

fn statfs64(task: &mut Task, subject: FileArgument, size: usize, address: usize) -> Result<usize> {
    // C libraries pad the record to a multiple of 8.
    if ![0, 4].map(|padding| size_of::<StatFs64>() + padding).contains(&size) {
        return Err(Errno::EINVAL);
    }
    let narrow = StatFs::of(task, subject)?;
    let status = StatFs64 {
        magic: narrow.magic,
        block_size: narrow.block_size,
        blocks: narrow.blocks.map(|count| count as u64),
        files: narrow.files.map(|count| count as u64),
        id: narrow.id,
        name_max: narrow.name_max,
        fragment_size: narrow.fragment_size,
        flags_and_spare: narrow.flags_and_spare,
    };
    task.write(VirtAddr(address), &status).and(Ok(0))
}

/// `fcntl64` adds only a wider form of each lock command.
fn fcntl64(task: &mut Task, fd: usize, command: u32, argument: usize) -> Result<usize> {
    match command {
        F_GETLK64..=F_SETLKW64 => {
            locks::lock_range::<i64>(task, fd, command - F_GETLK64 + F_GETLK, VirtAddr(argument))
        }
        _ => descriptors::fcntl(task, fd, command, argument),
    }
}

fn llseek(task: &mut Task, [fd, high, low, result, whence, _]: [usize; 6]) -> Result<usize> {
    let offset = task.files.get(fd)?.seek(task, split_offset(low, high), whence as u32)?;
    task.write(VirtAddr(result), &offset).and(Ok(0))
}

/// Serves the file calls that come in a second width, and the legacy ones.
pub fn file_call(task: &mut Task, number: u32, args: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, d, e, f] = args;
    let named = UserPath(CWD, a);
    Some(match number {
        __NR__llseek => llseek(task, args),
        __NR_truncate => io::truncate(task, named, b as isize as i64),
        __NR_ftruncate => io::ftruncate(task, a, b as isize as i64),
        __NR_fcntl64 => fcntl64(task, a, b as u32, c),
        __NR_sendfile => io::sendfile::<i32>(task, [a, b], c, d),
        __NR_arm_fadvise64_64 => sync::fadvise(task, a, split_offset(e, f), b as u32),
        __NR_arm_sync_file_range => {
            sync::sync_file_range(task, a, [split_offset(c, d), split_offset(e, f)], b as u32)
        }
        __NR_send => messages::sendto(task, [a, b, c, d, 0, 0]),
        __NR_recv => messages::recvfrom(task, [a, b, c, d, 0, 0]),
        __NR_statfs64 => statfs64(task, Path(named, 0), b, c),
        __NR_fstatfs64 => statfs64(task, Descriptor(a), b, c),
        _ => return legacy::file_call(task, number, args),
    })
}
