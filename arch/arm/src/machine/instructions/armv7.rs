//! ARMv7's spelling. `aarch64.rs` says what each function needs.

use core::arch::asm;

macro_rules! read {
    ($register:literal) => {{
        let value: usize;
        // SAFETY: the kernel may read each register that this is used for.
        unsafe {
            asm!(concat!("mrc p15, 0, {}, ", $register), out(reg) value,
                options(nostack, preserves_flags));
        }
        value
    }};
}

macro_rules! write_to {
    ($register:literal, $value:expr) => {{
        let value: usize = $value;
        // SAFETY: no register that this is used for changes what memory holds.
        unsafe {
            asm!(concat!("mcr p15, 0, {}, ", $register), in(reg) value,
                options(nostack, preserves_flags));
        }
    }};
}

#[inline]
pub fn cpu_number() -> usize {
    let number;
    // SAFETY: only reads. A switch clobbers memory, so no stale result is reused.
    unsafe {
        asm!("mrc p15, 0, {}, c13, c0, 4", out(reg) number,
            options(nostack, preserves_flags, readonly, pure));
    }
    number
}

pub(crate) fn set_cpu_number(number: usize) {
    write_to!("c13, c0, 4", number);
}

pub(crate) fn affinity() -> u64 {
    read!("c0, c0, 5") as u64 & 0xff_ffff
}

pub(crate) fn counter_hertz() -> u32 {
    read!("c14, c0, 0") as u32
}

#[inline]
pub(crate) fn counter() -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: only reads CNTVCT.
    unsafe { asm!("mrrc p15, 1, {}, {}, c14", out(reg) low, out(reg) high, options(nostack)) };
    u64::from(high) << 32 | u64::from(low)
}

#[inline]
pub(crate) fn set_timer_compare(ticks: u64) {
    let (low, high) = (ticks as u32, (ticks >> 32) as u32);
    // SAFETY: CNTV_CVAL affects only the timer.
    unsafe { asm!("mcrr p15, 3, {}, {}, c14", in(reg) low, in(reg) high, options(nostack)) };
}

#[inline]
pub(crate) fn enable_timer(on: bool) {
    write_to!("c14, c3, 1", on.into());
}

#[inline]
pub(crate) fn cache_type() -> u32 {
    read!("c0, c0, 1") as u32
}

#[inline]
pub(crate) unsafe fn clean_data_line(address: usize) {
    write_to!("c7, c11, 1", address);
}

#[inline]
pub(crate) unsafe fn invalidate_instruction_line(address: usize) {
    write_to!("c7, c5, 1", address);
}

pub(crate) fn invalidate_instruction_caches() {
    write_to!("c7, c1, 0", 0);
}

#[inline]
pub(crate) fn invalidate_branch_predictors() {
    write_to!("c7, c1, 6", 0);
}

#[inline]
pub(crate) unsafe fn read_device(address: usize) -> u32 {
    let value;
    // SAFETY: the caller's promise.
    unsafe { asm!("ldr {}, [{}]", out(reg) value, in(reg) address, options(nostack)) };
    value
}

#[inline]
pub(crate) unsafe fn write_device(address: usize, value: u32) {
    // SAFETY: the caller's promise.
    unsafe { asm!("str {}, [{}]", in(reg) value, in(reg) address, options(nostack)) };
}

/// The kernel is ARM code. Thumb code would use R7.
#[inline(always)]
pub fn frame_pointer() -> usize {
    let frame;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, r11", out(reg) frame, options(nomem, nostack, preserves_flags)) };
    frame
}
