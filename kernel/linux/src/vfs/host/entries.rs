//! The entries that a directory has from the host.
//!
//! An entry only ever moves one way, and each step is taken under the directory's lock:
//!
//! ```text
//! unknown ──the directory is listed──▶ unfetched ──its name is looked up──▶ claimed ──▶ stored, or gone
//! ```
//! No lock is held while the host is asked. Two threads may list a directory at once, and each name is
//! noted by the first. But only one thread makes an entry's inode, and others wait for it, because
//! two files must never have the same number. It gives its claim back if it fails.
//!
//! A program can change only a name that has been looked up, so nothing that it has removed ever comes
//! back, and no whiteouts are needed.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use linux_raw_sys::general::{NAME_MAX, S_IFDIR, S_IFLNK, S_IFREG};
use pagoda_core::{Kernel, WaitQueue, sched, time};
use pagoda_drivers::host;
use pagoda_vm::{Charge, ObjectId};

use super::{HostPath, errno};
use crate::errno::{Errno, Result};
use crate::vfs::directory::Entries;
use crate::vfs::inode::{Inode, Name};
use crate::vfs::ram_file::{QUOTA, number_for};

/// About what an unfetched entry takes of the heap, beside its name.
const UNFETCHED_BYTES: usize = 192;

/// Woken whenever a claim on an entry ends.
static FETCHED: WaitQueue = WaitQueue::new();

/// What a directory knows of its counterpart on the host.
pub struct HostEntries {
    path: Arc<HostPath>,
    /// True once every name that the host has is among the directory's entries.
    pub is_listed: bool,
    /// The entries that have no inode yet, by position.
    unfetched: BTreeMap<u64, Unfetched>,
}

struct Unfetched {
    name: Name,
    file_type: u32,
    /// Gives the inode's number, which a listing shows before there is an inode.
    id: ObjectId,
    /// True while some thread fetches it.
    is_claimed: bool,
    _charge: Charge,
}

/// `ENOSPC` if there is no room for another of the host's names.
fn ensure_room() -> Result<()> {
    if QUOTA.may_overdraw::<Kernel>() { Ok(()) } else { Err(Errno::ENOSPC) }
}

impl HostEntries {
    /// The position, name, inode number and type of the first unfetched entry from `position` on.
    pub fn listed_from(&self, position: u64) -> Option<(u64, &Name, u64, u32)> {
        let (&at, entry) = self.unfetched.range(position..).next()?;
        Some((at, &entry.name, number_for(entry.id), entry.file_type))
    }
}

impl Inode {
    /// Gives a directory, which no program has looked into, the entries of the host's at `path` as well.
    /// Its own hide those of the same names, but two directories are merged.
    pub(super) fn overlay(&self, path: HostPath) {
        let host =
            HostEntries { path: Arc::new(path), is_listed: false, unfetched: BTreeMap::new() };
        if let Ok(entries) = self.entries() {
            entries.lock().host.get_or_insert(Box::new(host));
        }
    }

    /// True for a directory that has entries from the host.
    pub fn is_host_directory(&self) -> bool {
        self.entries().is_ok_and(|entries| entries.lock().host.is_some())
    }

    /// Fetches the names of a directory of the host's, unless that has been done. It may sleep.
    pub fn list_host(&self) -> Result<()> {
        let Ok(entries) = self.entries() else { return Ok(()) };
        let path =
            entries.lock().host.as_ref().filter(|it| !it.is_listed).map(|it| it.path.clone());
        let Some(path) = path else { return Ok(()) };
        let mut added = Ok(());
        let listed = path.folder.list(&path.below, &mut |name, file_type| {
            added = self.add_unfetched(&path, name, file_type);
            added.or(Err(host::Error::Io))
        });
        match added.and(listed.map_err(errno)) {
            // A directory that has gone from the host is an empty one, which can be used or removed.
            Ok(()) | Err(Errno::ENOENT) => {}
            error => return error,
        }
        entries.lock().host.iter_mut().for_each(|host| host.is_listed = true);
        Ok(())
    }

    /// Takes note of one name that the host's directory at `path` has.
    fn add_unfetched(&self, path: &HostPath, name: &[u8], file_type: u32) -> Result<()> {
        if ![S_IFDIR, S_IFLNK, S_IFREG].contains(&file_type) || name.len() > NAME_MAX as usize {
            return Ok(());
        }
        sched::preempt();
        ensure_room()?;
        pagoda_core::headroom()?;
        let mut entries = self.entries()?.lock();
        if entries.host.as_ref().is_none_or(|host| host.is_listed) {
            return Ok(());
        }
        if let Some(position) = entries.position(name) {
            if let Some(own) = entries.stored(position).filter(|_| file_type == S_IFDIR) {
                own.overlay(path.join(name)?);
            }
            return Ok(());
        }
        let (name, _charge) = (Name::from(name), QUOTA.charge(UNFETCHED_BYTES + name.len()));
        let position = entries.place(&name);
        let entry =
            Unfetched { name, file_type, id: ObjectId::fresh(), is_claimed: false, _charge };
        entries.host.as_mut().map(|host| host.unfetched.insert(position, entry));
        Ok(())
    }

    /// Makes sure that the entry `name` is stored, if this directory has it. It sleeps unless that has
    /// been done before.
    pub(in crate::vfs) fn fetch_entry(self: &Arc<Self>, name: &[u8]) -> Result<()> {
        self.list_host()?;
        let entries = self.entries()?;
        let claim = || entries.lock().claim(name);
        let claim = claim().or_else(|| FETCHED.wait_through_interrupts(time::NEVER, claim));
        let Some(Claim::Won { position, id, path }) = claim else { return Ok(()) };
        let child = ensure_room().and_then(|()| path.join(name)?.fetch(id, self, name));

        let mut entries = entries.lock();
        let unfetched = &mut entries.host.as_mut().expect("it has a claimed entry").unfetched;
        let entry = unfetched.remove(&position).expect("only its claimant removes an entry");
        match &child {
            Ok(Some(child)) => {
                child.mount_on(self, name);
                self.metadata.lock().links += u32::from(child.is_directory());
                entries.store(position, entry.name, child.clone());
            }
            Ok(None) => entries.forget(name),
            Err(_) => _ = unfetched.insert(position, Unfetched { is_claimed: false, ..entry }),
        }
        drop(entries);
        FETCHED.wake_all();
        child.map(drop)
    }
}

/// What a thread finds that wants an entry to be stored.
enum Claim {
    /// There is nothing to fetch.
    Needless,
    /// It is this thread that fetches the entry, from the host's directory at `path`.
    Won { position: u64, id: ObjectId, path: Arc<HostPath> },
}

impl Entries {
    /// Claims the entry `name` if it is unfetched. Returns `None` while another thread fetches it.
    fn claim(&mut self, name: &[u8]) -> Option<Claim> {
        let (Some(position), Some(host)) = (self.position(name), &mut self.host) else {
            return Some(Claim::Needless);
        };
        let Some(entry) = host.unfetched.get_mut(&position) else { return Some(Claim::Needless) };
        let was_claimed = core::mem::replace(&mut entry.is_claimed, true);
        (!was_claimed).then(|| Claim::Won { position, id: entry.id, path: host.path.clone() })
    }
}
