//! Advisory locks: `flock`, and `fcntl`'s locks on ranges. Each file has a list of its own.
//!
//! A lock's owner is an open file, which releases it when it is dropped, or a descriptor table,
//! which releases it when it closes any descriptor of that file.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use linux_raw_sys::general::*;
use pagoda_core::WaitQueue;
use pagoda_core::sync::Lock;
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Task;
use crate::errno::{Errno, Result};

const MAX_LOCKS: usize = 4096;
/// The end of a range that grows with its file.
const FOREVER: u64 = 1 << 63;

/// The number of locks on all files.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// The locks on one file.
#[derive(Default)]
pub struct FileLocks {
    claims: Lock<Vec<Claim>>,
    /// Whether the list has entries, which spares `close` its lock.
    in_use: AtomicBool,
    released: WaitQueue,
}

#[derive(Clone)]
struct Claim {
    /// `flock`'s locks and `fcntl`'s do not see each other.
    by_flock: bool,
    /// The address of an open file or of a descriptor table.
    owner: usize,
    pid: i32,
    bytes: Range<u64>,
    /// `F_RDLCK` or `F_WRLCK`; in a request, also `F_UNLCK`.
    kind: u32,
}

fn address_of<T>(owner: &T) -> usize {
    ptr::from_ref(owner).addr()
}

impl Claim {
    /// Also if the two only lie side by side, when `slack` is 1.
    fn meets(&self, other: &Self, slack: u64) -> bool {
        self.by_flock == other.by_flock
            && self.bytes.start < other.bytes.end + slack
            && other.bytes.start < self.bytes.end + slack
    }

