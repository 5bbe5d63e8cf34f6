//! The commands of `fcntl` and `ioctl` that choose who gets `SIGIO` for a file, and whether.

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;

use crate::caller::Caller;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::process::Process;
use crate::process::table::{ProcessTable, TABLE};
use crate::signal::{SigInfo, Signal};
use crate::task::Task;
use crate::time::uptime;
use crate::unsupported::unsupported;
use crate::user::UserAccess;
use crate::vfs::async_io::Owner;
use crate::vfs::open_file::OpenFile;

/// Sets or clears `O_ASYNC`. `ENOTTY` if that is a change, and Linux too sends no signals for such a
/// file.
pub fn set_async(task: &Task, file: &OpenFile, on: bool) -> Result<()> {
    if on == (file.flags() & FASYNC != 0) {
        Ok(())
    } else if file.stream().is_some() && file.inode.file_type() == S_IFCHR {
        // Gap in fcntl, ioctl: a terminal cannot have `O_ASYNC`.
        Err(unsupported(task, "terminal:O_ASYNC", Errno::EINVAL))
    } else {
        file.set_async(on)
    }
}

/// True if the owner's ID is that of a process or a thread which started after the owner was chosen.
fn is_reused(table: &ProcessTable, owner: &Owner) -> bool {
    let started = table.find(owner.id).and_then(|process| match process.pid == owner.id {
        true => Some(process.started),
        false => process.thread_group.lock().members.get(&owner.id).map(|it| it.started),
    });
    started.is_some_and(|started| started > owner.since)
}

fn send_sigio(owner: &Owner) {
    let (mut table, mut last) = (TABLE.lock(), 0);
    if is_reused(&table, owner) {
        return;
    }
    let send = |table: &mut ProcessTable, process: &Process| {
        let thread = (owner.kind == F_OWNER_TID).then_some(owner.id);
        if owner.sender.may_signal(process).is_ok() {
            // There is nobody to tell if the thread has gone.
            let _ = table.send(process, SigInfo::from_kernel(Signal::IO), thread);
        }
    };
    if owner.kind == F_OWNER_PGRP {
        while let Some(process) = table.next_member(owner.id, &mut last) {
            send(&mut table, &process);
        }
    } else if let Some(process) = table.find(owner.id).cloned() {
        send(&mut table, &process);
    }
}

fn exists(kind: u32, id: Pid) -> bool {
    let table = TABLE.lock();
    if kind == F_OWNER_PGRP { table.session_of(id).is_some() } else { table.find(id).is_some() }
}

/// Gives the file an owner. An `id` of 0 stands for nobody.
fn set_owner(task: &Task, file: &OpenFile, [kind, id]: [u32; 2]) -> Result<usize> {
    if kind > F_OWNER_PGRP {
        return Err(Errno::EINVAL);
    } else if id != 0 && !exists(kind, id) && !exists(F_OWNER_PID, id) {
        return Err(Errno::ESRCH);
    }
    let owner = Owner { kind, id, since: uptime(), sender: task.credentials(), signal: send_sigio };
    *file.ownership()?.owner.lock() = Some(owner);
    Ok(0)
}

/// The kind of the file's owner and its ID, which is 0 if it has gone.
fn owner(file: &OpenFile) -> Result<[u32; 2]> {
    let owner = file.ownership()?.owner.lock().as_ref().map(|owner| (owner.kind, owner.id));
    let (kind, id) = owner.unwrap_or_default();
    Ok([kind, if exists(kind, id) { id } else { 0 }])
}

/// Serves `F_SETOWN` and `F_GETOWN`, to which a negative ID is a process group's, and their `_EX`
/// forms, which take the address of a kind and an ID.
pub fn fcntl(task: &mut Task, file: &OpenFile, command: u32, argument: usize) -> Result<usize> {
    match (command, argument as i32) {
        (F_SETOWN, i32::MIN) => Err(Errno::EINVAL),
        (F_SETOWN, id @ ..0) => set_owner(task, file, [F_OWNER_PGRP, id.unsigned_abs()]),
        (F_SETOWN, id) => set_owner(task, file, [F_OWNER_PID, id.unsigned_abs()]),
        (F_GETOWN, _) => Ok(match owner(file)? {
            [F_OWNER_PGRP, id] => (id as usize).wrapping_neg(),
            [_, id] => id as usize,
        }),
        (F_SETOWN_EX, _) => task.read(VirtAddr(argument)).and_then(|it| set_owner(task, file, it)),
        _ => task.write(VirtAddr(argument), &owner(file)?).and(Ok(0)),
    }
}
