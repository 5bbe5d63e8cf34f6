//! Directories, the links in them, and ownership of what hangs from a link.

use alloc::sync::Arc;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;

use pagoda_base::preemption::{Pacer, SMALL_STEP};
use pagoda_hal::{Format, LEAF_SPAN, Link, Mmu, Pfn, PhysAddr, VirtAddr, VirtRange};

use super::{LeafRef, LockedLeaf, Table, WalkStep, user_range};
use crate::tlb::{Context, Invalidation};
use crate::{Block, FormatOf, Machine, Result, mechanisms};

/// A live directory. Level 0 is the root.
pub(super) struct Directory<M> {
    table: Pfn,
    level: usize,
    machine: PhantomData<M>,
}

/// The place of one link in a live directory.
pub(super) struct DirectoryEntry<M> {
    directory: Directory<M>,
    index: usize,
    pub span: VirtRange,
}

impl<M> Copy for Directory<M> {}
impl<M> Clone for Directory<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for DirectoryEntry<M> {}
impl<M> Clone for DirectoryEntry<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M: Machine> Directory<M> {
    /// For each level, the base-2 logarithm of the bytes under one link.
    const SHIFTS: [u32; 4] = {
        let bits = FormatOf::<M>::DIRECTORY_BITS;
        let (mut shifts, mut level) = ([LEAF_SPAN.ilog2(); 4], bits.len() - 1);
        while level > 0 {
            shifts[level - 1] = shifts[level] + bits[level];
            level -= 1;
        }
        shifts
    };

    /// Returns the root directory that starts at `table`.
    ///
    /// # Safety
    /// The root, and whatever is reached from it, outlives its use.
    #[inline]
    pub unsafe fn root(table: Pfn) -> Self {
        Self { table, level: 0, machine: PhantomData }
    }

    #[inline]
    fn holds_leaves(self) -> bool {
        self.level + 1 == FormatOf::<M>::DIRECTORY_BITS.len()
    }

    #[inline]
    fn len(self) -> usize {
        1 << FormatOf::<M>::DIRECTORY_BITS[self.level]
    }

    #[inline]
    fn word(self, index: usize, part: usize) -> PhysAddr {
        self.table.address()
            + (index * FormatOf::<M>::WORDS_PER_LINK + part) * FormatOf::<M>::WORD_BYTES
    }

    #[inline]
    fn link(self, index: usize) -> Option<Link> {
        // SAFETY: the directory is live, and callers keep `index` below its length.
        FormatOf::<M>::decode_link(unsafe { M::Mmu::load_entry(self.word(index, 0)) })
    }

    #[inline]
    fn lower(self, link: Link) -> Self {
        Self { table: link.table, level: self.level + 1, machine: PhantomData }
    }

    /// Returns the entry that `address` goes through.
    #[inline]
    pub fn entry(self, address: VirtAddr) -> DirectoryEntry<M> {
        debug_assert!(user_range::<M>().contains(address));
        let shift = Self::SHIFTS[self.level];
        let span = VirtRange::around(address, 1 << shift).intersection(user_range::<M>());
        DirectoryEntry { directory: self, index: (address.0 >> shift) % self.len(), span }
    }

    /// The entries in `range` that hold a link. `range` lies under this directory.
    pub fn occupied(self, range: VirtRange) -> impl Iterator<Item = DirectoryEntry<M>> {
        let (shift, len) = (Self::SHIFTS[self.level], self.len());
        (range.start.0 >> shift..range.end.0.div_ceil(1 << shift))
            .filter(move |number| self.link(number % len).is_some())
            .map(move |number| self.entry(VirtAddr(number << shift)))
    }

    /// Every link to user tables. The rest of a root may be the kernel's.
    fn links(self) -> impl Iterator<Item = Link> {
        let user_links = FormatOf::<M>::USER_END.0.div_ceil(1 << Self::SHIFTS[self.level]);
        (0..self.len().min(user_links)).filter_map(move |index| self.link(index))
    }

    /// Counts the tables below this one, and adds `leaf` of each leaf table.
    fn sum_below(self, leaf: &impl Fn(Pfn) -> usize) -> usize {
        let weigh = |link: Link| {
            if self.holds_leaves() { leaf(link.table) } else { self.lower(link).sum_below(leaf) }
        };
        self.links().map(|link| 1 + weigh(link)).sum()
    }

    /// Visits the frame of every table under this one.
    pub fn for_each_below(self, visit: &mut impl FnMut(Pfn)) {
        for link in self.links() {
            visit(link.table);
            if !self.holds_leaves() {
                self.lower(link).for_each_below(visit);
            }
        }
    }
}

impl<M: Machine> DirectoryEntry<M> {
    /// True if this is the last level of directories, whose links point to leaf tables.
    #[inline]
    pub fn holds_leaf(self) -> bool {
        self.directory.holds_leaves()
    }

    /// Reads the link, if there is one.
    #[inline]
    pub fn link(self) -> Option<Link> {
        self.directory.link(self.index)
    }

    /// Returns the lower directory that it links to, unless it is empty or links to a leaf table.
    #[inline]
    pub fn directory(self) -> Option<Directory<M>> {
        (!self.holds_leaf()).then(|| self.link())?.map(|link| self.directory.lower(link))
    }

    /// Reads the hardware word that `address` goes through. A link may be several words.
    pub fn step(self, address: VirtAddr) -> WalkStep {
        let parts = FormatOf::<M>::WORDS_PER_LINK;
        let part = address.0 % LEAF_SPAN / (LEAF_SPAN / parts);
        // SAFETY: a word of a live directory.
        let word = unsafe { M::Mmu::load_entry(self.directory.word(self.index, part)) };
        WalkStep { table: self.directory.table, index: self.index * parts + part, word }
    }

