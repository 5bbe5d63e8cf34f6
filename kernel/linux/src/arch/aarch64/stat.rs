//! The layout of `struct stat` on AArch64.

use zerocopy::{Immutable, IntoBytes};

use crate::arch::device_number;
use crate::vfs::stat::Statx;

#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct Stat {
    file_system: u64,
    number: u64,
    mode: u32,
    links: u32,
    user: u32,
    group: u32,
    device: u64,
    padding: u64,
    size: u64,
    /// An `int` and its padding.
    block_size: u64,
    sectors: u64,
    times: [[i64; 2]; 3],
    unused: u64,
}

impl From<Statx> for Stat {
    fn from(status: Statx) -> Self {
        let times = [status.accessed, status.modified, status.changed];
        Self {
            file_system: device_number(status.file_system),
            number: status.number,
            mode: status.mode,
            links: status.links,
            user: status.user,
            group: status.group,
            device: device_number(status.device),
            padding: 0,
            size: status.size,
            block_size: status.block_size.into(),
            sectors: status.sectors,
            times: times.map(|time| [time.seconds, time.nanos.into()]),
            unused: 0,
        }
    }
}
