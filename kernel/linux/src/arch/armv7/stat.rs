//! What is particular to ARMv7: the layouts of `stat64` and `statfs64`, and the calls that come in
//! a second width.
#![allow(non_upper_case_globals)]

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;
use zerocopy::{Immutable, IntoBytes};

use super::attributes::Subject::{self, Descriptor, Path};
use super::attributes::{Statx, VolumeStatus};
use super::path::{CWD, UserPath};
use super::socket::messages;
use super::{descriptors, io, legacy, locks, sync};
use crate::Task;
use crate::arch::split_offset;
use crate::errno::{Errno, Result};

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct Stat {
    volume: u64,
    padding: u32,
    short_number: u32,
    mode: u32,
    links: u32,
    user: u32,
    group: u32,
    device: u64,
    more_padding: u64,
    size: u64,
    /// A word and its padding.
    block_size: u64,
    sectors: u64,
    times: [[u32; 2]; 3],
    number: u64,
}

impl From<Statx> for Stat {
    fn from(status: Statx) -> Self {
        let packed = |[major, minor]: [u32; 2]| u64::from(major << 8 | minor);
        let times = [status.accessed, status.modified, status.changed];
        Self {
            volume: packed(status.volume),
            short_number: status.number as u32,
            mode: status.mode,
            links: status.links,
            user: status.user,
            group: status.group,
            device: packed(status.device),
            size: status.size,
            block_size: status.block_size.into(),
            sectors: status.sectors,
            times: times.map(|time| [time.seconds as u32, time.nanos]),
            number: status.number,
            ..Self::default()
        }
    }
}

/// `struct statfs64`.
#[derive(Immutable, IntoBytes)]
#[repr(C, packed(4))]
struct WideVolumeStatus {
    magic: usize,
    block_size: usize,
    blocks: [u64; 3],
    files: [u64; 2],
    id: [u32; 2],
    name_max: usize,
    fragment_size: usize,
    flags_and_spare: [usize; 5],
}

fn statfs64(task: &mut Task, subject: Subject, size: usize, address: usize) -> Result<usize> {
    // C libraries pad the record to a multiple of 8.
    if ![0, 4].map(|padding| size_of::<WideVolumeStatus>() + padding).contains(&size) {
        return Err(Errno::EINVAL);
    }
    let narrow = VolumeStatus::of(task, subject)?;
    let status = WideVolumeStatus {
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

pub fn legacy_call(task: &mut Task, number: u32, args: [usize; 6]) -> Option<Result<usize>> {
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
        _ => return legacy::legacy_call(task, number, args),
    })
}
