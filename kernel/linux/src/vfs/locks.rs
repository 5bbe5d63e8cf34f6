//! Advisory locks: `flock`, and `fcntl`'s locks on ranges. Each file has a list of its own.
//!
//! A lock's owner is an open file, which releases it when it is dropped, or a descriptor table,
//! which releases it when it closes any descriptor of that file.

use alloc::vec::Vec;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use linux_raw_sys::general::*;
use pagoda_core::WaitQueue;
use pagoda_core::sync::Lock;

use crate::errno::{Errno, Result};

const MAX_LOCKS: usize = 4096;
/// The end of a range that grows with its file.
pub const FOREVER: u64 = 1 << 63;

/// The number of locks on all files.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// The locks on one file.
#[derive(Default)]
pub struct FileLocks {
    held: Lock<Vec<FileLock>>,
    /// True if the list has entries. When it is false, `close` need not take the list's lock.
    in_use: AtomicBool,
    released: WaitQueue,
}

/// A lock on a range of a file, or a request to take or release one.
#[derive(Clone)]
pub struct FileLock {
    /// True for a lock of `flock`, and false for one of `fcntl`. The two kinds do not see each
    /// other.
    pub by_flock: bool,
    /// The address of an open file or of a descriptor table.
    pub owner: usize,
    pub pid: i32,
    pub bytes: Range<u64>,
    /// `F_RDLCK` or `F_WRLCK`; in a request, also `F_UNLCK`.
    pub kind: u32,
}

/// What identifies a lock's owner: the address of an open file or of a descriptor table.
pub fn address_of<T>(owner: &T) -> usize {
    ptr::from_ref(owner).addr()
}

impl FileLock {
    /// True if two locks of the same family share a byte. With a `slack` of 1, it is enough that
    /// they lie side by side.
    fn overlaps(&self, other: &Self, slack: u64) -> bool {
        self.by_flock == other.by_flock
            && self.bytes.start < other.bytes.end + slack
            && other.bytes.start < self.bytes.end + slack
    }

    fn conflict<'a>(&self, locks: &'a [Self]) -> Option<&'a Self> {
        let excludes = |it: &Self| self.kind != F_UNLCK && [self.kind, it.kind].contains(&F_WRLCK);
        locks.iter().find(|it| it.owner != self.owner && self.overlaps(it, 0) && excludes(it))
    }

    /// Puts this in place of whatever its owner has on the same bytes.
    fn record(mut self, locks: &mut Vec<Self>) -> Result<()> {
        if TOTAL.load(Relaxed) >= MAX_LOCKS && (self.kind != F_UNLCK || self.splits_one(locks)) {
            return Err(Errno::ENOLCK);
        }
        locks.try_reserve(2).or(Err(Errno::ENOLCK))?;
        let mut tail = None;
        locks.retain_mut(|old| {
            if old.owner != self.owner || !self.overlaps(old, (old.kind == self.kind).into()) {
                return true;
            }
            let (new, Range { start, end }) = (&mut self.bytes, old.bytes.clone());
            if old.kind == self.kind {
                *new = new.start.min(start)..new.end.max(end);
                return false;
            }
            if new.end < end {
                tail = Some(Self { bytes: new.end..end, ..old.clone() });
            }
            old.bytes.end = new.start;
            !old.bytes.is_empty()
        });
        locks.extend(tail.into_iter().chain((self.kind != F_UNLCK).then_some(self)));
        Ok(())
    }

    fn splits_one(&self, locks: &[Self]) -> bool {
        let mut own = locks.iter().filter(|it| it.owner == self.owner && self.overlaps(it, 0));
        own.any(|it| it.bytes.start < self.bytes.start && self.bytes.end < it.bytes.end)
    }
}

impl FileLocks {
    /// A lock of another owner that stands in the way of `request`, if there is one.
    pub fn first_conflict(&self, request: &FileLock) -> Option<FileLock> {
        request.conflict(&self.held.lock()).cloned()
    }

    /// Takes or releases a lock as `request` says. A conflict means a wait, or `EAGAIN` if the
    /// caller may not block.
    pub fn acquire(&self, request: &FileLock, may_block: bool) -> Result<usize> {
        let attempt = || {
            let mut held = self.held.lock();
            request.conflict(&held).is_none().then(|| {
                let before = held.len();
                request.clone().record(&mut held).inspect(|()| self.announce(before, &mut held))
            })
        };
        // Gap in fcntl: a wait for a lock is not checked for deadlock.
        let outcome = if may_block {
            self.released.wait_until(None, attempt)?
        } else {
            attempt().ok_or(Errno::EAGAIN)?
        };
        outcome.and(Ok(0))
    }

    /// Accounts for a change to the list, which had `before` entries, and wakes those who wait.
    fn announce(&self, before: usize, held: &mut Vec<FileLock>) {
        // No quota covers the list, so it must not keep the room of locks that have gone.
        let mut smaller = Vec::new();
        if held.len() * 8 < held.capacity() && smaller.try_reserve_exact(held.len()).is_ok() {
            smaller.append(held);
            *held = smaller;
        }
        TOTAL.fetch_add(held.len().wrapping_sub(before), Relaxed);
        self.in_use.store(!held.is_empty(), Relaxed);
        self.released.wake_all();
    }

    /// Drops the locks that an open file or a descriptor table holds.
    #[inline]
    pub fn release<T>(&self, owner: &T) {
        if self.in_use.load(Relaxed) {
            let mut held = self.held.lock();
            let before = held.len();
            held.retain(|request| request.owner != address_of(owner));
            if held.len() < before {
                self.announce(before, &mut held);
            }
        }
    }
}
