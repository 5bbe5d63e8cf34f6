//! Chooses what `pagoda simulate` sees. In any other run these do nothing.
#![allow(unsafe_code)]

use pagoda_abi::calls::{
    MARKER_BASE, MARKER_OPERATION, PHASE_COUNT, PHASE_SKIP, PHASE_WARM, SIMULATOR_PHASE,
};

use crate::arch::marker;
use crate::syscall;

/// The call is for the simulator of one CPU. That of several looks for markers.
fn enter(phase: usize) {
    // SAFETY: no memory is involved.
    let _ = unsafe { syscall!(SIMULATOR_PHASE, phase) };
}

/// Runs on unseen, at the emulator's full speed.
pub fn skip() {
    marker::<{ MARKER_BASE + PHASE_SKIP }>();
    enter(PHASE_SKIP);
}

/// Fills the modelled caches, and counts nothing.
pub fn warm() {
    marker::<{ MARKER_BASE + PHASE_WARM }>();
    enter(PHASE_WARM);
}

/// Counts from zero.
pub fn count() {
    enter(PHASE_COUNT);
    marker::<{ MARKER_BASE + PHASE_COUNT }>();
}

/// Notes that one operation is done, so that contention can be reported for each.
#[inline(always)]
pub fn operation() {
    marker::<{ MARKER_BASE + MARKER_OPERATION }>();
}
