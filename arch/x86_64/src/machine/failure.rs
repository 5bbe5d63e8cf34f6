//! Reports an exception of the kernel's own, and reads its stack for a backtrace.

use core::arch::asm;

use x86_64::registers::control::Cr2;
use x86_64::structures::idt::ExceptionVector;

use super::entry::guarded_copy;
use super::kernel_tables::DIRECT_MAP;
use super::trap::{DOUBLE_FAULT, PAGE_FAULT};

#[repr(C)]
pub struct ExceptionFrame {
    vector: usize,
    error_code: usize,
    rip: usize,
}

pub extern "C" fn kernel_exception(frame: &ExceptionFrame) -> ! {
    let (vector, code, pc) = (frame.vector as u8, frame.error_code, frame.rip);
    let address = Cr2::read_raw();
    match (vector, ExceptionVector::try_from(vector)) {
        (PAGE_FAULT, _) => {
            panic!("kernel page fault on {address:#x} (error {code:#x}, pc {pc:#x})")
        }
        (DOUBLE_FAULT, _) => panic!("double fault (last page fault on {address:#x}, pc {pc:#x})"),
        (_, Ok(name)) => panic!("kernel exception {name:?} (error {code:#x}, pc {pc:#x})"),
        (_, Err(_)) => panic!("kernel exception {vector} (error {code:#x}, pc {pc:#x})"),
    }
}

#[inline(always)]
pub fn frame_pointer() -> usize {
    let frame;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rbp", out(reg) frame, options(nomem, nostack, preserves_flags)) };
    frame
}

pub fn peek(address: usize) -> Option<usize> {
    let mut word = 0_usize;
    let plausible = address >= DIRECT_MAP && address.is_multiple_of(8);
    // SAFETY: the source is canonical, so the worst that it can raise is a page fault.
    let copy =
        plausible.then(|| unsafe { guarded_copy((&raw mut word).cast(), address as _, 8, 0) });
    (!copy?.faulted).then_some(word)
}
