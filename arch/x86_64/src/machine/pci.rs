//! Finds the virtio devices on the first PCI bus, as the firmware has set it up.

use pagoda_hal::{MAX_VIRTIO_DEVICES, PciFunction, VirtioDevice};
use pagoda_support::frame_ranges::frames_touching;
use x86_64::instructions::port::Port;

use super::kernel_tables::{Builder, DEVICE};

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;

const IDENTITY: u8 = 0;
const COMMAND: u8 = 4;
const INTERRUPT_LINE: u8 = 0x3c;
/// QEMU keeps all of virtio's registers behind this BAR, which has 64 bits.
const REGISTERS_BAR: u8 = 0x20;

/// The identities of the devices that the kernel drives: a disk, a serial port and a 9P server. Each is
/// the device's number, then the vendor's. They have no legacy interface.
const DRIVEN: [u32; 3] = [0x1042_1af4, 0x1043_1af4, 0x1049_1af4];
const MEMORY_AND_BUS_MASTER: u32 = 0b110;
const BAR_FLAGS: u32 = 0xf;

/// Function 0 of a device on bus 0. Only start-up uses it, so the two ports need no lock.
#[derive(Clone, Copy, Debug)]
pub struct Function(u32);

/// Every device that the bus can have, so that the kernel can be lent one for good.
static BUS: [Function; MAX_VIRTIO_DEVICES] = {
    let (mut bus, mut device) = ([Function(0); _], 0);
    while device < MAX_VIRTIO_DEVICES {
        bus[device] = Function(device as u32);
        device += 1;
    }
    bus
};

/// Yields the devices that the kernel has a driver for.
pub fn find_virtio() -> impl Iterator<Item = &'static Function> {
    BUS.iter().filter(|function| DRIVEN.contains(&function.read(IDENTITY)))
}

impl Function {
    fn select(self, offset: u8) -> Port<u32> {
        // SAFETY: this port only chooses what the other one reaches.
        unsafe { Port::new(ADDRESS_PORT).write(1 << 31 | self.0 << 11 | u32::from(offset)) };
        Port::new(DATA_PORT)
    }

    /// The ISA interrupt that the firmware steered its pin to.
    pub fn irq(self) -> u8 {
        self.read(INTERRUPT_LINE) as u8
    }

    /// Maps its registers and lets it reach memory.
    ///
    /// # Safety
    /// No other CPU has started.
    pub unsafe fn enable(&'static self, builder: &mut Builder) -> VirtioDevice {
        let (low, high) = (self.read(REGISTERS_BAR), self.read(REGISTERS_BAR + 4));
        // SAFETY: the caller's promise. The BAR is sized with decoding off, and then put back.
        let len = unsafe {
            self.write(COMMAND, 0);
            self.write(REGISTERS_BAR, u32::MAX);
            let mask = self.read(REGISTERS_BAR) & !BAR_FLAGS;
            self.write(REGISTERS_BAR, low);
            self.write(COMMAND, MEMORY_AND_BUS_MASTER);
            mask.wrapping_neg() as usize
        };
        let start = (high as usize) << 32 | (low & !BAR_FLAGS) as usize;
        builder.map_direct(frames_touching(start..start + len), DEVICE);
        VirtioDevice::Pci(self)
    }
}

impl PciFunction for Function {
    fn read(&self, offset: u8) -> u32 {
        // SAFETY: reading configuration space changes nothing.
        unsafe { self.select(offset).read() }
    }

    unsafe fn write(&self, offset: u8, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.select(offset).write(value) }
    }
}
