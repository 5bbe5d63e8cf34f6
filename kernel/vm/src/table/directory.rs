//! Directories, the links in them, and ownership of what hangs from a link.
//!
//! A directory that has ever held a huge entry has a *deposit*: a second frame, laid out like the
//! directory, which keeps the link that each huge entry has displaced. So software finds a link in
//! every entry that is not zero.
//!
//! Most directories hold only a link or two. So a directory's descriptor has a bit for each of 32 equal
//! *strips* of its entries, which is set once the strip has held a link, and a search reads no others.

use alloc::sync::Arc;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use pagoda_base::preemption::{Pacer, SMALL_STEP};
use pagoda_hal::{Format, HugeEntry, LEAF_SPAN, Link, Mmu, Pfn, PhysAddr, VirtAddr, VirtRange};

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
        match unsafe { M::Mmu::load_entry(self.word(index, 0)) } {
            0 => None,
            word => FormatOf::<M>::decode_link(word).or_else(|| self.deposited_link(index)),
        }
    }

    /// The frame of its deposit. The directory's descriptor holds that frame's number.
    fn deposit(self) -> Option<Pfn> {
        let number = M::frames().descriptors[self.table].owner.load(Acquire).addr();
        (number != 0).then_some(Pfn(number))
    }

    fn deposit_word(self, index: usize) -> PhysAddr {
        let deposit = self.deposit().expect("a deposit is made before the first huge entry");
        deposit.address() + index * FormatOf::<M>::WORD_BYTES
    }

    #[cold]
    fn deposited_link(self, index: usize) -> Option<Link> {
        // SAFETY: a deposit lives as long as its directory, and has a word for each link.
        FormatOf::<M>::decode_link(unsafe { M::Mmu::load_entry(self.deposit_word(index)) })
    }

    /// Frees its deposit, if it has one.
    ///
    /// # Safety
    /// The directory is being freed.
    pub unsafe fn free_deposit(self) {
        // SAFETY: `make_deposit` forgot this handle.
        drop(self.deposit().map(|frame| Table::<M>(unsafe { Block::from_raw(frame, 0) })));
    }

    #[inline]
    fn lower(self, link: Link) -> Self {
        Self { table: link.table, level: self.level + 1, machine: PhantomData }
    }

    #[inline]
    fn strip_len(self) -> usize {
        self.len() / u32::BITS as usize
    }

    #[inline]
    fn used_strips(self) -> &'static AtomicU32 {
        &M::frames().descriptors[self.table].references
    }

    /// Those of `indexes` that hold a link, each with that link.
    #[inline]
    fn links_among(self, mut indexes: Range<usize>) -> impl Iterator<Item = (usize, Link)> {
        let (strips, strip_len) = (self.used_strips().load(Relaxed), self.strip_len());
        let mut in_strip = 0..0;
        core::iter::from_fn(move || {
            loop {
                if let Some(found) = in_strip.find_map(|index| Some((index, self.link(index)?))) {
                    return Some(found);
                }
                let first = indexes.start / strip_len;
                let strip = first + strips.checked_shr(first as u32)?.trailing_zeros() as usize;
                let end = (strip + 1) * strip_len;
                in_strip = indexes.start.max(strip * strip_len)..indexes.end.min(end);
                if in_strip.is_empty() {
                    return None;
                }
                indexes.start = end;
            }
        })
    }

    #[inline]
    fn index_of(self, address: VirtAddr) -> usize {
        (address.0 >> Self::SHIFTS[self.level]) % self.len()
    }

    /// Returns the lower directory that `address` goes through, if there is one. This one does not hold
    /// leaf tables.
    #[inline(always)]
    pub fn below(self, address: VirtAddr) -> Option<Self> {
        // SAFETY: a word of a live directory.
        let word = unsafe { M::Mmu::load_entry(self.word(self.index_of(address), 0)) };
        FormatOf::<M>::decode_link(word).map(|link| self.lower(link))
    }

    /// Returns the entry that `address` goes through.
    #[inline]
    pub fn entry(self, address: VirtAddr) -> DirectoryEntry<M> {
        debug_assert!(user_range::<M>().contains(address));
        let shift = Self::SHIFTS[self.level];
        let span = VirtRange::around(address, 1 << shift).intersection(user_range::<M>());
        DirectoryEntry { directory: self, index: self.index_of(address), span }
    }

    /// The entries in `range` that hold a link. `range` lies under this directory.
    pub fn occupied(self, range: VirtRange) -> impl Iterator<Item = DirectoryEntry<M>> {
        let (shift, first) = (Self::SHIFTS[self.level], self.index_of(range.start));
        let numbers = range.start.0 >> shift..range.end.0.div_ceil(1 << shift);
        self.links_among(first..first + numbers.len())
            .map(move |(index, _)| self.entry(VirtAddr((numbers.start + index - first) << shift)))
    }

    /// Every link to user tables. The rest of a root may be the kernel's.
    fn links(self) -> impl Iterator<Item = Link> {
        let user_links = FormatOf::<M>::USER_END.0.div_ceil(1 << Self::SHIFTS[self.level]);
        self.links_among(0..self.len().min(user_links)).map(|(_, link)| link)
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
        self.deposit().into_iter().for_each(&mut *visit);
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
        self.write(|part| link.map_or(0, |link| FormatOf::<M>::encode_link(link, part)));
    }

    #[inline]
    fn write(self, word: impl Fn(usize) -> u64) {
        // The first word goes last, because it is the one that a concurrent fault reads.
        for part in (0..FormatOf::<M>::WORDS_PER_LINK).rev() {
            // SAFETY: a word of a live directory, which the walker never writes.
            unsafe { M::Mmu::store_entry(self.directory.word(self.index, part), word(part)) };
        }
        if self.directory.level == 0 {
            // SAFETY: our own root.
            unsafe { M::Mmu::root_link_changed(self.directory.table, self.index) };
        }
    }

    /// True if it holds a huge entry, which may be hidden from the hardware.
    #[inline]
    pub fn is_huge(self) -> bool {
        // SAFETY: a word of a live directory.
        let word = unsafe { M::Mmu::load_entry(self.directory.word(self.index, 0)) };
        word != 0 && FormatOf::<M>::decode_link(word).is_none()
    }

    /// Gives the directory a deposit, unless it has one.
    pub fn make_deposit(self) -> Result<()> {
        if self.directory.deposit().is_none() {
            let table = Table::<M>::new(0)?;
            let number = core::ptr::without_provenance_mut(table.0.first().0);
            let owner = &M::frames().descriptors[self.directory.table].owner;
            if owner.compare_exchange(core::ptr::null_mut(), number, AcqRel, Acquire).is_ok() {
                core::mem::forget(table);
            }
        }
        Ok(())
    }

    /// Keeps `link` for as long as a huge entry is here. The directory has a deposit.
    pub fn deposit(self, link: Link) {
        let word = FormatOf::<M>::encode_link(link, 0);
        // SAFETY: a word of a live deposit, which the walker never reads.
        unsafe { M::Mmu::store_entry(self.directory.deposit_word(self.index), word) };
    }

    /// Writes a huge entry, whose link has been deposited. It flushes nothing.
    pub fn set_huge(self, huge: HugeEntry) {
        self.write(|part| FormatOf::<M>::encode_huge(huge, part));
    }

    /// Notes that the entry is about to hold a link.
    #[inline]
    fn mark_strip(self) {
        self.directory
            .used_strips()
            .fetch_or(1 << (self.index / self.directory.strip_len()), Relaxed);
    }

    /// Links an empty directory here. The entry owns it from now on.
    pub fn add_directory(self, table: Table<M>) {
        self.mark_strip();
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
        if self.is_huge() {
            // The entry and its record go under one hold of the lock. Otherwise a split could put the
            // link back, or the table could be changed with no split while the entry is still there.
            // SAFETY: `context` is still a sharer.
            let leaf = unsafe { LeafRef::<M>::at(link.table) };
            let mut table = leaf.lock();
            table.remove_huge_link(context);
            self.set(None);
        } else {
            self.set(None);
        }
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
        entry.set(Some(self.into_link(entry, writable)));
    }

    /// Returns the link for an empty `entry` of its owner's tree. The link owns it from now on.
    pub(super) fn into_link(self, entry: DirectoryEntry<M>, writable: bool) -> Link {
        debug_assert!(entry.link().is_none() && entry.directory.level + 1 == self.level);
        entry.mark_strip();
        let this = ManuallyDrop::new(self);
        let domain = mechanisms::link_domain(&this.owner, entry.span);
        // SAFETY: `this` is not used or dropped after its one owning field is moved out.
        drop(unsafe { core::ptr::read(&this.owner) });
        Link { table: this.table, writable, domain }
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
            directory.free_deposit();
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
