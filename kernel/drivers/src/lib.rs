//! Device drivers: the serial console, and the devices that pages are swapped to.
//!
//! Drivers use the core's locks, wait queues and clock, and the core knows nothing of them. The
//! kernel binary joins the two: it gives the scheduler [`on_interrupt`], and gives the memory
//! system its swap device through [`swap::attach`].
//!
//! The kernel runs with interrupts masked, so a handler never interrupts other code of a driver on
//! the same CPU. It runs when an interrupt has stopped user code or has woken an idle CPU, and it
//! takes the same spin locks as the rest of the driver.
#![no_std]
#![warn(missing_docs)]

extern crate alloc;

pub mod console;
pub mod swap;
mod virtio;

use pagoda_hal::Interrupt;

/// Passes a device's interrupt to its driver. It does not block.
pub fn on_interrupt(interrupt: Interrupt) {
    match interrupt {
        Interrupt::Console => console::on_interrupt(),
        Interrupt::Disk => swap::disk::on_interrupt(),
        // The scheduler serves these itself.
        Interrupt::Timer | Interrupt::Ipi(_) | Interrupt::Spurious => {}
    }
}
