//! `O_ASYNC`: sending `SIGIO` to a file's owner when the file may have become ready.
//!
//! ```text
//! a stream's PollWaker ──▶ the Ownership of each open file that has had O_ASYNC ──▶ its Owner
//! ```
//! Sending a signal takes the process table's lock. So a stream that takes part, which is a pipe or
//! a socket, never wakes its waiters or is dropped under that lock.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::FASYNC;
use pagoda_core::sync::Lock;

use super::open_file::{OpenFile, Stream};
use crate::credentials::{Credentials, Pid};
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::flags::bits_if;

/// How many open files of one stream may have `O_ASYNC`. It bounds the time that a wake-up takes.
const MAX_FILES_PER_STREAM: usize = 1024;

/// Who is signalled for a file, like Linux's `fown_struct`.
#[derive(Clone)]
pub struct Owner {
    /// The `F_OWNER_*` that says whether `id` is a thread's, a process's or a process group's.
    pub kind: u32,
    pub id: Pid,
    /// The uptime when it was chosen. Whoever has taken the ID since then is somebody else.
    pub since: u64,
    /// The credentials of whoever chose the owner. They decide who may be signalled.
    pub sender: Credentials,
    /// Sends the signal. It comes from above, since this layer knows nothing of processes.
    pub signal: fn(&Owner),
}

/// An open file's owner, and when to signal that.
#[derive(Default)]
pub struct Ownership {
    pub owner: Lock<Option<Owner>>,
    /// The events that cause a signal. There are none while the file lacks `O_ASYNC`, or once it is
    /// closed.
    events: AtomicU32,
}

impl Ownership {
    /// Signals the owner, if it asked to hear of any of `events`.
    pub(super) fn notify(&self, events: u32) {
        if self.events.load(Relaxed) & events != 0 {
            let owner = self.owner.lock().clone();
            owner.inspect(|owner| (owner.signal)(owner));
        }
    }

    /// Stops the signals. The stream forgets this file when the next one asks for them.
    pub(super) fn silence(&self) {
        self.events.store(0, Relaxed);
    }
}

impl OpenFile {
    /// The file's ownership, which is made when it is first needed.
    pub fn ownership(&self) -> Result<&Arc<Ownership>> {
        self.ownership.try_call_once(|| try_arc(Ownership::default()))
    }

    /// Sets or clears `O_ASYNC`. `ENOTTY` if the file cannot send signals.
    pub fn set_async(&self, on: bool) -> Result<()> {
        let stream = self.stream().filter(|it| it.signalled_events() != 0).ok_or(Errno::ENOTTY)?;
        let (waker, ownership) = (Stream::waker(stream).ok_or(Errno::ENOTTY)?, self.ownership()?);
        let mut listed = waker.ownerships.lock();
        listed.retain(|other| other.events.load(Relaxed) != 0 && !Arc::ptr_eq(other, ownership));
        if on {
            if listed.len() == MAX_FILES_PER_STREAM {
                return Err(Errno::ENOMEM);
            }
            listed.try_reserve(1)?;
            listed.push(ownership.clone());
        }
        ownership.events.store(bits_if(on, stream.signalled_events()), Relaxed);
        self.set_flags(FASYNC, bits_if(on, FASYNC));
        drop(listed);
        waker.start_watching();
        Ok(())
    }
}
