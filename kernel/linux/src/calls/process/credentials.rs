//! The calls that read and change a thread's user and group IDs.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_core::headroom;
use pagoda_hal::VirtAddr;
use zerocopy::IntoBytes;

use crate::caller::Caller;
use crate::credentials::{Ids, Kind, MAX_GROUPS};
use crate::errno::{Errno, Result};
use crate::process::table::TABLE;
use crate::task::Task;
use crate::user::UserAccess;

/// The value with which a call asks to leave an ID as it is.
const UNCHANGED: u32 = u32::MAX;

/// Changes the caller's user IDs or group IDs.
///
/// `change` gets the old IDs and whether the caller is root. It gives the real, effective and
/// saved ones that are wanted, or `None` to refuse. Only root can take an ID that it does not have.
fn set(
    task: &mut Task,
    kind: Kind,
    change: impl Fn(Ids, bool) -> Option<[u32; 3]>,
) -> Result<usize> {
    let (is_root, ids) = (task.credentials.is_root(), task.credentials.ids(kind));
    let old = [ids.real, ids.effective, ids.saved];
    let allowed = |id: &u32| is_root || *id == UNCHANGED || old.contains(id);
    let new = change(*ids, is_root).filter(|new| new.iter().all(allowed)).ok_or(Errno::EPERM)?;
    let [real, effective, saved] =
        [0, 1, 2].map(|at| if new[at] == UNCHANGED { old[at] } else { new[at] });
    *ids = Ids { real, effective, saved };
    if [real, effective, saved] != old {
        task.process.is_dumpable.store(false, Relaxed);
    }
    if effective != old[1] {
        TABLE.lock().entry(task.process.pid).parent_death_signal = None;
    }
    task.publish_credentials();
    Ok(0)
}

pub fn set_one(task: &mut Task, kind: Kind, id: u32) -> Result<usize> {
    if id == UNCHANGED {
        return Err(Errno::EINVAL);
    }
    set(task, kind, |old, is_root| match is_root {
        true => Some([id; 3]),
        false => [old.real, old.saved].contains(&id).then_some([UNCHANGED, id, UNCHANGED]),
    })
}

pub fn set_two(task: &mut Task, kind: Kind, real: u32, effective: u32) -> Result<usize> {
    set(task, kind, |old, is_root| {
        let keeps_saved = real == UNCHANGED && [UNCHANGED, old.real].contains(&effective);
        let new_effective = if effective == UNCHANGED { old.effective } else { effective };
        let saved = if keeps_saved { UNCHANGED } else { new_effective };
        let allowed = is_root || [UNCHANGED, old.real, old.effective].contains(&real);
        allowed.then_some([real, effective, saved])
    })
}

pub fn set_three(task: &mut Task, kind: Kind, ids: [usize; 3]) -> Result<usize> {
    set(task, kind, |_, _| Some(ids.map(|id| id as u32)))
}

pub fn get_three(task: &mut Task, kind: Kind, places: [usize; 3]) -> Result<usize> {
    let Ids { real, effective, saved } = task.ids(kind);
    let mut pairs = places.into_iter().zip([real, effective, saved]);
    pairs.try_for_each(|(place, id)| task.write(VirtAddr(place), &id)).and(Ok(0))
}

pub fn getgroups(task: &mut Task, room: i32, to: VirtAddr) -> Result<usize> {
    let credentials = task.credentials();
    let groups = credentials.other_groups();
    match usize::try_from(room) {
        Ok(0) => {}
        Ok(room) if room >= groups.len() => task.write_bytes(to, groups.as_bytes())?,
        _ => return Err(Errno::EINVAL),
    }
    Ok(groups.len())
}

// Gap in setgroups: at most 256 groups.
pub fn setgroups(task: &mut Task, count: u32, from: VirtAddr) -> Result<usize> {
    if !task.credentials().is_root() {
        return Err(Errno::EPERM);
    }
    let mut groups = [0_u32; MAX_GROUPS];
    let groups = groups.get_mut(..count as usize).ok_or(Errno::EINVAL)?;
    task.read_bytes(from, groups.as_mut_bytes())?;
    headroom()?;
    groups.sort_unstable();
    task.credentials.other_groups = Some(Arc::new(groups.to_vec()));
    task.publish_credentials();
    Ok(0)
}
