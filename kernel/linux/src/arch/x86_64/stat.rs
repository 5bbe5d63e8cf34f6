//! The layout of `struct stat` on x86-64.

use zerocopy::{Immutable, IntoBytes};

use crate::arch::device_number;
use crate::vfs::stat::Statx;

#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct Stat {
    file_system: u64,
    number: u64,
    links: u64,
    mode: u32,
    user: u32,
    group: u32,
    padding: u32,
    device: u64,
    size: u64,
    block_size: u64,
    sectors: u64,
    times: [[i64; 2]; 3],
    unused: [u64; 3],
}

impl From<Statx> for Stat {
    fn from(status: Statx) -> Self {
        let times = [status.accessed, status.modified, status.changed];
        Self {
            file_system: device_number(status.file_system),
            number: status.number,
            links: status.links.into(),
            mode: status.mode,
            user: status.user,
            group: status.group,
            padding: 0,
            device: device_number(status.device),
            size: status.size,
            block_size: status.block_size.into(),
            sectors: status.sectors,
            times: times.map(|time| [time.seconds, time.nanos.into()]),
            unused: [0; 3],
        }
    }
}
