//! Reports an exception of the kernel's own, and reads its stack for a backtrace.

use aarch64_cpu::registers::{ESR_EL1, FAR_EL1, Readable};
use pagoda_hal::{Trap, VirtAddr};

use super::kernel_tables::DIRECT_MAP;
use super::user_copy::guarded_load_kernel;
use crate::syndrome;

pub extern "C" fn kernel_exception(pc: usize) -> ! {
    let (syndrome, address) = (ESR_EL1.get() as usize, FAR_EL1.get() as usize);
    match syndrome::decode(syndrome, VirtAddr(0), || address) {
        Trap::PageFault(_) => {
            panic!("kernel page fault on {address:#x} (syndrome {syndrome:#x}, pc {pc:#x})")
        }
        _ => panic!("kernel exception (syndrome {syndrome:#x}, pc {pc:#x})"),
    }
}

pub fn peek(address: usize) -> Option<usize> {
    let plausible = address >= DIRECT_MAP && address.is_multiple_of(8);
    // SAFETY: the worst that an aligned load can raise is a data abort, which is caught.
    let loaded = plausible.then(|| unsafe { guarded_load_kernel(address) })?;
    (loaded.syndrome == 0).then_some(loaded.value)
}
