//! `shmget`, `shmat`, `shmdt` and `shmctl`.

use linux_raw_sys::general::{R_OK, W_OK, X_OK};
use pagoda_core::time::{SECOND, unix_now};
use pagoda_core::{Kernel, sched};
use pagoda_hal::{PAGE_SIZE, Rights, VirtAddr, VirtRange};
use pagoda_vm::{Error, Mapping, Placement};
use zerocopy::{Immutable, IntoBytes};

use super::{IPC_RMID, IPC_SET, IPC_STAT, Permissions, configure, current_command};
use crate::arch::SHMLBA;
use crate::calls::memory::{could_fit, lock_new};
use crate::errno::{Errno, Result};
use crate::flags::bits_if;
use crate::memory::mappings;
use crate::sysv::registry::Entry;
use crate::sysv::segments::{self, LastUse, SEGMENTS, Segment};
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::user::{USER_END, UserAccess};

/// The flags of `shmget`.
const SHM_HUGETLB: u32 = 0o4000;
const SHM_NORESERVE: u32 = 0o10000;

/// The flags of `shmat`.
const SHM_RDONLY: u32 = 0o10000;
const SHM_RND: u32 = 0o20000;
const SHM_REMAP: u32 = 0o40000;
const SHM_EXEC: u32 = 0o100000;

/// The bit of a segment's mode that says that it has been removed.
const SHM_DEST: u32 = 0o1000;

pub fn shmget(task: &Task, key: u32, size: usize, flags: u32) -> Result<usize> {
    if flags & SHM_HUGETLB != 0 {
        // Gap in shmget: no `SHM_HUGETLB`.
        return Err(unsupported(task, "shmget:SHM_HUGETLB", Errno::EINVAL));
    }
    segments::make_room();
    let create = || {
        if !(1..=isize::MAX as usize).contains(&size) {
            return Err(Errno::EINVAL);
        } else if flags & SHM_NORESERVE == 0 {
            could_fit(size)?;
        }
        Segment::new(key, size, task.process.pid)
    };
    let id = SEGMENTS.find_or_create(&task.credentials, [key, flags], |it| it.size >= size, create);
    Ok(id? as usize)
}

fn placement(address: VirtAddr, flags: u32) -> Result<Placement> {
    let start = if flags & SHM_RND != 0 { address.align_down(SHMLBA) } else { address };
    match flags & SHM_REMAP {
        0 if address.0 == 0 => Ok(Placement::Anywhere),
        _ if start.0 == 0 || start.page_offset() != 0 => Err(Errno::EINVAL),
        0 => Ok(Placement::Exactly(start)),
        _ => Ok(Placement::Replace(start)),
    }
}

pub fn shmat(task: &mut Task, id: u32, address: VirtAddr, flags: u32) -> Result<usize> {
    let (placement, entry) = (placement(address, flags)?, segments::find(id)?);
    let (writes, runs) = (flags & SHM_RDONLY == 0, flags & SHM_EXEC != 0);
    entry
        .check_permission(&task.credentials, R_OK | bits_if(writes, W_OK) | bits_if(runs, X_OK))?;
    let (mut rights, mut max_rights) = (Rights::all(), Rights::all());
    max_rights.set(Rights::WRITE, writes);
    rights.set(Rights::EXECUTE, runs);

    let (object, access) = entry.body.attach().ok_or(Errno::EINVAL)?;
    let mapping = Mapping::shared(object, 0, rights & max_rights);
    let mapping = Mapping { max_rights, write_access: Some(access), ..mapping };
    let len = entry.body.size.next_multiple_of(PAGE_SIZE);
    let start = task.space.map(placement, len, mapping).map_err(|error| match error {
        Error::Occupied => Errno::EINVAL,
        Error::Denied => Errno::EPERM,
        error => error.into(),
    })?;
    lock_new(task, VirtRange::new(start, len), false);
    let mut last_use = entry.body.last_use.lock();
    (last_use.attached, last_use.process) = (unix_now(), task.process.pid);
    Ok(start.0)
}

/// Unmaps all that is left of the segment that was attached at `address`. `mprotect` and `munmap`
/// may have cut it into pieces, and taken the first away.
pub fn shmdt(task: &Task, address: VirtAddr) -> Result<usize> {
    if address.page_offset() != 0 || address >= USER_END {
        return Err(Errno::EINVAL);
    }
    let starts_there = |(_, mapping): &(VirtRange, Mapping<Kernel>)| {
        sched::preempt();
        mapping.object_page(address).is_some_and(|(_, page)| page == 0)
    };
    let pieces =
        |end| mappings(&task.space, VirtRange { start: address, end }).filter(starts_there);
    let entry = segments::first_behind(pieces(USER_END).map(|(_, it)| it)).ok_or(Errno::EINVAL)?;
    let len = entry.body.size.next_multiple_of(PAGE_SIZE).min(USER_END - address);
    for (piece, _) in pieces(address + len).filter(|(_, it)| entry.body.is_behind(it)) {
        task.space.unmap(piece)?;
    }
    let mut last_use = entry.body.last_use.lock();
    (last_use.detached, last_use.process) = (unix_now(), task.process.pid);
    Ok(0)
}

/// `struct shmid64_ds`. On ARMv7 each time is a low word and a high one, which comes to the same.
#[derive(Immutable, IntoBytes)]
#[repr(C, packed(4))]
struct Status {
    permissions: Permissions,
    size: usize,
    /// The seconds of the last attachment, detachment and change.
    times: [u64; 3],
    creator: u32,
    last_user: u32,
    attachments: usize,
    unused: [usize; 2],
}

fn status(task: &Task, entry: &Entry<Segment>) -> Result<Status> {
    entry.check_permission(&task.credentials, R_OK)?;
    let mut permissions = Permissions::of(entry);
    permissions.mode |= bits_if(entry.body.is_removed(), SHM_DEST);
    let LastUse { attached, detached, process } = *entry.body.last_use.lock();
    let changed = entry.header.lock().changed;
    Ok(Status {
        permissions,
        size: entry.body.size,
        times: [attached, detached, changed].map(|time| time / SECOND),
        creator: entry.body.creator,
        last_user: process,
        attachments: entry.body.count_attachments(task)?,
        unused: [0; 2],
    })
}

pub fn shmctl(task: &mut Task, id: u32, command: u32, record: VirtAddr) -> Result<usize> {
    // Gap in shmctl: only `IPC_STAT`, `IPC_SET` and `IPC_RMID`. The times of use and the last user
    // follow `shmat` and `shmdt`, but not `fork` or `exit`.
    let Some(command @ (IPC_RMID | IPC_SET | IPC_STAT)) = current_command(command) else {
        return Err(unsupported(task, "shmctl:command", Errno::EINVAL));
    };
    let entry = segments::find(id)?;
    match command {
        IPC_RMID => entry.check_owner(&task.credentials).map(|()| segments::remove(&entry))?,
        IPC_SET => configure(task, &entry, record)?,
        _ => {
            let status = status(task, &entry)?;
            task.write(record, &status)?;
        }
    }
    Ok(0)
}
