//! The one page-table implementation, for any [`Format`].
//!
//! ```text
//! root ─link─▶ directory ─link─▶ … ─link─▶ leaf table ─PTE─▶ frame
//! └────────── one address space's own ────┘└─ one or more address spaces' ─┘
//! ```
//! The guarantee: hardware never follows an entry to memory that has been freed. Each entry owns a
//! reference to what it points to, and every method that takes an entry out hands that reference to an
//! [`Invalidation`], which keeps it until the TLBs have been flushed.
//!
//! A *link* is a directory entry. A leaf table is counted like a frame: the address spaces that link
//! it are its *sharers*, and the last to leave frees it. Nothing in the plain memory system gives a
//! table a second sharer, but everything here allows for one. It also allows for
//! a huge entry in the place of a link to a leaf table, which `huge` describes.
//!
//! # Locking
//!
//! A layout's lock guards the links of its [`Territory`]. Faults hold it shared, and only add links or
//! make them writable. Removing a link takes `&mut Tree`. Each leaf table has a lock for its entries.
#![allow(unsafe_code)]

mod aging;
mod copy;
mod directory;
mod edit;
mod entries;
mod huge;
mod leaf;
mod territory;
mod window;

use alloc::sync::Arc;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_base::Gauge;
use pagoda_base::preemption::Pacer;
use pagoda_hal::{Format, LEAF_ENTRIES, LEAF_SPAN, Link, Mmu, PAGE_SIZE, Pfn, VirtAddr, VirtRange};
use smallvec::SmallVec;

use crate::tlb::{Context, Invalidation};
use crate::{Block, FormatOf, Machine, Result};
pub(crate) use directory::Subtree;
use directory::{Directory, DirectoryEntry};
pub(crate) use entries::{EntrySet, index_of};
pub(crate) use leaf::{Leaf, LeafRef, LockedLeaf, Page};
pub(crate) use territory::Territory;

/// The memory of one table, counted in `PageTables`.
struct Table<M: Machine>(Block<M>);

impl<M: Machine> Table<M> {
    fn new(order: u32) -> Result<Self> {
        let block = Block::zeroed(order)?;
        let descriptor = &M::frames().descriptors[block.first()];
        descriptor.owner.store(core::ptr::null_mut(), Relaxed);
        descriptor.references.store(0, Relaxed);
        M::base().counters.adjust(Gauge::TablePages, 1 << order);
        Ok(Self(block))
    }
}

impl<M: Machine> Drop for Table<M> {
    fn drop(&mut self) {
        M::base().counters.adjust(Gauge::TablePages, -((self.0.len() / PAGE_SIZE) as isize));
    }
}

/// An address space's top directory, which also maps the kernel.
pub(crate) struct Root<M: Machine>(Table<M>);

impl<M: Machine> Root<M> {
    /// Allocates a root with no user mappings.
    pub fn new() -> Result<Self> {
        let table = Table::new(M::Mmu::root_order())?;
        // SAFETY: a new, zeroed root.
        unsafe { M::Mmu::init_root(table.0.first()) };
        Ok(Self(table))
    }

    /// Its first frame.
    #[inline]
    pub fn frame(&self) -> Pfn {
        self.0.0.first()
    }
}

impl<M: Machine> Drop for Root<M> {
    fn drop(&mut self) {
        // SAFETY: the root is going away.
        unsafe { Directory::<M>::root(self.frame()).free_deposit() };
    }
}

/// One level of a walk: the hardware entry that it reads.
#[derive(Clone, Copy, Debug)]
pub struct WalkStep {
    /// The frame of the table that is read.
    pub table: Pfn,
    /// The entry's position in it.
    pub index: usize,
    /// The entry's bits.
    pub word: u64,
}

/// A leaf table, as one address space links it.
pub(crate) struct LinkedLeaf<'a, M: Machine> {
    pub table: LeafRef<'a, M>,
    entry: DirectoryEntry<M>,
    link: Link,
}

