//! Linux's EABI on 32-bit ARM: its own calls, how it passes 64-bit values, and what it tells a new
//! program.

mod signal_frame;
mod stat;

use pagoda_hal::{Exception, UserContext};

use self::linux::{__NR_clock_gettime64, TRAP_BRKPT};
pub use self::signal_frame::{
    RED_ZONE, SIGNAL_FRAME_BYTES, pop_plain_signal_frame, pop_signal_frame, write_signal_frame,
};
pub use self::stat::Stat;
use super::{FaultSignal, Registers, UserThread};
use crate::signal::Signal;
use crate::user::UserAccess;

/// Linux's constants and call numbers. Where a call was replaced by one with wider IDs, offsets or
/// records, the old name stands for the replacement, which is what 64-bit architectures mean by it.
pub mod linux {
    pub use linux_raw_sys::general::*;
    #[rustfmt::skip]
    pub use linux_raw_sys::general::{
        __NR_getuid32 as __NR_getuid, __NR_geteuid32 as __NR_geteuid,
        __NR_getgid32 as __NR_getgid, __NR_getegid32 as __NR_getegid,
        __NR_setuid32 as __NR_setuid, __NR_setgid32 as __NR_setgid,
        __NR_setreuid32 as __NR_setreuid, __NR_setregid32 as __NR_setregid,
        __NR_getresuid32 as __NR_getresuid, __NR_getresgid32 as __NR_getresgid,
        __NR_setresuid32 as __NR_setresuid, __NR_setresgid32 as __NR_setresgid,
        __NR_getgroups32 as __NR_getgroups, __NR_setgroups32 as __NR_setgroups,
        __NR_chown32 as __NR_chown, __NR_lchown32 as __NR_lchown, __NR_fchown32 as __NR_fchown,
        __NR_stat64 as __NR_stat, __NR_lstat64 as __NR_lstat,
        __NR_fstat64 as __NR_fstat, __NR_fstatat64 as __NR_newfstatat,
        __NR_truncate64 as __NR_truncate, __NR_ftruncate64 as __NR_ftruncate,
        __NR_mmap2 as __NR_mmap, __NR__newselect as __NR_select,
        __NR_ugetrlimit as __NR_getrlimit, __NR_sendfile64 as __NR_sendfile,
    };
}

pub const MACHINE: &str = "armv7l";
pub const PLATFORM: &str = "v7l";
pub const ELF_MACHINE: u16 = object::elf::EM_ARM;
pub type ElfHeader = object::elf::FileHeader32<object::NativeEndian>;

/// How many 64-bit words each time of `struct semid64_ds` takes, with its padding.
pub const SEMAPHORE_TIME_WORDS: usize = 1;

pub const MMAP_OFFSET_UNIT: u64 = 4096;
/// There is no `MAP_32BIT` here.
pub const MAP_LOW: u32 = 0;

/// The flag with which `shmctl` and `semctl` ask for today's records.
pub const IPC_64: u32 = 0x100;
/// What `SHM_RND` rounds an address down to.
pub const SHMLBA: usize = 4 * pagoda_hal::PAGE_SIZE;

/// The 64-bit argument that follows `index` others. It takes a pair of registers, of which the
/// first is even.
#[inline]
pub fn wide_argument(arguments: [usize; 6], index: usize) -> i64 {
    let first = index.next_multiple_of(2);
    split_offset(arguments[first], arguments[first + 1])
}

/// A 64-bit value that is passed as two words.
#[inline]
pub fn split_offset(low: usize, high: usize) -> i64 {
    (high as i64) << 32 | low as i64
}

/// True if the call in progress takes 64-bit seconds, as all do from `clock_gettime64` on.
#[inline]
pub fn has_time64(registers: &Registers) -> bool {
    registers.syscall_number() >= __NR_clock_gettime64 as usize
}

/// The signal for `exception`, where ARMv7's differs from the other architectures'. Linux sets
/// aside one undefined instruction of each encoding as a breakpoint.
pub fn exception_signal(task: &mut impl UserThread, exception: Exception) -> Option<FaultSignal> {
    const THUMB: usize = 1 << 5;
    if exception != Exception::IllegalInstruction {
        return None;
    }
    let pc = task.registers().pc();
    let is_breakpoint = if task.registers().status() & THUMB == 0 {
        task.read::<u32>(pc).ok()? & 0x0fff_ffff == 0x07f0_01f0
    } else {
        task.read::<u16>(pc).ok()? == 0xde01 || task.read::<[u16; 2]>(pc).ok()? == [0xf7f0, 0xa000]
    };
    is_breakpoint.then_some((Signal::TRAP, TRAP_BRKPT, pc))
}

/// The register in which a call returns its result.
pub fn result_register(registers: &Registers) -> usize {
    registers.r[0]
}
