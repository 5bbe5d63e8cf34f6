//! Descriptor tables.
//!
//! Closing a file can wake threads and free memory, so no file is dropped under the table's lock.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Range;

use linux_raw_sys::general::{O_CLOEXEC, O_PATH, O_RDWR, RLIMIT_NOFILE};
use pagoda_core::sync::Lock;
use pagoda_hal::VirtAddr;

use super::bitmap::Bitmap;
use super::inode::Inode;
use super::open_file::OpenFile;
use super::try_arc;
use crate::Task;
use crate::errno::{Errno, Result};

/// The most that `RLIMIT_NOFILE` can be raised to.
pub const MAX_DESCRIPTORS: usize = 4096;

#[derive(Clone)]
pub struct Descriptor {
    pub file: Arc<OpenFile>,
    pub close_on_exec: bool,
}

#[derive(Default)]
struct Slots {
    descriptors: Vec<Option<Descriptor>>,
    /// The numbers of those that are open.
    open: Bitmap,
}

/// What `CLONE_FILES` shares. Descriptors are passed as they come from a register.
pub struct FileTable(Lock<Slots>);

/// Linux ignores the upper half of the register.
pub fn index(fd: usize) -> usize {
    fd as u32 as usize
}

impl Slots {
    fn lowest_free(&self, allowed: Range<usize>) -> Result<usize> {
        let fd = self.open.lowest_missing(allowed.start);
        if fd < allowed.end { Ok(fd) } else { Err(Errno::EMFILE) }
    }

    /// Returns the descriptor that had the number before.
    fn put(&mut self, fd: usize, descriptor: Descriptor) -> Result<Option<Descriptor>> {
        if fd >= self.descriptors.len() {
            self.open.reserve(fd)?;
            self.descriptors.try_reserve(fd + 1 - self.descriptors.len())?;
            self.descriptors.resize(fd + 1, None);
        }
        self.open.set(fd, true);
        Ok(self.descriptors[fd].replace(descriptor))
    }

    fn take_if(
        &mut self,
        fd: usize,
        wanted: impl FnOnce(&mut Descriptor) -> bool,
    ) -> Option<Descriptor> {
        self.descriptors.get_mut(fd)?.take_if(wanted).inspect(|_| self.open.set(fd, false))
    }
}

impl Task {
    /// Names one of Pagoda's own objects with a descriptor that closes on `exec`.
    pub fn insert_handle(&self, object: Arc<dyn Any + Send + Sync>) -> Result<usize> {
        self.install(&OpenFile::for_handle(object)?, O_CLOEXEC)
    }

    /// Gives `file` the lowest free descriptor. Of `flags`, only `O_CLOEXEC` counts.
    pub(super) fn install(&self, file: &Arc<OpenFile>, flags: u32) -> Result<usize> {
        self.files.insert(file, flags & O_CLOEXEC != 0, self.allowed_fds())
    }

    /// Installs both and stores their descriptors at `to`, or does neither.
    pub(super) fn install_pair(
        &mut self,
        pair: &[Arc<OpenFile>; 2],
        flags: u32,
        to: usize,
    ) -> Result<usize> {
        let files = self.files.clone();
        let undo = |fd| _ = files.close(fd);
        let first = self.install(&pair[0], flags)?;
        let second = self.install(&pair[1], flags).inspect_err(|_| undo(first))?;
        let stored = self.write(VirtAddr(to), &[first as i32, second as i32]);
        stored.inspect_err(|_| [first, second].into_iter().for_each(undo)).and(Ok(0))
    }

    pub fn set_files(&mut self, files: Arc<FileTable>) {
        self.files = files;
        self.show_files();
    }

    /// `/proc` shows the table of a process's first thread.
    pub fn show_files(&self) {
        if self.tid == self.process.pid {
            *self.process.files.lock() = Arc::downgrade(&self.files);
        }
    }

    /// The descriptors that this thread may open.
    pub(super) fn allowed_fds(&self) -> Range<usize> {
        0..self.process.limit(RLIMIT_NOFILE)
    }
}

impl FileTable {
    /// The first process's.
    pub fn with_console() -> Result<Arc<Self>> {
        let console = OpenFile::open(super::mount::console()?, O_RDWR)?;
        let table = Self(Lock::default());
        (0..3).try_for_each(|_| table.insert(&console, false, 0..3).map(drop))?;
        try_arc(table)
    }

