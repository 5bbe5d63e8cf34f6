//! What the port needs of a CPU, and what it tells programs about it.

use core::arch::asm;

use aarch32_cpu::register::{Cpacr, IdIsar0, IdMmfr0, IdPfr1, SysRegRead, SysRegWrite};
use pagoda_arm::machine::instructions::isb;

/// In CPACR: coprocessors 10 and 11, which are VFP and NEON, at every privilege.
const VFP_ACCESS: u32 = 0xf << 20;
/// In CPACR, these read as 1 without NEON, or without D16 to D31.
const NEON_DISABLED: u32 = 0b11 << 30;
/// In CNTKCTL.
const USER_VIRTUAL_COUNTER: u32 = 1 << 1;

/// An ID register is eight 4-bit numbers.
fn field(register: u32, index: u32) -> u32 {
    register >> (4 * index) & 0xf
}

/// Opens VFP, NEON and the virtual counter to user code, or says what the calling CPU lacks.
pub fn enable() -> Result<(), &'static str> {
    if field(IdMmfr0::read_raw(), 0) < 4 {
        return Err("the CPU has no PXN bit to keep the kernel from running user code");
    }
    if field(IdPfr1::read_raw(), 4) == 0 {
        return Err("the CPU has no generic timer");
    }
    // SAFETY: this is CNTKCTL. User code can then read the counter, and still not touch the timers.
    unsafe { asm!("mcr p15, 0, {}, c14, c1, 0", in(reg) USER_VIRTUAL_COUNTER, options(nostack)) };
    // SAFETY: the kernel itself is soft-float, and switches these registers with each thread.
    unsafe { Cpacr::write_raw(VFP_ACCESS) };
    isb();
    if Cpacr::read_raw() & (VFP_ACCESS | NEON_DISABLED) != VFP_ACCESS {
        return Err("the CPU has no VFP with NEON");
    }
    // SAFETY: as above. This is FPEXC's enable bit.
    unsafe { asm!(".fpu neon", "vmsr fpexc, {}", in(reg) 1 << 30, options(nomem, nostack)) };
    Ok(())
}

/// Linux's `AT_HWCAP`.
pub fn hardware_capabilities() -> usize {
    /// HALF, THUMB, FAST_MULT, VFP, EDSP, NEON, VFPv3, TLS and VFPD32, which `enable` implies.
    const ALWAYS: usize = 0x0008_b0d6;
    let mvfr1: u32;
    // SAFETY: only reads a register.
    unsafe { asm!(".fpu neon", "vmrs {}, mvfr1", out(reg) mvfr1, options(nomem, nostack)) };
    let divides = field(IdIsar0::read_raw(), 6);
    let (vfp4, arm_divide, thumb_divide) = (field(mvfr1, 7) != 0, divides >= 2, divides >= 1);
    // LPAE makes an aligned LDRD or STRD one access.
    let lpae = field(IdMmfr0::read_raw(), 0) >= 5;
    let optional = [(vfp4, 16), (arm_divide, 17), (thumb_divide, 18), (lpae, 20)];
    optional.into_iter().fold(ALWAYS, |all, (present, bit)| all | usize::from(present) << bit)
}
