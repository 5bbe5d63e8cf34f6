//! Where a port found a virtio device. The driver is the kernel's.
#![allow(unsafe_code)]

/// The most devices that a port reports. One PCI bus holds no more, and nor does QEMU's ARM board.
pub const MAX_VIRTIO_DEVICES: usize = 32;

/// Its registers are mapped for good, and its interrupt arrives as [`crate::Interrupt::Virtio`].
#[derive(Clone, Copy, Debug)]
pub enum VirtioDevice {
    /// A virtio-mmio block of `len` bytes, at the kernel's address `registers`.
    Mmio { registers: usize, len: usize },
    /// A function whose memory BARs are in the direct map, and which may master the bus.
    Pci(&'static dyn PciFunction),
}

/// The configuration space of one PCI function, in aligned words.
pub trait PciFunction: core::fmt::Debug + Sync {
    fn read(&self, offset: u8) -> u32;
    /// # Safety
    /// The function must not be left overlapping anything else's addresses.
    unsafe fn write(&self, offset: u8, value: u32);
}