impl<M: Machine> LinkedLeaf<'_, M> {
    /// True if the link lets its entries allow writing.
    pub fn is_writable(&self) -> bool {
        self.link.writable
    }

    /// Makes the link writable. No other address space has a private page in the table.
    pub fn allow_writes(&self, table: &LockedLeaf<M>) {
        table.change_link(self.entry, Link { writable: true, ..self.link });
    }

    /// Makes the link read-only, which write-protects every page under it.
    pub fn forbid_writes(&self, table: &LockedLeaf<M>, invalidation: &mut Invalidation<M>) {
        if self.link.writable {
            table.change_link(self.entry, Link { writable: false, ..self.link });
            invalidation.add_links(self.entry.span);
        }
    }
}

/// The tables of one territory of an address space, which is usually all of it.
pub(crate) struct Tree<M: Machine> {
    context: Arc<Context<M>>,
    /// [`Tree::leaf`] finds nothing outside it, and the other methods panic there.
    pub territory: Territory,
}

impl<M: Machine> Tree<M> {
    /// Returns the tree for a `territory` under a context's root. No other tree has any of it.
    pub fn new(context: Arc<Context<M>>, territory: Territory) -> Self {
        Self { context, territory }
    }

    #[inline]
    fn root(&self) -> Directory<M> {
        // SAFETY: the context keeps the root, and only `&mut self` unlinks anything below it.
        unsafe { Directory::root(self.context.root()) }
    }

    /// The entry for `address` in the lowest directory that exists on the way to it.
    #[inline]
    fn descend(&self, address: VirtAddr) -> DirectoryEntry<M> {
        assert!(self.territory.contains(address), "another layout has these tables");
        let mut directory = self.root();
        for _ in 1..FormatOf::<M>::DIRECTORY_BITS.len() {
            let Some(lower) = directory.below(address) else { break };
            directory = lower;
        }
        directory.entry(address)
    }

    /// The entry for `address`'s leaf table, if the directories above that exist. Unlike
    /// [`Tree::descend`] it knows the level that it ends at, which makes it the quicker.
    #[inline(always)]
    fn existing_leaf_entry(&self, address: VirtAddr) -> Option<DirectoryEntry<M>> {
        let mut directory = self.root();
        for _ in 1..FormatOf::<M>::DIRECTORY_BITS.len() {
            directory = directory.below(address)?;
        }
        Some(directory.entry(address))
    }

