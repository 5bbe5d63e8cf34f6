//! Directories, and the link counts and parents that follow from their entries.
//!
//! Whoever changes a reachable directory holds [`TREE`], so checks made under it stay true. A
//! lookup takes only the lock of the directory that it reads. The order is `TREE`, entries,
//! metadata.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use linux_raw_sys::general::{NAME_MAX, S_IFDIR};
use pagoda_core::sync::Lock;
use pagoda_vm::Charge;

use super::host::HostEntries;
use super::inode::{Content, FileSystem, Inode, Name};
use super::ram_file::QUOTA;
use crate::errno::{Errno, Result};

pub static TREE: Lock<()> = Lock::new(());

/// The position of the first real entry, which follows `.` and `..`.
const FIRST_POSITION: u64 = 2;

/// About what an entry and its inode take of the heap.
pub const ENTRY_BYTES: usize = 1024;

type Entry = (Name, Arc<Inode>, Charge);

/// A directory's entries. Each keeps its position for life, so a listing loses nothing when others
/// are removed.
#[derive(Default)]
pub struct Entries {
    positions: BTreeMap<Name, u64>,
    by_position: BTreeMap<u64, Entry>,
    ever_added: u64,
    /// What a directory of `/proc` has beside its entries.
    generated: Option<Arc<dyn GeneratedEntries>>,
    /// What a directory of the host's has beside its stored entries. Those have positions too.
    pub(super) host: Option<Box<HostEntries>>,
}

impl Entries {
    /// The position of the entry `name`, if there is one.
    pub(super) fn position(&self, name: &[u8]) -> Option<u64> {
        self.positions.get(name).copied()
    }

    /// The position of the entry `name`, which gets the next one if it is new.
    pub(super) fn place(&mut self, name: &Name) -> u64 {
        let unused = FIRST_POSITION + self.ever_added;
        self.ever_added += 1;
        *self.positions.entry(name.clone()).or_insert(unused)
    }

    /// Takes back the position of a name that has no stored entry.
    pub(super) fn forget(&mut self, name: &[u8]) {
        self.positions.remove(name);
    }

    /// The file that is stored at `position`, if there is one.
    pub(super) fn stored(&self, position: u64) -> Option<&Arc<Inode>> {
        self.by_position.get(&position).map(|entry| &entry.1)
    }

    /// Stores an entry, charges for it, and returns the one that it replaces.
    pub(super) fn store(&mut self, position: u64, name: Name, child: Arc<Inode>) -> Option<Entry> {
        let target = if let Content::Symlink(target) = &child.content { target.len() } else { 0 };
        self.by_position.insert(position, (name, child, QUOTA.charge(ENTRY_BYTES + target)))
    }
}

/// An entry, as `getdents64` reports it.
pub struct Listed<'a> {
    pub position: u64,
    pub name: &'a [u8],
    pub number: u64,
    pub file_type: u32,
}

/// The entries of a directory of `/proc` that are made for each lookup, and are not stored.
pub trait GeneratedEntries: Send + Sync + 'static {
    /// Visits the entries from position `from` on, until `visit` fails.
    fn list(&self, from: u64, visit: &mut dyn FnMut(Listed) -> Result<()>) -> Result<()>;

    /// Makes the file that `name` stands for in `directory`, if there is one.
    fn lookup(&self, directory: &Arc<Inode>, name: &[u8]) -> Result<Option<Arc<Inode>>>;
}

impl Content {
    /// An empty directory.
    pub fn directory() -> Self {
        Self::Directory(Lock::new(Entries::default()))
    }

    /// A directory that has the entries of `generated` beside those that are stored in it.
    pub fn generated_directory(generated: impl GeneratedEntries) -> Self {
        Self::Directory(Lock::new(Entries {
            generated: Some(Arc::new(generated)),
            ..Entries::default()
        }))
    }
}

impl Inode {
    /// Makes the root directory, which is its own parent.
    pub fn new_root() -> Result<Arc<Self>> {
        let root = Self::new(FileSystem::Ram, 0o755, Content::directory())?;
        root.mount_on(&root, b"");
        Ok(root)
    }

