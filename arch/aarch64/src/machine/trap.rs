//! Runs user code, and turns the exception that stopped it into hal's [`Trap`].

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use aarch64_cpu::registers::{ESR_EL1, FAR_EL1, Readable};
use pagoda_arm::machine::interrupts;
use pagoda_hal::{Trap, VirtAddr};

use super::failure;
use super::kernel_tables::{FAULT_STACK, STACKS, STACKS_SHIFT};
use crate::context::USER_FLAGS;
use crate::{UserContext, syndrome};

/// The kinds of exception.
const SYNCHRONOUS: usize = 0;
const INTERRUPT: usize = 1;
const ERROR: usize = 2;

global_asm!(
    include_str!("entry.s"),
    PC = const offset_of!(UserContext, pc),
    KERNEL_SP = const offset_of!(UserContext, kernel_sp),
    USER_FLAGS = const USER_FLAGS,
    SYNCHRONOUS = const SYNCHRONOUS,
    INTERRUPT = const INTERRUPT,
    ERROR = const ERROR,
    CLASS_SHIFT = const syndrome::CLASS_SHIFT,
    KERNEL_DATA_ABORT = const syndrome::KERNEL_DATA_ABORT,
    FAULT_STACK_TOP = const (STACKS + FAULT_STACK.end) as isize,
    STACKS_SHIFT = const STACKS_SHIFT,
    kernel_exception = sym failure::kernel_exception,
);

impl pagoda_hal::UserContext for UserContext {
    fn new(pc: VirtAddr, sp: VirtAddr) -> Self {
        Self::starting_at(pc, sp)
    }

    #[inline]
    fn run(&mut self) -> Trap {
        let kind: usize;
        // SAFETY: the routine returns to EL0 whatever the context holds, and all that it clobbers
        // is named.
        unsafe {
            asm!("bl run_user", inout("x0") &raw mut *self => kind,
                out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _,
                out("x25") _, out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"));
        }
        match kind {
            SYNCHRONOUS => {
                self.syndrome = ESR_EL1.get() as usize;
                syndrome::decode(self.syndrome, self.sp(), || FAR_EL1.get() as usize)
            }
            INTERRUPT => Trap::Interrupt(interrupts::acknowledge()),
            _ => panic!("system error or FIQ (syndrome {:#x})", ESR_EL1.get()),
        }
    }

    #[inline]
    fn pc(&self) -> VirtAddr {
        VirtAddr(self.pc)
    }

    #[inline]
    fn sp(&self) -> VirtAddr {
        VirtAddr(self.sp)
    }

    #[inline]
    fn set_sp(&mut self, sp: VirtAddr) {
        self.sp = sp.0;
    }

    #[inline]
    fn syscall_number(&self) -> usize {
        self.x[8]
    }

    #[inline]
    fn syscall_arguments(&self) -> [usize; 6] {
        core::array::from_fn(|index| self.x[index])
    }

    #[inline]
    fn set_last_syscall_arguments(&mut self, words: [usize; 4]) {
        self.x[2..6].copy_from_slice(&words);
    }

    #[inline]
    fn set_syscall_result(&mut self, result: usize) {
        self.x[0] = result;
    }

    #[inline]
    fn restart_syscall(&mut self) {
        const INSTRUCTION_BYTES: usize = 4;
        self.pc = self.pc.wrapping_sub(INSTRUCTION_BYTES);
    }
}
