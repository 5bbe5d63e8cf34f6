//! Regular files. Their pages are an [`Object`]'s, so reads, writes and mappings always agree.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;

use pagoda_core::sync::Lock;
use pagoda_core::{Kernel, Object, time};
use pagoda_hal::PAGE_SIZE;
use pagoda_vm::{Error, ObjectId, Quota};

use super::buffers::Buffers;
use super::inode::{Content, FileSystem, Inode};
use super::size_limit::limit_write;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::concat;
use crate::memory::shortage::retry_allocation;
use crate::mutex::Mutex;

/// Limits the memory that the data and the names of all files take together.
pub static QUOTA: Quota = Quota::new();

const MAX_LEN: u64 = i64::MAX as u64;

pub static ZERO_PAGE: [u8; PAGE_SIZE] = [0; PAGE_SIZE];

/// Leads from a mapping's object back to its file.
static BY_OBJECT: Lock<BTreeMap<u64, Weak<Inode>>> = Lock::new(BTreeMap::new());

/// The contents of a regular file.
pub struct RamFile {
    pub object: Arc<Object>,
    /// Orders writes and truncations, so that appends never overlap.
    pub(super) writing: Mutex,
    pub(super) seals: spin::Once<super::seals::Seals>,
}

/// `ENOSPC` if files may take no more memory.
pub fn ensure_room() -> Result<()> {
    if QUOTA.left::<Kernel>() >= PAGE_SIZE { Ok(()) } else { Err(Errno::ENOSPC) }
}

/// The inode number of an object, which stays valid after its file has gone.
pub fn number_of(object: &Object) -> u64 {
    object.id() * 2
}

/// What [`number_of`] will give for an object that has yet to be made.
pub fn number_for(id: ObjectId) -> u64 {
    id.get() * 2
}

/// The path of the file behind an object, in the form that `/proc` shows.
pub fn path_of(object: &Object) -> Result<Vec<u8>> {
    let inode = BY_OBJECT.lock().get(&object.id()).and_then(Weak::upgrade);
    match inode.map(|inode| inode.path()) {
        Some(Ok(path)) => Ok(path),
        Some(Err(error)) if error != Errno::ENOENT => concat(&[object.name().as_bytes()]),
        _ => concat(&[object.name().as_bytes(), b" (deleted)"]),
    }
}

/// What a program is told when a page cannot be had for writing: the file system is full, unless the
/// page could not be read.
fn write_error(error: Error) -> Errno {
    if error == Error::Io { Errno::EIO } else { Errno::ENOSPC }
}

impl RamFile {
    /// Makes an empty file. `/proc/PID/maps` shows `label` for it once it has no name.
    pub fn create(label: &[u8], permissions: u32) -> Result<Arc<Inode>> {
        pagoda_core::headroom()?;
        let object = Object::timed(&String::from_utf8_lossy(label), &QUOTA, time::unix_now)?;
        Self::of_object(object, permissions)
    }

    /// Makes the file whose pages are those of a new `object`.
    pub(super) fn of_object(object: Arc<Object>, permissions: u32) -> Result<Arc<Inode>> {
        let (id, number) = (object.id(), number_of(&object));
        let content =
            Content::File(Self { object, writing: Mutex::default(), seals: spin::Once::new() });
        let inode = Inode::numbered(number, FileSystem::Ram, permissions, content)?;
        BY_OBJECT.lock().insert(id, Arc::downgrade(&inode));
        Ok(inode)
    }

    /// Reads from `offset` until `buffers` is full or the file ends. A hole reads as zeros.
    pub fn read(&self, buffers: &mut Buffers, offset: u64) -> Result<()> {
        buffers.limit(self.object.len().saturating_sub(offset));
        buffers.by_page(offset, |buffers, index, part| {
            match retry_allocation(buffers.task, || self.object.page(index))? {
                Some(frame) => buffers.copy_reader_to_user(frame.reader(part)),
                None => buffers.copy_to_user(&ZERO_PAGE[part]),
            }
        })
    }

    /// Writes `buffers` at `offset`. To `append`, it first moves `offset` to the end of the file.
    pub fn write(&self, buffers: &mut Buffers, offset: &mut u64, append: bool) -> Result<()> {
        let _guard = self.writing.lock(buffers.task)?;
        if append {
            *offset = self.object.len();
            // The caller has checked the limit, but another append may have moved the end since.
            limit_write(buffers, *offset)?;
        }
        if *offset >= MAX_LEN {
            return Err(Errno::EFBIG);
        }
        buffers.limit(MAX_LEN - *offset);
        self.check_write(*offset + buffers.remaining() as u64)?;
        let outcome = buffers.by_page(*offset, |buffers, index, part| {
            let page = retry_allocation(buffers.task, || self.object.page_or_zeroed(index));
            buffers.copy_writer_from_user(page.map_err(write_error)?.writer(part))
        });
        if buffers.done() > 0 {
            self.object.grow(*offset + buffers.done() as u64);
        }
        outcome
    }

    /// Gives a new file the page at `index`, which starts with `bytes`. The file ends no earlier.
    pub fn fill_page(&self, index: u64, bytes: &[u8]) -> Result<()> {
        self.object.page_or_zeroed(index).or(Err(Errno::ENOSPC))?.write(0, bytes);
        self.object.grow(index * PAGE_SIZE as u64 + bytes.len() as u64);
        Ok(())
    }

    /// Gives `bytes` of the file their pages. If `grow`, the file becomes long enough to hold them.
    pub fn allocate(&self, task: &mut dyn Caller, bytes: Range<u64>, grow: bool) -> Result<()> {
        if bytes.end - bytes.start > QUOTA.limit::<Kernel>() as u64 {
            return Err(Errno::ENOSPC);
        }
        let _guard = self.writing.lock(task)?;
        self.check_growth(bytes.end)?;
        for index in bytes.start / PAGE_SIZE as u64..bytes.end.div_ceil(PAGE_SIZE as u64) {
            if let Err(error) = retry_allocation(task, || self.object.page_or_zeroed(index)) {
                // Setting the same length frees the pages that were allocated past the end.
                self.object.set_len(self.object.len())?;
                return Err(write_error(error));
            }
            pagoda_core::sched::preempt();
        }
        self.object.grow(if grow { bytes.end } else { 0 });
        Ok(())
    }

    /// Sets the file's length, and frees the pages beyond it.
    pub fn truncate(&self, task: &mut dyn Caller, len: u64) -> Result<()> {
        let _guard = self.writing.lock(task)?;
        self.check_resize(len)?;
        Ok(self.object.set_len(len)?)
    }
}

impl Drop for RamFile {
    fn drop(&mut self) {
        let mut files = BY_OBJECT.lock();
        files.remove(&self.object.id());
        if files.is_empty() {
            // An emptied map keeps its root node, which would count as a leak.
            files.clear();
        }
    }
}

/// What the RAM files and their names take of memory.
pub fn ram_file_pages() -> usize {
    QUOTA.in_memory() / PAGE_SIZE
}
