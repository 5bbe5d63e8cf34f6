//! The archive of initial files, in the RAM where the loader put it.
//!
//! Unpacking the files never takes twice their size in memory. The archive is read once, from front
//! to back, and each of its frames goes to the allocator as soon as it has been read, so later
//! files reuse it. Until then the frame is *lent*: the allocator counts it in its total, but cannot
//! hand it out.
#![allow(unsafe_code)]

use core::ops::Range;
use core::slice;

use pagoda_hal::{Mmu, PAGE_SIZE, Pfn, PhysAddr};

use crate::{Native, frames};

/// The part of the archive that has not been read yet. Dropping it frees the remaining frames.
pub struct BootArchive {
    /// The physical addresses of the bytes that have not been consumed.
    unread: Range<usize>,
    /// The frames that the allocator counts in its total, but has not been given yet.
    lent: Range<Pfn>,
}

impl BootArchive {
    /// Takes charge of the archive at the physical addresses `bytes`.
    ///
    /// # Safety
    /// `bytes` are in the direct map, and nothing else uses them. The allocator was made with
    /// `lent` on loan, and this is the only value that will return those frames.
    pub(crate) unsafe fn new(bytes: Range<usize>, lent: Range<Pfn>) -> Self {
        Self { unread: bytes, lent }
    }

    /// Returns the bytes that have not been consumed.
    pub fn unread(&self) -> &[u8] {
        if self.unread.is_empty() {
            return &[];
        }
        let start = Native::direct_map(PhysAddr(self.unread.start));
        // SAFETY: the frames of these bytes are given away only by methods that end this borrow.
        unsafe { slice::from_raw_parts(start, self.unread.len()) }
    }

    /// Marks the next `count` bytes as read, or all that remain if they are fewer, and frees every
    /// frame that now holds no unread byte.
    pub fn consume(&mut self, count: usize) {
        self.unread.start += count.min(self.unread.len());
        self.free_below(PhysAddr(self.unread.start).frame());
    }

    /// Returns how many frames the allocator will have gained once the archive is dropped.
    pub fn lent_frames(&self) -> usize {
        self.lent.end - self.lent.start
    }

    /// Gives the allocator the lent frames that lie below `end`.
    fn free_below(&mut self, end: Pfn) {
        while self.lent.start < end.min(self.lent.end) {
            // SAFETY: the frame is on loan, leaves `lent` here, and holds no unread byte.
            unsafe { frames().return_lent(self.lent.start) };
            self.lent.start = self.lent.start + 1;
        }
    }
}

impl Drop for BootArchive {
    fn drop(&mut self) {
        self.free_below(self.lent.end);
    }
}

/// Chooses which frames of the archive at `bytes` will join the allocator's RAM, `free`. It takes
/// at most `limit`, and none that the archive shares with something else.
///
/// The allocator keeps a descriptor for every frame from its lowest to its highest, including those
/// in the gap between `free` and the archive. If the archive lies far away, as it does beyond a
/// large `swap_ram_mib`, those descriptors would cost much of what it brings, so no frame is
/// chosen.
pub(crate) fn reusable_frames(
    bytes: &Range<usize>,
    free: &[Range<Pfn>],
    limit: usize,
) -> Range<Pfn> {
    /// How many frames' descriptors fit in one frame, at the least.
    const DESCRIPTORS_PER_FRAME: usize = 128;
    let first = Pfn(bytes.start.div_ceil(PAGE_SIZE));
    let count = (bytes.end / PAGE_SIZE).saturating_sub(first.0).min(limit);
    let end = first + count;
    let (Some(lowest), Some(highest)) = (free.first(), free.last()) else { return first..first };
    let gap = first.0.saturating_sub(highest.end.0).max(lowest.start.0.saturating_sub(end.0));
    let largest = free.iter().map(|range| range.end - range.start).max().unwrap_or(0);
    let is_affordable =
        gap / DESCRIPTORS_PER_FRAME < count.min(largest) / 2 && u32::try_from(end.0).is_ok();
    if is_affordable { first..end } else { first..first }
}