    /// Gives a new file a place in the tree, without an entry that holds it.
    pub fn mount_on(&self, parent: &Arc<Self>, name: &[u8]) {
        self.set_name(parent, name);
        self.metadata.lock().links = 1 + u32::from(self.is_directory());
    }

    /// The entries of a directory, or `ENOTDIR`.
    pub(super) fn entries(&self) -> Result<&Lock<Entries>> {
        match &self.content {
            Content::Directory(entries) => Ok(entries),
            _ => Err(Errno::ENOTDIR),
        }
    }

    /// The directory that holds this file's name, if it still exists.
    pub fn parent(&self) -> Option<Arc<Self>> {
        self.metadata.lock().parent.upgrade()
    }

    /// True if no name leads to the file any more.
    pub fn is_removed(&self) -> bool {
        self.metadata.lock().links == 0
    }

    /// True for a directory that is not empty. One of the host's counts as such until
    /// [`Inode::list_host`] has been called.
    pub fn has_entries(&self) -> bool {
        self.entries().map(Lock::lock).is_ok_and(|entries| {
            !entries.positions.is_empty() || entries.host.as_ref().is_some_and(|it| !it.is_listed)
        })
    }

    /// Whether this directory is `ancestor` or lies below it. The caller holds [`TREE`].
    pub fn is_within(self: &Arc<Self>, ancestor: &Arc<Self>) -> bool {
        let up = |inode: &Arc<Self>| inode.parent().filter(|parent| !Arc::ptr_eq(parent, inode));
        core::iter::successors(Some(self.clone()), up).any(|inode| Arc::ptr_eq(&inode, ancestor))
    }

    /// Records the name by which `path` finds the way back from this file.
    pub fn set_name(&self, parent: &Arc<Self>, name: &[u8]) {
        let mut metadata = self.metadata.lock();
        (metadata.parent, metadata.name) = (Arc::downgrade(parent), Some(name.into()));
    }

    fn name_if_nameless(&self, parent: &Arc<Self>, name: &Name) {
        let mut metadata = self.metadata.lock();
        if metadata.name.is_none() {
            (metadata.parent, metadata.name) = (Arc::downgrade(parent), Some(name.clone()));
        }
    }

    /// The file that has `name` in this directory. `ENOTDIR` if this is not one.
    ///
    /// The first lookup of a name in a directory of the host's sleeps. So whoever looks a name up
    /// under [`TREE`] has walked to it before.
    pub fn lookup(self: &Arc<Self>, name: &[u8]) -> Result<Option<Arc<Self>>> {
        let entries = self.entries()?;
        match name {
            b"" | b"." => return Ok(Some(self.clone())),
            b".." => return Ok(self.parent()),
            _ if name.len() > NAME_MAX as usize => return Err(Errno::ENAMETOOLONG),
            _ => {}
        }
        let mut locked = entries.lock();
        if locked.host.is_some() {
            drop(locked);
            self.fetch_entry(name)?;
            locked = entries.lock();
        }
        let entries = locked;
        if let Some(position) = entries.positions.get(name) {
            let (name, child, _) = &entries.by_position[position];
            child.name_if_nameless(self, name);
            return Ok(Some(child.clone()));
        }
        let generated = entries.generated.clone();
        drop(entries);
        generated.map_or(Ok(None), |generated| generated.lookup(self, name))
    }

    /// Points `name` at `child`, and returns what it pointed at.
    pub fn attach(self: &Arc<Self>, name: &[u8], child: &Arc<Self>) -> Result<Option<Arc<Self>>> {
        let name = Name::from(name);
        let mut entries = self.entries()?.lock();
        let position = entries.place(&name);
        self.count_link(child, 1);
        child.name_if_nameless(self, &name);
        let replaced = entries.store(position, name, child.clone());
        Ok(replaced.map(|entry| self.release(entry)))
    }

