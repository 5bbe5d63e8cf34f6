//! `madvise` and `msync`.

use linux_raw_sys::general::*;
use pagoda_core::reclaim;
use pagoda_hal::{PAGE_SIZE, Rights, VirtAddr, VirtRange};
use pagoda_vm::mechanisms::HugeAdvice;
use pagoda_vm::{Backing, OnFork};

use super::pages;
use crate::caller::Killable;
use crate::errno::{Errno, Result};
use crate::memory::mappings;
use crate::mutex::Mutex;
use crate::task::Task;
use crate::task::fault::populate;
use crate::unsupported::unknown;

enum Advice {
    /// Describes the program's plans, and so asks for nothing.
    Hint,
    Age,
    PageOut,
    Discard,
    Free,
    Remove,
    Populate(Rights),
    Huge(HugeAdvice),
    /// As for `Space::set_on_fork`.
    OnFork(Option<OnFork>, OnFork),
}

pub fn madvise(task: &mut Task, address: VirtAddr, len: usize, advice: u32) -> Result<usize> {
    let spares_locked =
        matches!(advice, MADV_COLD | MADV_PAGEOUT | MADV_DONTNEED | MADV_FREE | MADV_REMOVE);
    let advice = match advice {
        MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED => Advice::Hint,
        MADV_COLD => Advice::Age,
        MADV_PAGEOUT => Advice::PageOut,
        MADV_HUGEPAGE => Advice::Huge(HugeAdvice::Wanted),
        MADV_NOHUGEPAGE => Advice::Huge(HugeAdvice::Unwanted),
        // There are no core dumps.
        MADV_DONTDUMP | MADV_DODUMP => Advice::Hint,
        MADV_DONTNEED | MADV_DONTNEED_LOCKED => Advice::Discard,
        MADV_FREE => Advice::Free,
        MADV_REMOVE => Advice::Remove,
        MADV_POPULATE_READ => Advice::Populate(Rights::READ),
        MADV_POPULATE_WRITE => Advice::Populate(Rights::WRITE),
        MADV_DONTFORK => Advice::OnFork(None, OnFork::Omit),
        MADV_DOFORK => Advice::OnFork(Some(OnFork::Omit), OnFork::Inherit),
        MADV_WIPEONFORK => Advice::OnFork(Some(OnFork::Inherit), OnFork::Wipe),
        MADV_KEEPONFORK => Advice::OnFork(Some(OnFork::Wipe), OnFork::Inherit),
        // Gap in madvise: no guards, poisoning, merging or `MADV_COLLAPSE`.
        _ => return Err(unknown(task, "madvise:advice", advice, Errno::EINVAL)),
    };
    len.checked_next_multiple_of(PAGE_SIZE)
        .and_then(|len| address.0.checked_add(len))
        .ok_or(Errno::EINVAL)?;
    let range = pages(address, len, Errno::ENOMEM)?;
    match advice {
        _ if range.is_empty() => {}
        _ if spares_locked && is_any_locked(task, range) => return Err(Errno::EINVAL),
        Advice::Age => task.space.age(range)?,
        Advice::PageOut => page_out(task, range)?,
        Advice::Hint => check_mapped(task, range)?,
        Advice::Free if !is_all_anonymous(task, range) => return Err(Errno::EINVAL),
        // `MADV_FREE` lets pages become zero at any time before they are next written, so doing it
        // at once is correct.
        Advice::Discard | Advice::Free => task.space.discard(range)?,
        Advice::Remove => remove(task, range)?,
        Advice::Populate(access) => populate(task, range, access)?,
        Advice::Huge(advice) => task.space.advise_huge_pages(range, advice)?,
        Advice::OnFork(from, to) => task.space.set_on_fork(range, from, to)?,
    }
    Ok(0)
}

/// Swaps out `range`, a leaf table at a time. Without swap its pages are only marked as cold.
fn page_out(task: &mut Task, range: VirtRange) -> Result<()> {
    static CALLERS: Mutex = Mutex::new();
    let mut rest = range;
    while !rest.is_empty() {
        let _only_caller = CALLERS.lock(task)?;
        rest.start = reclaim::page_out(&task.space, rest);
        task.preempt_killable()?;
    }
    Ok(task.space.age(range)?)
}

/// Punches a hole in the files or the shared memory behind `range`.
fn remove(task: &Task, range: VirtRange) -> Result<()> {
    for (part, mapping) in mappings(&task.space, range) {
        let (object, page) = mapping.object_page(part.start).ok_or(Errno::EINVAL)?;
        if !mapping.is_shared() || !mapping.max_rights.contains(Rights::WRITE) {
            return Err(Errno::EACCES);
        }
        // `mremap` can grow a mapping past the end of the longest file.
        let offset = |page: u64| page.saturating_mul(PAGE_SIZE as u64).min(i64::MAX as u64);
        object.punch_hole(offset(page)..offset(page + part.page_count() as u64))?;
        task.preempt_killable()?;
    }
    check_mapped(task, range)
}

fn is_all_anonymous(task: &Task, range: VirtRange) -> bool {
    mappings(&task.space, range).all(|(_, mapping)| matches!(mapping.backing, Backing::Anonymous))
}

fn is_any_locked(task: &Task, range: VirtRange) -> bool {
    mappings(&task.space, range).any(|(_, mapping)| mapping.locked)
}

fn check_mapped(task: &Task, range: VirtRange) -> Result<()> {
    if task.space.covers(range) { Ok(()) } else { Err(Errno::ENOMEM) }
}

/// Serves `msync`. A mapping shows a file's own pages, so there is never anything to write back.
pub fn msync(task: &Task, address: VirtAddr, len: usize, flags: u32) -> Result<usize> {
    if flags & !(MS_ASYNC | MS_SYNC | MS_INVALIDATE) != 0
        || flags & (MS_ASYNC | MS_SYNC) == MS_ASYNC | MS_SYNC
    {
        return Err(Errno::EINVAL);
    }
    let range = pages(address, len, Errno::ENOMEM)?;
    if flags & MS_INVALIDATE != 0 && is_any_locked(task, range) {
        return Err(Errno::EBUSY);
    }
    check_mapped(task, range)?;
    if !range.is_empty() {
        task.space.sync_files(range)?;
    }
    Ok(0)
}
