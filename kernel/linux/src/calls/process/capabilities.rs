//! `capget` and `capset`. Root has every capability until it gives them all up.

use linux_raw_sys::general::{_LINUX_CAPABILITY_VERSION_3, CAP_LAST_CAP};
use pagoda_hal::VirtAddr;

use crate::credentials::Credentials;
use crate::errno::{Errno, Result};
use crate::process;
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::user::UserAccess;

/// The effective, permitted and inheritable sets: their low halves, then their high ones.
type Sets = [[u32; 3]; 2];

fn sets(who: &Credentials) -> Sets {
    let has_root = [who.user.real, who.user.effective, who.user.saved].contains(&0);
    let held = [who.is_root(), has_root && !who.dropped_capabilities, false];
    [u32::MAX, u32::MAX >> (63 - CAP_LAST_CAP)].map(|all| held.map(|held| all * u32::from(held)))
}

/// Reads the thread ID from a capability header. If the header's version is wrong, it stores the
/// right one, which is how programs learn it.
fn read_header(task: &mut Task, header: VirtAddr) -> Result<u32> {
    match task.read::<[u32; 2]>(header)? {
        [_LINUX_CAPABILITY_VERSION_3, pid] => Ok(pid),
        _ => task.write(header, &_LINUX_CAPABILITY_VERSION_3).and(Err(Errno::EINVAL)),
    }
}

pub fn capget(task: &mut Task, header: VirtAddr, to: VirtAddr) -> Result<usize> {
    let sets = match read_header(task, header) {
        Ok(_) | Err(Errno::EINVAL) if to.0 == 0 => return Ok(0),
        Ok(tid) if tid == 0 || tid == task.tid => sets(&task.credentials),
        Ok(tid) if (tid as i32) < 0 => return Err(Errno::EINVAL),
        tid => sets(&process::find(tid?).ok_or(Errno::ESRCH)?.credentials.lock()),
    };
    task.write(to, &sets).and(Ok(0))
}

pub fn capset(task: &mut Task, header: VirtAddr, from: VirtAddr) -> Result<usize> {
    if ![0, task.tid].contains(&read_header(task, header)?) {
        return Err(Errno::EPERM);
    }
    let wanted: Sets = task.read(from)?;
    task.credentials.dropped_capabilities |= wanted == Sets::default();
    task.publish_credentials();
    // Gap in capset: capabilities can only be given up all at once.
    let granted = wanted == sets(&task.credentials);
    if granted { Ok(0) } else { Err(unsupported(task, "capset:some", Errno::EPERM)) }
}
