//! Sharing eviction between ordinary pages and granted frames, in proportion to their shares of memory.

use pagoda_abi::settings::Setting;

use crate::{Eviction, MAX_TRANSFER, Machine};

const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;

/// Remembers which kind of page has been evicted less than its share.
#[derive(Default)]
pub(in crate::mechanisms) struct EvictionBalance {
    /// Positive while it is the granted frames' turn.
    granted_debt: i64,
}

impl EvictionBalance {
    /// Evicts a batch of the kind whose turn it is, or else of the other. So a thread waits for a
    /// token's owner only if nothing else can be evicted. `evict_ordinary` evicts ordinary pages.
    pub fn evict<M: Machine>(
        &mut self,
        urgent: bool,
        clock: fn() -> u64,
        mut evict_ordinary: impl FnMut() -> Eviction,
    ) -> Eviction {
        let granted_first = self.granted_debt > 0;
        let mut evict_kind = |granted| {
            let (total, share) = (M::frames().total() as i64, M::vm().granted_pages() as i64);
            let outcome = if granted { evict_granted::<M>(clock()) } else { evict_ordinary() };
            if let Eviction::Evicted(pages) = outcome {
                let change = pages as i64 * if granted { share - total } else { share };
                let limit = total * MAX_TRANSFER as i64;
                self.granted_debt = (self.granted_debt + change).clamp(-limit, limit);
            }
            outcome
        };
        match evict_kind(granted_first) {
            Eviction::Stuck => evict_kind(!granted_first),
            Eviction::Waiting if urgent => match evict_kind(!granted_first) {
                Eviction::Stuck => Eviction::Waiting,
                outcome => outcome,
            },
            outcome => outcome,
        }
    }
}

fn evict_granted<M: Machine>(now: u64) -> Eviction {
    let patience =
        u64::from(M::settings().get(Setting::DvmtNoticeMillis)) * NANOSECONDS_PER_MILLISECOND;
    let outcome = M::vm().evict_granted(now, patience);
    // An owner that has missed its deadline is woken too: it listens again once it has been pardoned.
    M::wake_user_pagers();
    outcome
}
