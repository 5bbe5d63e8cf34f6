//! The devices that pages can be swapped to.
//!
//! Each is a [`SwapDevice`]: an array of slots of one page, whose reads and writes return only when
//! the transfer has ended. The memory system decides what goes in which slot, and has at most one
//! device.

pub(crate) mod disk;
mod ram;

use alloc::boxed::Box;

use pagoda_core::machine::NO_MEMORY;
use pagoda_core::{Frame, Kernel, vm};
use pagoda_hal::SwapSlot;
use pagoda_vm::{Evictor, IoError, SwapDevice};

use crate::virtio::Device;
use disk::DiskSwap;
pub use ram::RamSwap;

/// A device with no slots. With it, the evictor can only drop the clean pages of the host's files.
struct NoSlots;

impl SwapDevice<Kernel> for NoSlots {
    fn slots(&self) -> usize {
        0
    }

    fn read(&self, _: SwapSlot, _: &[Frame]) -> Result<(), IoError> {
        Err(IoError)
    }

    fn write(&self, _: SwapSlot, _: &[Frame]) -> Result<(), IoError> {
        Err(IoError)
    }
}

/// Gives the memory system its swap device: `ram` if there is any, or else `disk` if that is marked
/// for swap. Returns the evictor for the reclaim thread, or `None` if no page could ever be evicted.
/// The error is a message for the user.
pub(crate) fn attach(
    ram: Option<RamSwap>,
    disk: Option<Device>,
    has_host_files: bool,
) -> Result<Option<Evictor<Kernel>>, &'static str> {
    let device: Option<Box<dyn SwapDevice<Kernel>>> = match (ram, disk) {
        (Some(ram), _) => Some(Box::new(ram)),
        (None, Some(disk)) => DiskSwap::open(disk)?.map(|disk| Box::new(disk) as _),
        (None, None) => None,
    };
    let device = device.or_else(|| has_host_files.then(|| Box::new(NoSlots) as _));
    device.map(|device| vm().attach_swap(device)).transpose().or(Err(NO_MEMORY))
}
