//! Open files: the flags and the offset that duplicated descriptors share.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use linux_raw_sys::general::{
    O_ACCMODE, O_APPEND, O_NOATIME, O_NOCTTY, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, POLLIN,
    POLLOUT, POLLRDNORM, POLLWRNORM, SEEK_CUR, SEEK_DATA, SEEK_END, SEEK_HOLE, SEEK_SET,
};
use pagoda_core::handle::Handle;
use pagoda_core::sync::Lock;
use pagoda_core::{Object, WaitQueue, WriteAccess};
use pagoda_drivers::console;
use spin::Once;

use super::async_io::Ownership;
use super::buffers::Buffers;
use super::devices::{Console, Device};
use super::epoll::Epoll;
use super::inode::{Content, FileSystem, Inode};
use super::poll_waker::PollWaker;
use super::port::Port;
use super::seq_file::SeqFile;
use super::signalfd::SignalFd;
use super::size_limit::limit_write;
use super::timerfd::TimerFd;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::mutex::{Mutex, MutexGuard};
use crate::net::Socket;

pub const READY_TO_READ: u32 = POLLIN | POLLRDNORM;
pub const READY_TO_WRITE: u32 = POLLOUT | POLLWRNORM;
pub const ANY_EVENT: u32 = u32::MAX;

/// A file that has no offsets and may make its user wait.
pub trait Stream: Send + Sync + 'static {
    fn read(&self, _buffers: &mut Buffers, _may_block: bool) -> Result<()> {
        Err(Errno::EINVAL)
    }

    fn write(&self, _buffers: &mut Buffers, _may_block: bool) -> Result<()> {
        Err(Errno::EINVAL)
    }

    /// The `POLL*` conditions that hold for `task`. Only a signalfd's depend on who asks.
    fn events(&self, task: &dyn Caller) -> u32;
    /// The waker that is told whenever one more of the events may hold. Only the console and the
    /// virtio port have none.
    fn waker(&self) -> Option<&PollWaker>;

    fn queue(&self) -> &WaitQueue {
        self.waker().map_or(&console::READABLE, |waker| &waker.queue)
    }

    /// The events that send `SIGIO` under `O_ASYNC`. A stream that has none cannot have that flag.
    fn signalled_events(&self) -> u32 {
        0
    }

    /// Bytes that are waiting to be read.
    fn unread(&self) -> Option<usize> {
        None
    }

    /// Serves an `ioctl` that only a terminal knows.
    fn control(&self, _task: &mut dyn Caller, _request: u32, _argument: usize) -> Result<()> {
        Err(Errno::ENOTTY)
    }

    /// The stream as an epoll instance, if it is one.
    fn as_epoll(&self) -> Option<&Epoll> {
        None
    }

    /// The stream as a signalfd, if it is one.
    fn as_signalfd(&self) -> Option<&SignalFd> {
        None
    }

    /// The stream as a timerfd, if it is one.
    fn as_timerfd(&self) -> Option<&TimerFd> {
        None
    }

    /// The stream as a socket, if it is one. Like Linux's `sock_from_file`, this is how the socket
    /// calls get from a descriptor to a socket.
    fn as_socket(&self) -> Option<&Socket> {
        None
    }
}

/// Where reads and writes go.
enum Backend {
    /// To the inode. A regular file that was opened by name for writing holds the right to write to
    /// it.
    Inode(Option<WriteAccess>),
    Stream(Box<dyn Stream>),
    Handle(Handle),
}

/// What `open` makes and a descriptor refers to, like Linux's `struct file`.
pub struct OpenFile {
    pub inode: Arc<Inode>,
    backend: Backend,
    flags: AtomicU32,
    offset: AtomicU64,
    /// Held by whoever uses `offset`.
    offset_mutex: Mutex,
    /// The text that was last made for a file in `/proc`.
    seq_file: Lock<SeqFile>,
    /// See [`OpenFile::closed_flag`]. Only files that have to do with an epoll have one.
    pub(super) closed: Once<Arc<AtomicBool>>,
    /// See [`OpenFile::ownership`].
    pub(super) ownership: Once<Arc<Ownership>>,
}

/// A file's offset, on loan to one caller at a time.
pub struct OffsetGuard<'a> {
    pub value: u64,
    home: &'a AtomicU64,
    _guard: MutexGuard<'a>,
}

impl Drop for OffsetGuard<'_> {
    fn drop(&mut self) {
        self.home.store(self.value, Relaxed);
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        // A wake-up may be passing through this epoll to those that watch it. That must be over before
        // it counts as closed, since links that would have made a loop through it are allowed then.
        if let Some(waker) = self.as_epoll().and_then(Stream::waker) {
            let watchers = core::mem::take(&mut *waker.interests.lock());
            drop(watchers);
        }
        if let Some(closed) = self.closed.get() {
            closed.store(true, Relaxed);
        }
        if let Some(ownership) = self.ownership.get() {
            ownership.silence();
        }
        self.inode.locks.release(self);
    }
}

