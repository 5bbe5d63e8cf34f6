//! The upper half of every address space, which TTBR1 translates.
//!
//! ```text
//! 0x8000_0000  the direct map: RAM from 0x4000_0000, in sections, but for the image's pages
//! 0xff00_0000  device registers, a section each
//! 0xfff0_0000  the one page that user code can read and run, to return from a signal handler
//! ```
//! The root's lower half stays empty, so it is also what TTBR0 holds between address spaces.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use pagoda_arm::machine::instructions::{dsb_ish, isb};
use pagoda_hal::{PAGE_SIZE, Pfn, PhysAddr};

use super::{entry, stacks};
use crate::tlb::Reach;

pub const RAM_START: usize = 0x4000_0000;
pub const DIRECT_MAP: Range<usize> = 0x8000_0000..0xff00_0000;
pub const RAM_TO_DIRECT_MAP: usize = DIRECT_MAP.start - RAM_START;
pub const SIGNAL_PAGE: usize = 0xfff0_0000;
const DEVICES_END: usize = SIGNAL_PAGE;

const SECTION: usize = 1 << 20;
const PAGES_PER_SECTION: usize = SECTION / PAGE_SIZE;
/// The sections that the image may reach into.
const IMAGE_SECTIONS: usize = 8;

/// With TEX remapping, an entry's C and B bits pick a memory type: 1 is a device, and 3 is
/// write-back memory, shared by the inner domain.
pub const PRRR: u32 = 0b01 << 2 | 0b10 << 6 | 1 << 17 | 1 << 19 | 1 << 27;
pub const NMRR: u32 = 0b01 << 6 | 0b01 << 22;

// All are global, accessed, shareable, in domain 0 and closed to user mode.
const ANY_SECTION: usize = 0b10 | 1 << 10 | 1 << 16;
const SECTION_EXECUTE_NEVER: usize = 1 << 4;
const BOOT_SECTION: usize = ANY_SECTION | 0b11 << 2;
const RAM_SECTION: usize = BOOT_SECTION | SECTION_EXECUTE_NEVER;
const DEVICE_SECTION: usize = ANY_SECTION | 0b01 << 2 | SECTION_EXECUTE_NEVER;
const TABLE: usize = 0b01;
const ANY_PAGE: usize = 0b10 | 0b11 << 2 | 1 << 4 | 1 << 10;
const CODE_PAGE: usize = ANY_PAGE | 1 << 9;
const CONSTANT_PAGE: usize = CODE_PAGE | 1;
const DATA_PAGE: usize = ANY_PAGE | 1;
const OPEN_TO_USERS: usize = 1 << 5;

#[repr(C, align(16384))]
pub struct Root<Entry>([Entry; 4096]);

#[repr(C, align(1024))]
struct Pages<const COUNT: usize>([AtomicU32; COUNT]);

/// What a CPU turns its MMU on with: the start-up code where it was loaded, and the image.
pub static BOOT_ROOT: Root<usize> = {
    let mut entries = [0; _];
    entries[RAM_START / SECTION] = RAM_START | BOOT_SECTION;
    let mut index = 0;
    while index < IMAGE_SECTIONS {
        entries[DIRECT_MAP.start / SECTION + index] = (RAM_START + index * SECTION) | BOOT_SECTION;
        index += 1;
    }
    Root(entries)
};

pub static ROOT: Root<AtomicU32> = Root([const { AtomicU32::new(0) }; _]);
static IMAGE_PAGES: Pages<{ IMAGE_SECTIONS * PAGES_PER_SECTION }> =
    Pages([const { AtomicU32::new(0) }; _]);
static LAST_PAGES: Pages<PAGES_PER_SECTION> = Pages([const { AtomicU32::new(0) }; _]);
static NEXT_DEVICE: AtomicUsize = AtomicUsize::new(DIRECT_MAP.end);

unsafe extern "C" {
    safe static image_start: [u8; 0];
    safe static rodata_start: [u8; 0];
    safe static data_start: [u8; 0];
    safe static image_end: [u8; 0];
}

#[inline]
pub fn direct_map(address: PhysAddr) -> *mut u8 {
    address.0.wrapping_add(RAM_TO_DIRECT_MAP) as *mut u8
}

/// Where something in the image is.
pub fn physical<T>(pointer: *const T) -> PhysAddr {
    PhysAddr(pointer as usize - RAM_TO_DIRECT_MAP)
}

pub fn root() -> Pfn {
    physical(&raw const ROOT).frame()
}

/// Physical addresses.
pub fn image() -> Range<usize> {
    physical(image_start.as_ptr()).0..physical(image_end.as_ptr()).0
}

fn set_section(address: usize, entry: usize) {
    ROOT.0[address / SECTION].store(entry as u32, Relaxed);
}

/// Maps the image, and all that could be RAM, since the device tree may be anywhere in it.
pub extern "C" fn build_root() {
    for address in DIRECT_MAP.step_by(SECTION) {
        set_section(address, (address - RAM_TO_DIRECT_MAP) | RAM_SECTION);
    }
    let [code, constants, data, end] =
        [&image_start, &rodata_start, &data_start, &image_end].map(|mark| mark.as_ptr() as usize);
    for page in (DIRECT_MAP.start..end.next_multiple_of(SECTION)).step_by(PAGE_SIZE) {
        let entry = &IMAGE_PAGES.0[(page - DIRECT_MAP.start) / PAGE_SIZE];
        if page.is_multiple_of(SECTION) {
            set_section(page, physical(entry).0 | TABLE);
        }
        let kind = match page {
            _ if stacks::is_stack_guard(page) => continue,
            _ if (code..constants).contains(&page) => CODE_PAGE,
            _ if (constants..data).contains(&page) => CONSTANT_PAGE,
            _ => DATA_PAGE,
        };
        entry.store(((page - RAM_TO_DIRECT_MAP) | kind) as u32, Relaxed);
    }
    let signal_code = physical(entry::signal_return.as_ptr()).0;
    LAST_PAGES.0[0].store((signal_code | CODE_PAGE | OPEN_TO_USERS) as u32, Relaxed);
    set_section(SIGNAL_PAGE, physical(&raw const LAST_PAGES).0 | TABLE);
}

/// Unmaps what turned out not to be RAM. No other CPU has started.
pub fn end_direct_map(ram_end: PhysAddr) {
    let first = (direct_map(ram_end) as usize).next_multiple_of(SECTION);
    (first..DIRECT_MAP.end).step_by(SECTION).for_each(|address| set_section(address, 0));
    super::mmu::invalidate_all(Reach::Local);
}

/// Maps the sections that hold a device's registers, which are at these physical addresses.
pub fn map_device(registers: Range<usize>) -> *mut u8 {
    let sections = (registers.start & !(SECTION - 1)..registers.end).step_by(SECTION);
    let window = NEXT_DEVICE.fetch_add(sections.len() * SECTION, Relaxed);
    assert!(sections.len() <= (DEVICES_END - window) / SECTION, "no room to map a device");
    for (index, section) in sections.enumerate() {
        set_section(window + index * SECTION, section | DEVICE_SECTION);
    }
    dsb_ish();
    isb();
    (window + registers.start % SECTION) as *mut u8
}
