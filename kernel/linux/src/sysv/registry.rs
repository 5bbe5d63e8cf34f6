//! What every kind of System V object has in common: an ID, a key, an owner and a mode.
//!
//! Lock order: a registry, then an entry's header or whatever lock its body has.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use pagoda_core::sync::Lock;
use pagoda_core::time::unix_now;

use crate::credentials::Credentials;
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;

/// The key that names nothing, so that asking for it always makes a new object.
pub const IPC_PRIVATE: u32 = 0;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
const PERMISSIONS: u32 = 0o777;

/// An object's key and who may use it, like Linux's `kern_ipc_perm`.
#[derive(Clone, Copy)]
pub struct Header {
    pub key: u32,
    /// The user and the group that own the object, and those that created it.
    pub owner: [u32; 2],
    pub creator: [u32; 2],
    pub mode: u32,
    /// When the object was created or last configured, in nanoseconds since 1970.
    pub changed: u64,
}

/// One object. `body` is what is particular to its kind.
pub struct Entry<T> {
    pub id: u32,
    pub header: Lock<Header>,
    pub body: T,
}

impl<T> Entry<T> {
    /// `EACCES` unless `who` has all the access in `wanted`, which is made of `R_OK`, `W_OK` and
    /// `X_OK`.
    pub fn check_permission(&self, who: &Credentials, wanted: u32) -> Result<()> {
        let Header { owner, creator, mode, .. } = *self.header.lock();
        let granted = match mode {
            _ if who.is_root() => wanted,
            _ if [owner[0], creator[0]].contains(&who.user.effective) => mode >> 6,
            _ if who.is_in(owner[1]) || who.is_in(creator[1]) => mode >> 3,
            _ => mode,
        };
        if wanted & !granted == 0 { Ok(()) } else { Err(Errno::EACCES) }
    }

    /// `EPERM` unless `who` may remove the object or give it away.
    pub fn check_owner(&self, who: &Credentials) -> Result<()> {
        let Header { owner, creator, .. } = *self.header.lock();
        let allowed = who.is_root() || [owner[0], creator[0]].contains(&who.user.effective);
        if allowed { Ok(()) } else { Err(Errno::EPERM) }
    }

    /// Gives the object another owner and mode, as `IPC_SET` does.
    pub fn configure(&self, who: &Credentials, owner: [u32; 2], mode: u32) -> Result<()> {
        self.check_owner(who)?;
        if owner.contains(&u32::MAX) {
            return Err(Errno::EINVAL);
        }
        let mut header = self.header.lock();
        *header = Header { owner, mode: mode & PERMISSIONS, changed: unix_now(), ..*header };
        Ok(())
    }
}

struct Index<T> {
    by_id: BTreeMap<u32, Arc<Entry<T>>>,
    by_key: BTreeMap<u32, u32>,
    /// The next ID to try. IDs are not reused at once, so that a stale one finds nothing.
    next_id: u32,
}

impl<T> Index<T> {
    const EMPTY: Self = Self { by_id: BTreeMap::new(), by_key: BTreeMap::new(), next_id: 0 };

    fn allocate_id(&mut self) -> u32 {
        loop {
            let id = self.next_id;
            self.next_id = (id + 1) & i32::MAX as u32;
            if !self.by_id.contains_key(&id) {
                return id;
            }
        }
    }
}

/// All the objects of one kind.
pub struct Registry<T> {
    index: Lock<Index<T>>,
    limit: usize,
}

impl<T> Registry<T> {
    /// An empty registry that will hold at most `limit` objects.
    pub const fn new(limit: usize) -> Self {
        Self { index: Lock::new(Index::EMPTY), limit }
    }

    /// Finds or creates the object for `key`, as the `flags` of `shmget` or `semget` say, and
    /// returns its ID. One that exists must be `large_enough`. Neither closure may block.
    pub fn find_or_create(
        &self,
        who: &Credentials,
        [key, flags]: [u32; 2],
        large_enough: impl FnOnce(&T) -> bool,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<u32> {
        let mut index = self.index.lock();
        match index.by_key.get(&key).map(|id| &index.by_id[id]) {
            Some(_) if flags & (IPC_CREAT | IPC_EXCL) == IPC_CREAT | IPC_EXCL => Err(Errno::EEXIST),
            Some(entry) if !large_enough(&entry.body) => Err(Errno::EINVAL),
            Some(entry) => {
                let wanted = (flags >> 6 | flags >> 3 | flags) & 0o7;
                entry.check_permission(who, wanted).and(Ok(entry.id))
            }
            None if key != IPC_PRIVATE && flags & IPC_CREAT == 0 => Err(Errno::ENOENT),
            None if index.by_id.len() >= self.limit => Err(Errno::ENOSPC),
            None => {
                let (body, id) = (create()?, index.allocate_id());
                let (owner, mode) =
                    ([who.user.effective, who.group.effective], flags & PERMISSIONS);
                let header = Header { key, owner, creator: owner, mode, changed: unix_now() };
                index.by_id.insert(id, try_arc(Entry { id, header: Lock::new(header), body })?);
                index.by_key.extend((key != IPC_PRIVATE).then_some((key, id)));
                Ok(id)
            }
        }
    }

    /// The object that has `id`, or `EINVAL`.
    pub fn find(&self, id: u32) -> Result<Arc<Entry<T>>> {
        self.index.lock().by_id.get(&id).cloned().ok_or(Errno::EINVAL)
    }

    /// Every object, by ascending ID. No lock is held between two of them.
    pub fn entries(&self) -> impl Iterator<Item = Arc<Entry<T>>> {
        let mut next = 0;
        core::iter::from_fn(move || {
            let entry = self.index.lock().by_id.range(next..).next()?.1.clone();
            next = entry.id + 1;
            Some(entry)
        })
    }

    /// True if there is no room for another object.
    pub fn is_full(&self) -> bool {
        self.index.lock().by_id.len() >= self.limit
    }

    /// Frees the key of `entry` for another object. Its ID still finds it.
    pub fn release_key(&self, entry: &Entry<T>) {
        let mut index = self.index.lock();
        index.by_key.remove(&core::mem::replace(&mut entry.header.lock().key, IPC_PRIVATE));
    }

    /// Frees the key and the ID of `entry`, unless somebody has done so already.
    pub fn remove(&self, entry: &Arc<Entry<T>>) {
        self.release_key(entry);
        let mut index = self.index.lock();
        if index.by_id.get(&entry.id).is_some_and(|listed| Arc::ptr_eq(listed, entry)) {
            index.by_id.remove(&entry.id);
        }
    }

    /// Frees every object.
    pub fn clear(&self) {
        let all = core::mem::replace(&mut *self.index.lock(), Index::EMPTY);
        drop(all);
    }
}
