//! Device drivers: the serial console, the port to the command, the host's folders, and the devices
//! that pages are swapped to.
//!
//! Drivers use the core's locks, wait queues and clock, and the core knows nothing of them. The
//! kernel binary joins the two: it starts the drivers with [`attach`], and gives the scheduler
//! [`on_interrupt`].
//!
//! The kernel runs with interrupts masked, so a handler never interrupts other code of a driver on
//! the same CPU. It runs when an interrupt has stopped user code or has woken an idle CPU, and it
//! takes the same spin locks as the rest of the driver.
#![no_std]
#![warn(missing_docs)]

extern crate alloc;

pub mod console;
pub mod host;
pub mod port;
pub mod swap;
mod virtio;

use alloc::vec::Vec;

use pagoda_core::Kernel;
use pagoda_hal::{Interrupt, VirtioDevice};
use pagoda_vm::Evictor;
use virtio_drivers::transport::{DeviceType, Transport};

/// Starts a driver for each of `devices`, and gives the memory system its swap device, which is `ram`
/// if there is any. Returns the evictor for the reclaim thread, or `None` if no page could ever be
/// evicted. The error is a message for the user.
///
/// # Safety
/// `devices` are those that the port described, and this is called only once.
#[allow(unsafe_code)]
pub unsafe fn attach(
    ram: Option<swap::RamSwap>,
    devices: &[VirtioDevice],
) -> Result<Option<Evictor<Kernel>>, &'static str> {
    let (mut disk, mut folders) = (None, Vec::new());
    for &device in devices {
        // SAFETY: the caller's promise.
        let device = unsafe { virtio::open(device) }.ok_or("cannot set up a virtio device")?;
        match device.device_type() {
            DeviceType::Block => _ = disk.get_or_insert(device),
            DeviceType::Console => port::attach(device).ok_or("cannot set up the virtio port")?,
            DeviceType::_9P => folders.push(device),
            _ => {}
        }
    }
    let has_host_files = !folders.is_empty();
    host::attach(folders).ok_or("cannot set up the host's folders")?;
    swap::attach(ram, disk, has_host_files)
}

/// Passes a device's interrupt to its driver. It does not block.
pub fn on_interrupt(interrupt: Interrupt) {
    match interrupt {
        Interrupt::Console => console::on_interrupt(),
        // The devices may share a line, which interrupts again only once all of them have lowered it.
        Interrupt::Virtio => {
            while swap::disk::on_interrupt() | port::on_interrupt() | host::on_interrupt() {}
        }
        // The scheduler serves these itself.
        Interrupt::Timer | Interrupt::Ipi(_) | Interrupt::Spurious => {}
    }
}

/// Frees the frames of requests that a frozen device never answered, so that the leak check does not
/// count them.
///
/// # Safety
/// The machine is about to power off: nothing uses a device or allocates again.
#[allow(unsafe_code)]
pub unsafe fn shut_down() {
    // SAFETY: the caller's promise.
    unsafe {
        swap::disk::shut_down();
        host::shut_down();
    }
}
