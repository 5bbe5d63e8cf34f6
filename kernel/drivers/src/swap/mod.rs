//! The devices that pages can be swapped to.
//!
//! Each is a [`SwapDevice`]: an array of slots of one page, whose reads and writes return only when
//! the transfer has ended. The memory system decides what goes in which slot, and has at most one
//! device.
#![allow(unsafe_code)]

pub(crate) mod disk;
mod ram;

use alloc::boxed::Box;

use pagoda_core::machine::NO_MEMORY;
use pagoda_core::{Kernel, vm};
use pagoda_hal::Disk;
use pagoda_vm::{Evictor, SwapDevice};

use disk::DiskSwap;
pub use disk::shut_down;
pub use ram::RamSwap;

/// Gives the memory system its swap device: `ram` if there is any, or else `disk` if that is marked
/// for swap. Returns the evictor for the reclaim thread, or `None` if there is no device. The error
/// is a message for the user.
///
/// # Safety
/// `disk` is the one that the port described, and this is called only once.
pub unsafe fn attach(
    ram: Option<RamSwap>,
    disk: Option<Disk>,
) -> Result<Option<Evictor<Kernel>>, &'static str> {
    let device: Option<Box<dyn SwapDevice<Kernel>>> = match (ram, disk) {
        (Some(ram), _) => Some(Box::new(ram)),
        // SAFETY: the caller's promise.
        (None, Some(disk)) => unsafe { DiskSwap::open(disk) }?.map(|disk| Box::new(disk) as _),
        (None, None) => None,
    };
    device.map(|device| vm().attach_swap(device)).transpose().or(Err(NO_MEMORY))
}