    fn obstacle<'a>(&self, locks: &'a [Self]) -> Option<&'a Self> {
        let excludes = |it: &Self| self.kind != F_UNLCK && [self.kind, it.kind].contains(&F_WRLCK);
        locks.iter().find(|it| it.owner != self.owner && self.meets(it, 0) && excludes(it))
    }

    /// Puts this in place of whatever its owner has on the same bytes.
    fn record(mut self, locks: &mut Vec<Self>) -> Result<()> {
        if TOTAL.load(Relaxed) >= MAX_LOCKS && (self.kind != F_UNLCK || self.splits_one(locks)) {
            return Err(Errno::ENOLCK);
        }
        locks.try_reserve(2).or(Err(Errno::ENOLCK))?;
        let mut tail = None;
        locks.retain_mut(|old| {
            if old.owner != self.owner || !self.meets(old, (old.kind == self.kind).into()) {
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
        let mut own = locks.iter().filter(|it| it.owner == self.owner && self.meets(it, 0));
        own.any(|it| it.bytes.start < self.bytes.start && self.bytes.end < it.bytes.end)
    }
}

impl FileLocks {
    fn stake(&self, claim: &Claim, may_block: bool) -> Result<usize> {
        let attempt = || {
            let mut claims = self.claims.lock();
            claim.obstacle(&claims).is_none().then(|| {
                let before = claims.len();
                claim.clone().record(&mut claims).inspect(|()| self.announce(before, &mut claims))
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
    fn announce(&self, before: usize, claims: &mut Vec<Claim>) {
        // No quota covers the list, so it must not keep the room of locks that have gone.
        let mut smaller = Vec::new();
        if claims.len() * 8 < claims.capacity() && smaller.try_reserve_exact(claims.len()).is_ok() {
            smaller.append(claims);
            *claims = smaller;
        }
        TOTAL.fetch_add(claims.len().wrapping_sub(before), Relaxed);
        self.in_use.store(!claims.is_empty(), Relaxed);
        self.released.wake_all();
    }

    /// Drops the locks that an open file or a descriptor table holds.
    #[inline]
    pub fn release<T>(&self, owner: &T) {
        if self.in_use.load(Relaxed) {
            let mut claims = self.claims.lock();
            let before = claims.len();
            claims.retain(|claim| claim.owner != address_of(owner));
            if claims.len() < before {
                self.announce(before, &mut claims);
            }
        }
    }
}

pub fn flock(task: &mut Task, fd: usize, operation: u32) -> Result<usize> {
    let kind = match operation & !LOCK_NB {
        LOCK_SH => F_RDLCK,
        LOCK_EX => F_WRLCK,
        LOCK_UN => F_UNLCK,
        _ => return Err(Errno::EINVAL),
    };
    let file = task.files.get(fd)?;
    let (locks, owner) = (&file.inode.locks, address_of(&*file));
    let claim = Claim { by_flock: true, owner, pid: -1, bytes: 0..FOREVER, kind };
    // As on Linux, a conversion that must wait lets go first, so two of them cannot deadlock.
    locks.stake(&claim, false).or_else(|_| {
        locks.stake(&Claim { kind: F_UNLCK, ..claim.clone() }, false)?;
        locks.stake(&claim, operation & LOCK_NB == 0)
    })
}

/// `fcntl`'s commands on a `struct flock`: two shorts, then two `Offset`s, then a process ID.
pub fn lock_range<Offset>(task: &mut Task, fd: usize, command: u32, at: VirtAddr) -> Result<usize>
where
    Offset: Copy + FromBytes + Immutable + IntoBytes + TryFrom<u64> + TryInto<i64>,
{
    let file = task.files.get(fd)?;
    let [kind, whence] = task.read::<[u16; 2]>(at)?.map(u32::from);
    let (range_at, pid_at) = (at + size_of::<Offset>(), at + 3 * size_of::<Offset>());
    let [start, len] = task.read::<[Offset; 2]>(range_at)?.map(|it| it.try_into().unwrap_or(0));
    let origin = match whence {
        SEEK_SET => 0,
        SEEK_CUR => file.hold_offset(task)?.value,
        SEEK_END => file.inode.size(),
        _ => return Err(Errno::EINVAL),
    };
    let start = i128::from(start) + i128::from(origin);
    let other = if len == 0 { FOREVER.into() } else { start + i128::from(len) };
    let bound = |at: i128| match u64::try_from(at) {
        Ok(at) if at <= FOREVER && start < FOREVER.into() => Ok(at),
        _ => Err(if at < 0 { Errno::EINVAL } else { Errno::EOVERFLOW }),
    };
    let bytes = bound(start.min(other))?..bound(start.max(other))?;
    let (owner, pid) = match command {
        ..F_OFD_GETLK => (address_of(&*task.files), task.process.pid as i32),
        _ if task.read::<i32>(pid_at)? != 0 => return Err(Errno::EINVAL),
        _ => (address_of(&*file), -1),
    };
    let (locks, claim) = (&file.inode.locks, Claim { by_flock: false, owner, pid, bytes, kind });

    match (command, kind) {
        (F_GETLK | F_OFD_GETLK, F_RDLCK | F_WRLCK) => {
            let found = claim.obstacle(&locks.claims.lock()).cloned();
            let Some(Claim { kind, bytes, pid, .. }) = found else {
                return task.write(at, &(F_UNLCK as u16)).and(Ok(0));
            };
            let len = if bytes.end == FOREVER { 0 } else { bytes.end - bytes.start };
            let narrow = |value| Offset::try_from(value).or(Err(Errno::EOVERFLOW));
            task.write(range_at, &[narrow(bytes.start)?, narrow(len)?])?;
            task.write(at, &[kind as u16, SEEK_SET as u16])?;
            task.write(pid_at, &pid).and(Ok(0))
        }
        (F_GETLK | F_OFD_GETLK, _) => Err(Errno::EINVAL),
        (_, F_RDLCK) if !file.readable() => Err(Errno::EBADF),
        (_, F_WRLCK) if !file.writable() => Err(Errno::EBADF),
        (_, F_RDLCK | F_WRLCK | F_UNLCK) => {
            locks.stake(&claim, matches!(command, F_SETLKW | F_OFD_SETLKW))?;
            // If another thread has closed the descriptor meanwhile, nothing would release the lock.
            let is_open = task.files.get(fd).is_ok_and(|now| Arc::ptr_eq(&now, &file));
            if command < F_OFD_GETLK && !is_open {
                locks.release(&*task.files);
                return Err(Errno::EBADF);
            }
            Ok(0)
        }
        _ => Err(Errno::EINVAL),
    }
}
