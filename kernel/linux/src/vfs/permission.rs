//! What a file's owner and mode allow a user to do.

use linux_raw_sys::general::{S_ISGID, S_ISUID, S_ISVTX, S_IXGRP, W_OK, X_OK};

use super::inode::{Content, Inode, Metadata};
use crate::caller::Caller;
use crate::credentials::Credentials;
use crate::errno::{Errno, Result};

impl Metadata {
    /// Clears the bits that would run a program with its owner's or its group's rights.
    pub fn drop_privileges(&mut self) {
        let group_bit = if self.permissions & S_IXGRP != 0 { S_ISGID } else { 0 };
        self.permissions &= !(S_ISUID | group_bit);
    }
}

impl Inode {
    /// Gives a new file in `directory` to its maker. A set-group-ID directory passes on its group,
    /// and to a subdirectory that bit too.
    pub fn init_owner(&self, who: &Credentials, directory: &Self) {
        self.set_owner(who);
        let Metadata { permissions, group, .. } = *directory.metadata.lock();
        if permissions & S_ISGID != 0 {
            let mut metadata = self.metadata.lock();
            metadata.group = group;
            if self.is_directory() {
                metadata.permissions |= S_ISGID;
            } else if metadata.permissions & S_IXGRP != 0 && !who.is_root() && !who.is_in(group) {
                metadata.permissions &= !S_ISGID;
            }
        }
    }

    /// Records that `task` has changed the file's data. That clears its set-ID bits, unless `task`
    /// is root.
    pub fn mark_written(&self, task: &dyn Caller) {
        self.mark_modified();
        let is_privileged = self.metadata.lock().permissions & (S_ISUID | S_ISGID) != 0;
        if is_privileged && !task.credentials().is_root() {
            self.metadata.lock().drop_privileges();
        }
    }

    /// Gives the file to the effective user and group of `who`.
    pub fn set_owner(&self, who: &Credentials) {
        let mut metadata = self.metadata.lock();
        (metadata.user, metadata.group) = (who.user.effective, who.group.effective);
    }

    /// `EACCES` unless `who` has all the access in `wanted`, which is made of `R_OK`, `W_OK` and
    /// `X_OK`.
    #[inline]
    pub fn check_permission(&self, who: &Credentials, wanted: u32) -> Result<()> {
        let granted = match &self.content {
            Content::Directory(_) if who.is_root() => return Ok(()),
            Content::Proc(file) if wanted & W_OK != 0 && !file.is_writable() => 0,
            _ => {
                let metadata = self.metadata.lock();
                match metadata.permissions {
                    mode if who.is_root() && mode & 0o111 == 0 => !X_OK,
                    _ if who.is_root() => wanted,
                    mode if who.user.effective == metadata.user => mode >> 6,
                    mode if who.is_in(metadata.group) => mode >> 3,
                    mode => mode,
                }
            }
        };
        if wanted & !granted == 0 { Ok(()) } else { Err(Errno::EACCES) }
    }

    /// True if `who` may change the file's attributes.
    pub fn is_owner_or_root(&self, who: &Credentials) -> bool {
        who.is_root() || who.user.effective == self.metadata.lock().user
    }

    /// Whether `who` may take a name in this directory away from `file`.
    pub fn check_removal(&self, who: &Credentials, file: &Self) -> Result<()> {
        self.check_permission(who, W_OK | X_OK)?;
        let is_sticky = self.metadata.lock().permissions & S_ISVTX != 0;
        if is_sticky && !self.is_owner_or_root(who) && !file.is_owner_or_root(who) {
            Err(Errno::EPERM)
        } else {
            Ok(())
        }
    }
}
