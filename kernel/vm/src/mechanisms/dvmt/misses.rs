//! A region's unanswered misses, and the flushes and inserts that have overtaken them.
//!
//! An answer is inserted some time after the translator has looked it up. If the page has been
//! flushed or given another frame since the miss, the answer is dropped (D3). So are the inserts and
//! hints that the translator makes for the miss. Those overtake nothing themselves, or two
//! translators could undo each other's for ever.

use alloc::sync::Arc;
use alloc::vec::Vec;

use pagoda_abi::calls::MAX_ANSWER_PAGES;
use pagoda_base::sync::RawLock;
use pagoda_hal::{PAGE_SIZE, PageFault, VirtAddr, VirtRange};

use super::Region;
use crate::{Machine, Result};

/// Names a thread that waits for an answer. A change that its own translator makes meanwhile does
/// not overtake that answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MissingThread(pub usize);

/// A miss that has gone to its translator.
pub struct PendingMiss<M: Machine> {
    region: Arc<Region<M>>,
    pub(super) fault: PageFault,
    pub(super) thread: MissingThread,
}

struct OpenMiss {
    thread: MissingThread,
    first_page: usize,
    /// A bit for each page that the answer could cover.
    overtaken: u64,
    /// Whether any other page has changed.
    overtaken_elsewhere: bool,
}

const _: () = assert!(MAX_ANSWER_PAGES <= u64::BITS as usize);

/// A region's unanswered misses. An upcall can miss again, so a thread's latest is the one that
/// counts.
pub(super) struct OpenMisses<M: Machine>(RawLock<M, Vec<OpenMiss>>);

impl<M: Machine> Region<M> {
    /// Notes that `thread` has missed. Call it before the translator hears of the miss.
    #[inline]
    pub fn begin_miss(
        self: &Arc<Self>,
        fault: PageFault,
        thread: MissingThread,
    ) -> Result<PendingMiss<M>> {
        let mut misses = self.misses.0.lock();
        misses.try_reserve(1)?;
        let first_page = fault.address.page_number();
        misses.push(OpenMiss { thread, first_page, overtaken: 0, overtaken_elsewhere: false });
        Ok(PendingMiss { region: self.clone(), fault, thread })
    }
}

impl<M: Machine> PendingMiss<M> {
    /// True if the page has changed since the miss, so that the translator's verdict may be out of
    /// date.
    pub fn is_overtaken(&self) -> bool {
        self.region.misses.overtook(self.thread, self.fault.address)
    }
}

impl<M: Machine> Drop for PendingMiss<M> {
    #[inline]
    fn drop(&mut self) {
        let mut misses = self.region.misses.0.lock();
        let at = misses.iter().rposition(|miss| miss.thread == self.thread);
        misses.remove(at.expect("a pending miss is listed"));
    }
}

impl<M: Machine> OpenMisses<M> {
    /// Returns an empty list.
    pub fn new() -> Self {
        Self(RawLock::new(Vec::new()))
    }

    /// Notes that the translations in `range` are about to change, which overtakes every open miss
    /// but that of the thread which it is `made_for`.
    pub fn record(&self, range: VirtRange, made_for: Option<MissingThread>) {
        for miss in self.0.lock().iter_mut().filter(|miss| Some(miss.thread) != made_for) {
            let below = |page: usize| {
                !u64::MAX.unbounded_shl(page.saturating_sub(miss.first_page).min(64) as u32)
            };
            let (first, end) = (range.start.page_number(), range.end.0.div_ceil(PAGE_SIZE));
            miss.overtaken |= below(end) & !below(first);
            miss.overtaken_elsewhere |= first < miss.first_page || end > miss.first_page + 64;
        }
    }

    #[inline]
    fn latest(&self, thread: MissingThread, test: impl FnOnce(&OpenMiss) -> bool) -> bool {
        self.0.lock().iter().rfind(|miss| miss.thread == thread).is_some_and(test)
    }

    /// True if `thread` has an open miss.
    pub fn is_waiting(&self, thread: MissingThread) -> bool {
        self.latest(thread, |_| true)
    }

    /// True if `page` has changed since `thread`'s latest miss.
    #[inline]
    pub fn overtook(&self, thread: MissingThread, page: VirtAddr) -> bool {
        self.latest(thread, |miss| match page.page_number().wrapping_sub(miss.first_page) {
            ahead @ ..64 => miss.overtaken >> ahead & 1 != 0,
            _ => miss.overtaken_elsewhere,
        })
    }

    /// True if any page has changed since `thread`'s latest miss.
    pub fn overtook_anything(&self, thread: MissingThread) -> bool {
        self.latest(thread, |miss| miss.overtaken != 0 || miss.overtaken_elsewhere)
    }
}
