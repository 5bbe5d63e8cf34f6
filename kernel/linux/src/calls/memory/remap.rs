//! `mremap`, which grows, shrinks or moves a mapping.

use linux_raw_sys::general::{MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use pagoda_hal::{PAGE_SIZE, VirtAddr, VirtRange};
use pagoda_vm::{Error, Mapping, Placement, Relocation};

use super::map::{could_fit, must_fit, placement_error};
use super::pages;
use super::residence::{check_room_to_lock, lock_new};
use crate::errno::{Errno, Result};
use crate::memory::mapping_at;
use crate::task::Task;

/// The flags that give a meaning to the new address. Each needs `MREMAP_MAYMOVE`.
const PLACING: u32 = MREMAP_FIXED | MREMAP_DONTUNMAP;

pub fn mremap(
    task: &mut Task,
    address: VirtAddr,
    old_len: usize,
    new_len: usize,
    flags: u32,
    to: VirtAddr,
) -> Result<usize> {
    if flags != 0 && flags & !PLACING != MREMAP_MAYMOVE {
        return Err(Errno::EINVAL);
    }
    let new_len = new_len.checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::EINVAL)?;
    let (placement, relocation) = match flags & PLACING {
        0 if flags == 0 => (None, Relocation::Never),
        0 => (Some(Placement::Anywhere), Relocation::IfNeeded),
        MREMAP_DONTUNMAP => (Some(Placement::Hint(to)), Relocation::IfNeeded),
        _ => (Some(Placement::Replace(to)), Relocation::To(to)),
    };
    if flags & PLACING != 0 {
        pages(to, new_len, Errno::EINVAL)?;
    }
    let old = pages(address, old_len, Errno::EFAULT)?;
    let keeps_old = flags & MREMAP_DONTUNMAP != 0;
    if new_len == 0 || keeps_old && old.len() != new_len {
        return Err(Errno::EINVAL);
    }
    let is_locked = mapping_at(&task.space, address).is_some_and(|mapping| mapping.locked);
    if is_locked && new_len > old.len() {
        check_room_to_lock(task, new_len - old.len())?;
    }
    let moved = match placement {
        _ if old.is_empty() => duplicate(task, address, new_len, placement),
        Some(placement) if keeps_old => task.space.transplant(old, placement).map_err(refusal),
        _ => check_growth(task, address, new_len.saturating_sub(old.len()))
            .and_then(|()| task.space.remap(old, new_len, relocation).map_err(refusal)),
    };
    let new = VirtRange::new(moved?, new_len);
    if is_locked {
        if keeps_old {
            // The `mlock` moves with the pages. They have moved already, so it is too late to fail
            // the call.
            let _ = task.space.set_locked(old, false);
        }
        lock_new(task, new, true);
    }
    Ok(new.start.0)
}

/// Refuses to grow the mapping at `address` by more than could ever fit, if `mmap` would have.
fn check_growth(task: &Task, address: VirtAddr, bytes: usize) -> Result<()> {
    could_fit(bytes).or_else(|refusal| match mapping_at(&task.space, address) {
        Some(mapping) if must_fit(&mapping, mapping.rights) => Err(refusal),
        _ => Ok(()),
    })
}

/// Makes a second mapping of the same shared pages, which is what an old length of 0 asks for.
fn duplicate(
    task: &Task,
    address: VirtAddr,
    len: usize,
    placement: Option<Placement>,
) -> Result<VirtAddr> {
    let old = mapping_at(&task.space, address).ok_or(Errno::EFAULT)?;
    let (object, page) =
        old.object_page(address).filter(|_| old.is_shared()).ok_or(Errno::EINVAL)?;
    let placement = placement.ok_or(Errno::ENOMEM)?;
    if matches!(placement, Placement::Replace(to) if VirtRange::new(to, len).contains(address)) {
        return Err(Errno::EINVAL);
    }
    let new = Mapping::shared(object.clone(), page, old.rights);
    let write_access = old.write_access.clone();
    let new = Mapping { max_rights: old.max_rights, on_fork: old.on_fork, write_access, ..new };
    task.space.map(placement, len, new).map_err(refusal)
}

fn refusal(error: Error) -> Errno {
    if error == Error::Unmapped { Errno::EFAULT } else { placement_error(error) }
}
