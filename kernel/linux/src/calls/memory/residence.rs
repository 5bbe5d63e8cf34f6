//! Which pages are in memory: `mlock` and its relatives keep them there, and `mincore` asks.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, MLOCK_ONFAULT};
use pagoda_core::sched;
use pagoda_hal::{PAGE_SIZE, Rights, VirtAddr, VirtRange};
use pagoda_vm::Backing;

use super::pages;
use crate::caller::Killable;
use crate::errno::{Errno, Result};
use crate::memory::{EVERYTHING, mappings};
use crate::task::Task;
use crate::task::fault::populate;
use crate::user::UserAccess;

/// How many pages `mincore` answers for at a time. The answers are on the kernel's stack.
const MINCORE_BATCH: usize = 2048;

/// Brings in every page that the mappings in `range` can reach, and private ones for writing.
fn bring_in(task: &mut Task, range: VirtRange) -> Result<()> {
    let (space, mut outcome) = (task.space.clone(), Ok(()));
    for (part, mapping) in mappings(&space, range) {
        let copies = mapping.rights.contains(Rights::WRITE) && !mapping.is_shared();
        outcome = outcome.and(match mapping.backing {
            Backing::Pager(_) => Ok(()),
            _ => populate(task, part, if copies { Rights::WRITE } else { Rights::READ }),
        });
    }
    outcome.or(Err(Errno::ENOMEM))
}

/// The pages that hold `len` bytes from `address`. Unlike most calls, `mlock` takes an unaligned
/// address.
fn pages_around(address: VirtAddr, len: usize) -> Result<VirtRange> {
    address.0.checked_add(len).ok_or(Errno::EINVAL)?;
    pages(address.align_down(PAGE_SIZE), len + address.page_offset(), Errno::ENOMEM)
}

/// The caller's limit on locked bytes, if it has one. `EPERM` if it may lock nothing.
fn limit(task: &Task) -> Result<Option<usize>> {
    let limit = task.locking_limit();
    if limit == Some(0) { Err(Errno::EPERM) } else { Ok(limit) }
}

/// `EAGAIN` unless `bytes` more may be locked. This lets a call fail before it maps anything. If
/// another thread takes the room meanwhile, the new mapping stays unlocked.
#[cold]
pub fn check_room_to_lock(task: &Task, bytes: usize) -> Result<()> {
    let locked = || task.space.locked_outside(VirtRange::default());
    let fits = limit(task)?.is_none_or(|limit| locked().saturating_add(bytes) <= limit);
    if fits { Ok(()) } else { Err(Errno::EAGAIN) }
}

/// [`check_room_to_lock`] for a new mapping, if [`lock_new`] is going to lock it.
#[inline]
pub fn check_new(task: &Task, bytes: usize, wanted: bool) -> Result<()> {
    let is_locked = wanted || task.process.memory_locking.load(Relaxed) & MCL_FUTURE != 0;
    if is_locked { check_room_to_lock(task, bytes) } else { Ok(()) }
}

pub fn mlock(task: &mut Task, address: VirtAddr, len: usize, flags: u32) -> Result<usize> {
    if flags & !MLOCK_ONFAULT != 0 {
        return Err(Errno::EINVAL);
    }
    let range = pages_around(address, len)?;
    task.space.lock_within(range, limit(task)?)?;
    if flags == 0 { bring_in(task, range).and(Ok(0)) } else { Ok(0) }
}

pub fn munlock(task: &Task, address: VirtAddr, len: usize) -> Result<usize> {
    task.space.set_locked(pages_around(address, len)?, false)?;
    Ok(0)
}

fn set_all_locked(task: &Task, locked: bool) -> Result<usize> {
    for (range, _) in mappings(&task.space, EVERYTHING) {
        // Other threads can map more meanwhile, so each mapping is held to the limit.
        let changed = match locked {
            true => task.space.lock_within(range, task.locking_limit()),
            false => task.space.set_locked(range, false),
        };
        match changed {
            // Another thread has just unmapped it.
            Ok(()) | Err(pagoda_vm::Error::Unmapped) => {}
            Err(error) => return Err(error.into()),
        }
        sched::preempt();
    }
    Ok(0)
}

pub fn mlockall(task: &mut Task, flags: u32) -> Result<usize> {
    if !matches!(flags & !MCL_ONFAULT, 1..=3) {
        return Err(Errno::EINVAL);
    }
    let is_too_large = |limit| task.space.mapped_pages() > limit / PAGE_SIZE;
    if limit(task)?.is_some_and(is_too_large) && flags & MCL_CURRENT != 0 {
        return Err(Errno::ENOMEM);
    }
    task.process.memory_locking.store(flags, Relaxed);
    if flags & MCL_CURRENT != 0 {
        set_all_locked(task, true)?;
        if flags & MCL_ONFAULT == 0 {
            // As on Linux, what cannot be reached is no error.
            let _ = bring_in(task, EVERYTHING);
        }
    }
    Ok(0)
}

pub fn munlockall(task: &Task) -> Result<usize> {
    task.process.memory_locking.store(0, Relaxed);
    set_all_locked(task, false)
}

/// Locks a new mapping in memory if that is `wanted`, or if `mlockall` asked for it. A failure
/// leaves the mapping in place.
#[inline]
pub fn lock_new(task: &mut Task, range: VirtRange, wanted: bool) {
    let flags = task.process.memory_locking.load(Relaxed);
    if wanted || flags & MCL_FUTURE != 0 {
        let lazily = !wanted && flags & MCL_ONFAULT != 0;
        let _ = mlock(task, range.start, range.len(), if lazily { MLOCK_ONFAULT } else { 0 });
    }
}

pub fn mincore(task: &mut Task, address: VirtAddr, len: usize, to: VirtAddr) -> Result<usize> {
    let pages = pages(address, len, Errno::ENOMEM)?.page_count();
    let (mut buffer, mut done) = ([0; MINCORE_BATCH], 0);
    while done < pages {
        let answers = &mut buffer[..MINCORE_BATCH.min(pages - done)];
        let count = task.space.residency(address + done * PAGE_SIZE, answers)?;
        task.write_bytes(to + done, &answers[..count])?;
        task.preempt_killable()?;
        done += count;
    }
    Ok(0)
}
