//! Segments of shared memory. A segment is an [`Object`], and attaching it is mapping that.
//!
//! So `fork`, `execve`, `munmap` and `exit` attach and detach segments without knowing of them. A
//! segment that has been removed must last until its last mapping goes, and no longer. For that it
//! gives up its own reference to the object, which leaves the pages to the mappings. Each of those
//! holds a [`WriteAccess`], even a read-only one, so the object can tell whether any is left.

use alloc::format;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use pagoda_core::sync::Lock;
use pagoda_core::{Kernel, Object, Space, WriteAccess, headroom, sched};
use pagoda_hal::{VirtAddr, VirtRange};
use pagoda_vm::Mapping;

use super::registry::{Entry, Registry};
use crate::caller::Killable;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::memory::mappings;
use crate::process;
use crate::task::Task;
use crate::user::USER_END;
use crate::vfs::ram_file::QUOTA;

/// Linux's `SHMMNI`.
const MAX_SEGMENTS: usize = 4096;
/// What `/proc/PID/maps` calls a segment, before its key.
const NAME_PREFIX: &str = "/SYSV";

pub static SEGMENTS: Registry<Segment> = Registry::new(MAX_SEGMENTS);

/// One segment, like Linux's `shmid_kernel`.
pub struct Segment {
    /// The size in bytes that its creator asked for.
    pub size: usize,
    pub creator: Pid,
    pub last_use: Lock<LastUse>,
    object: Weak<Object>,
    /// The segment's own reference to its object. It is `None` once the segment has been removed.
    kept: Lock<Option<Arc<Object>>>,
}

/// When a segment was last attached and detached, in nanoseconds since 1970, and who did either.
#[derive(Clone, Copy, Default)]
pub struct LastUse {
    pub attached: u64,
    pub detached: u64,
    pub process: Pid,
}

impl Segment {
    /// Makes a segment of zeros. Its pages count as files' do, since they too outlive processes.
    pub fn new(key: u32, size: usize, creator: Pid) -> Result<Self> {
        headroom()?;
        let object = Object::with_quota(&format!("{NAME_PREFIX}{key:08x}"), &QUOTA)?;
        object.grow(size as u64);
        let (object, kept) = (Arc::downgrade(&object), Lock::new(Some(object)));
        Ok(Self { size, creator, last_use: Lock::default(), object, kept })
    }

    /// True if the segment has been removed, and so lasts only while it is attached.
    pub fn is_removed(&self) -> bool {
        self.kept.lock().is_none()
    }

    /// Returns what a new mapping of the segment must hold, or `None` if the segment is gone.
    pub fn attach(&self) -> Option<(Arc<Object>, WriteAccess)> {
        let object = self.object.upgrade()?;
        // The lock keeps one caller's trial denial from refusing another caller's access.
        let kept = self.kept.lock();
        let is_gone = kept.is_none() && object.deny_writes().is_some();
        let access = if is_gone { None } else { object.write_access() };
        drop(kept);
        Some((object, access?))
    }

    /// True if `mapping` shows part of this segment.
    pub fn is_behind(&self, mapping: &Mapping<Kernel>) -> bool {
        let page = mapping.object_page(VirtAddr(0));
        page.is_some_and(|(object, _)| Arc::as_ptr(object) == self.object.as_ptr())
    }

    /// Counts the segment's mappings, which is Linux's `shm_nattch`. This looks at every mapping of
    /// every process, so that no other call has to keep a count. It is a preemption point.
    pub fn count_attachments(&self, task: &Task) -> Result<usize> {
        let processes = process::all()?;
        let (mut count, mut seen) = (0, Vec::new());
        seen.try_reserve_exact(processes.len())?;
        for image in processes.iter().filter_map(|process| process.image()) {
            // A child of `vfork` has its parent's address space, which counts once.
            if let Err(at) = seen.binary_search(&image.space.id()) {
                seen.insert(at, image.space.id());
                count += self.count_in(&image.space);
            }
            image.space.release();
            task.preempt_killable()?;
        }
        Ok(count)
    }

    fn count_in(&self, space: &Space) -> usize {
        let all = mappings(space, VirtRange { start: VirtAddr(0), end: USER_END });
        all.inspect(|_| sched::preempt()).filter(|(_, mapping)| self.is_behind(mapping)).count()
    }
}

/// Frees the ID of a segment that was removed and has since lost its last mapping. Returns true if
/// it is such a one.
fn reap(entry: &Arc<Entry<Segment>>) -> bool {
    let is_gone = entry.body.attach().is_none();
    if is_gone {
        SEGMENTS.remove(entry);
    }
    is_gone
}

/// Frees the IDs of the segments that are gone, if a new segment would otherwise find no room.
pub fn make_room() {
    if SEGMENTS.is_full() {
        SEGMENTS.entries().for_each(|entry| _ = reap(&entry));
    }
}

/// The segment that has `id`, or `EINVAL`.
pub fn find(id: u32) -> Result<Arc<Entry<Segment>>> {
    Some(SEGMENTS.find(id)?).filter(|entry| !reap(entry)).ok_or(Errno::EINVAL)
}

/// The segment behind the first of `mappings` that has a segment's name.
pub fn first_behind(
    mut mappings: impl Iterator<Item = Mapping<Kernel>>,
) -> Option<Arc<Entry<Segment>>> {
    let mapping = mappings.find(|mapping| {
        mapping
            .object_page(VirtAddr(0))
            .is_some_and(|(object, _)| object.name().starts_with(NAME_PREFIX))
    })?;
    SEGMENTS.entries().find(|entry| entry.body.is_behind(&mapping))
}

/// Removes a segment. Its key is free at once, and its pages when it is no longer attached.
pub fn remove(entry: &Arc<Entry<Segment>>) {
    SEGMENTS.release_key(entry);
    let object = entry.body.kept.lock().take();
    drop(object);
    reap(entry);
}
