//! Each CPU's start-up stack, and its spare for a fault in the kernel.

use core::mem::offset_of;

use pagoda_hal::PAGE_SIZE;

/// As many as a GICv2 serves.
pub const CPU_LIMIT: usize = 8;

/// The guards are not mapped.
#[repr(C, align(4096))]
pub struct Stacks {
    fault_guard: [u8; PAGE_SIZE],
    fault: [u8; 16 << 10],
    start_guard: [u8; PAGE_SIZE],
    start: [u8; 64 << 10],
}

pub const FAULT_STACK_TOP: usize = offset_of!(Stacks, start_guard);

// SAFETY: bytes may be zero.
pub static mut STACKS: [Stacks; CPU_LIMIT] = unsafe { core::mem::zeroed() };

pub fn is_stack_guard(page: usize) -> bool {
    let offset = page.wrapping_sub(&raw const STACKS as usize);
    let guards = [offset_of!(Stacks, fault_guard), offset_of!(Stacks, start_guard)];
    offset < CPU_LIMIT * size_of::<Stacks>() && guards.contains(&(offset % size_of::<Stacks>()))
}
