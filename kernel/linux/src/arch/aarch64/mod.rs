//! Linux on AArch64: the generic call table, which has no legacy calls, and what a new program is
//! told.

mod signal_frame;
mod stat;

use linux_raw_sys::general::{FPE_FLTDIV, FPE_FLTINV, FPE_FLTOVF, FPE_FLTRES, FPE_FLTUND};
use pagoda_hal::{Exception, VirtAddr};

pub use self::signal_frame::{RED_ZONE, SIGNAL_FRAME_BYTES, pop_signal_frame, write_signal_frame};
pub use self::stat::Stat;
use super::{FaultSignal, Registers, UserThread};
use crate::signal::Signal;

pub const MACHINE: &str = "aarch64";
pub const PLATFORM: &str = MACHINE;
pub const ELF_MACHINE: u16 = object::elf::EM_AARCH64;
pub type ElfHeader = object::elf::FileHeader64<object::NativeEndian>;

/// How many 64-bit words each time of `struct semid64_ds` takes, with its padding.
pub const SEMAPHORE_TIME_WORDS: usize = 1;

/// There is no `MAP_32BIT` here.
pub const MAP_LOW: u32 = 0;

/// The signal for `exception`, where AArch64's differs from the other architectures'.
pub fn exception_signal(task: &mut impl UserThread, exception: Exception) -> Option<FaultSignal> {
    /// The bit of the exception syndrome which says that its floating-point flags are valid.
    const FLAGS_VALID: usize = 1 << 23;
    /// The `si_code` for each of the syndrome's flags. The lowest flag is the gravest, and is
    /// reported.
    const CODES: [u32; 5] = [FPE_FLTINV, FPE_FLTDIV, FPE_FLTOVF, FPE_FLTUND, FPE_FLTRES];
    let syndrome = task.registers().syndrome;
    let is_known = exception == Exception::FloatingPoint && syndrome & FLAGS_VALID != 0;
    let code = CODES.get(syndrome.trailing_zeros() as usize).filter(|_| is_known)?;
    Some((Signal::FPE, *code, VirtAddr(task.registers().pc)))
}

/// The register in which a call returns its result.
pub fn result_register(registers: &Registers) -> usize {
    registers.x[0]
}
