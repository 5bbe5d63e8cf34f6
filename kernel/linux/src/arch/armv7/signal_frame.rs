//! What a signal handler finds on its stack, in Linux's layout.
//!
//! ```text
//! sp
//! | siginfo, with SA_SIGINFO only | ucontext, which ends in the VFP state |
//! ```
//! The handler returns to its restorer, which makes `rt_sigreturn` if the frame has a siginfo and
//! `sigreturn` if not.

use linux_raw_sys::general::{SA_RESTORER, SA_SIGINFO};
use pagoda_armv7::UserContext;
use pagoda_armv7::abort::Cause;
use pagoda_core::Native;
use pagoda_hal::{Threads, UserContext as _, VirtAddr};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::arch::{SavedSignalState, UserThread, fault_address};
use crate::errno::{Errno, Result};
use crate::signal::{AltStack, Handler, PaddedInfo, SigSet, Signal};
use crate::user::UserAccess;

pub const RED_ZONE: usize = 0;
/// The most stack that a signal frame takes, including its alignment.
pub const SIGNAL_FRAME_BYTES: usize = size_of::<PaddedInfo>() + size_of::<UserSignalContext>() + 8;

/// The value of the context's `flags` which tells an unwinder that the frame has no siginfo.
const PLAIN_FRAME: usize = 0x5ac3_c35a;
const VFP_HEADER: [u32; 2] = [0x5646_5001, size_of::<VfpState>() as u32];
const FPEXC_ENABLED: u32 = 1 << 30;
/// FPSCR's vector length and stride, which a function may expect to be zero.
const SHORT_VECTORS: u32 = 0x37 << 16;
/// Linux's values of `trap_no`. Other exceptions have 0.
const UNDEFINED_INSTRUCTION: usize = 6;
const PAGE_FAULT: usize = 14;

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct VfpState {
    /// A magic number and the size.
    header: [u32; 2],
    d: [u64; 32],
    fpscr: u32,
    padding: u32,
    fpexc: u32,
    unused: [u32; 3],
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct UserSignalContext {
    flags: usize,
    link: usize,
    stack: AltStack,
    trap_number: usize,
    error_code: u32,
    old_mask: u32,
    registers: [usize; 15],
    pc: usize,
    status: usize,
    fault_address: usize,
    mask: SigSet,
    wider_mask: [u8; 120],
    vfp: VfpState,
    /// Room for other coprocessors. A zero ends the list.
    spare: [u8; 512 - size_of::<VfpState>()],
}

const _: () = assert!(size_of::<VfpState>() == 288 && size_of::<UserSignalContext>() == 744);

/// Writes a frame below `top`, and points the registers at the handler.
pub fn write_signal_frame(
    task: &mut impl UserThread,
    Handler { info, action, .. }: &Handler,
    top: VirtAddr,
    mask: SigSet,
    stack: AltStack,
) -> Result<()> {
    let mut fpu = Native::save_fpu();
    let registers = task.registers();
    let mut context = UserSignalContext {
        flags: if action.has(SA_SIGINFO) { 0 } else { PLAIN_FRAME },
        stack,
        old_mask: <[u32; 2]>::read_from_bytes(mask.as_bytes()).map_or(0, |halves| halves[0]),
        registers: registers.r,
        pc: registers.pc().0,
        status: registers.status(),
        mask,
        vfp: VfpState {
            header: VFP_HEADER,
            d: fpu.d,
            fpscr: fpu.fpscr,
            fpexc: FPEXC_ENABLED,
            ..FromZeros::new_zeroed()
        },
        ..FromZeros::new_zeroed()
    };
    if let Some(address) = fault_address(info) {
        context.trap_number =
            if registers.fault_status.cause() == Cause::Page { PAGE_FAULT } else { 0 };
        context.error_code = registers.fault_status.0;
        context.fault_address = address;
    } else if info.signal() == Signal::ILL && info.code > 0 {
        context.trap_number = UNDEFINED_INSTRUCTION;
    }
    let context_at = (top - size_of_val(&context)).align_down(8);
    task.write(context_at, &context)?;
    let mut sp = context_at;
    if action.has(SA_SIGINFO) {
        sp = context_at - size_of::<PaddedInfo>();
        task.write(sp, &info.padded())?;
    }

    let registers = task.registers();
    registers.r[..3].copy_from_slice(&[info.signal().number() as usize, sp.0, context_at.0]);
    let restorer = Native::SIGNAL_RETURNS[usize::from(action.has(SA_SIGINFO))].0;
    registers.r[UserContext::LR] = if action.has(SA_RESTORER) { action.restorer } else { restorer };
    registers.set_sp(sp);
    registers.enter(VirtAddr(action.handler));
    fpu.fpscr &= !SHORT_VECTORS;
    Native::load_fpu(&fpu);
    Ok(())
}

/// Restores the registers from the frame of a handler with `SA_SIGINFO`.
pub fn pop_signal_frame(task: &mut impl UserThread) -> Result<SavedSignalState> {
    let context_at = task.registers().sp().0.wrapping_add(size_of::<PaddedInfo>());
    restore(task, VirtAddr(context_at))
}

/// Restores the registers from the frame of a handler without `SA_SIGINFO`.
pub fn pop_plain_signal_frame(task: &mut impl UserThread) -> Result<SavedSignalState> {
    let context_at = task.registers().sp();
    restore(task, context_at)
}

fn restore(task: &mut impl UserThread, context_at: VirtAddr) -> Result<SavedSignalState> {
    let context: UserSignalContext = task.read(context_at)?;
    if context.vfp.header != VFP_HEADER {
        return Err(Errno::EINVAL);
    }
    let mut fpu = Native::save_fpu();
    (fpu.d, fpu.fpscr) = (context.vfp.d, context.vfp.fpscr);
    Native::load_fpu(&fpu);
    task.registers().r = context.registers;
    task.registers().resume_at(context.pc, context.status);
    let stack = (context.flags != PLAIN_FRAME).then_some(context.stack);
    Ok(SavedSignalState { mask: context.mask, stack })
}
