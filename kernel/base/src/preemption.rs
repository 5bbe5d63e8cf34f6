//! Preemption points, which keep a call on gigabytes of memory from holding its CPU.
//!
//! The kernel runs with interrupts masked, so a long loop has to offer the CPU by itself. It does
//! so between two leaf tables, and keeps the address space's lock meanwhile, so that other threads
//! still see the whole call or none of it. That is safe under two rules:
//!
//! 1. A preemption point is reached with no other spin lock held.
//! 2. Nobody waits for an address space's lock with a spin lock held, and a waiter yields its CPU
//!    after a short spin, since the holder may be queued behind it.

use core::marker::PhantomData;

use crate::Platform;

/// The cost of changing one directory entry or one mapping, as a number of page-table entries.
pub const SMALL_STEP: usize = 8;

/// Counts the work of one long loop, and lets other threads run whenever enough has been done.
pub struct Pacer<P> {
    work: usize,
    platform: PhantomData<P>,
}

impl<P: Platform> Pacer<P> {
    /// Starts counting a loop's work from zero.
    #[expect(clippy::new_without_default, reason = "a pacer is never a field")]
    pub const fn new() -> Self {
        Self { work: 0, platform: PhantomData }
    }

    /// Counts work worth that many page-table entries, and offers the CPU if enough has been done.
    #[inline]
    pub fn after(&mut self, entries: usize) {
        self.work += entries;
        if self.work >= P::PREEMPTION_INTERVAL {
            self.work = 0;
            P::preempt();
        }
    }
}
