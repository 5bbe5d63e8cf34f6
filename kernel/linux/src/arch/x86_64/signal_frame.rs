//! What a signal handler finds on its stack, in Linux's layout.
//!
//! ```text
//! sp
//! | return address | ucontext | siginfo | ... | FPU state, 64-aligned | magic | red zone |
//! ```

use core::ops::Range;

use linux_raw_sys::general::SA_RESTORER;
use pagoda_core::Native;
use pagoda_hal::{Threads, VirtAddr};
use pagoda_x86_64::{FpuState, USER_CODE_SELECTOR, USER_DATA_SELECTOR, UserContext};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::arch::{SavedSignalState, UserThread, fault_address};
use crate::errno::{Errno, Result};
use crate::signal::{AltStack, Handler, PaddedInfo, SigSet};
use crate::user::UserAccess;

/// The bytes below the stack pointer that a function may use, and a signal frame must skip.
pub const RED_ZONE: usize = 128;
/// The most stack that a signal frame takes, including its alignment.
pub const SIGNAL_FRAME_BYTES: usize =
    size_of::<Frame>() + 16 + FpuState::XSAVE_BYTES + size_of::<u32>() + 64;

const FIRST_INTERRUPT: usize = 32;
const UC_FP_XSTATE: usize = 1;
const UC_SIGCONTEXT_SS: usize = 2;
/// FXSAVE leaves these bytes to software. Linux says there whether XSAVE's state follows.
const SOFTWARE_BYTES: Range<usize> = 464..512;
const XSAVE_START_MAGIC: u32 = 0x4650_5853;
const XSAVE_END_MAGIC: u32 = 0x4650_5845;

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct UserSignalContext {
    flags: usize,
    link: usize,
    stack: AltStack,
    registers: [usize; 18],
    /// CS, GS, FS and SS.
    selectors: [u16; 4],
    error_code: usize,
    trap_number: usize,
    old_mask: SigSet,
    fault_address: usize,
    fpu_state: usize,
    reserved: [usize; 8],
    mask: SigSet,
}

#[derive(Immutable, IntoBytes)]
#[repr(C)]
struct Frame {
    return_address: usize,
    context: UserSignalContext,
    info: PaddedInfo,
}

/// The general registers, in the order of `struct sigcontext`.
#[rustfmt::skip]
fn saved_registers(registers: &mut UserContext) -> [&mut usize; 18] {
    let UserContext {
        r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags, ..
    } = registers;
    [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags]
}

fn uses_xsave() -> bool {
    Native::fpu_bytes() > FpuState::FXSAVE_BYTES
}

/// Writes a frame below `top`, and points the registers at the handler.
pub fn write_signal_frame(
    task: &mut impl UserThread,
    Handler { info, action, .. }: &Handler,
    top: VirtAddr,
    mask: SigSet,
    stack: AltStack,
) -> Result<()> {
    if !action.has(SA_RESTORER) {
        return Err(Errno::EFAULT);
    }
    let fpu_state = (top - Native::fpu_bytes() - size_of::<u32>()).align_down(64);
    write_fpu_state(task, fpu_state)?;

    // The registers may hold the vector of an interrupt, which is none of the program's business.
    let is_exception = task.registers().vector < FIRST_INTERRUPT;
    let context = UserSignalContext {
        flags: UC_SIGCONTEXT_SS | if uses_xsave() { UC_FP_XSTATE } else { 0 },
        link: 0,
        stack,
        registers: saved_registers(task.registers()).map(|register| *register),
        selectors: [USER_CODE_SELECTOR, 0, 0, USER_DATA_SELECTOR],
        error_code: if is_exception { task.registers().error_code } else { 0 },
        trap_number: if is_exception { task.registers().vector } else { 0 },
        old_mask: mask,
        fault_address: fault_address(info).unwrap_or(0),
        fpu_state: fpu_state.0,
        reserved: [0; _],
        mask,
    };
    // The handler must find the stack as after a call: the return address is just below a multiple
    // of 16.
    let context_at = (fpu_state - size_of::<PaddedInfo>() - size_of_val(&context)).align_down(16);
    let sp = context_at - size_of::<usize>();
    task.write(sp, &Frame { return_address: action.restorer, context, info: info.padded() })?;

    let registers = task.registers();
    (registers.rip, registers.rsp, registers.rax) = (action.handler, sp.0, 0);
    registers.rdi = info.signal().number() as usize;
    registers.rsi = context_at.0 + size_of::<UserSignalContext>();
    registers.rdx = context_at.0;
    registers.clear_flags_for_handler();
    Native::load_fpu(&FpuState::default());
    Ok(())
}

fn write_fpu_state(task: &mut impl UserThread, to: VirtAddr) -> Result<()> {
    let (mut state, size) = (Native::save_fpu(), Native::fpu_bytes());
    let software = &mut state.as_bytes_mut()[SOFTWARE_BYTES];
    software.fill(0);
    if uses_xsave() {
        let (size_with_magic, components) = (size as u32 + 4, FpuState::XSAVE_COMPONENTS.into());
        let layout = [XSAVE_START_MAGIC, size_with_magic, components, 0, size as u32];
        layout.write_to_prefix(software).expect("five words fit");
    }
    task.write_bytes(to, &state.as_bytes()[..size])?;
    if uses_xsave() { task.write(to + size, &XSAVE_END_MAGIC) } else { Ok(()) }
}

fn read_fpu_state(task: &mut impl UserThread, from: VirtAddr) -> Result<FpuState> {
    let mut state = FpuState::default();
    if from.0 != 0 {
        let (legacy, extended) = state.as_bytes_mut().split_at_mut(FpuState::FXSAVE_BYTES);
        task.read_bytes(from, legacy)?;
        if uses_xsave() && legacy[SOFTWARE_BYTES].starts_with(XSAVE_START_MAGIC.as_bytes()) {
            task.read_bytes(from + legacy.len(), extended)?;
        }
    }
    Ok(state)
}

/// Restores the registers from the frame that a returning handler has left on the stack.
pub fn pop_signal_frame(task: &mut impl UserThread) -> Result<SavedSignalState> {
    let sp = VirtAddr(task.registers().rsp);
    let context: UserSignalContext = task.read(sp)?;
    Native::load_fpu(&read_fpu_state(task, VirtAddr(context.fpu_state))?);
    for (register, saved) in saved_registers(task.registers()).into_iter().zip(context.registers) {
        *register = saved;
    }
    Ok(SavedSignalState { mask: context.mask, stack: Some(context.stack) })
}
