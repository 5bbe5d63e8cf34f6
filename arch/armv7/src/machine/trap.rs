//! Runs user code, and turns the exception that stopped it into hal's [`Trap`].

use aarch32_cpu::register::{Dfar, Dfsr, Ifar, Ifsr, SysRegRead};
use pagoda_arm::machine::counters::Counter;
use pagoda_arm::machine::interrupts;
use pagoda_hal::{Exception, PageFault, Rights, Trap, VirtAddr};

use super::entry::{self, Vector};
use super::mmu;
use crate::UserContext;
use crate::abort::{Cause, FaultStatus};

impl pagoda_hal::UserContext for UserContext {
    fn new(pc: VirtAddr, sp: VirtAddr) -> Self {
        Self::starting_at(pc, sp)
    }

    #[inline]
    fn run(&mut self) -> Trap {
        loop {
            let (status, address, access) = match entry::run_user(self) {
                Vector::Syscall => return Trap::Syscall,
                Vector::Interrupt => return Trap::Interrupt(interrupts::acknowledge()),
                Vector::Undefined => return Trap::Exception(Exception::IllegalInstruction),
                Vector::DataAbort => {
                    let status = FaultStatus(Dfsr::read_raw());
                    (status, Dfar::read_raw(), status.access())
                }
                Vector::PrefetchAbort => {
                    (FaultStatus::of_fetch(Ifsr::read_raw()), Ifar::read_raw(), Rights::EXECUTE)
                }
            };
            self.fault_status = status;
            let address = VirtAddr(address as usize);
            match status.cause() {
                Cause::Page => return Trap::PageFault(PageFault { address, access }),
                Cause::Alignment => return Trap::Exception(Exception::Misaligned(address)),
                Cause::Breakpoint => return Trap::Exception(Exception::Breakpoint),
                Cause::Domain if access == Rights::EXECUTE => {
                    mmu::recover_from_domain_fault(address, Counter::FetchDomainFaults);
                }
                Cause::Domain => mmu::recover_from_domain_fault(address, Counter::DataDomainFaults),
                // User code reaches only RAM, so this is the machine's fault or the kernel's.
                Cause::Hardware => panic!("abort on {address:?} (status {:#x})", status.0),
            }
        }
    }

    #[inline]
    fn pc(&self) -> VirtAddr {
        VirtAddr(self.pc)
    }

    #[inline]
    fn sp(&self) -> VirtAddr {
        VirtAddr(self.r[Self::SP])
    }

    #[inline]
    fn set_sp(&mut self, sp: VirtAddr) {
        self.r[Self::SP] = sp.0;
    }

    #[inline]
    fn syscall_number(&self) -> usize {
        self.r[7]
    }

    #[inline]
    fn syscall_arguments(&self) -> [usize; 6] {
        core::array::from_fn(|index| self.r[index])
    }

    #[inline]
    fn set_last_syscall_arguments(&mut self, words: [usize; 4]) {
        self.r[2..6].copy_from_slice(&words);
    }

    #[inline]
    fn set_syscall_result(&mut self, result: usize) {
        self.r[0] = result;
    }

    fn restart_syscall(&mut self) {
        self.rewind_call();
    }
}
