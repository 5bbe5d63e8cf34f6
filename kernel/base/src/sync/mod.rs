//! Spin locks.
//!
//! The kernel runs with interrupts masked, so a CPU that waits for a lock cannot take a shootdown
//! interrupt. If the lock's holder were waiting for that CPU to flush its TLB, both would wait for
//! ever. [`Lock`] and [`RwLock`] therefore serve shootdowns while they wait (rule L5).
//!
//! A [`RawLock`] does not, so the code that serves a shootdown can use one, and so can the
//! allocators. In return its holder takes only other raw locks, and never waits for another CPU.

#[cfg(feature = "loom")]
mod interleaved;
mod rwlock;

use core::marker::PhantomData;

use pagoda_hal::Mmu;
use spin::RelaxStrategy;

use crate::Platform;
#[cfg(feature = "loom")]
pub use interleaved::{
    AtomicU64, RawRwLock, RwLockReadGuard, RwLockWriteGuard, SpinMutex, SpinMutexGuard, fence,
};
pub use rwlock::{ReadGuard, ReaderSlots, RwLock, WriteGuard};
#[cfg(not(feature = "loom"))]
pub use {
    core::sync::atomic::{AtomicU64, fence},
    spin::mutex::{SpinMutex, SpinMutexGuard},
    spin::rwlock::{RwLock as RawRwLock, RwLockReadGuard, RwLockWriteGuard},
};

/// The ordinary spin lock. Its holder may wait for other CPUs.
pub type Lock<P, T> = SpinMutex<T, ServeShootdowns<P>>;
/// A spin lock whose waiters do nothing but wait. Its holder must not wait for another CPU.
pub type RawLock<P, T> = SpinMutex<T, Pause<P>>;

/// What a waiter for a [`Lock`] does between two attempts.
pub struct ServeShootdowns<P>(PhantomData<P>);

impl<P: Platform> RelaxStrategy for ServeShootdowns<P> {
    fn relax() {
        P::serve_shootdowns();
        P::Mmu::relax();
    }
}

/// What a waiter for a [`RawLock`] does between two attempts.
pub struct Pause<P>(PhantomData<P>);

impl<P: Platform> RelaxStrategy for Pause<P> {
    fn relax() {
        P::Mmu::relax();
    }
}
