//! The frame ID table: for each granted frame, its pool, its name, and accessed and dirty bits.
//!
//! It is indexed by frame number, in chunks that exist only while they hold a grant. It owns one
//! reference to each frame in it.

use alloc::boxed::Box;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::calls::{FRAME_ACCESSED, FRAME_DIRTY, FRAME_SWAPPED, FrameName};
use pagoda_base::sync::RawLock;
use pagoda_hal::{Pfn, Rights};

use crate::{Frame, Machine, Result, boxed_slice};

pub(super) const CHUNK_FRAMES: usize = 128;

bitflags::bitflags! {
    /// What has happened to a granted frame.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct FrameMarks: u8 {
        /// A translation to it has been inserted, or it has been read with `loadPA`.
        const ACCESSED = FRAME_ACCESSED;
        /// It has been written through a translation.
        const DIRTY = FRAME_DIRTY;
        /// Its contents are on the swap device.
        const SWAPPED = FRAME_SWAPPED;
    }
}

/// How far a frame is on its way to swap. Only the evictor that made it `Leaving` makes it
/// `Staying` again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Departure {
    Staying,
    Leaving,
    /// Inserted while it was leaving, so the copy on the device may be stale (D7).
    Rescued,
}

/// One frame's entry in the table.
pub(super) struct FrameId<M: Machine> {
    pub pool: u64,
    /// A frame that returns to the same pool comes back under another name (D1).
    pub name: FrameName,
    pub marks: FrameMarks,
    pub departure: Departure,
    pub frame: Frame<M>,
}

impl<M: Machine> FrameId<M> {
    /// Marks the frame for an insert that is made for `access`, or for none, and returns a handle
    /// to it with its new marks.
    #[inline]
    pub fn take_for(&mut self, access: Rights) -> (Frame<M>, FrameMarks) {
        self.marks |= FrameMarks::ACCESSED;
        if access == Rights::WRITE {
            self.marks |= FrameMarks::DIRTY;
        }
        if self.departure == Departure::Leaving {
            self.departure = Departure::Rescued;
        }
        (self.frame.clone(), self.marks)
    }

    /// True if a translation to the frame with these rights may stay.
    pub fn justifies(&self, rights: Rights) -> bool {
        self.departure != Departure::Leaving
            && self.marks.contains(FrameMarks::ACCESSED)
            && (self.marks.contains(FrameMarks::DIRTY) || !rights.contains(Rights::WRITE))
    }
}

struct Chunk<M: Machine> {
    entries: Box<[Option<FrameId<M>>]>,
    used: usize,
}

/// The machine's table.
pub(in crate::mechanisms) struct FrameIds<M: Machine> {
    chunks: Box<[RawLock<M, Option<Chunk<M>>>]>,
    tagged: AtomicUsize,
}

impl<M: Machine> FrameIds<M> {
    /// Returns a table that covers all RAM, with no frame tagged.
    pub fn new() -> Result<Self> {
        let frames = &M::frames().descriptors;
        let count = (frames.first + frames.all.len()).0.div_ceil(CHUNK_FRAMES);
        let chunks = boxed_slice(count, || Ok(RawLock::new(None)))?;
        Ok(Self { chunks, tagged: AtomicUsize::new(0) })
    }

    /// How many frames are tagged.
    pub(super) fn tagged(&self) -> usize {
        self.tagged.load(Relaxed)
    }

    /// Enters a frame that is not in the table.
    pub(super) fn tag(&self, id: FrameId<M>) -> Result<()> {
        let pfn = id.frame.pfn();
        let mut locked = self.chunks[pfn.0 / CHUNK_FRAMES].lock();
        let chunk = match &mut *locked {
            Some(chunk) => chunk,
            absent => {
                M::frames().headroom()?;
                absent.insert(Chunk { entries: boxed_slice(CHUNK_FRAMES, || Ok(None))?, used: 0 })
            }
        };
        chunk.entries[pfn.0 % CHUNK_FRAMES] = Some(id);
        chunk.used += 1;
        self.tagged.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Lends the entry of frame `pfn`, which can be any number. Returns `None` unless that frame is
    /// tagged.
    #[inline]
    pub(super) fn with<T>(&self, pfn: Pfn, action: impl FnOnce(&mut FrameId<M>) -> T) -> Option<T> {
        let mut chunk = self.chunks.get(pfn.0 / CHUNK_FRAMES)?.lock();
        chunk.as_mut()?.entries[pfn.0 % CHUNK_FRAMES].as_mut().map(action)
    }

    /// Visits every frame that is tagged.
    pub fn for_each_frame(&self, mut visit: impl FnMut(Pfn)) {
        for chunk in &self.chunks {
            let chunk = chunk.lock();
            let ids = chunk.iter().flat_map(|chunk| chunk.entries.iter().flatten());
            ids.for_each(|id| visit(id.frame.pfn()));
        }
    }

    /// Visits a pool's frames in one chunk.
    pub(super) fn visit(&self, chunk: usize, pool: u64, visit: impl FnMut(&mut FrameId<M>)) {
        if let Some(chunk) = &mut *self.chunks[chunk].lock() {
            chunk.entries.iter_mut().flatten().filter(|id| id.pool == pool).for_each(visit);
        }
    }

    /// Takes a frame out of the table, and drops the table's reference to it.
    pub(super) fn untag(&self, pfn: Pfn) {
        self.edit(pfn.0 / CHUNK_FRAMES, |entries| {
            entries[pfn.0 % CHUNK_FRAMES].take().iter().count()
        });
    }

    /// Takes out all of a pool's frames in one chunk.
    pub(super) fn untag_pool(&self, chunk: usize, pool: u64) {
        self.edit(chunk, |entries| {
            entries.iter_mut().filter_map(|entry| entry.take_if(|id| id.pool == pool)).count()
        });
    }

    /// `remove` says how many entries it took out.
    fn edit(&self, chunk: usize, remove: impl FnOnce(&mut [Option<FrameId<M>>]) -> usize) {
        self.chunks[chunk].lock().take_if(|chunk| {
            let removed = remove(&mut chunk.entries);
            self.tagged.fetch_sub(removed, Relaxed);
            chunk.used -= removed;
            chunk.used == 0
        });
    }
}
