//! Which of a zygote's tables a table was copied from.
//!
//! A member that writes to a library's data gets its own copy of the table. Its faults on the code
//! beside that data would then no longer help the zygote's next child, which starts from the original.
//! So such a fault fills the original too.

use alloc::sync::{Arc, Weak};

use pagoda_abi::counters::Counter;
use pagoda_hal::Pte;

use super::Membership;
use crate::Machine;
use crate::space::{Fault, Progress};
use crate::table::{Leaf, LinkedLeaf, LockedLeaf};

/// Where a leaf table came from.
pub(in crate::mechanisms) enum Lineage<M: Machine> {
    None,
    /// It was the zygote's when the group was founded. Each address space that links it is a member,
    /// and so maps all the group's code.
    Original,
    CopyOf(Weak<Leaf<M>>),
}

/// Makes a private table an original, when its owner founds a group, or none, when it leaves.
pub(super) fn set_original<M: Machine>(table: &mut LockedLeaf<M>, original: bool) {
    table.mechanisms_mut().lineage = if original { Lineage::Original } else { Lineage::None };
}

/// Notes that `copy` has been made from `source`.
pub(in crate::mechanisms) fn note_copy<M: Machine>(
    copy: &mut LockedLeaf<M>,
    source: &LockedLeaf<M>,
) {
    copy.mechanisms_mut().lineage = match &source.mechanisms().lineage {
        Lineage::None => Lineage::None,
        Lineage::Original => Lineage::CopyOf(Arc::downgrade(source.leaf())),
        Lineage::CopyOf(original) => Lineage::CopyOf(original.clone()),
    };
}

/// Repeats a fault on global code in the zygote's own table, for the children to come.
#[inline]
pub(in crate::mechanisms) fn fill_original<M: Machine>(fault: &Fault<M>, leaf: &LinkedLeaf<M>) {
    if fault.mapping.mechanisms.global {
        fill_original_of(fault, &leaf.table);
    }
}

#[cold]
fn fill_original_of<M: Machine>(fault: &Fault<M>, copy: &Arc<Leaf<M>>) {
    let original = match &copy.lock().mechanisms().lineage {
        Lineage::CopyOf(original) => original.upgrade(),
        Lineage::None | Lineage::Original => None,
    };
    let Some(original) = original else { return };
    let (mut table, group) = (original.lock(), Membership::of(&fault.space.context));
    // The zygote may have exited since, or left the group and founded another.
    let is_still_ours = matches!(table.mechanisms().lineage, Lineage::Original)
        && table.sharers().next().is_some_and(|sharer| Membership::of(sharer) == group);
    if is_still_ours
        && table.get(fault.page) == Pte::Empty
        && let Some((object, index)) = fault.mapping.object_page(fault.page)
        && matches!(fault.fill_from(&mut table, object, index), Ok(Progress::Served))
    {
        fault.space.count(Counter::ZygoteFills, 1);
    }
}
