//! Giving a name to a file, and deciding whether it may lose one.

use alloc::sync::Arc;

use linux_raw_sys::general::W_OK;

use super::directory::TREE;
use super::inode::{FileSystem, Inode};
use super::path::Location;
use super::ram_file::{RamFile, ensure_room};
use crate::errno::{Errno, Result};
use crate::fallible::concat;

impl Location {
    /// Gives the name, which must be free, to the new file that `make` returns.
    pub fn create(&self, make: impl FnOnce() -> Result<Arc<Inode>>) -> Result<Arc<Inode>> {
        self.give_name(|| make().inspect(|inode| inode.init_owner(&self.who, &self.directory)))
    }

    /// Gives the name, which must be free, to a new and empty regular file.
    pub fn create_file(&self, mode: u32) -> Result<Arc<Inode>> {
        self.create(|| {
            let directory = self.directory.path().unwrap_or_default();
            let directory = directory.strip_suffix(b"/").unwrap_or(&directory);
            RamFile::create(&concat(&[directory, b"/", self.name()])?, mode)
        })
    }

    /// Gives the name, which must be free, to the file that `make` returns, whose owner stays.
    pub fn give_name(&self, make: impl FnOnce() -> Result<Arc<Inode>>) -> Result<Arc<Inode>> {
        if self.inode.is_some() {
            return Err(Errno::EEXIST);
        }
        self.directory.check_permission(&self.who, W_OK)?;
        ensure_room()?;
        pagoda_core::headroom()?;
        let inode = make()?;
        let _tree = TREE.lock();
        if self.lookup()?.is_some() {
            return Err(Errno::EEXIST);
        }
        let misnamed = self.ends_in_slash() && !inode.is_directory();
        if misnamed || self.directory.is_removed() || self.directory.file_system != FileSystem::Ram
        {
            return Err(Errno::ENOENT);
        }
        self.directory.attach(self.name(), &inode)?;
        Ok(inode)
    }

    /// Whether the name is `/`, `.` or `..`, which no directory really holds.
    pub fn is_implied(&self) -> bool {
        matches!(self.name(), b"" | b"." | b"..")
    }

    /// Whether `inode`, which has the name, may lose it.
    pub fn check_removable(&self, inode: &Inode) -> Result<()> {
        if self.directory.file_system != FileSystem::Ram {
            Err(Errno::EPERM)
        } else if self.ends_in_slash() && !inode.is_directory() {
            Err(Errno::ENOTDIR)
        } else if inode.file_system != FileSystem::Ram {
            Err(Errno::EBUSY)
        } else {
            self.directory.check_removal(&self.who, inode)
        }
    }
}
