//! Finds the devices among the board's virtio-mmio transports.

use core::ops::Range;

use pagoda_hal::{MAX_VIRTIO_DEVICES, PAGE_SIZE, VirtioDevice};

use super::registers::Registers;
use crate::{Line, VirtioSlot};

const DEVICE_ID: usize = 8;
/// The kinds of device that the kernel drives: a disk, a serial port and a 9P server.
const DRIVEN: [u32; 3] = [2, 3, 9];

/// Something for each of the devices.
pub type PerDevice<T> = heapless::Vec<T, MAX_VIRTIO_DEVICES>;

/// Returns the devices that the kernel has a driver for, and their interrupts.
pub fn find(
    slots: &[VirtioSlot],
    map: &mut impl FnMut(Range<usize>) -> Registers,
) -> (PerDevice<VirtioDevice>, PerDevice<Line>) {
    // Several share a page, and ARMv7 has room for few mappings.
    let (mut pages, mut mapped) = (0..0, Registers::UNMAPPED);
    let found = slots.iter().filter_map(|VirtioSlot { registers: block, line }| {
        if block.start < pages.start || block.end > pages.end {
            pages = block.start & !(PAGE_SIZE - 1)..block.end.next_multiple_of(PAGE_SIZE);
            mapped = map(pages.clone());
        }
        let registers = mapped.at(block.start - pages.start);
        let device =
            VirtioDevice::Mmio { registers: registers.as_ptr::<u8>() as usize, len: block.len() };
        DRIVEN.contains(&registers.read(DEVICE_ID)).then_some((device, *line))
    });
    found.take(MAX_VIRTIO_DEVICES).unzip()
}
