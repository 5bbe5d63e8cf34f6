//! Builds the kernel's half of every address space. It never changes once a process exists.
//!
//! ```text
//! ffff_8000_0000_0000  direct map: RAM, ACPI tables and APICs; holes stay unmapped
//! ffff_ffff_8020_0000  the image: code, constants, data
//! ffff_ffff_c000_0000  per-CPU areas
//! ```

use core::ops::Range;

use pagoda_hal::{PAGE_SIZE, Pfn, PhysAddr};
use pagoda_support::SetAtBoot;
use pagoda_support::frame_ranges::{FrameRanges, frames_touching};

use super::features::FEATURES;
use super::per_cpu::{self, FAULT_STACK, START_STACK};
use super::power::cannot_start;
use crate::paging::{
    ACCESSED, DIRTY, FRAME, GLOBAL, LARGE, NO_EXECUTE, PRESENT, UNCACHED, WRITABLE, WRITE_COMBINING,
};
use crate::tlb::{DIRECT_MAP_LINK, KERNEL_LINK};

pub const DIRECT_MAP: usize = 0xffff_8000_0000_0000;
/// The image's virtual address less the physical one that it is linked for, as in `kernel.ld`.
pub const KERNEL_BASE: usize = 0xffff_ffff_8000_0000;
/// The end of what the first tables map.
pub const BOOT_MAPPED: PhysAddr = PhysAddr(4 << 30);
pub const PHYSICAL_END: PhysAddr = PhysAddr((KERNEL_LINK - DIRECT_MAP_LINK) << 39);

const ENTRIES: usize = 512;
const ROOT_LEVEL: u32 = 3;

const CODE: u64 = PRESENT | ACCESSED | GLOBAL;
const CONSTANT: u64 = CODE | NO_EXECUTE;
pub const DATA: u64 = CONSTANT | WRITABLE | DIRTY;
pub const DEVICE: u64 = DATA | UNCACHED;
pub const FRAMEBUFFER: u64 = DATA | WRITE_COMBINING;

/// The kernel's view, then what KPTI leaves of it for user mode.
#[repr(C, align(8192))]
pub struct Root([[u64; ENTRIES]; 2]);

pub static mut ROOT: Root = Root([[0; ENTRIES]; 2]);
/// How far from its linked physical address the image was loaded, wrapping.
pub static IMAGE_SHIFT: SetAtBoot<usize> = SetAtBoot::new(0);

unsafe extern "C" {
    safe static image_start: [u8; 0];
    safe static trampolines_start: [u8; 0];
    safe static trampolines_end: [u8; 0];
    safe static rodata_start: [u8; 0];
    safe static data_start: [u8; 0];
    safe static image_end: [u8; 0];
}

/// # Safety
/// No other CPU has started, and no physical address of the image's has been taken.
pub unsafe fn place_image(start: PhysAddr) {
    // SAFETY: the caller's promise.
    unsafe { IMAGE_SHIFT.set(start.0.wrapping_sub(image_start.as_ptr() as usize - KERNEL_BASE)) };
}

/// Where a part of the image is in physical memory.
#[inline]
pub fn physical<T>(in_image: *const T) -> PhysAddr {
    PhysAddr((in_image as usize - KERNEL_BASE).wrapping_add(*IMAGE_SHIFT))
}

fn in_image(address: PhysAddr) -> usize {
    KERNEL_BASE + address.0.wrapping_sub(*IMAGE_SHIFT)
}

fn frames_between<A, B>(start: *const A, end: *const B) -> Range<Pfn> {
    frames_touching(physical(start).0..physical(end).0)
}

pub fn image() -> Range<Pfn> {
    frames_between(&image_start, &image_end)
}

#[inline]
pub fn root() -> Pfn {
    physical(&raw const ROOT).frame()
}

#[inline]
pub fn direct_map(address: PhysAddr) -> *mut u8 {
    (DIRECT_MAP + address.0) as *mut u8
}

/// The root is in the image, which the first tables' direct map need not reach.
fn entry(table: Pfn, index: usize) -> *mut u64 {
    let address = table.address() + index * size_of::<u64>();
    if image().contains(&table) { in_image(address) as _ } else { direct_map(address).cast() }
}

fn table_of(link: u64) -> Pfn {
    PhysAddr((link & FRAME) as usize).frame()
}

/// Edits the tables during start-up, with frames from `free`.
pub struct Builder<'a> {
    pub free: &'a mut FrameRanges,
}

