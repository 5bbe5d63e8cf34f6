//! Users and groups. Root may do anything.
//!
//! As on Linux they belong to each thread, and it is the C library that repeats a change in all of
//! them. Other processes see the first thread's.

use alloc::sync::Arc;
use alloc::vec::Vec;

/// The ID of a process or a thread. A process has its first thread's.
pub type Pid = u32;

/// The most supplementary groups that a thread can have.
pub const MAX_GROUPS: usize = 256;

/// The three user IDs of a thread, or its three group IDs.
#[derive(Clone, Copy, Default)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

/// A thread's user and group IDs. The default value is root's.
#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// True if the thread has given up root's powers with `capset`. Its next `execve` restores
    /// them.
    pub dropped_capabilities: bool,
    pub other_groups: Option<Arc<Vec<u32>>>,
}

/// Which IDs a call is about.
#[derive(Clone, Copy)]
pub enum Kind {
    User,
    Group,
}

impl Credentials {
    /// True if the thread has root's powers.
    pub fn is_root(&self) -> bool {
        self.user.effective == 0 && !self.dropped_capabilities
    }

    /// True if `group` is the effective group or a supplementary one.
    pub fn is_in(&self, group: u32) -> bool {
        self.group.effective == group || self.other_groups().contains(&group)
    }

    /// These credentials with the real IDs in place of the effective ones, which is what `access`
    /// checks.
    pub fn real(mut self) -> Self {
        (self.user.effective, self.group.effective) = (self.user.real, self.group.real);
        self
    }

    // Gap in execve: a program's set-user-ID and set-group-ID bits are ignored.
    pub fn start_program(&mut self) {
        self.dropped_capabilities = false;
        (self.user.saved, self.group.saved) = (self.user.effective, self.group.effective);
    }

    /// The supplementary groups, in ascending order.
    pub fn other_groups(&self) -> &[u32] {
        self.other_groups.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The user IDs or the group IDs, to change.
    pub fn ids(&mut self, kind: Kind) -> &mut Ids {
        match kind {
            Kind::User => &mut self.user,
            Kind::Group => &mut self.group,
        }
    }
}