impl OpenFile {
    fn new(inode: Arc<Inode>, flags: u32, backend: Backend) -> Result<Arc<Self>> {
        let (flags, offset, seq_file) =
            ((flags & !O_NOCTTY).into(), 0.into(), Lock::new(SeqFile::default()));
        try_arc(Self {
            inode,
            backend,
            flags,
            offset,
            offset_mutex: Mutex::default(),
            seq_file,
            closed: Once::new(),
            ownership: Once::new(),
        })
    }

    /// Opens a file that needs no set-up of its own, as a pipe or a terminal does.
    pub fn open(inode: Arc<Inode>, flags: u32) -> Result<Arc<Self>> {
        match inode.content {
            Content::Device(Device::Console) => Self::for_stream(inode, flags, Console),
            Content::Device(Device::Port) => Self::for_stream(inode, flags, Port),
            _ => {
                let writes = matches!(flags & O_ACCMODE, O_WRONLY | O_RDWR);
                let access = if writes { inode.write_access()? } else { None };
                Self::new(inode, flags, Backend::Inode(access))
            }
        }
    }

    /// As on Linux, the descriptor that `memfd_create` gives does not keep its file from being run.
    pub fn for_memfd(inode: Arc<Inode>) -> Result<Arc<Self>> {
        Self::new(inode, O_RDWR, Backend::Inode(None))
    }

    /// Makes an open file of `inode` whose reads and writes go to `stream`.
    pub fn for_stream(inode: Arc<Inode>, flags: u32, stream: impl Stream) -> Result<Arc<Self>> {
        Self::new(inode, flags, Backend::Stream(Box::new(stream)))
    }

    /// Makes an open file, with an inode of its own, for a stream that no name leads to.
    pub fn nameless(
        task: &dyn Caller,
        content: Content,
        flags: u32,
        stream: impl Stream,
    ) -> Result<Arc<Self>> {
        let inode = Inode::new(FileSystem::Nameless, 0o600, content)?;
        inode.set_owner(&task.credentials());
        Self::for_stream(inode, flags, stream)
    }

    /// Makes an open file that stands for one of Pagoda's own objects.
    pub fn for_handle(object: Handle) -> Result<Arc<Self>> {
        let inode = Inode::new(FileSystem::Nameless, 0o600, Content::Handle)?;
        Self::new(inode, O_RDWR, Backend::Handle(object))
    }

    /// True if the file was opened for reading.
    #[inline]
    pub fn readable(&self) -> bool {
        matches!(self.flags() & O_ACCMODE, O_RDONLY | O_RDWR)
    }

    /// True if the file was opened for writing.
    #[inline]
    pub fn writable(&self) -> bool {
        matches!(self.flags() & O_ACCMODE, O_WRONLY | O_RDWR)
    }

    /// What `mmap` maps: `None` for `/dev/zero`, which stands for anonymous memory.
    pub fn mappable(&self) -> Result<Option<Arc<Object>>> {
        match &self.inode.content {
            Content::File(file) => {
                self.mark_accessed();
                Ok(Some(file.object.clone()))
            }
            Content::Device(Device::Zero) => Ok(None),
            _ => Err(Errno::ENODEV),
        }
    }

    /// The file's right to write. A shared mapping must hold it too, so that the file is not run
    /// while the mapping can change it.
    pub fn write_access(&self) -> Option<&WriteAccess> {
        if let Backend::Inode(access) = &self.backend { access.as_ref() } else { None }
    }

    /// Updates the access time, unless the file has `O_NOATIME`.
    pub fn mark_accessed(&self) {
        if self.flags() & O_NOATIME == 0 {
            self.inode.mark_accessed();
        }
    }

    /// The file's `O_*` flags.
    #[inline]
    pub fn flags(&self) -> u32 {
        self.flags.load(Relaxed)
    }

    /// Copies the bits in `mask` from `flags`.
    pub fn set_flags(&self, mask: u32, flags: u32) {
        self.flags.fetch_or(flags & mask, Relaxed);
        self.flags.fetch_and(flags | !mask, Relaxed);
    }

    /// The object of Pagoda's own that this file stands for, if it does.
    pub fn handle(&self) -> Option<&Handle> {
        if let Backend::Handle(object) = &self.backend { Some(object) } else { None }
    }

    /// The stream that this file is, if it is one.
    #[inline]
    pub fn stream(&self) -> Option<&dyn Stream> {
        if let Backend::Stream(stream) = &self.backend { Some(&**stream) } else { None }
    }

    /// The epoll instance that this file is, if it is one.
    pub fn as_epoll(&self) -> Option<&Epoll> {
        self.stream()?.as_epoll()
    }

    /// The socket that this file is, if it is one.
    pub fn as_socket(&self) -> Option<&Socket> {
        self.stream()?.as_socket()
    }

    /// A flag that is set when the file's last reference goes. It is for those who must not hold
    /// the file even briefly, because they could then be the ones to close it under a spin lock.
    pub fn closed_flag(&self) -> Result<Arc<AtomicBool>> {
        pagoda_core::headroom()?;
        Ok(self.closed.call_once(Arc::default).clone())
    }

