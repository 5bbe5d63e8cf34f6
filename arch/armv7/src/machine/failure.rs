//! Reports an exception of the kernel's own, and reads its stack for a backtrace.

use aarch32_cpu::register::{Dfar, Dfsr, Ifsr, SysRegRead};

use super::entry::{self, Vector};
use super::kernel_tables::DIRECT_MAP;

pub extern "C" fn kernel_exception(vector: Vector, pc: usize) -> ! {
    match vector {
        Vector::DataAbort => {
            let (address, status) = (Dfar::read_raw(), Dfsr::read_raw());
            panic!("kernel page fault on {address:#x} (status {status:#x}, pc {pc:#x})")
        }
        Vector::PrefetchAbort => {
            panic!("kernel page fault on a fetch (status {:#x}, pc {pc:#x})", Ifsr::read_raw())
        }
        _ => panic!("kernel exception {vector:?} (pc {pc:#x})"),
    }
}

pub fn peek(address: usize) -> Option<usize> {
    let mut word = 0;
    let plausible = DIRECT_MAP.contains(&address) && address.is_multiple_of(4);
    // SAFETY: the address is aligned, and is RAM if it is mapped at all.
    (plausible && unsafe { entry::peek(&mut word, address) }).then_some(word)
}
