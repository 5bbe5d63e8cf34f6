//! A lock whose holder may sleep, for what must stay atomic across a copy to or from user memory.
//!
//! Each thread counts the mutexes that it holds. While it holds one, a miss in a translation region
//! fails at once, so that a translator that hangs cannot hold up other processes (D4).

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32};

use pagoda_core::WaitQueue;

use crate::caller::{Caller, Killable};
use crate::errno::Result;

const FREE: u8 = 0;
const HELD: u8 = 1;
const CONTENDED: u8 = 2;

/// A lock that may be held across user copies. As on Linux, only a fatal signal ends the wait for
/// it.
#[derive(Default)]
pub struct Mutex {
    state: AtomicU8,
    released: WaitQueue,
}

/// Holds a [`Mutex`] until it is dropped.
pub struct MutexGuard<'a> {
    mutex: &'a Mutex,
    /// The holder's count of mutexes. Only the holder uses it, so a load and a store can change it.
    held: Arc<AtomicU32>,
}

impl Mutex {
    /// An unlocked mutex.
    pub const fn new() -> Self {
        Self { state: AtomicU8::new(FREE), released: WaitQueue::new() }
    }

    /// Waits for the mutex. It fails only if `task` is killed meanwhile.
    #[inline(always)]
    pub fn lock(&self, task: &mut dyn Caller) -> Result<MutexGuard<'_>> {
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            self.wait(task)?;
        }
        let held = task.held_mutexes().clone();
        held.store(held.load(Relaxed) + 1, Relaxed);
        Ok(MutexGuard { mutex: self, held })
    }

    /// Kept out of line, so that unlocking a mutex that nobody waits for is a few instructions.
    #[cold]
    #[inline(never)]
    fn wake_waiter(&self) {
        self.released.wake_first();
    }

    #[cold]
    fn wait(&self, task: &mut dyn Caller) -> Result<()> {
        let acquire = || (self.state.swap(CONTENDED, Acquire) == FREE).then_some(());
        Ok(task.wait_killable(|_| self.released.wait_in_line(None, acquire))?)
    }
}

impl Drop for MutexGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.held.store(self.held.load(Relaxed) - 1, Relaxed);
        if self.mutex.state.swap(FREE, Release) == CONTENDED {
            self.mutex.wake_waiter();
        }
    }
}
