//! Files: names, descriptors, pipes, sockets, terminals, devices and `/proc`.
//!
//! A [`FileTable`] maps descriptors to `OpenFile`s. Each of those refers to an `Inode`, and a
//! regular file's inode to the `Object` that mappings use too. References point only that way and
//! down the directory tree, so nothing outlives its last user.
//!
//! A user copy may sleep. What must stay atomic across one is under a `Mutex`, never a spin lock.
//! Its holder never waits for a translator: see `staging`. A read takes from its file only what it
//! has copied, so one that fails consumes nothing.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "arm", path = "armv7.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod archive;
mod attributes;
mod bitmap;
mod buffers;
mod calls;
mod descriptors;
mod devices;
mod directory;
mod epoll;
mod eventfd;
mod inode;
mod io;
#[cfg(any(target_arch = "arm", target_arch = "x86_64"))]
mod legacy;
mod locks;
mod mount;
mod mutex;
mod names;
mod open;
mod open_file;
mod path;
mod permission;
mod pipe;
mod poll;
mod proc;
mod ram_file;
mod socket;
mod staging;
mod sync;
mod table;
mod terminal;

use alloc::sync::Arc;
use alloc::vec::Vec;

pub use self::proc::ram_file_pages;
pub use archive::MountError;
pub use calls::dispatch;
pub use mount::{mount_root, unmount_root};
pub use open::open_executable;
pub use path::FsContext;
pub use table::{FileTable, MAX_DESCRIPTORS};

use crate::errno::{Errno, Result};

fn only_flags(flags: u32, allowed: u32) -> Result<()> {
    if flags & !allowed == 0 { Ok(()) } else { Err(Errno::EINVAL) }
}

#[inline]
fn bits_if(condition: bool, bits: u32) -> u32 {
    if condition { bits } else { 0 }
}

fn try_arc<T>(value: T) -> Result<Arc<T>> {
    pagoda_core::headroom()?;
    Ok(Arc::new(value))
}

fn concat(parts: &[&[u8]]) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    whole.try_reserve_exact(parts.iter().map(|part| part.len()).sum())?;
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    Ok(whole)
}

fn zeroed<T: zerocopy::FromZeros>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count)?;
    items.resize_with(count, T::new_zeroed);
    Ok(items)
}
