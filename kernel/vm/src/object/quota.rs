//! A limit on memory that killing a process does not free, such as that of files.
//!
//! Three limits hold at once. "The rest" is the RAM that the machine's first files leave.
//!
//! | what | at most |
//! |---|---|
//! | [`Charge`]s, which cannot be swapped | the first files, and half of the rest |
//! | those and objects' pages, in memory or in swap | the same, and the swap device |
//! | those and objects' pages in memory | the first files, and seven eighths of the rest |
//!
//! The last keeps some RAM for programs even if the swap device fails. It holds back only new pages,
//! and not those that come back from swap.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::settings::choice::SwapFiles;
use pagoda_hal::PAGE_SIZE;

use crate::Machine;

/// The most swap that counts, in multiples of RAM. A page in swap still takes about a hundredth of its
/// size from the heap, for its record.
const MAX_SWAP_PER_RAM: usize = 16;

/// The use that has been made of the limits, in bytes. Asking and charging are two steps, so callers
/// that race may each exceed a limit by what they asked for.
#[derive(Default)]
pub struct Quota {
    unswappable: AtomicUsize,
    resident: AtomicUsize,
    swapped: AtomicUsize,
    /// What [`Quota::preload`] charged.
    preloaded: AtomicUsize,
}

/// Bytes of the kernel's own memory that count against a quota until this is dropped.
pub struct Charge {
    quota: &'static Quota,
    bytes: usize,
}

impl Quota {
    /// Returns a quota of which nothing is used.
    pub const fn new() -> Self {
        let [unswappable, resident, swapped, preloaded] = [const { AtomicUsize::new(0) }; 4];
        Self { unswappable, resident, swapped, preloaded }
    }

    /// Lets `load` charge up to all of RAM, and then makes room in the limits for what it charged.
    /// Nothing else may use the quota meanwhile.
    pub fn preload<M: Machine, T>(&self, load: impl FnOnce() -> T) -> T {
        self.preloaded.store(M::frames().total() * PAGE_SIZE, Relaxed);
        let result = load();
        self.preloaded.store(self.in_memory(), Relaxed);
        result
    }

    /// What was preloaded, and so many eighths of the rest of RAM.
    fn share_of_ram<M: Machine>(&self, eighths: usize) -> usize {
        let preloaded = self.preloaded.load(Relaxed) / PAGE_SIZE;
        (M::frames().total() * eighths + preloaded * (8 - eighths)) / 8 * PAGE_SIZE
    }

    /// The most bytes that may be charged in all. On a 32-bit machine that is at most 3 GiB, so that the
    /// counts cannot overflow.
    pub fn limit<M: Machine>(&self) -> usize {
        let swap = M::vm().swap.get().filter(|_| M::settings().is(SwapFiles::On));
        let slots = swap.map_or(0, |swap| swap.slots.total());
        let swap = slots.min(MAX_SWAP_PER_RAM * M::frames().total()).saturating_mul(PAGE_SIZE);
        self.share_of_ram::<M>(4).saturating_add(swap).min(usize::MAX - usize::MAX / 4)
    }

    /// How many of the charged bytes are in memory.
    pub fn in_memory(&self) -> usize {
        self.unswappable.load(Relaxed) + self.resident.load(Relaxed)
    }

    /// How many more bytes objects may take.
    pub fn left_for_pages<M: Machine>(&self) -> usize {
        self.limit::<M>().saturating_sub(self.in_memory() + self.swapped.load(Relaxed))
    }

    /// How many more bytes may be given to [`Quota::charge`].
    pub fn left<M: Machine>(&self) -> usize {
        let left = self.share_of_ram::<M>(4).saturating_sub(self.unswappable.load(Relaxed));
        left.min(self.left_for_pages::<M>())
    }

    /// True while the limits are exceeded by less than a sixteenth of RAM. That much more is for the
    /// names of the host's files, so that a full file system does not keep `rm` from being found.
    pub fn may_overdraw<M: Machine>(&self) -> bool {
        let margin = M::frames().total() / 16 * PAGE_SIZE;
        let used = self.in_memory() + self.swapped.load(Relaxed);
        self.unswappable.load(Relaxed).saturating_sub(margin) < self.share_of_ram::<M>(4)
            && used.saturating_sub(margin) < self.limit::<M>()
    }

    /// Counts `bytes` as used, whether or not they fit: the caller has asked [`Quota::left`].
    pub fn charge(&'static self, bytes: usize) -> Charge {
        self.unswappable.fetch_add(bytes, Relaxed);
        Charge { quota: self, bytes }
    }

    /// True if objects may have another page in memory. If not, some must be swapped out first.
    pub(super) fn has_room_in_memory<M: Machine>(&self) -> bool {
        self.in_memory() < self.share_of_ram::<M>(7)
    }

    /// Notes that objects have so many more pages in memory and in swap, or fewer if that is negative.
    pub(super) fn adjust_pages(&self, resident: isize, swapped: isize) {
        self.resident.fetch_add((resident as usize).wrapping_mul(PAGE_SIZE), Relaxed);
        self.swapped.fetch_add((swapped as usize).wrapping_mul(PAGE_SIZE), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.unswappable.fetch_sub(self.bytes, Relaxed);
    }
}
