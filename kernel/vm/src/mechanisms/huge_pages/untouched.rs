//! Getting back the parts of huge pages that their programs never wanted.
//!
//! The guarantee: a program is not killed, and no page is swapped out, while a huge page that a fault
//! made still holds frames that are all zeros and have not been looked at (H4).
//!
//! Hardware keeps one accessed bit for a whole huge page, so a frame counts as untouched if it holds
//! only zeros. It is replaced by the zero page, which no program can tell from it. Each table is a
//! *suspect* from its huge fault until it has been searched once.

use core::marker::PhantomData;

use pagoda_abi::counters::Counter;
use pagoda_hal::Pfn;

use crate::Machine;
use crate::registry::Registry;
use crate::table::{Leaf, LockedLeaf};

/// The most tables that one call searches, since it has no preemption point.
const SEARCHES: usize = 4;

/// Every suspect table, by its frame.
pub(in crate::mechanisms) type Suspects<M> = Registry<M, Pfn, Leaf<M>>;

/// Keeps a table among the suspects until it is dropped.
pub(in crate::mechanisms) struct Suspect<M: Machine>(Pfn, PhantomData<M>);

impl<M: Machine> Drop for Suspect<M> {
    fn drop(&mut self) {
        M::vm().mechanisms.suspects.remove(self.0);
    }
}

/// True if the table may have untouched frames that have not been looked at. So may any table that
/// gets its frames, by a copy or a move.
#[inline]
pub(in crate::mechanisms) fn is_suspect<M: Machine>(table: &LockedLeaf<M>) -> bool {
    table.mechanisms().suspect.is_some()
}

/// Makes the table a suspect, unless it is one. The caller has lately made sure of the heap's headroom.
pub(in crate::mechanisms) fn suspect<M: Machine>(table: &mut LockedLeaf<M>) {
    let frame = table.leaf().frame();
    if !is_suspect(table) && M::vm().mechanisms.suspects.add(frame, table.leaf()) {
        table.mechanisms_mut().suspect = Some(Suspect(frame, PhantomData));
    }
}

/// Searches a few suspects, up to the first that gives up any pages. Returns how many pages that was, or
/// `None` if no suspect can be searched now. No lock is held.
pub(in crate::mechanisms) fn shrink_some<M: Machine>() -> Option<usize> {
    let (mut next, mut searched) = (Pfn(0), 0);
    while searched < SEARCHES
        && let Some(leaf) = M::vm().mechanisms.suspects.first_in(next..)
    {
        next = leaf.frame() + 1;
        let mut table = leaf.lock();
        // Its last sharer may have left since it was found, and then its entries are gone.
        let Some(pages) =
            is_suspect(&table).then(|| table.replace_zeroed_pages(Counter::IpiHuge)).flatten()
        else {
            continue;
        };
        table.mechanisms_mut().suspect = None;
        M::count(Counter::HugeZerosFreed, pages as u64);
        if pages > 0 {
            return Some(pages);
        }
        searched += 1;
    }
    (searched > 0).then_some(0)
}
