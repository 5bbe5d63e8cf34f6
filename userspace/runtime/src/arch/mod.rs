//! The instructions that enter a program, the kernel and a thread.
#![allow(unsafe_code)]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "arm", path = "armv7.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod cpu;

#[cfg(not(target_arch = "arm"))]
pub(crate) use cpu::return_from_signal as return_from_signal_with_info;
#[cfg(target_arch = "arm")]
pub(crate) use cpu::return_from_signal_with_info;
pub(crate) use cpu::{clone, marker, return_from_signal, short_ipc};

#[cfg(not(target_arch = "arm"))]
pub(crate) use crate::linux::__NR_mmap as MMAP;
#[cfg(target_arch = "arm")]
pub(crate) use crate::linux::__NR_mmap2 as MMAP;
use crate::{Errno, Result};

/// One page, in the unit of [`MMAP`]'s offset.
pub(crate) const MMAP_PAGE: usize =
    if cfg!(target_arch = "arm") { 1 } else { crate::memory::PAGE_SIZE };

/// The last three arguments of `pread64`. On 32 bits an offset takes an aligned pair of registers.
pub(crate) fn offset_arguments(offset: u64) -> [usize; 3] {
    match usize::BITS {
        32 => [0, offset as usize, (offset >> 32) as usize],
        _ => [offset as usize, 0, 0],
    }
}

/// Whether a synchronous shootdown is a broadcast by hardware, and not interrupts.
pub const BROADCASTS: bool = !cfg!(target_arch = "x86_64");

/// # Safety
/// The arguments must be valid for the call, which must leave Rust's objects intact.
#[inline(always)]
pub unsafe fn raw_syscall<const N: usize>(number: usize, given: [usize; N]) -> Result<usize> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: passed on to the caller.
    Errno::check(unsafe { cpu::syscall(number, arguments) })
}
