//! The I/O APICs, which route the devices' interrupts, and the 8259s that they replace.

use pagoda_hal::PhysAddr;
use x86_64::instructions::port::Port;

use super::apic;
use super::kernel_tables::direct_map;

const VERSION: u32 = 1;
/// Each pin has two registers from here on: its route, then its destination.
const FIRST_ROUTE: u32 = 0x10;
const MASKED: u32 = 1 << 16;

/// Comes before [`apic::init_cpu`] masks their pin: QEMU delivers a request that is cut off there
/// as a vector that does not exist.
pub fn mask_legacy_controllers() {
    for port in [0x21, 0xa1] {
        // SAFETY: these are the two 8259s' mask registers.
        unsafe { Port::new(port).write(0xff_u8) };
    }
}

/// Returns where that register can now be read and written.
///
/// # Safety
/// `chip` is an I/O APIC's address, and mapped.
unsafe fn select(chip: PhysAddr, register: u32) -> *mut u32 {
    // SAFETY: the caller's promise.
    unsafe { direct_map(chip).cast::<u32>().write_volatile(register) };
    direct_map(chip + 0x10).cast()
}

/// Firmware may have left lines on, with vectors of its own. Those that it serves itself stay.
///
/// # Safety
/// The registers are an I/O APIC's, and mapped.
pub unsafe fn mask_lines(registers: PhysAddr) {
    const SYSTEM_MANAGEMENT: u32 = 0b010;
    // SAFETY: the caller's promise.
    unsafe {
        let last_pin = select(registers, VERSION).read_volatile() >> 16 & 0xff;
        for index in (FIRST_ROUTE..=0xff).step_by(2).take(last_pin as usize + 1) {
            let window = select(registers, index);
            let route = window.read_volatile();
            if route >> 8 & 0b111 != SYSTEM_MANAGEMENT {
                window.write_volatile(route | MASKED);
            }
        }
    }
}

/// An input of an I/O APIC.
#[derive(Clone, Copy)]
pub struct Line {
    pub registers: PhysAddr,
    pub pin: u32,
    pub active_low: bool,
    pub level_triggered: bool,
}

impl Line {
    /// Sends the line to the calling CPU.
    ///
    /// # Safety
    /// The registers are an I/O APIC's, and mapped.
    pub unsafe fn route(&self, vector: u8) {
        let index = FIRST_ROUTE + 2 * self.pin;
        let route = u32::from(vector)
            | u32::from(self.active_low) << 13
            | u32::from(self.level_triggered) << 15;
        // SAFETY: the caller's promise. The route goes last, since it unmasks the line.
        unsafe {
            select(self.registers, index + 1).write_volatile(apic::id() << 24);
            select(self.registers, index).write_volatile(route);
        }
    }
}
