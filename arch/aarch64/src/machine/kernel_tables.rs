//! The kernel's half of the address space, which TTBR1_EL1 maps for good.
//!
//! ```text
//! ffff_0000_0000_0000  the direct map: RAM and devices, at their physical addresses
//! ffff_ffff_8000_0000  the image
//! ffff_ffff_8100_0000  the device tree, during start-up
//! ffff_ffff_c000_0000  128 KiB a CPU: | guard | fault stack | guard | start-up stack |
//! ffff_ffff_fff0_0000  the signal-return page, which user code may read and run
//! ```
//! `start.s` maps the image and the tree. What is added here replaces nothing, so it needs no
//! break-before-make and no TLBI.

use core::ops::Range;

use pagoda_arm::machine::instructions::{dsb_ishst, isb};
use pagoda_arm::machine::power::cannot_start;
use pagoda_hal::{LEAF_ENTRIES, LEAF_SPAN, PAGE_SHIFT, PAGE_SIZE, Pfn, PhysAddr};
use pagoda_support::SetAtBoot;
use pagoda_support::frame_ranges::{FrameRanges, frames_touching};

use crate::paging::*;

pub const DIRECT_MAP: usize = 0xffff_0000_0000_0000;
/// RAM above this is left unused.
pub const PHYSICAL_END: PhysAddr = PhysAddr(1 << 47);
pub const KERNEL_BASE: usize = 0xffff_ffff_8000_0000;
pub const TREE_WINDOW: usize = KERNEL_BASE + (16 << 20);
pub const STACKS: usize = 0xffff_ffff_c000_0000;
pub const STACKS_SHIFT: u32 = 17;
pub const FAULT_STACK: Range<usize> = 16 << 10..48 << 10;
const START_STACK: Range<usize> = 64 << 10..1 << STACKS_SHIFT;
pub const SIGNAL_RETURN_PAGE: usize = 0xffff_ffff_fff0_0000;

const MEMORY: u64 = VALID | INNER_SHAREABLE | ACCESSED;
pub const CODE: u64 = MEMORY | READ_ONLY | NO_USER_EXECUTE;
pub const CONSTANTS: u64 = CODE | NO_KERNEL_EXECUTE;
pub const DATA: u64 = CONSTANTS & !READ_ONLY;
const DEVICE: u64 = DATA | DEVICE_MEMORY;
const FRAMEBUFFER: u64 = DATA | UNCACHED_MEMORY;
const USER_CODE: u64 = MEMORY | READ_ONLY | USER | NO_KERNEL_EXECUTE;

/// One range of RAM can need a table at each of three levels, at each of its ends.
const SPARE_TABLES: usize = 6;

#[repr(C, align(4096))]
pub struct Table([u64; LEAF_ENTRIES]);

/// The tables inside the image.
#[repr(C)]
pub struct Tables {
    /// Levels 0, 1 and 2 on the way to the image.
    pub directories: [Table; 3],
    pub image: [Table; 4],
    /// The same three levels for TTBR0_EL1, while a CPU turns its MMU on.
    pub identity: [Table; 3],
    /// hal's "kernel's root": a lower half that maps nothing.
    pub empty: Table,
    /// For mapping RAM, until there is mapped RAM to take tables from.
    spare: [Table; SPARE_TABLES],
}

// SAFETY: tables are plain words.
pub static mut TABLES: Tables = unsafe { core::mem::zeroed() };
pub static IMAGE_START: SetAtBoot<PhysAddr> = SetAtBoot::new(PhysAddr(0));

unsafe extern "C" {
    safe static data_start: [u8; 0];
    safe static image_end: [u8; 0];
    safe static signal_return: [u8; 0];
}

#[inline]
pub fn direct_map(address: PhysAddr) -> *mut u8 {
    (DIRECT_MAP + address.0) as *mut u8
}

/// Where a part of the image is in physical memory.
#[inline]
pub fn physical<T>(in_image: *const T) -> PhysAddr {
    *IMAGE_START + (in_image as usize - KERNEL_BASE)
}

pub fn image() -> Range<usize> {
    IMAGE_START.0..physical(&image_end).0
}

#[inline]
pub fn empty_root() -> Pfn {
    // SAFETY: only takes the address.
    physical(unsafe { &raw const TABLES.empty }).frame()
}

/// Fills in [`Tables::identity`] as `start.s` will again, and returns its root.
///
/// # Safety
/// No CPU is using those tables.
pub unsafe fn map_identity() -> PhysAddr {
    // SAFETY: the caller's promise.
    unsafe {
        let tables = &raw mut TABLES.identity;
        let (root, start) = (physical(tables), IMAGE_START.0);
        let link = |next: usize| (root + next * PAGE_SIZE).0 as u64 | VALID | TABLE_OR_PAGE;
        let block = (start - start % LEAF_SPAN) as u64 | CODE | NOT_GLOBAL;
        for (table, (shift, word)) in [(39, link(1)), (30, link(2)), (21, block)].iter().enumerate()
        {
            (*tables)[table].0[(start >> shift) % LEAF_ENTRIES] = *word;
        }
        root
    }
}

/// Adds mappings. There is one, and only while one CPU runs.
pub struct Builder {
    spares_used: usize,
    /// All RAM below this is in the direct map.
    mapped_end: Pfn,
}