    /// Reads the next part of a read that has already moved `moved` bytes, and that began at `at`
    /// or at the file's offset. With data in hand, a stream gives only what it has, and does not
    /// wait.
    pub fn read_more(&self, buffers: &mut Buffers, at: Option<u64>, moved: u64) -> Result<()> {
        match self.stream() {
            Some(stream) if moved > 0 => match stream.unread() {
                Some(1..) => stream.read(buffers, false),
                _ => Ok(()),
            },
            _ => self.read(buffers, at.map(|at| at + moved)),
        }
    }

    /// Locks the file's offset. Changes to the guard's value are stored when it is dropped.
    pub fn lock_offset(&self, task: &mut dyn Caller) -> Result<OffsetGuard<'_>> {
        let _guard = self.offset_mutex.lock(task)?;
        Ok(OffsetGuard { value: self.offset.load(Relaxed), home: &self.offset, _guard })
    }

    /// Reads from `at`, or from the file's offset.
    #[inline]
    pub fn read(&self, buffers: &mut Buffers, at: Option<u64>) -> Result<()> {
        if let Some(stream) = self.check_transfer(self.readable(), at)? {
            return stream.read(buffers, self.flags() & O_NONBLOCK == 0);
        }
        self.transfer(buffers, at, |buffers, &mut offset| match &self.inode.content {
            Content::File(file) => {
                self.mark_accessed();
                file.read(buffers, offset)
            }
            Content::Device(device) => device.read(buffers),
            Content::Proc(file) => file.read(buffers, offset, &self.seq_file),
            Content::Directory(_) => Err(Errno::EISDIR),
            _ => Err(Errno::EINVAL),
        })
    }

    /// Writes at `at`, or at the file's offset. As on Linux, `O_APPEND` overrides both.
    #[inline]
    pub fn write(&self, buffers: &mut Buffers, at: Option<u64>) -> Result<()> {
        let stream = self.check_transfer(self.writable(), at)?;
        if buffers.remaining() == 0 {
            return Ok(());
        }
        if let Some(stream) = stream {
            return stream.write(buffers, self.flags() & O_NONBLOCK == 0);
        }
        self.transfer(buffers, at, |buffers, offset| match &self.inode.content {
            Content::File(file) => {
                let append = self.flags() & O_APPEND != 0;
                limit_write(buffers, if append { file.object.len() } else { *offset })?;
                self.inode.mark_written(buffers.task);
                file.write(buffers, offset, append)
            }
            Content::Device(_) => {
                buffers.discard();
                Ok(())
            }
            Content::Proc(file) => file.write(buffers, *offset),
            _ => Err(Errno::EINVAL),
        })
    }

    #[inline]
    fn check_transfer(&self, allowed: bool, at: Option<u64>) -> Result<Option<&dyn Stream>> {
        match self.stream() {
            Some(_) if at.is_some() => Err(Errno::ESPIPE),
            _ if !allowed => Err(Errno::EBADF),
            stream => Ok(stream),
        }
    }

    #[inline(never)]
    fn transfer(
        &self,
        buffers: &mut Buffers,
        at: Option<u64>,
        step: impl FnOnce(&mut Buffers, &mut u64) -> Result<()>,
    ) -> Result<()> {
        let (mut given, mut held);
        let offset = if let Some(at) = at {
            given = at;
            &mut given
        } else {
            held = self.lock_offset(buffers.task)?;
            &mut held.value
        };
        (*offset as i64).checked_add(buffers.remaining() as i64).ok_or(Errno::EINVAL)?;
        let outcome = step(buffers, offset);
        *offset += buffers.done() as u64;
        outcome
    }

    /// Moves the file's offset as `lseek` does, and returns it. A file counts as data from end to
    /// end, which `SEEK_DATA` and `SEEK_HOLE` allow.
    pub fn seek(&self, task: &mut dyn Caller, distance: i64, whence: u32) -> Result<u64> {
        match (&self.backend, &self.inode.content) {
            _ if whence > SEEK_HOLE => return Err(Errno::EINVAL),
            (Backend::Inode(_), Content::Device(_)) => return Ok(0),
            (Backend::Inode(_), _) => {}
            _ => return Err(Errno::ESPIPE),
        }
        let (mut offset, size) = (self.lock_offset(task)?, self.inode.size());
        let target = match whence {
            SEEK_SET => Some(distance),
            SEEK_CUR => distance.checked_add_unsigned(offset.value),
            SEEK_END => distance.checked_add_unsigned(size),
            SEEK_DATA | SEEK_HOLE if distance as u64 >= size => return Err(Errno::ENXIO),
            SEEK_DATA => Some(distance),
            SEEK_HOLE => Some(size as i64),
            _ => None,
        };
        offset.value = target.and_then(|target| target.try_into().ok()).ok_or(Errno::EINVAL)?;
        Ok(offset.value)
    }
}