    pub fn duplicate(&self) -> Result<Arc<Self>> {
        let slots = self.0.lock();
        let mut copy = Slots { descriptors: Vec::new(), open: slots.open.try_clone()? };
        copy.descriptors.try_reserve_exact(slots.descriptors.len())?;
        copy.descriptors.extend_from_slice(&slots.descriptors);
        drop(slots);
        try_arc(Self(Lock::new(copy)))
    }

    pub fn close_on_exec(&self) {
        for fd in self.used() {
            let closed = self.0.lock().take_if(fd, |descriptor| descriptor.close_on_exec);
            self.retire(closed);
        }
    }

    /// The file behind a descriptor that was opened for more than its path.
    #[inline]
    pub fn get(&self, fd: usize) -> Result<Arc<OpenFile>> {
        let file = self.descriptor(fd)?.file;
        if file.flags() & O_PATH == 0 { Ok(file) } else { Err(Errno::EBADF) }
    }

    /// `EBADF` unless the descriptor is a handle to a `T`.
    pub fn handle<T: Any + Send + Sync>(&self, fd: usize) -> Result<Arc<T>> {
        self.with(fd, |descriptor| descriptor.file.handle()?.downcast().ok())?.ok_or(Errno::EBADF)
    }

    pub fn any_handle(&self, fd: usize) -> Option<Arc<dyn Any + Send + Sync>> {
        self.with(fd, |descriptor| descriptor.file.handle()).ok()?
    }

    pub fn handles(&self) -> impl Iterator<Item = Arc<dyn Any + Send + Sync>> {
        self.used().filter_map(|fd| self.any_handle(fd))
    }

    pub fn close(&self, fd: usize) -> Result<()> {
        let closed = self.0.lock().take_if(index(fd), |_| true);
        self.retire(closed).ok_or(Errno::EBADF)
    }

    /// Closing any descriptor of a file ends the table's locks on it.
    #[inline]
    fn retire(&self, closed: Option<Descriptor>) -> Option<()> {
        closed.map(|closed| closed.file.inode.locks.release(self))
    }

    #[inline]
    fn with<T>(&self, fd: usize, visit: impl FnOnce(&mut Descriptor) -> T) -> Result<T> {
        let mut slots = self.0.lock();
        slots.descriptors.get_mut(index(fd)).and_then(Option::as_mut).map(visit).ok_or(Errno::EBADF)
    }

    #[inline]
    pub(super) fn descriptor(&self, fd: usize) -> Result<Descriptor> {
        self.with(fd, |descriptor| descriptor.clone())
    }

    pub(super) fn inode(&self, fd: usize) -> Result<Arc<Inode>> {
        self.with(fd, |descriptor| descriptor.file.inode.clone())
    }

    pub(super) fn set_close_on_exec(&self, fd: usize, close: bool) -> Result<()> {
        self.with(fd, |descriptor| descriptor.close_on_exec = close)
    }

    /// Covers every open descriptor. A table never shrinks.
    pub(super) fn used(&self) -> Range<usize> {
        0..self.0.lock().descriptors.len()
    }

    pub(super) fn ensure_free_slot(&self, allowed: Range<usize>) -> Result<()> {
        self.0.lock().lowest_free(allowed).map(drop)
    }

    /// Takes the lowest free descriptor of those allowed.
    pub(super) fn insert(
        &self,
        file: &Arc<OpenFile>,
        close_on_exec: bool,
        allowed: Range<usize>,
    ) -> Result<usize> {
        let mut slots = self.0.lock();
        let fd = slots.lowest_free(allowed)?;
        slots.put(fd, Descriptor { file: file.clone(), close_on_exec })?;
        Ok(fd)
    }

    pub(super) fn replace(&self, fd: usize, descriptor: Descriptor) -> Result<()> {
        // If it fails, the clone that is dropped under the lock is not the file's last.
        let closed = self.0.lock().put(fd, descriptor.clone())?;
        self.retire(closed);
        Ok(())
    }
}

impl Drop for FileTable {
    fn drop(&mut self) {
        let slots = self.0.lock();
        slots.descriptors.iter().flatten().for_each(|it| it.file.inode.locks.release(self));
    }
}