    #[inline(always)]
    fn linked_leaf(&self, entry: DirectoryEntry<M>) -> Option<LinkedLeaf<'_, M>> {
        let link = entry.link().filter(|_| entry.holds_leaf())?;
        // SAFETY: we stay a sharer for as long as `self` is borrowed.
        Some(LinkedLeaf { table: unsafe { LeafRef::at(link.table) }, entry, link })
    }

    /// Returns the leaf table over `address`, if there is one and it is in the territory.
    #[inline(always)]
    pub fn leaf(&self, address: VirtAddr) -> Option<LinkedLeaf<'_, M>> {
        self.territory.contains(address).then_some(())?;
        self.linked_leaf(self.existing_leaf_entry(address)?)
    }

    /// Returns the entries that hardware would read for `address`. They end at the leaf entry, at
    /// a huge entry, or at a link that is absent.
    pub fn walk(&self, address: VirtAddr) -> SmallVec<[WalkStep; 4]> {
        assert!(self.territory.contains(address), "another layout has these tables");
        let (mut steps, mut entry) = (SmallVec::new(), self.root().entry(address));
        loop {
            let step = entry.step(address);
            steps.push(step);
            // A fault may add the link at any moment, but none is taken away.
            if FormatOf::<M>::decode_link(step.word).is_none() {
                return steps;
            }
            let Some(directory) = entry.directory() else { break };
            entry = directory.entry(address);
        }
        steps.extend(self.linked_leaf(entry).map(|leaf| leaf.table.lock().step(address)));
        steps
    }

    /// The first leaf table that overlaps `range`.
    pub fn first_leaf(&self, mut range: VirtRange) -> Option<LinkedLeaf<'_, M>> {
        while !range.is_empty() {
            if let Some(leaf) = self.leaf(range.start) {
                return Some(leaf);
            }
            range.start = self.descend(range.start).span.end;
        }
        None
    }

    /// Yields the leaf tables that overlap `range`, in order.
    pub fn leaves(&self, mut range: VirtRange) -> impl Iterator<Item = LinkedLeaf<'_, M>> {
        core::iter::from_fn(move || {
            self.first_leaf(range).inspect(|leaf| range.start = leaf.entry.span.end)
        })
    }

    /// [`Tree::leaves`], with a preemption point between two tables.
    pub fn paced_leaves(&self, range: VirtRange) -> impl Iterator<Item = LinkedLeaf<'_, M>> {
        let mut pacer = Pacer::<M>::new();
        self.leaves(range).inspect(move |_| pacer.after(LEAF_ENTRIES))
    }

    /// Makes the directories down to the entry for `address`'s leaf table.
    fn leaf_entry(&self, address: VirtAddr) -> Result<DirectoryEntry<M>> {
        assert!(self.territory.contains(address), "another layout has these tables");
        if let Some(entry) = self.existing_leaf_entry(address) {
            return Ok(entry);
        }
        let mut entry = self.root().entry(address);
        while !entry.holds_leaf() {
            match entry.directory() {
                Some(directory) => entry = directory.entry(address),
                None => {
                    entry.add_directory(Table::new(0)?);
                    self.context.count(Counter::TablesAllocated, 1);
                }
            }
        }
        Ok(entry)
    }

    /// Returns the leaf table over `address`, after allocating it and the directories above it if
    /// need be.
    #[inline(always)]
    pub fn leaf_or_create(&self, address: VirtAddr) -> Result<LinkedLeaf<'_, M>> {
        loop {
            if let Some(leaf) = self.leaf(address) {
                return Ok(leaf);
            }
            self.create_leaf(address)?;
        }
    }

    #[inline(never)]
    fn create_leaf(&self, address: VirtAddr) -> Result<()> {
        self.link_if_absent(address, true, || Subtree::new_leaf(&self.context, leaf_span(address)))
    }

    /// Links the leaf table that `find` returns over `address`, unless there is one by now. `find` is
    /// called only if there is none, and no other fault of this address space links one meanwhile.
    pub fn link_if_absent(
        &self,
        address: VirtAddr,
        writable: bool,
        find: impl FnOnce() -> Result<Subtree<M>>,
    ) -> Result<()> {
        let _growing = self.context.growing.lock();
        let entry = self.leaf_entry(address)?;
        if entry.link().is_none() {
            find()?.link(entry, writable);
        }
        Ok(())
    }

    /// Links a leaf table where there is none, in an address space that has never run. If the table
    /// `may_be_huge` for its other sharers, and still is, it is so for this one too.
    pub fn attach(
        &mut self,
        span: VirtRange,
        leaf: Subtree<M>,
        writable: bool,
        may_be_huge: bool,
    ) -> Result<()> {
        let entry = self.leaf_entry(span.start)?;
        let link = leaf.into_link(entry, writable);
        if !(may_be_huge && self.join_huge_page(entry, link)) {
            entry.set(Some(link));
        }
        Ok(())
    }

    /// Puts `new` in the place of the leaf table over `span`. The old link is broken and flushed
    /// before the new one is made, so that no CPU caches both (S3).
    pub fn replace_leaf(&mut self, span: VirtRange, new: Subtree<M>, cause: Counter) {
        let entry = self.descend(span.start);
        let mut invalidation = Invalidation::new(&self.context, cause);
        // SAFETY: `&mut self` shows that no reference into the tree exists.
        unsafe { entry.unlink(&self.context, &mut invalidation) };
        invalidation.flush();
        new.link(entry, true);
        invalidation.finish();
    }

    /// Unlinks a private leaf table, lets `edit` change it and its link out of the hardware's
    /// sight, and links it again.
    pub fn relink_leaf(
        &mut self,
        span: VirtRange,
        cause: Counter,
        edit: impl FnOnce(&mut LockedLeaf<M>, &mut Link, &mut Invalidation<M>),
    ) {
        let Some(LinkedLeaf { table, entry, mut link }) = self.leaf(span.start) else { return };
        let mut invalidation = Invalidation::new(&self.context, cause);
        entry.set(None);
        invalidation.add_links(span);
        invalidation.flush();
        edit(&mut table.lock(), &mut link, &mut invalidation);
        entry.set(Some(link));
        invalidation.finish();
    }

    /// Empties `range`, and unlinks each table there that lies wholly inside both `vacant` and the
    /// territory. A leaf table that stays must be private.
    pub fn clear(
        &mut self,
        range: VirtRange,
        vacant: VirtRange,
        invalidation: &mut Invalidation<M>,
    ) {
        let span = leaf_span(range.start);
        if span.covers(range) && !vacant.covers(span) {
            // Most edits are small, and leave every table where it is.
            self.leaf(range.start).inspect(|leaf| leaf.table.lock().clear(range, invalidation));
        } else {
            assert!(self.territory.covers(range), "another layout has these tables");
            let vacant = vacant.intersection(self.territory.part_around(range.start));
            self.clear_below(self.root(), range, vacant, invalidation);
        }
    }

    fn clear_below(
        &mut self,
        directory: Directory<M>,
        range: VirtRange,
        vacant: VirtRange,
        invalidation: &mut Invalidation<M>,
    ) {
        for entry in directory.occupied(range) {
            let part = range.intersection(entry.span);
            if vacant.covers(entry.span) {
                // SAFETY: `&mut self` shows that no reference into the tree exists.
                unsafe { entry.unlink(&self.context, invalidation) };
            } else if let Some(lower) = entry.directory() {
                self.clear_below(lower, part, vacant, invalidation);
            } else if let Some(leaf) = self.linked_leaf(entry) {
                leaf.table.lock().clear(part, invalidation);
            }
        }
    }

    /// Frees every table and page, with preemption points.
    pub fn destroy(self) {
        let mut this = ManuallyDrop::new(self);
        this.unlink_all(|invalidation| invalidation.finish());
        // SAFETY: `this` is not used or dropped after its one owning field is moved out.
        drop(unsafe { core::ptr::read(&this.context) });
    }

    /// The trees that this one has lent addresses to have been dropped already.
    fn unlink_all(&mut self, free: impl FnOnce(Invalidation<M>)) {
        self.territory = Territory::of(self.territory.bounds);
        let all = self.territory.bounds.intersection(user_range::<M>());
        if all.is_empty() {
            return;
        }
        let context = self.context.clone();
        let mut invalidation = Invalidation::new(&context, Counter::IpiUnmap);
        self.clear(all, all, &mut invalidation);
        free(invalidation);
    }

    /// Visits the frame of every table, the root included.
    pub fn for_each_table(&self, mut visit: impl FnMut(Pfn)) {
        assert!(self.territory.is_everything(), "other layouts have some of the tables");
        (0..1 << M::Mmu::root_order()).for_each(|page| visit(self.context.root() + page));
        self.root().for_each_below(&mut visit);
    }

    /// How many frames the tables take, shared ones included.
    pub fn table_pages(&self) -> usize {
        let mut pages = 0;
        self.for_each_table(|_| pages += 1);
        pages
    }
}

/// The last handle to an address space can go anywhere, so this has no preemption point.
impl<M: Machine> Drop for Tree<M> {
    fn drop(&mut self) {
        self.unlink_all(|invalidation| drop(invalidation));
    }
}

/// Every address that a user mapping could have.
pub(crate) const fn user_range<M: Machine>() -> VirtRange {
    VirtRange { start: VirtAddr(0), end: FormatOf::<M>::USER_END }
}

/// The addresses that share a leaf table with `address`.
pub(crate) const fn leaf_span(address: VirtAddr) -> VirtRange {
    VirtRange::around(address, LEAF_SPAN)
}
