//! Every leaf table of the machine, on the active or the inactive list, each oldest first.
//!
//! The lists run through the descriptors of the tables' frames, so listing a table allocates nothing.

use alloc::sync::Arc;

use pagoda_base::sync::RawLock;
use pagoda_hal::Pfn;

use crate::Machine;
use crate::frames::{FrameList, State};
use crate::table::{Leaf, LeafRef};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum List {
    Active,
    Inactive,
}

const STATES: [State; 2] = [State::ActiveTable, State::InactiveTable];

/// A table is on one list from its creation until its last sharer leaves.
pub(crate) struct TableLists<M: Machine>(RawLock<M, [(FrameList, usize); 2]>);

impl<M: Machine> TableLists<M> {
    /// Returns two empty lists.
    pub(super) const fn new() -> Self {
        Self(RawLock::new([(FrameList::EMPTY, 0), (FrameList::EMPTY, 0)]))
    }

    /// Takes `table` off its list, and puts it at the end of `to`.
    fn relist(&self, table: Pfn, to: Option<List>, is_new: bool) {
        let (descriptors, mut lists) = (&M::frames().descriptors, self.0.lock());
        if !is_new {
            let state = descriptors[table].state();
            // The evictor may still hold a table that has lost its last sharer.
            let Some(from) = STATES.iter().position(|&listed| listed == state) else { return };
            lists[from].0.remove(descriptors, table);
            lists[from].1 -= 1;
        }
        descriptors[table].set_state(to.map_or(State::Taken, |to| STATES[to as usize]));
        if let Some(to) = to {
            lists[to as usize].0.push(descriptors, table);
            lists[to as usize].1 += 1;
        }
    }

    /// Lists a new table, as the youngest of the active.
    pub fn add(&self, table: Pfn) {
        self.relist(table, Some(List::Active), true);
    }

    /// Takes a table that is being freed off its list.
    pub fn remove(&self, table: Pfn) {
        self.relist(table, None, false);
    }

    /// Makes a table the youngest on `list`, unless it is being freed.
    pub(super) fn move_to(&self, list: List, table: &Leaf<M>) {
        self.relist(table.frame(), Some(list), false);
    }

    /// How many leaf tables there are.
    pub(super) fn total(&self) -> usize {
        self.0.lock().iter().map(|(_, len)| len).sum()
    }

    /// How many tables are on `list`.
    pub(super) fn len(&self, list: List) -> usize {
        self.0.lock()[list as usize].1
    }

    /// Returns the table that has been on `list` longest.
    #[allow(unsafe_code)]
    pub(super) fn oldest(&self, list: List) -> Option<Arc<Leaf<M>>> {
        let lists = self.0.lock();
        // SAFETY: the last sharer takes a table off its list before it lets go of it.
        lists[list as usize].0.last().map(|table| Arc::clone(&*unsafe { LeafRef::at(table) }))
    }
}
