//! A file's attributes in the layout of `struct statx`, from which each architecture makes its
//! `struct stat`.

use linux_raw_sys::general::STATX_BASIC_STATS;
use pagoda_hal::PAGE_SIZE;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::inode::{Content, Inode, Timestamp};

pub const TERMINALS_MAJOR: u32 = 136;

#[derive(Clone, Copy, FromZeros, Immutable, IntoBytes)]
#[repr(C)]
pub struct StatxTime {
    pub seconds: i64,
    pub nanos: u32,
    reserved: u32,
}

/// `struct statx`, which is the same on every architecture. `struct stat` is made from it.
#[derive(FromZeros, Immutable, IntoBytes)]
#[repr(C)]
pub struct Statx {
    mask: u32,
    pub block_size: u32,
    attributes: u64,
    pub links: u32,
    pub user: u32,
    pub group: u32,
    /// Sixteen bits, and as many of padding.
    pub mode: u32,
    pub number: u64,
    pub size: u64,
    pub sectors: u64,
    attributes_mask: u64,
    pub accessed: StatxTime,
    born: StatxTime,
    pub changed: StatxTime,
    pub modified: StatxTime,
    /// The major and minor numbers of the device that the file is, and of its file system.
    pub device: [u32; 2],
    pub file_system: [u32; 2],
    spare: [u64; 14],
}

impl From<&Inode> for Statx {
    fn from(inode: &Inode) -> Self {
        let time = |Timestamp { seconds, nanos }| StatxTime { seconds, nanos, reserved: 0 };
        let metadata = inode.current_metadata().clone();
        let (pages, device) = match &inode.content {
            Content::File(file) => (file.object.stored_pages(), 0),
            Content::Device(device) => (0, *device as u32),
            Content::Terminal(terminal) => (0, TERMINALS_MAJOR << 8 | terminal.number()),
            _ => (0, 0),
        };
        Self {
            mask: STATX_BASIC_STATS,
            block_size: PAGE_SIZE as u32,
            // The subdirectories of the host's are not counted, which Linux says with a count of 1.
            links: if inode.is_host_directory() { metadata.links.min(1) } else { metadata.links },
            user: metadata.user,
            group: metadata.group,
            mode: inode.file_type() | metadata.permissions,
            number: inode.number,
            size: inode.size(),
            sectors: pages * (PAGE_SIZE as u64 / 512),
            accessed: time(metadata.accessed),
            changed: time(metadata.changed),
            modified: time(metadata.modified),
            device: [device >> 8, device & 0xff],
            file_system: [0, inode.file_system as u32],
            ..Self::new_zeroed()
        }
    }
}
