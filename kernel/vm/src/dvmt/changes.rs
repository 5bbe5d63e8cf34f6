//! A region's unanswered misses, and the flushes and inserts that have overtaken them.
//!
//! An answer is inserted some time after the translator has looked it up. If the page has been
//! flushed or given another frame since the miss, the answer is dropped (D3). So are the inserts and
//! hints that the translator makes for the miss. Those overtake nothing themselves, or two
//! translators could undo each other's for ever.

use alloc::sync::Arc;
use alloc::vec::Vec;

use pagoda_abi::calls::MAX_ANSWER_PAGES;
use pagoda_hal::{PAGE_SIZE, PageFault, VirtAddr, VirtRange};

use super::Region;
use crate::sync::BareLock;
use crate::{Machine, Result};

/// Names a thread that waits for an answer. A change that its own translator makes meanwhile does
/// not overtake that answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Asker(pub usize);

/// A miss that has gone to its translator.
pub struct PendingMiss<M: Machine> {
    region: Arc<Region<M>>,
    pub(super) fault: PageFault,
    pub(super) asker: Asker,
}

struct Open {
    asker: Asker,
    first_page: usize,
    /// A bit for each page that the answer could cover.
    overtaken: u64,
    /// Whether any other page has changed.
    overtaken_elsewhere: bool,
}

const _: () = assert!(MAX_ANSWER_PAGES <= u64::BITS as usize);

/// An upcall can miss again, so an asker's latest miss is the one that counts.
pub(super) struct Changes<M: Machine>(BareLock<M, Vec<Open>>);

impl<M: Machine> Region<M> {
    /// Call before the translator hears of the miss.
    #[inline]
    pub fn begin_miss(self: &Arc<Self>, fault: PageFault, asker: Asker) -> Result<PendingMiss<M>> {
        let mut misses = self.changes.0.lock();
        misses.try_reserve(1)?;
        let first_page = fault.address.page_number();
        misses.push(Open { asker, first_page, overtaken: 0, overtaken_elsewhere: false });
        Ok(PendingMiss { region: self.clone(), fault, asker })
    }
}

impl<M: Machine> PendingMiss<M> {
    /// Whether the translator's verdict, whatever it is, may be out of date.
    pub fn is_overtaken(&self) -> bool {
        self.region.changes.overtook(self.asker, self.fault.address)
    }
}

impl<M: Machine> Drop for PendingMiss<M> {
    #[inline]
    fn drop(&mut self) {
        let mut misses = self.region.changes.0.lock();
        let at = misses.iter().rposition(|miss| miss.asker == self.asker);
        misses.remove(at.expect("a pending miss is listed"));
    }
}

impl<M: Machine> Changes<M> {
    pub fn new() -> Self {
        Self(BareLock::new(Vec::new()))
    }

    /// Call before making the change.
    pub fn record(&self, range: VirtRange, made_for: Option<Asker>) {
        for miss in self.0.lock().iter_mut().filter(|miss| Some(miss.asker) != made_for) {
            let below = |page: usize| {
                !u64::MAX.unbounded_shl(page.saturating_sub(miss.first_page).min(64) as u32)
            };
            let (first, end) = (range.start.page_number(), range.end.0.div_ceil(PAGE_SIZE));
            miss.overtaken |= below(end) & !below(first);
            miss.overtaken_elsewhere |= first < miss.first_page || end > miss.first_page + 64;
        }
    }

    #[inline]
    fn latest(&self, asker: Asker, test: impl FnOnce(&Open) -> bool) -> bool {
        self.0.lock().iter().rfind(|miss| miss.asker == asker).is_some_and(test)
    }

    pub fn is_waiting(&self, asker: Asker) -> bool {
        self.latest(asker, |_| true)
    }

    #[inline]
    pub fn overtook(&self, asker: Asker, page: VirtAddr) -> bool {
        self.latest(asker, |miss| match page.page_number().wrapping_sub(miss.first_page) {
            ahead @ ..64 => miss.overtaken >> ahead & 1 != 0,
            _ => miss.overtaken_elsewhere,
        })
    }

    pub fn overtook_anything(&self, asker: Asker) -> bool {
        self.latest(asker, |miss| miss.overtaken != 0 || miss.overtaken_elsewhere)
    }
}
