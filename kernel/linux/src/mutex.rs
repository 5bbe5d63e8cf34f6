//! A lock whose holder may sleep.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pagoda_core::WaitQueue;

use crate::Task;
use crate::errno::Result;

const FREE: u8 = 0;
const HELD: u8 = 1;
const CONTENDED: u8 = 2;

/// Held only across user copies. As on Linux, no signal but a fatal one ends the wait for it.
#[derive(Default)]
pub struct Mutex {
    state: AtomicU8,
    released: WaitQueue,
}

pub struct Turn<'a> {
    mutex: &'a Mutex,
    /// Keeps the holder from waiting for a translator (D4).
    _held: Arc<()>,
}

impl Mutex {
    pub const fn new() -> Self {
        Self { state: AtomicU8::new(FREE), released: WaitQueue::new() }
    }

    #[inline]
    pub fn lock(&self, task: &mut Task) -> Result<Turn<'_>> {
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            self.wait(task)?;
        }
        Ok(Turn { mutex: self, _held: task.turns.clone() })
    }

    #[cold]
    fn wait(&self, task: &mut Task) -> Result<()> {
        let acquire = || (self.state.swap(CONTENDED, Acquire) == FREE).then_some(());
        Ok(task.despite_signals(|_| self.released.wait_in_line(None, acquire))?)
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.mutex.state.swap(FREE, Release) == CONTENDED {
            self.mutex.released.wake_first();
        }
    }
}
