//! What every kind of file has: a number, a mode, times, and a way back to one of its names.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::DerefMut;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{PATH_MAX, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_IFSOCK};
use pagoda_core::sync::Lock;
use pagoda_core::time::SECOND;
use pagoda_core::{WriteAccess, time};

use super::buffers::Buffers;
use super::devices::Device;
use super::directory::Entries;
use super::locks::FileLocks;
use super::open_file::OpenFile;
use super::pipe::Pipe;
use super::ram_file::RamFile;
use super::seq_file::SeqFile;
use crate::caller::Caller;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};

/// The bits of a mode that are not the file's type.
pub const PERMISSIONS: u32 = 0o7777;

pub type Name = Arc<[u8]>;

/// A file of any kind, apart from its names and from who has it open.
pub struct Inode {
    pub number: u64,
    pub file_system: FileSystem,
    pub content: Content,
    pub metadata: Lock<Metadata>,
    pub locks: FileLocks,
}

/// A file system. The value is its device number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileSystem {
    Ram = 1,
    /// `/proc`, `/sys` and `/dev/pts`, whose names programs cannot change.
    Kernel,
    /// Pipes, sockets and handles.
    Nameless,
}

/// The kind of a file, and what is particular to that kind.
pub enum Content {
    File(RamFile),
    Directory(Lock<Entries>),
    Symlink(Vec<u8>),
    /// The link `/proc/self`, whose target depends on who follows it.
    LinkToCaller,
    Device(Device),
    Proc(Box<dyn GeneratedFile>),
    /// An entry of `/proc/PID/fd`.
    LinkTo(Weak<Inode>),
    /// A pipe or FIFO. Its buffer exists only for as long as it is open.
    Pipe(Lock<Weak<Pipe>>),
    Socket,
    Terminal(Arc<dyn TerminalDevice>),
    Handle,
}

/// A file of `/proc` or `/sys`, whose contents are made as it is read.
pub trait GeneratedFile: Send + Sync {
    /// False if not even root may open it for writing.
    fn is_writable(&self) -> bool;

    /// Reads from byte `offset`. `seq_file` holds the text that this open file made last.
    fn read(&self, buffers: &mut Buffers, offset: u64, seq_file: &Lock<SeqFile>) -> Result<()>;

    /// Writes at byte `offset`. Most files ignore that, and take the whole write as their new
    /// value.
    fn write(&self, buffers: &mut Buffers, offset: u64) -> Result<()>;
}

/// The terminal behind a file of `/dev/pts`.
pub trait TerminalDevice: Send + Sync {
    /// Its name in `/dev/pts`, which is also its minor device number.
    fn number(&self) -> u32;

    /// The session that it controls, or 0.
    fn session(&self) -> Pid;

    /// Its foreground process group, or 0.
    fn foreground(&self) -> Pid;

    /// Opens the slave side, which programs use, as a file of `inode`.
    fn open(
        self: Arc<Self>,
        task: &dyn Caller,
        inode: Arc<Inode>,
        flags: u32,
    ) -> Result<Arc<OpenFile>>;
}

/// The attributes of a file that can change.
#[derive(Clone)]
pub struct Metadata {
    pub permissions: u32,
    pub user: u32,
    pub group: u32,
    pub links: u32,
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub changed: Timestamp,
    /// The directory that holds `name`. The reference is weak, so that the tree has no cycles.
    pub parent: Weak<Inode>,
    /// One name in `parent`. When that is removed, the next name that leads here takes its place.
    pub name: Option<Name>,
}

/// A time since 1970.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanos: u32,
}

impl Timestamp {
    pub fn now() -> Self {
        Self::from_nanoseconds(time::unix_now())
    }

    fn from_nanoseconds(since_1970: u64) -> Self {
        Self { seconds: (since_1970 / SECOND) as i64, nanos: (since_1970 % SECOND) as u32 }
    }
}

/// A new inode number. It is odd, because the even numbers belong to RAM files.
pub fn fresh_number() -> u64 {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(2, Relaxed) as u64
}

