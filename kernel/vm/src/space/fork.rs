//! `fork`: a copy of an address space, whose private pages are copied only when they are written.
//!
//! The child gets the parent's mappings, and a copy of each entry that it could not fault in by
//! itself. Both copies of a private entry lose the right to write, so the first write by either
//! process faults, and gets a frame of its own.
//!
//! The child is a snapshot of one instant, although the parent's other threads keep running (S5).
//! The parent's lock is held alone, so no fault can make an entry writable again, and the parent's
//! TLBs are flushed before the child can run.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, Release};

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::choice::Fork;
use pagoda_abi::trace::Event;
use pagoda_base::preemption::{Pacer, SMALL_STEP};
use pagoda_hal::{LEAF_ENTRIES, PAGE_SIZE, VirtAddr, VirtRange};

use super::{Intent, Layout, Size};
use crate::table::{LinkedLeaf, LockedLeaf, user_range};
use crate::tlb::Invalidation;
use crate::{Frame, Machine, OnFork, Result, Space, mechanisms, shortage};

impl<M: Machine> Space<M> {
    /// Returns a copy-on-write copy of this address space. `stack` is the calling thread's stack
    /// pointer: both processes are about to write there.
    pub fn fork(&self, stack: VirtAddr) -> Result<Arc<Self>> {
        shortage::retry::<M, _>(|| {
            let mut child = Self::empty(Some(self))?;
            child.context.being_forked.store(true, Relaxed);
            let mut locked = self.lock_all();
            let mut edit = locked.edit(user_range::<M>(), Intent::Fork)?;
            let (parent, invalidation) = edit.tables();
            // Everything is flushed even if no entry changes, since a TLB may still hold writable
            // entries from an earlier edit whose flush was put off (L3).
            invalidation.add_everything();
            parent.copy_to(child.layout.get_mut(), stack, invalidation)?;
            edit.commit(|_| {});
            child.context.being_forked.store(false, Release);
            Ok(Arc::new(child))
        })
    }
}

impl<M: Machine> Layout<M> {
    /// Gives an empty `child` the mappings and the tables.
    fn copy_to(
        &self,
        child: &mut Self,
        stack: VirtAddr,
        invalidation: &mut Invalidation<M>,
    ) -> Result<()> {
        (child.heap, child.stack_area) = (self.heap, self.stack_area);
        child.keeps_guard_gaps = self.keeps_guard_gaps;
        mechanisms::start_child(self, child);
        let mut pacer = Pacer::<M>::new();
        child.mappings = self.mappings.try_clone(|| {
            pacer.after(SMALL_STEP);
            M::frames().headroom()
        })?;
        // A table may lie under several mappings, and is dealt with at the first of them.
        let (mut done_to, mut inherited) = (VirtAddr(0), 0);
        for (range, mapping) in self.mappings.within(user_range::<M>()) {
            if mapping.on_fork == OnFork::Omit {
                child.mappings.remove(range.start);
            } else if mapping.locked || mapping.mechanisms != mapping.mechanisms.inherited() {
                child.mappings.modify(range, |mapping| {
                    (mapping.locked, mapping.mechanisms) = (false, mapping.mechanisms.inherited());
                });
            }
            for leaf in self.tree.leaves(VirtRange { start: range.start.max(done_to), ..range }) {
                if mechanisms::inherit_table(self, &leaf, child, stack, invalidation)? {
                    inherited += 1;
                    pacer.after(SMALL_STEP);
                } else {
                    self.copy_table(&leaf, child)?;
                    pacer.after(LEAF_ENTRIES);
                }
                done_to = leaf.table.span.end;
            }
            pacer.after(SMALL_STEP);
        }
        let mapped = child.mappings.bytes() / PAGE_SIZE;
        child.context.statistics.adjust(Size::Mapped, mapped as isize);
        mechanisms::after_fork(self, inherited);
        self.context.trace(|| Event::Fork { child: child.context.id, tables: inherited });
        Ok(())
    }

    /// Copies the entries of one of the parent's leaf tables into the child. Unless `fork=copy` is
    /// set, file pages are left for the child to fault in, as Linux leaves them.
    fn copy_table(&self, parent: &LinkedLeaf<M>, child: &mut Self) -> Result<()> {
        let everything = M::settings().is(Fork::Copy);
        let wanted = |frame: &Frame<M>| everything || !frame.is_file_page();
        for (range, mapping) in self.mappings.within(parent.table.span) {
            let has_wanted = |table: &LockedLeaf<M>| {
                table.used(range).any(|page| table.would_copy(page, wanted))
            };
            if mapping.on_fork == OnFork::Inherit && has_wanted(&parent.table.lock()) {
                let copy = child.tree.leaf_or_create(range.start)?;
                let mut source = parent.table.lock();
                let copied = copy.table.lock().copy_from(&mut source, range, wanted)?;
                self.context.count(Counter::ForkPtesCopied, copied);
            }
        }
        Ok(())
    }
}
