//! Those who are told when a signal becomes pending, which are the signalfds that a process uses.

use alloc::sync::Weak;
use alloc::vec::Vec;

use super::Signal;
use crate::errno::{Errno, Result};

/// How many watchers one process may have. It bounds the time that sending a signal takes.
const MAX_WATCHERS: usize = 32;

/// Something that waits for signals without being a thread.
pub trait Watcher: Send + Sync {
    /// Says that `signal` has become pending. It is called with the process's locks held.
    fn notify(&self, signal: Signal);
}

/// The watchers of one process. One that has been dropped is forgotten when the next is added.
#[derive(Default)]
pub struct Watchers(Vec<Weak<dyn Watcher>>);

impl Watchers {
    /// Adds `watcher`, unless it is there already. `EMFILE` if there are too many.
    pub fn add(&mut self, watcher: Weak<dyn Watcher>) -> Result<()> {
        if self.0.iter().any(|known| known.ptr_eq(&watcher)) {
            return Ok(());
        }
        self.0.retain(|known| known.upgrade().is_some());
        if self.0.len() == MAX_WATCHERS {
            return Err(Errno::EMFILE);
        }
        self.0.try_reserve(1)?;
        self.0.push(watcher);
        Ok(())
    }

    /// Tells each watcher that `signal` has become pending.
    #[inline]
    pub fn notify(&self, signal: Signal) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|watcher| watcher.notify(signal));
    }
}
