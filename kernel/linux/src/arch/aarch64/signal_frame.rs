//! What a signal handler finds on its stack, in Linux's layout.
//!
//! ```text
//! sp
//! | siginfo | ucontext | 4 KiB of records: FP/SIMD, the syndrome, an end mark | x29, x30 |
//! ```

use core::mem::offset_of;

use linux_raw_sys::general::SA_RESTORER;
use pagoda_aarch64::FpuState;
use pagoda_core::Native;
use pagoda_hal::{Threads, VirtAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::arch::{SavedSignalState, UserThread, fault_address};
use crate::errno::{Errno, Result};
use crate::signal::{AltStack, Handler, PaddedInfo, SigSet};
use crate::user::UserAccess;

/// The bytes below the stack pointer that a function may use, and a signal frame must skip.
pub const RED_ZONE: usize = 0;
/// The most stack that a signal frame takes, including its alignment.
pub const SIGNAL_FRAME_BYTES: usize = size_of::<Frame>() + RECORD_BYTES + size_of::<Link>() + 16;

const RECORD_BYTES: usize = 4096;

/// The interrupted code's frame pointer and return address, for unwinders.
type Link = [usize; 2];

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct UserSignalContext {
    flags: usize,
    link: usize,
    stack: AltStack,
    mask: SigSet,
    /// Room for the C library's 1,024-bit mask, and alignment.
    unused: [usize; 16],
    fault_address: usize,
    x: [usize; 31],
    sp: usize,
    pc: usize,
    pstate: usize,
    padding: usize,
}

#[derive(Immutable, IntoBytes)]
#[repr(C)]
struct Frame {
    info: PaddedInfo,
    context: UserSignalContext,
}

/// The header of a record: its kind, and its size including the header.
type Header = [u32; 2];
const FPU_RECORD: Header = [0x4650_8001, size_of::<FpuRecord>() as u32];
const SYNDROME_RECORD: Header = [0x4553_5201, 16];
const END: Header = [0, 0];

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct FpuRecord {
    header: Header,
    status: u32,
    control: u32,
    vectors: [u128; 32],
}

/// Writes a frame below `top`, and points the registers at the handler.
pub fn write_signal_frame(
    task: &mut impl UserThread,
    Handler { info, action, .. }: &Handler,
    top: VirtAddr,
    mask: SigSet,
    stack: AltStack,
) -> Result<()> {
    let link = (top - size_of::<Link>()).align_down(16);
    let sp = link - RECORD_BYTES - size_of::<Frame>();

    let registers = task.registers();
    let context = UserSignalContext {
        flags: 0,
        link: 0,
        stack,
        mask,
        unused: [0; _],
        fault_address: fault_address(info).unwrap_or(0),
        x: registers.x,
        sp: registers.sp,
        pc: registers.pc,
        pstate: registers.pstate,
        padding: 0,
    };
    task.write::<Link>(link, &[context.x[29], context.x[30]])?;
    task.write(sp, &Frame { info: info.padded(), context })?;
    write_records(task, sp + size_of::<Frame>(), fault_address(info).is_some())?;

    let registers = task.registers();
    (registers.pc, registers.sp, registers.x[29]) = (action.handler, sp.0, link.0);
    registers.x[0] = info.signal().number() as usize;
    registers.x[1] = sp.0 + offset_of!(Frame, info);
    registers.x[2] = sp.0 + offset_of!(Frame, context);
    registers.x[30] =
        if action.has(SA_RESTORER) { action.restorer } else { Native::SIGNAL_RETURN.0 };
    Ok(())
}

fn write_records(task: &mut impl UserThread, mut to: VirtAddr, is_fault: bool) -> Result<()> {
    let FpuState { vectors, status, control } = Native::save_fpu();
    task.write(to, &FpuRecord { header: FPU_RECORD, status, control, vectors })?;
    to = to + size_of::<FpuRecord>();
    if is_fault {
        let syndrome = task.registers().syndrome;
        task.write(to, &[zerocopy::transmute!(SYNDROME_RECORD), syndrome])?;
        to = to + SYNDROME_RECORD[1] as usize;
    }
    task.write(to, &END)
}

/// Like Linux, refuses a frame without exactly one FP/SIMD record, or with an unknown record.
fn read_records(task: &mut impl UserThread, from: VirtAddr) -> Result<FpuState> {
    let (mut offset, mut state) = (0, None);
    while offset < RECORD_BYTES {
        let header: Header = task.read(from + offset)?;
        match header {
            END => return state.ok_or(Errno::EINVAL),
            SYNDROME_RECORD => {}
            FPU_RECORD if state.is_none() => {
                let FpuRecord { status, control, vectors, .. } = task.read(from + offset)?;
                state = Some(FpuState { vectors, status, control });
            }
            _ => break,
        }
        offset += header[1] as usize;
    }
    Err(Errno::EINVAL)
}

/// Restores the registers from the frame that a returning handler has left on the stack.
pub fn pop_signal_frame(task: &mut impl UserThread) -> Result<SavedSignalState> {
    let sp = task.registers().sp;
    let at = sp.checked_add(offset_of!(Frame, context)).filter(|_| sp.is_multiple_of(16));
    let context: UserSignalContext = task.read(VirtAddr(at.ok_or(Errno::EFAULT)?))?;
    Native::load_fpu(&read_records(task, VirtAddr(sp) + size_of::<Frame>())?);
    let registers = task.registers();
    (registers.x, registers.sp) = (context.x, context.sp);
    (registers.pc, registers.pstate) = (context.pc, context.pstate);
    Ok(SavedSignalState { mask: context.mask, stack: Some(context.stack) })
}