impl Inode {
    /// Makes a file that belongs to root and has no name yet.
    pub fn new(file_system: FileSystem, permissions: u32, content: Content) -> Result<Arc<Self>> {
        Self::numbered(fresh_number(), file_system, permissions, content)
    }

    /// [`Inode::new`] for a file whose number is given.
    pub fn numbered(
        number: u64,
        file_system: FileSystem,
        permissions: u32,
        content: Content,
    ) -> Result<Arc<Self>> {
        pagoda_core::headroom()?;
        let now = Timestamp::now();
        let metadata = Lock::new(Metadata {
            permissions: permissions & PERMISSIONS,
            user: 0,
            group: 0,
            links: (file_system == FileSystem::Nameless).into(),
            accessed: now,
            modified: now,
            changed: now,
            parent: Weak::new(),
            name: None,
        });
        Ok(Arc::new(Self { number, file_system, content, metadata, locks: FileLocks::default() }))
    }

    /// The `S_IF*` bits of the mode.
    pub fn file_type(&self) -> u32 {
        match self.content {
            Content::File(_) | Content::Proc(_) => S_IFREG,
            Content::Directory(_) => S_IFDIR,
            Content::Symlink(_) | Content::LinkToCaller | Content::LinkTo(_) => S_IFLNK,
            Content::Device(_) | Content::Terminal(_) => S_IFCHR,
            Content::Pipe(_) => S_IFIFO,
            Content::Socket => S_IFSOCK,
            Content::Handle => 0,
        }
    }

    pub fn is_directory(&self) -> bool {
        self.file_type() == S_IFDIR
    }

    pub fn is_symlink(&self) -> bool {
        self.file_type() == S_IFLNK
    }

    /// The length of a regular file or of a link's target. Any other file has size 0.
    pub fn size(&self) -> u64 {
        match &self.content {
            Content::File(file) => file.object.len(),
            Content::Symlink(target) => target.len() as u64,
            _ => 0,
        }
    }

    /// Locks the metadata, and brings its times up to date with stores through mappings. Whoever
    /// reads or sets a time goes through this.
    pub fn current_metadata(&self) -> impl DerefMut<Target = Metadata> {
        let mut metadata = self.metadata.lock();
        if let Content::File(file) = &self.content
            && let Some(time) = file.object.take_store_time().map(Timestamp::from_nanoseconds)
        {
            (metadata.modified, metadata.changed) = (time, time.max(metadata.changed));
        }
        metadata
    }

    /// Sets the times of modification and change to now.
    pub fn mark_modified(&self) {
        let (mut metadata, now) = (self.current_metadata(), Timestamp::now());
        (metadata.modified, metadata.changed) = (now, now);
    }

    /// Sets the access time, if this is the first access since a change, as Linux's `relatime`
    /// does.
    pub fn mark_accessed(&self) {
        let mut metadata = self.current_metadata();
        if metadata.accessed <= metadata.modified.max(metadata.changed) {
            metadata.accessed = Timestamp::now();
        }
    }

    /// The right to write to a regular file, or `ETXTBSY` while it is being run. Other files need
    /// none.
    pub fn write_access(&self) -> Result<Option<WriteAccess>> {
        let Content::File(file) = &self.content else { return Ok(None) };
        file.object.write_access().map(Some).ok_or(Errno::ETXTBSY)
    }

    /// The absolute path, or `ENOENT` if the file has been removed.
    pub fn path(self: &Arc<Self>) -> Result<Vec<u8>> {
        let mut reversed = Vec::new();
        let mut inode = self.clone();
        loop {
            let Metadata { parent, name, .. } = inode.metadata.lock().clone();
            let (parent, name) = parent.upgrade().zip(name).ok_or(Errno::ENOENT)?;
            let at_root = Arc::ptr_eq(&parent, &inode);
            if at_root && !reversed.is_empty() {
                reversed.reverse();
                return Ok(reversed);
            }
            if reversed.len() + name.len() + 1 >= PATH_MAX as usize {
                return Err(Errno::ENAMETOOLONG);
            }
            reversed.try_reserve(name.len() + 1)?;
            reversed.extend(name.iter().rev().chain(b"/"));
            inode = parent;
        }
    }
}
