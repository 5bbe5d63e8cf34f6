//! The layout of `struct stat64` on ARMv7.

use zerocopy::{Immutable, IntoBytes};

use crate::arch::device_number;
use crate::vfs::stat::Statx;

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct Stat {
    file_system: u64,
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
        let times = [status.accessed, status.modified, status.changed];
        Self {
            file_system: device_number(status.file_system),
            short_number: status.number as u32,
            mode: status.mode,
            links: status.links,
            user: status.user,
            group: status.group,
            device: device_number(status.device),
            size: status.size,
            block_size: status.block_size.into(),
            sectors: status.sectors,
            times: times.map(|time| [time.seconds as u32, time.nanos]),
            number: status.number,
            ..Self::default()
        }
    }
}
