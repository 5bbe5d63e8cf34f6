//! Users and groups. Root may do anything.
//!
//! As on Linux they belong to each thread, and it is the C library that repeats a change in all of
//! them. Other processes see the first thread's.

use alloc::sync::Arc;
use alloc::vec::Vec;

use pagoda_core::headroom;
use pagoda_hal::VirtAddr;
use zerocopy::IntoBytes;

use super::Process;
use crate::Task;
use crate::errno::{Errno, Result};

const MAX_GROUPS: usize = 256;
/// In a call, leaves an ID as it is.
const UNCHANGED: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

/// The default is root's.
#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// It has given up root's powers, until its next `execve`.
    pub renounced: bool,
    other_groups: Option<Arc<Vec<u32>>>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    User,
    Group,
}

impl Credentials {
    pub fn is_root(&self) -> bool {
        self.user.effective == 0 && !self.renounced
    }

    pub fn is_in(&self, group: u32) -> bool {
        self.group.effective == group || self.other_groups().contains(&group)
    }

    /// Whether it may signal `target`, or change its CPUs.
    pub fn commands(&self, target: &Process) -> Result<()> {
        let allowed = self.is_root() || {
            let Ids { real, saved, .. } = target.credentials.lock().user;
            [self.user.real, self.user.effective].iter().any(|id| [real, saved].contains(id))
        };
        if allowed { Ok(()) } else { Err(Errno::EPERM) }
    }

    /// Whether it may read or change the limits of `target`, and see its addresses: it is root, or
    /// `target` has no ID but this one's real ones.
    pub fn owns(&self, target: &Process) -> bool {
        let Self { user, group, .. } = *target.credentials.lock();
        let only = |ids: Ids, id| [ids.real, ids.effective, ids.saved] == [id; 3];
        self.is_root() || only(user, self.user.real) && only(group, self.group.real)
    }

    /// What `access` asks about.
    pub fn real(mut self) -> Self {
        (self.user.effective, self.group.effective) = (self.user.real, self.group.real);
        self
    }

    // Gap in execve: a program's set-user-ID and set-group-ID bits are ignored.
    pub fn start_program(&mut self) {
        self.renounced = false;
        (self.user.saved, self.group.saved) = (self.user.effective, self.group.effective);
    }

    pub fn other_groups(&self) -> &[u32] {
        self.other_groups.as_deref().map_or(&[], Vec::as_slice)
    }

    fn ids(&mut self, kind: Kind) -> &mut Ids {
        match kind {
            Kind::User => &mut self.user,
            Kind::Group => &mut self.group,
        }
    }
}

impl Task {
    #[inline]
    pub fn credentials(&self) -> Credentials {
        self.credentials.clone()
    }

    pub fn ids(&mut self, kind: Kind) -> Ids {
        *self.credentials.ids(kind)
    }

    /// Lets other processes see a change of credentials, if this is the first thread.
    pub fn show_credentials(&self) {
        if self.tid == self.process.pid {
            *self.process.credentials.lock() = self.credentials();
        }
    }
}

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
    task.show_credentials();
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
    task.show_credentials();
    Ok(0)
}
