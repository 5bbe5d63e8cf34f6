//! How many pages an address space has in memory, and the most that it has ever had.
//!
//! Leaf tables keep the count up to date for each of their sharers. The peak is not compared at
//! every fault: as in Linux, it is noted just before the count may fall.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// The pages that an address space's tables map, the zero page aside. A table that has been unlinked
/// counts until its flush is complete, since its frames are not free until then.
#[derive(Default)]
pub(crate) struct ResidentSet {
    pages: AtomicUsize,
    peak: AtomicUsize,
}

impl ResidentSet {
    /// Adds `pages`, which is negative if they have gone.
    #[inline]
    pub fn adjust(&self, pages: isize) {
        self.pages.fetch_add(pages as usize, Relaxed);
    }

    /// The number of pages now.
    pub fn pages(&self) -> usize {
        self.pages.load(Relaxed)
    }

    /// Remembers the present size if it is the largest so far. Call it before pages are taken away.
    #[inline]
    pub fn note_peak(&self) {
        let pages = self.pages();
        if pages > self.peak.load(Relaxed) {
            self.peak.fetch_max(pages, Relaxed);
        }
    }

    /// Forgets every size before the present one.
    pub fn reset_peak(&self) {
        self.peak.store(0, Relaxed);
    }

    /// The most pages that there have been.
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed).max(self.pages())
    }
}