    /// Writes the link, or empties the entry. It flushes nothing.
    pub fn set(self, link: Option<Link>) {
        // The first word goes last, because it is the one that a concurrent fault reads.
        for part in (0..FormatOf::<M>::WORDS_PER_LINK).rev() {
            let word = link.map_or(0, |link| FormatOf::<M>::encode_link(link, part));
            // SAFETY: a word of a live directory, which the walker never writes.
            unsafe { M::Mmu::store_entry(self.directory.word(self.index, part), word) };
        }
        if self.directory.level == 0 {
            // SAFETY: our own root.
            unsafe { M::Mmu::root_link_changed(self.directory.table, self.index) };
        }
    }

    /// Links an empty directory here. The entry owns it from now on.
    pub fn add_directory(self, table: Table<M>) {
        self.set(Some(Link {
            table: ManuallyDrop::new(table).0.first(),
            writable: true,
            domain: None,
        }));
    }

    /// Empties the entry, and hands all that hung from it to `invalidation`.
    ///
    /// # Safety
    /// Nothing below the entry is borrowed, and it is in `context`'s tree.
    pub unsafe fn unlink(self, context: &Arc<Context<M>>, invalidation: &mut Invalidation<M>) {
        let Some(link) = self.link() else { return };
        self.set(None);
        let tables =
            Subtree { table: link.table, level: self.directory.level + 1, owner: context.clone() };
        invalidation.release_tables(self.span, tables);
    }
}

/// A table that is in no tree, with all below it. Its owner stays a sharer of each leaf table
/// until this is dropped, however long the flush takes (S10).
pub(crate) struct Subtree<M: Machine> {
    table: Pfn,
    level: usize,
    owner: Arc<Context<M>>,
}

impl<M: Machine> Subtree<M> {
    const LEAF_LEVEL: usize = FormatOf::<M>::DIRECTORY_BITS.len();

    /// Allocates an empty leaf table for the addresses `span`, which nothing links yet.
    pub fn new_leaf(owner: &Arc<Context<M>>, span: VirtRange) -> Result<Self> {
        let table = super::Leaf::create(owner, span)?;
        Ok(Self { table, level: Self::LEAF_LEVEL, owner: owner.clone() })
    }

    /// Makes `sharer` one more owner of `leaf`. Unlock it before dropping the result.
    pub fn share_leaf(leaf: &mut LockedLeaf<M>, sharer: &Arc<Context<M>>) -> Result<Self> {
        let table = leaf.add_sharer(sharer)?;
        Ok(Self { table, level: Self::LEAF_LEVEL, owner: sharer.clone() })
    }

    /// Returns the leaf table that this is. Panics if it is a directory.
    pub fn leaf(&self) -> LeafRef<'_, M> {
        assert_eq!(self.level, Self::LEAF_LEVEL, "a directory is not a leaf table");
        // SAFETY: our owner is a sharer for as long as `self` is borrowed.
        unsafe { LeafRef::at(self.table) }
    }

    /// Hands it to an empty `entry` of its owner's tree.
    pub(super) fn link(self, entry: DirectoryEntry<M>, writable: bool) {
        debug_assert!(entry.link().is_none() && entry.directory.level + 1 == self.level);
        let this = ManuallyDrop::new(self);
        let domain = mechanisms::link_domain(&this.owner, entry.span);
        entry.set(Some(Link { table: this.table, writable, domain }));
        // SAFETY: `this` is not used or dropped after its one owning field is moved out.
        drop(unsafe { core::ptr::read(&this.owner) });
    }

    fn directory(table: Pfn, level: usize) -> Option<Directory<M>> {
        (level < Self::LEAF_LEVEL).then_some(Directory { table, level, machine: PhantomData })
    }

    /// Counts its tables, and the pages that they map.
    pub fn pages(&self) -> usize {
        // SAFETY: as in `leaf`.
        let entries = |table| unsafe { LeafRef::<M>::at(table) }.lock().populated();
        let directory = Self::directory(self.table, self.level);
        1 + directory.map_or_else(|| entries(self.table), |directory| directory.sum_below(&entries))
    }

    /// Frees it as dropping would, with a preemption point after each leaf table.
    pub fn free(self, pacer: &mut Pacer<M>) {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is not used or dropped after its one owning field is moved out.
        unsafe {
            this.release(this.table, this.level, Some(pacer));
            drop(core::ptr::read(&this.owner));
        }
    }

    /// # Safety
    /// `table` is part of this subtree, and is not used again.
    unsafe fn release(&self, table: Pfn, level: usize, mut pacer: Option<&mut Pacer<M>>) {
        // SAFETY: each table below is visited once, and `add_directory` forgot this one's handle.
        unsafe {
            let Some(directory) = Self::directory(table, level) else {
                let freed = super::Leaf::remove_sharer(table, &self.owner);
                return pacer.into_iter().for_each(|pacer| pacer.after(SMALL_STEP + freed));
            };
            for link in directory.links() {
                self.release(link.table, level + 1, pacer.as_deref_mut());
            }
            drop(Table::<M>(Block::from_raw(table, 0)));
        }
    }
}

impl<M: Machine> Drop for Subtree<M> {
    fn drop(&mut self) {
        // SAFETY: the subtree is going away.
        unsafe { self.release(self.table, self.level, None) };
    }
}
