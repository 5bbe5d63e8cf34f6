//! Linux on x86-64: its own calls, and what it tells a new program.

mod cpuinfo;
mod signal_frame;
mod stat;

use linux_raw_sys::general::*;
use pagoda_core::Native;
use pagoda_hal::{Exception, Threads, VirtAddr};

pub use self::cpuinfo::describe_cpu;
pub use self::signal_frame::{RED_ZONE, SIGNAL_FRAME_BYTES, pop_signal_frame, write_signal_frame};
pub use self::stat::Stat;
use super::{FaultSignal, Registers, UserThread};
use crate::signal::Signal;

pub const MACHINE: &str = "x86_64";
pub const PLATFORM: &str = MACHINE;
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
pub type ElfHeader = object::elf::FileHeader64<object::NativeEndian>;

/// How many 64-bit words each time of `struct semid64_ds` takes, with its padding.
pub const SEMAPHORE_TIME_WORDS: usize = 2;

/// The flag of `mmap` that asks for addresses below 2 GiB.
pub const MAP_LOW: u32 = MAP_32BIT;

/// The signal for `exception`, where x86-64's differs from the other architectures'.
pub fn exception_signal(task: &mut impl UserThread, exception: Exception) -> Option<FaultSignal> {
    const DEBUG: usize = 1;
    const SEGMENT_NOT_PRESENT: usize = 11;
    const STACK_FAULT: usize = 12;
    const X87_ERROR: usize = 16;
    const TRAP_FLAG: usize = 1 << 8;
    let (pc, steps) = (VirtAddr(task.registers().rip), task.registers().rflags & TRAP_FLAG != 0);
    Some(match (exception, task.registers().vector) {
        (Exception::IllegalInstruction, _) => (Signal::ILL, ILL_ILLOPN, pc),
        (Exception::Breakpoint, DEBUG) if steps => (Signal::TRAP, TRAP_TRACE, pc),
        (Exception::Breakpoint, DEBUG) => (Signal::TRAP, TRAP_BRKPT, pc),
        (Exception::Breakpoint, _) => (Signal::TRAP, SI_KERNEL, VirtAddr(0)),
        (Exception::Protection, SEGMENT_NOT_PRESENT | STACK_FAULT) => {
            (Signal::BUS, SI_KERNEL, VirtAddr(0))
        }
        (Exception::FloatingPoint, vector) => (Signal::FPE, float_code(vector == X87_ERROR)?, pc),
        _ => return None,
    })
}

/// Names the gravest exception that is raised and not masked, in the x87 unit or else in SSE's.
fn float_code(is_x87: bool) -> Option<u32> {
    const CONTROL_WORD: usize = 0;
    const STATUS_WORD: usize = 2;
    const MXCSR: usize = 24;
    /// The bits are the same in both units. A denormal operand counts as an underflow.
    const CODES: [(u16, u32); 5] = [
        (0x1, FPE_FLTINV),
        (0x4, FPE_FLTDIV),
        (0x8, FPE_FLTOVF),
        (0x12, FPE_FLTUND),
        (0x20, FPE_FLTRES),
    ];
    let state = Native::save_fpu();
    let word = |at: usize| u16::from_le_bytes([state.as_bytes()[at], state.as_bytes()[at + 1]]);
    let raised = match is_x87 {
        true => word(STATUS_WORD) & !word(CONTROL_WORD),
        false => word(MXCSR) & !(word(MXCSR) >> 7),
    };
    CODES.into_iter().find(|(bits, _)| raised & bits != 0).map(|(_, code)| code)
}

/// The register in which a call returns its result.
pub fn result_register(registers: &Registers) -> usize {
    registers.rax
}