    /// Removes the entry `name`, and returns the file that it pointed at.
    pub fn detach(self: &Arc<Self>, name: &[u8]) -> Option<Arc<Self>> {
        let mut entries = self.entries().ok()?.lock();
        let position = entries.positions.remove(name)?;
        entries.by_position.remove(&position).map(|entry| self.release(entry))
    }

    fn release(self: &Arc<Self>, (name, child, _): Entry) -> Arc<Self> {
        self.count_link(&child, -1);
        let mut metadata = child.metadata.lock();
        if metadata.parent.as_ptr() == Arc::as_ptr(self) {
            metadata.name.take_if(|known| *known == name);
        }
        drop(metadata);
        child
    }

    /// Updates link counts and times as `child` gains or loses a name here. A subdirectory's `.`
    /// and `..` count too.
    fn count_link(&self, child: &Self, change: i32) {
        let dots = if child.is_directory() { change } else { 0 };
        self.mark_modified();
        let now = {
            let mut metadata = self.metadata.lock();
            metadata.links = metadata.links.wrapping_add_signed(dots);
            metadata.changed
        };
        let mut metadata = child.metadata.lock();
        metadata.links = metadata.links.wrapping_add_signed(change + dots);
        metadata.changed = now;
    }

    fn entry_from(&self, position: u64) -> Option<(u64, (Name, Arc<Self>))> {
        let entries = self.entries().ok()?.lock();
        entries
            .by_position
            .range(position..)
            .next()
            .map(|(&at, (name, child, _))| (at, (name.clone(), child.clone())))
    }

    /// The position, name, inode number and type of the first entry from `position` on, whether it
    /// is stored or has yet to be fetched from the host.
    fn listed_from(&self, position: u64) -> Option<(u64, Name, u64, u32)> {
        let entries = self.entries().ok()?.lock();
        let stored = entries.by_position.range(position..).next();
        let stored =
            stored.map(|(&at, (name, child, _))| (at, name, child.number, child.file_type()));
        let unfetched = entries.host.as_ref().and_then(|host| host.listed_from(position));
        let (at, name, number, file_type) =
            stored.into_iter().chain(unfetched).min_by_key(|it| it.0)?;
        Some((at, name.clone(), number, file_type))
    }

    /// The files that are stored in this directory. No lock is held between two of them.
    pub fn children(self: Arc<Self>) -> impl Iterator<Item = Arc<Self>> {
        let entries =
            core::iter::successors(self.entry_from(0), move |it| self.entry_from(it.0 + 1));
        entries.map(|(_, (_, child))| child)
    }

    /// Visits the entries from position `from` on, with no lock held, until `visit` fails.
    pub fn list(&self, from: u64, visit: &mut dyn FnMut(Listed) -> Result<()>) -> Result<()> {
        let generated = self.entries()?.lock().generated.clone();
        if self.is_removed() {
            return Err(Errno::ENOENT);
        }
        self.list_host()?;
        let parent = self.parent().map_or(self.number, |parent| parent.number);
        for (position, name, number) in [(0, ".", self.number), (1, "..", parent)] {
            if position >= from {
                visit(Listed { position, name: name.as_bytes(), number, file_type: S_IFDIR })?;
            }
        }
        let mut next = from;
        while let Some((position, name, number, file_type)) = self.listed_from(next) {
            visit(Listed { position, name: &name, number, file_type })?;
            next = position + 1;
        }
        generated.map_or(Ok(()), |generated| generated.list(from, visit))
    }

    /// Empties a tree from its leaves up, because dropping a deep one would overflow the stack.
    pub fn remove_tree(self: Arc<Self>) {
        let mut directory = self.clone();
        loop {
            match directory.entry_from(0) {
                Some((_, (_, child))) if child.entry_from(0).is_some() => directory = child,
                Some((_, (name, _))) => drop(directory.detach(&name)),
                None if Arc::ptr_eq(&directory, &self) => return,
                None => directory = directory.parent().expect("an entry has a parent"),
            }
        }
    }
}