impl Builder {
    /// # Safety
    /// Called once, before another CPU starts.
    pub unsafe fn new() -> Self {
        Self { spares_used: 0, mapped_end: Pfn(0) }
    }

    /// The image's code and constants are read-only here too.
    pub fn map_ram(&mut self, ram: &FrameRanges, free: &mut FrameRanges) {
        let fixed = IMAGE_START.frame()..physical(&data_start).frame();
        for frames in ram.as_slice() {
            let mut start = frames.start;
            for (end, attributes) in
                [(fixed.start, DATA), (fixed.end, CONSTANTS), (frames.end, DATA)]
            {
                let end = end.clamp(start, frames.end);
                self.map_direct(start..end, attributes, free);
                (start, self.mapped_end) = (end, end);
            }
        }
    }

    pub fn map_device(&mut self, registers: Range<usize>, free: &mut FrameRanges) -> *mut u8 {
        self.map_bytes(registers, DEVICE, free)
    }

    pub fn map_framebuffer(&mut self, pixels: Range<usize>, free: &mut FrameRanges) -> *mut u8 {
        self.map_bytes(pixels, FRAMEBUFFER, free)
    }

    pub fn map_firmware(&mut self, table: Range<usize>, free: &mut FrameRanges) -> *mut u8 {
        self.map_bytes(table, CONSTANTS, free)
    }

    fn map_bytes(&mut self, bytes: Range<usize>, bits: u64, free: &mut FrameRanges) -> *mut u8 {
        self.map_direct(frames_touching(bytes.clone()), bits, free);
        direct_map(PhysAddr(bytes.start))
    }

    pub fn map_stacks(&mut self, cpu: usize, free: &mut FrameRanges) {
        for offset in [FAULT_STACK, START_STACK].into_iter().flat_map(|it| it.step_by(PAGE_SIZE)) {
            let frame = free.take_lowest(self.mapped_end).unwrap_or_else(|| exhausted());
            self.map(STACKS + (cpu << STACKS_SHIFT) + offset, frame, 0, DATA, free);
        }
    }

    pub fn map_signal_return(&mut self, free: &mut FrameRanges) {
        self.map(SIGNAL_RETURN_PAGE, physical(&signal_return).frame(), 0, USER_CODE, free);
    }

    /// Uses the largest blocks that fit.
    fn map_direct(&mut self, mut frames: Range<Pfn>, attributes: u64, free: &mut FrameRanges) {
        while frames.start < frames.end {
            let fits = |&height: &u32| {
                let count = LEAF_ENTRIES.pow(height);
                frames.start.0.is_multiple_of(count) && frames.end - frames.start >= count
            };
            let height = [2, 1].into_iter().find(fits).unwrap_or(0);
            let address = direct_map(frames.start.address()) as usize;
            self.map(address, frames.start, height, attributes, free);
            frames.start = frames.start + LEAF_ENTRIES.pow(height);
        }
    }

    /// Maps a page, or a block at `height` levels above the pages. What is mapped already stays.
    fn map(&mut self, address: usize, to: Pfn, height: u32, bits: u64, free: &mut FrameRanges) {
        // SAFETY: only takes the address.
        let mut table = physical(unsafe { &raw const TABLES.directories[0] });
        for level in (height..4).rev() {
            let index = (address >> (PAGE_SHIFT + 9 * level)) % LEAF_ENTRIES;
            // SAFETY: `table` is one of the kernel's, and nothing else changes those.
            let word = unsafe {
                let entry = reach(table).add(index);
                if *entry == 0 {
                    entry.write_volatile(match (level == height, level) {
                        (true, 0) => to.address().0 as u64 | bits | TABLE_OR_PAGE,
                        (true, _) => to.address().0 as u64 | bits,
                        (false, _) => self.new_table(free).0 as u64 | VALID | TABLE_OR_PAGE,
                    });
                }
                *entry
            };
            if word & TABLE_OR_PAGE == 0 {
                break;
            }
            table = PhysAddr((word & FRAME) as usize);
        }
        dsb_ishst();
        isb();
    }

    fn new_table(&mut self, free: &mut FrameRanges) -> PhysAddr {
        let table = free.take_lowest(self.mapped_end).map_or_else(|| self.spare(), Pfn::address);
        // SAFETY: the frame is mapped, and has just become this table.
        unsafe { reach(table).write_bytes(0, LEAF_ENTRIES) };
        // The walker must not see the link before the zeros.
        dsb_ishst();
        table
    }

    fn spare(&mut self) -> PhysAddr {
        // SAFETY: only takes the address.
        let spares = unsafe { &raw const TABLES.spare };
        if self.spares_used == SPARE_TABLES {
            exhausted();
        }
        self.spares_used += 1;
        physical(spares) + (self.spares_used - 1) * PAGE_SIZE
    }
}

fn exhausted() -> ! {
    cannot_start("not enough memory")
}

/// The image's own tables are in use before there is a direct map.
fn reach(table: PhysAddr) -> *mut u64 {
    match image().contains(&table.0) {
        true => (KERNEL_BASE + (table - *IMAGE_START)) as *mut u64,
        false => direct_map(table).cast(),
    }
}