impl Builder<'_> {
    /// Maps the image, with no alias through which its code or constants could be written.
    pub fn map_image(&mut self) {
        let parts = [
            (frames_between(&image_start, &rodata_start), CODE, CONSTANT),
            (frames_between(&rodata_start, &data_start), CONSTANT, CONSTANT),
            (frames_between(&data_start, &image_end), DATA, DATA),
        ];
        for (frames, flags, alias_flags) in parts {
            self.map_in_image(root(), frames.clone(), flags);
            self.map_direct(frames, alias_flags);
        }
        let idt = super::descriptors::idt();
        self.map_in_image(root() + 1, frames_between(idt.start, idt.end), CONSTANT);
        self.map_in_image(root() + 1, frames_between(&trampolines_start, &trampolines_end), CODE);
    }

    /// Pages that are mapped already keep their flags.
    pub fn map_direct(&mut self, frames: Range<Pfn>, flags: u64) {
        if frames.end > PHYSICAL_END.frame() {
            cannot_start(format_args!("frame {:?} is beyond the direct map", frames.end));
        }
        // A new root copies the direct map's links up to the first gap.
        for index in 0..frames.end.address().0.div_ceil(1 << 39) {
            self.lower_table(entry(root(), DIRECT_MAP_LINK + index));
        }
        self.map(root(), ROOT_LEVEL, DIRECT_MAP + frames.start.address().0, frames, flags);
    }

    pub fn map_cpu_area(&mut self, cpu: usize) {
        let base = per_cpu::area(cpu) as usize;
        for part in [0..size_of::<per_cpu::PerCpu>(), FAULT_STACK, START_STACK] {
            for offset in part.step_by(PAGE_SIZE) {
                let frame = if offset < FAULT_STACK.start { self.zeroed() } else { self.frame() };
                self.map(root(), ROOT_LEVEL, base + offset, frame..frame + 1, DATA);
                if offset == 0 {
                    self.map(root() + 1, ROOT_LEVEL, base, frame..frame + 1, DATA);
                }
            }
        }
    }

    /// A root below 4 GiB that shows the image, and `code` at its physical address.
    pub fn startup_root(&mut self, code: Pfn) -> Pfn {
        let startup = self.zeroed();
        self.map(startup, ROOT_LEVEL, code.address().0, code..code + 1, CODE & !GLOBAL);
        // SAFETY: both are the kernel's tables, and no other CPU has started.
        unsafe { *entry(startup, KERNEL_LINK) = *entry(root(), KERNEL_LINK) };
        startup
    }

    fn map_in_image(&mut self, view: Pfn, frames: Range<Pfn>, flags: u64) {
        self.map(view, ROOT_LEVEL, in_image(frames.start.address()), frames, flags);
    }

    /// Uses the largest pages that fit.
    fn map(&mut self, table: Pfn, level: u32, mut address: usize, frames: Range<Pfn>, flags: u64) {
        let span = 1 << (9 * level);
        let largest = if FEATURES.gigabyte_pages { 2 } else { 1 };
        let mut frame = frames.start;
        while frame < frames.end {
            let page = address / PAGE_SIZE;
            let count = (span - page % span).min(frames.end - frame);
            let entry = entry(table, page / span % ENTRIES);
            // SAFETY: `table` is one of the kernel's, and no other CPU has started.
            let old = unsafe { *entry };
            if old == 0 && count == span && frame.0.is_multiple_of(span) && level <= largest {
                let size = if level == 0 { 0 } else { LARGE };
                // SAFETY: as above. The entry was absent, so no TLB holds it.
                unsafe { *entry = frame.address().0 as u64 | flags | size };
            } else if level > 0 && old & LARGE == 0 {
                let lower = self.lower_table(entry);
                self.map(lower, level - 1, address, frame..frame + count, flags);
            }
            frame = frame + count;
            address += count * PAGE_SIZE;
        }
    }

    fn lower_table(&mut self, link: *mut u64) -> Pfn {
        // SAFETY: `link` is in one of the kernel's directories, and no other CPU has started.
        unsafe {
            if *link == 0 {
                *link = self.zeroed().address().0 as u64 | PRESENT | WRITABLE | ACCESSED;
            }
            table_of(*link)
        }
    }

    fn frame(&mut self) -> Pfn {
        self.free
            .take_lowest(BOOT_MAPPED.frame())
            .unwrap_or_else(|| cannot_start("too little memory below 4 GiB"))
    }

    fn zeroed(&mut self) -> Pfn {
        let frame = self.frame();
        // SAFETY: the frame was free, and both the first tables and these map it.
        unsafe { direct_map(frame.address()).write_bytes(0, PAGE_SIZE) };
        frame
    }
}

/// For KPTI: a global entry would stay in the TLB while user code runs.
///
/// # Safety
/// No other CPU has started, and the caller then flushes this one's global entries.
pub unsafe fn clear_global_bits() {
    fn clear(table: Pfn, level: u32) {
        for entry in (0..ENTRIES).map(|index| entry(table, index)) {
            // SAFETY: `table` is one of the kernel's.
            let word = unsafe { &mut *entry };
            if level == 0 || *word & LARGE != 0 {
                *word &= !GLOBAL;
            } else if *word != 0 {
                clear(table_of(*word), level - 1);
            }
        }
    }
    clear(root(), ROOT_LEVEL);
    clear(root() + 1, ROOT_LEVEL);
}
