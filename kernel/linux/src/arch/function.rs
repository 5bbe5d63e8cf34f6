//! Calling a C function of the program's, on the stack that it was using.

use pagoda_hal::VirtAddr;

use super::{RED_ZONE, Registers};

/// Points `registers` at the function `entry`, with three arguments. It has no return address, so
/// it must leave by a system call.
#[inline]
pub fn enter_function(registers: &mut Registers, entry: VirtAddr, arguments: [usize; 3]) {
    let sp = pagoda_hal::UserContext::sp(registers).0.wrapping_sub(RED_ZONE) & !15;
    #[cfg(target_arch = "x86_64")]
    {
        [registers.rdi, registers.rsi, registers.rdx] = arguments;
        (registers.rip, registers.rsp) = (entry.0, sp.wrapping_sub(size_of::<usize>()));
        registers.clear_flags_for_handler();
        // With these two registers equal to RIP and RFLAGS, the kernel can return by SYSRET, which
        // is quicker than IRET.
        (registers.rcx, registers.r11) = (registers.rip, registers.rflags);
    }
    #[cfg(target_arch = "aarch64")]
    {
        registers.x[..3].copy_from_slice(&arguments);
        (registers.pc, registers.sp, registers.x[30]) = (entry.0, sp, 0);
    }
    #[cfg(target_arch = "arm")]
    {
        registers.r[..3].copy_from_slice(&arguments);
        (registers.r[Registers::SP], registers.r[Registers::LR]) = (sp, 0);
        registers.enter(entry);
    }
}
