//! The parts of Linux's ABI that differ between architectures. Each has a folder with the same
//! files:
//!
//! | file | holds |
//! |---|---|
//! | `mod.rs` | names and constants, how 64-bit arguments are passed, and the signals for exceptions |
//! | `signal_frame.rs` | what a signal handler finds on its stack |
//! | `stat.rs` | the layout of `struct stat` |
//! | `calls.rs` | the calls that only this architecture has, or whose arguments it orders its own way |
//!
//! `calls.rs`, and `legacy.rs` which two architectures share, use the handlers of `crate::calls`.
//! So they are compiled as part of that module, and nothing else here depends on it.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "arm")]
mod armv7;
mod function;
#[cfg(target_pointer_width = "64")]
mod wide;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use core::ops::Range;

use pagoda_core::Native;
use pagoda_hal::VirtAddr;

use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::signal::{AltStack, Handler, SigInfo, SigSet, Signal};

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "arm")]
pub use armv7::*;
pub use function::enter_function;
pub use pagoda_native::Registers;
#[cfg(target_pointer_width = "64")]
pub use wide::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// A thread whose registers and stack a signal frame is made from.
pub trait UserThread: Caller {
    /// The registers with which the thread will return to user mode.
    fn registers(&mut self) -> &mut Registers;
}

/// What a signal frame restores beside the registers.
pub struct SavedSignalState {
    pub mask: SigSet,
    /// `None` if this kind of frame does not restore the signal stack.
    pub stack: Option<AltStack>,
}

/// A signal for an exception, with its `si_code` and `si_addr`.
pub type FaultSignal = (Signal, u32, VirtAddr);

/// Linux's `AT_HWCAP`.
pub fn hardware_capabilities() -> usize {
    Native::hardware_capabilities()
}

/// Packs a major and a minor number as `struct stat` holds them. Both are small here.
fn device_number([major, minor]: [u32; 2]) -> u64 {
    u64::from(major << 8 | minor)
}

/// Writes what `/proc/cpuinfo` says of a CPU beside its number, which on ARM is nothing.
#[cfg(not(target_arch = "x86_64"))]
pub fn describe_cpu(_: &mut dyn core::fmt::Write) -> core::fmt::Result {
    Ok(())
}

/// Writes a frame at the top of `room`, and points the registers at the handler.
pub fn push_signal_frame(
    task: &mut impl UserThread,
    handler: &Handler,
    room: Range<VirtAddr>,
    mask: SigSet,
    stack: AltStack,
) -> Result<()> {
    if room.end.0.saturating_sub(room.start.0) < SIGNAL_FRAME_BYTES {
        return Err(Errno::EFAULT);
    }
    write_signal_frame(task, handler, room.end, mask, stack)
}

/// The address that a signal frame records, if `info` describes a memory fault that the hardware
/// raised.
fn fault_address(info: &SigInfo) -> Option<usize> {
    let is_fault = (1..linux::SI_KERNEL as i32).contains(&info.code)
        && [Signal::SEGV, Signal::BUS].contains(&info.signal());
    is_fault.then(|| info.address().0)
}
