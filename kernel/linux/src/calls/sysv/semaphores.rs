//! `semget`, `semop`, `semtimedop` and `semctl`.

use linux_raw_sys::general::{R_OK, W_OK};
use pagoda_core::time::{SECOND, unix_now};
use pagoda_hal::VirtAddr;
use zerocopy::{Immutable, IntoBytes};

use super::{IPC_RMID, IPC_SET, IPC_STAT, Permissions, configure, current_command};
use crate::arch::SEMAPHORE_TIME_WORDS;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::sysv::registry::Entry;
use crate::sysv::semaphores::{MAX_SEMAPHORES, MAX_VALUE, Operation, SETS, SemaphoreSet};
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::user::UserAccess;

/// Linux's `SEMOPM`.
const MAX_OPERATIONS: u32 = 500;

const GETPID: u32 = 11;
const GETVAL: u32 = 12;
const GETALL: u32 = 13;
const GETNCNT: u32 = 14;
const GETZCNT: u32 = 15;
const SETVAL: u32 = 16;
const SETALL: u32 = 17;

pub fn semget(task: &Task, key: u32, len: u32, flags: u32) -> Result<usize> {
    let len = Some(len as usize).filter(|&len| len <= MAX_SEMAPHORES).ok_or(Errno::EINVAL)?;
    let create = || if len == 0 { Err(Errno::EINVAL) } else { SemaphoreSet::new(len) };
    Ok(SETS.find_or_create(&task.credentials, [key, flags], |it| it.len >= len, create)? as usize)
}

/// Serves `semtimedop`, and with a null `timeout`, `semop`.
pub fn semop(
    task: &mut Task,
    id: u32,
    from: VirtAddr,
    count: u32,
    timeout: VirtAddr,
) -> Result<usize> {
    let mut operations = match count {
        0 => return Err(Errno::EINVAL),
        1..=MAX_OPERATIONS => zeroed::<Operation>(count as usize)?,
        _ => return Err(Errno::E2BIG),
    };
    task.read_bytes(from, operations.as_mut_bytes())?;
    let deadline = task.read_nanoseconds::<1>(timeout)?.map(|it| task.deadline_after(it));
    let entry = SETS.find(id)?;
    if operations.iter().any(|it| usize::from(it.index) >= entry.body.len) {
        return Err(Errno::EFBIG);
    }
    let alters = operations.iter().any(|it| it.change != 0);
    entry.check_permission(&task.credentials, if alters { W_OK } else { R_OK })?;
    entry.body.operate(task, operations, deadline).and(Ok(0))
}

/// `struct semid64_ds`.
#[derive(Immutable, IntoBytes)]
#[repr(C, packed(4))]
struct Status {
    permissions: Permissions,
    /// The seconds of the last operation and of the last change, each with its padding.
    times: [[u64; SEMAPHORE_TIME_WORDS]; 2],
    len: usize,
    unused: [usize; 2],
}

fn status(entry: &Entry<SemaphoreSet>) -> Status {
    let changed = entry.header.lock().changed;
    let padded = |time: u64| core::array::from_fn(|word| if word == 0 { time / SECOND } else { 0 });
    let times = [entry.body.operated(), changed].map(padded);
    Status { permissions: Permissions::of(entry), times, len: entry.body.len, unused: [0; 2] }
}

fn set_values(
    task: &Task,
    entry: &Entry<SemaphoreSet>,
    first: usize,
    values: &[u16],
) -> Result<()> {
    if values.iter().any(|&value| value > MAX_VALUE) {
        return Err(Errno::ERANGE);
    }
    entry.body.set(first, values, task.process.pid);
    entry.header.lock().changed = unix_now();
    Ok(())
}

/// `argument` is a `union semun`: a value for `SETVAL`, and otherwise an address.
pub fn semctl(
    task: &mut Task,
    id: u32,
    index: u32,
    command: u32,
    argument: usize,
) -> Result<usize> {
    let Some(command @ (IPC_RMID..=IPC_STAT | GETPID..=SETALL)) = current_command(command) else {
        // Gap in semctl: no `IPC_INFO`, `SEM_INFO` or `SEM_STAT`.
        return Err(unsupported(task, "semctl:command", Errno::EINVAL));
    };
    let (entry, at) = (SETS.find(id)?, VirtAddr(argument));
    match command {
        IPC_RMID | IPC_SET => entry.check_owner(&task.credentials)?,
        SETVAL | SETALL => entry.check_permission(&task.credentials, W_OK)?,
        _ => entry.check_permission(&task.credentials, R_OK)?,
    }
    let set = &entry.body;
    let index = Some(index as usize).filter(|&index| index < set.len).ok_or(Errno::EINVAL);
    match command {
        GETPID => return index.map(|index| set.inspect(|all| all[index].last_user as usize)),
        GETVAL => return index.map(|index| set.inspect(|all| all[index].value.into())),
        GETNCNT | GETZCNT => return Ok(set.count_sleepers(index?, command == GETZCNT)),
        GETALL => {
            let mut values = zeroed::<u16>(set.len)?;
            set.inspect(|all| values.iter_mut().zip(all).for_each(|(to, it)| *to = it.value));
            task.write_bytes(at, values.as_bytes())?;
        }
        SETVAL => {
            let value = u16::try_from(argument as u32).or(Err(Errno::ERANGE))?;
            set_values(task, &entry, index?, &[value])?;
        }
        SETALL => {
            let mut values = zeroed::<u16>(set.len)?;
            task.read_bytes(at, values.as_mut_bytes())?;
            set_values(task, &entry, 0, &values)?;
        }
        IPC_STAT => task.write(at, &status(&entry))?,
        IPC_SET => configure(task, &entry, at)?,
        _ => {
            SETS.remove(&entry);
            set.mark_removed();
        }
    }
    Ok(0)
}
