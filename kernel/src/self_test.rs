//! The `self_test` setting: misbehaves on purpose, so that tests can see each kind reported.

use alloc::boxed::Box;
use core::hint::black_box;
use core::{mem, ptr};

use pagoda_abi::settings::choice::SelfTest;
use pagoda_core::machine::spin_until;
use pagoda_core::{Frame, settings};

/// Misbehaves as the setting says.
///
/// It has a frame of its own because the backtrace of a CPU that is stopped in a function's
/// prologue lacks one frame. Either this function's or its caller's then still leads here.
#[inline(never)]
pub fn run() {
    let chosen = |test| settings().is(test);
    if chosen(SelfTest::Panic) {
        panic!("self_test=panic");
    } else if chosen(SelfTest::Fault) {
        // SAFETY: no address space is current, so this faults, and the port never resumes it.
        unsafe { ptr::without_provenance::<u8>(0xbad).read_volatile() };
    } else if chosen(SelfTest::Leak) {
        mem::forget((Frame::zeroed(), black_box(Box::new(0_u8))));
    } else if chosen(SelfTest::Hang) {
        spin_until(|| false);
    }
}
