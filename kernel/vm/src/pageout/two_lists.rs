//! The ordinary replacement policy: an active and an inactive list, as in Linux.
//!
//! ```text
//!  active ──oldest: accessed bits cleared──▶ inactive ──oldest──▶ its unused pages are evicted
//!     ▲                                                                │
//!     └──────────────────── with the pages that were rescued ──────────┘
//! ```
//! Half of the tables are kept inactive, so a page has half a round in which to be used again.

use alloc::sync::Arc;

use super::lists::List;
use super::{Replacement, SoleEvictor, attached};
use crate::Machine;
use crate::table::Leaf;

/// The policy. Its state is the order of the two lists.
pub(crate) struct TwoLists;

impl<M: Machine> Replacement<M> for TwoLists {
    fn next_table(&mut self, sole: &mut SoleEvictor) -> Option<Arc<Leaf<M>>> {
        let tables = &attached::<M>().tables;
        let surplus = tables.len(List::Active).saturating_sub(tables.len(List::Inactive));
        for table in (0..surplus.div_ceil(2)).map_while(|_| tables.oldest(List::Active)) {
            table.lock().deactivate(sole);
            tables.move_to(List::Inactive, &table);
            // This can take long, and another CPU may be waiting for this one's sweep (L5).
            M::vm().sweep();
        }
        tables.oldest(List::Inactive)
    }

    fn exhausted(&mut self, table: &Arc<Leaf<M>>) {
        attached::<M>().tables.move_to(List::Active, table);
    }
}
