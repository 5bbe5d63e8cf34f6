//! Leaf tables: the entries, and the descriptor that says who shares them.
//!
//! Each entry holds one reference to its frame, however many address spaces share the table. The
//! hardware walker may set accessed and dirty bits at any time, so a present entry is only ever
//! changed by an atomic exchange.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_base::sync::{Lock, SpinMutexGuard};
use pagoda_hal::{
    Format, LEAF_ENTRIES, Mmu, PAGE_SIZE, PageFlags, Pfn, PhysAddr, Pte, Rights, VirtAddr,
    VirtRange,
};

use super::aging::Aging;
use super::entries::{EntrySet, index_of};
use super::huge::HugeLinks;
use super::window::Windows;
use super::{Table, WalkStep};
use crate::mechanisms::TableState;
use crate::pageout::Slot;
use crate::space::Size;
use crate::tlb::Context;
use crate::{FormatOf, Frame, Machine, Result};

/// What a present entry holds.
pub(crate) struct Page<M: Machine> {
    pub frame: Frame<M>,
    pub rights: Rights,
    pub flags: PageFlags,
}

impl<M: Machine> Page<M> {
    /// Returns an entry for `frame`. It starts as accessed, and as dirty if it can be written,
    /// which spares a fault or an update by the hardware.
    #[inline]
    pub fn new(frame: Frame<M>, rights: Rights) -> Self {
        if rights.contains(Rights::EXECUTE) {
            frame.publish_code();
        }
        let mut flags = PageFlags::ACCESSED;
        flags.set(PageFlags::DIRTY, rights.contains(Rights::WRITE));
        Self { frame, rights, flags }
    }
}

/// The descriptor of a leaf table. It lives, with the table, until the last sharer has left.
pub(crate) struct Leaf<M: Machine> {
    table: Table<M>,
    /// The addresses that it translates, which are the same in every sharer.
    pub span: VirtRange,
    state: Lock<M, State<M>>,
}

/// An address space that links the table.
pub(super) struct Sharer<M: Machine> {
    pub context: Arc<Context<M>>,
    /// The version that it must reach before a clear accessed bit can be trusted.
    pub aged_at: u64,
}

/// What a leaf table's lock guards, besides the entries.
pub(super) struct State<M: Machine> {
    pub sharers: BTreeMap<u64, Sharer<M>>,
    pub windows: Windows<M>,
    pub aging: Aging,
    pub huge: HugeLinks<M>,
    /// Entries that the evictor leaves alone.
    pub locked: EntrySet,
    mechanisms: TableState<M>,
    /// Entries that are not empty, so that no search reads the others.
    pub used: EntrySet,
    /// How many entries map a frame other than the zero page. Each sharer's resident set has them.
    resident: isize,
}

/// A borrowed handle to a leaf table, which counts no reference.
pub(crate) struct LeafRef<'a, M: Machine>(ManuallyDrop<Arc<Leaf<M>>>, PhantomData<&'a ()>);

impl<M: Machine> LeafRef<'_, M> {
    /// Finds the descriptor of the leaf table in the frame `table`.
    ///
    /// # Safety
    /// `table` is a leaf table, and keeps a sharer for as long as the result is used.
    #[inline]
    pub unsafe fn at(table: Pfn) -> Self {
        let leaf = M::frames().descriptors[table].owner.load(Relaxed);
        // SAFETY: `Leaf::create` left this pointer, whose reference the last sharer drops.
        Self(ManuallyDrop::new(unsafe { Arc::from_raw(leaf.cast_const().cast()) }), PhantomData)
    }
}

impl<M: Machine> Deref for LeafRef<'_, M> {
    type Target = Arc<Leaf<M>>;
    #[inline]
    fn deref(&self) -> &Arc<Leaf<M>> {
        &self.0
    }
}

impl<M: Machine> Leaf<M> {
    /// Allocates an empty table whose one sharer is `owner`, and returns its frame.
    pub(super) fn create(owner: &Arc<Context<M>>, span: VirtRange) -> Result<Pfn> {
        M::frames().headroom()?;
        let table = Table::new(0)?;
        let frame = table.0.first();
        let mut sharers = BTreeMap::new();
        sharers.insert(owner.id, Sharer { context: owner.clone(), aged_at: 0 });
        let state = State {
            sharers,
            windows: Windows::new(),
            aging: Aging::default(),
            huge: HugeLinks::new(),
            locked: EntrySet::default(),
            mechanisms: TableState::new(),
            used: EntrySet::default(),
            resident: 0,
        };
        let leaf = Arc::into_raw(Arc::new(Self { table, span, state: Lock::new(state) }));
        M::frames().descriptors[frame].owner.store(leaf.cast_mut().cast(), Relaxed);
        M::vm().swap.get().inspect(|swap| swap.tables.add(frame));
        owner.count(Counter::TablesAllocated, 1);
        owner.count(Counter::LeafTablesAllocated, 1);
        Ok(frame)
    }

    /// The last sharer to leave frees the table and what it maps. Returns how many entries that was.
    ///
    /// # Safety
    /// `sharer` shares `table`, has unlinked it, and has no TLB entry from it in use.
    pub(super) unsafe fn remove_sharer(table: Pfn, sharer: &Context<M>) -> usize {
        // SAFETY: `sharer` keeps the table until it is removed under the lock.
        let leaf = Arc::clone(&*unsafe { LeafRef::<M>::at(table) });
        let mut locked = leaf.lock();
        locked.remove_huge_link(sharer);
        locked.state.sharers.remove(&sharer.id);
        sharer.statistics.adjust(Size::Resident, -locked.state.resident);
        if !locked.state.sharers.is_empty() {
            return 0;
        }
        M::vm().swap.get().inspect(|swap| swap.tables.remove(table));
        // What mechanisms free comes first, so that the pages' frames can rejoin it in larger blocks.
        locked.state.mechanisms = TableState::new();
        let freed = locked.free_entries();
        locked.state.aging = Aging::default();
        locked.state.windows = Windows::new();
        // SAFETY: gives up the reference from `create`, which only sharers could use.
        unsafe { Arc::decrement_strong_count(Arc::as_ptr(&leaf)) };
        freed
    }

    /// The frame that holds the entries.
    pub fn frame(&self) -> Pfn {
        self.table.0.first()
    }

    /// Waits for the table's lock.
    #[inline]
    pub fn lock<'a>(self: &'a Arc<Self>) -> LockedLeaf<'a, M> {
        LockedLeaf { leaf: self, entries: self.table.0.first().address(), state: self.state.lock() }
    }
}

/// A leaf table whose lock is held. Only through this can its entries be read or changed.
pub(crate) struct LockedLeaf<'a, M: Machine> {
    pub(super) leaf: &'a Arc<Leaf<M>>,
    entries: PhysAddr,
    pub(super) state: SpinMutexGuard<'a, State<M>>,
}

impl<M: Machine> LockedLeaf<'_, M> {
    /// True if more than one address space links the table.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.state.sharers.len() > 1
    }

    /// The table's descriptor.
    pub fn leaf(&self) -> &Arc<Leaf<M>> {
        self.leaf
    }

    /// What mechanisms have noted about the table.
    pub fn mechanisms(&self) -> &TableState<M> {
        &self.state.mechanisms
    }

    /// [`LockedLeaf::mechanisms`], to be changed.
    pub fn mechanisms_mut(&mut self) -> &mut TableState<M> {
        &mut self.state.mechanisms
    }

    /// The addresses that the table translates.
    pub fn span(&self) -> VirtRange {
        self.leaf.span
    }

    /// The address spaces that link the table.
    pub fn sharers(&self) -> impl ExactSizeIterator<Item = &Arc<Context<M>>> {
        self.state.sharers.values().map(|sharer| &sharer.context)
    }

    /// How many entries are not empty.
    pub fn populated(&self) -> usize {
        self.state.used.len()
    }

    /// Counts one more address space as linking the table, and returns the table's frame.
    pub(super) fn add_sharer(&mut self, sharer: &Arc<Context<M>>) -> Result<Pfn> {
        M::frames().headroom()?;
        self.state.sharers.insert(sharer.id, Sharer { context: sharer.clone(), aged_at: 0 });
        sharer.statistics.adjust(Size::Resident, self.state.resident);
        Ok(self.entries.frame())
    }

    /// Tells every sharer that the table maps `pages` more frames, or fewer if that is negative.
    #[inline(always)]
    pub(super) fn adjust_resident(&mut self, pages: isize) {
        self.state.resident += pages;
        match self.state.sharers.first_key_value() {
            // This spares a fault the cost of starting to iterate over the map.
            Some((_, only)) if !self.is_shared() => {
                only.context.statistics.adjust(Size::Resident, pages)
            }
            _ => self.adjust_each_sharer(pages),
        }
    }

    #[inline(never)]
    fn adjust_each_sharer(&self, pages: isize) {
        self.sharers().for_each(|sharer| sharer.statistics.adjust(Size::Resident, pages));
    }

    /// Notes the size of each sharer's resident set, before eviction or truncation takes pages
    /// away. They cannot leave that to an edit, since they hold no address space's lock.
    pub(super) fn note_peaks(&self) {
        self.sharers().for_each(|sharer| sharer.statistics.note_peak(Size::Resident));
    }

    /// The physical address of entry number `index`.
    #[inline]
    pub(super) fn entry_at(&self, index: usize) -> PhysAddr {
        self.entries + index % LEAF_ENTRIES * FormatOf::<M>::WORD_BYTES
    }

    #[inline]
    fn entry(&self, page: VirtAddr) -> PhysAddr {
        debug_assert!(self.leaf.span.contains(page));
        self.entry_at(index_of(page))
    }

    /// Reads the bits of entry number `index`.
    #[inline]
    pub(super) fn word_at(&self, index: usize) -> u64 {
        // SAFETY: a word of this table.
        unsafe { M::Mmu::load_entry(self.entry_at(index)) }
    }

    #[inline]
    fn word(&self, page: VirtAddr) -> u64 {
        debug_assert!(self.leaf.span.contains(page));
        self.word_at(index_of(page))
    }

    /// Reads the entry for `page`.
    #[inline]
    pub fn get(&self, page: VirtAddr) -> Pte {
        FormatOf::<M>::decode_pte(self.word(page))
    }

    /// Reads the entry for `page`, as the last step of a walk.
    pub(super) fn step(&self, page: VirtAddr) -> WalkStep {
        WalkStep { table: self.leaf.frame(), index: index_of(page), word: self.word(page) }
    }

    /// The first page of `range` with an entry.
    #[inline]
    pub fn first_entry(&self, range: VirtRange) -> Option<VirtAddr> {
        let index = self.state.used.first(index_of(range.start), range.page_count())?;
        Some(self.leaf.span.start + index * PAGE_SIZE)
    }

    /// The pages of `range` that have an entry.
    pub fn used(&self, mut range: VirtRange) -> impl Iterator<Item = VirtAddr> {
        core::iter::from_fn(move || {
            self.first_entry(range).inspect(|&page| range.start = page + PAGE_SIZE)
        })
    }

    /// Calls `action` for each page of `range` that has an entry. The action may change or remove
    /// it.
    pub fn for_each_entry(
        &mut self,
        range: VirtRange,
        mut action: impl FnMut(&mut Self, VirtAddr),
    ) {
        let mut rest = range.intersection(self.leaf.span);
        while let Some(page) = self.first_entry(rest) {
            action(self, page);
            rest.start = page + PAGE_SIZE;
        }
    }

    /// Lends the frame at `page`, without counting another reference.
    #[inline]
    pub fn with_frame<T>(&self, page: VirtAddr, action: impl FnOnce(&Frame<M>) -> T) -> Option<T> {
        let Pte::Page { frame, .. } = self.get(page) else { return None };
        // SAFETY: the entry's reference, which is not dropped here.
        Some(action(&ManuallyDrop::new(unsafe { Frame::from_raw(frame) })))
    }

    /// Another reference to what is at `page`.
    pub fn page(&self, page: VirtAddr) -> Option<Page<M>> {
        let Pte::Page { rights, flags, .. } = self.get(page) else { return None };
        self.with_frame(page, |frame| Page { frame: frame.clone(), rights, flags })
    }

    /// Another reference to the swap slot that holds `page`, if it is swapped out.
    pub fn slot(&self, page: VirtAddr) -> Option<Slot<M>> {
        let Pte::Swapped(slot) = self.get(page) else { return None };
        // SAFETY: the entry keeps its reference while the table is locked.
        Some(unsafe { Slot::clone_raw(slot) })
    }

    /// Fills an empty entry, which no TLB caches.
    #[inline(always)]
    pub fn fill(&mut self, page: VirtAddr, Page { frame, rights, flags }: Page<M>) {
        if !frame.is_zero_page() {
            self.adjust_resident(1);
        }
        self.store(page, Pte::Page { frame: frame.into_raw(), rights, flags });
    }

    /// Writes an entry that is empty, which takes over the reference in `pte`.
    #[inline]
    pub(super) fn store(&mut self, page: VirtAddr, pte: Pte) {
        debug_assert_eq!(self.get(page), Pte::Empty);
        // The evictor has not cleared this entry's accessed bit, whatever it did to the last.
        self.drop_candidate(page);
        let word = FormatOf::<M>::encode_pte(pte);
        // SAFETY: a word of this table, which the walker leaves alone while it is empty.
        unsafe { M::Mmu::store_entry(self.entry(page), word) };
        self.state.used.set(index_of(page), true);
    }

    /// Replaces an entry with `change` of it, atomically, and returns the old one. If that changes
    /// anything, and the table is a huge page, it is split first (H2).
    #[inline]
    pub(super) fn exchange(&mut self, page: VirtAddr, change: impl Fn(Pte) -> Pte) -> Pte {
        loop {
            let word = self.word(page);
            let old = FormatOf::<M>::decode_pte(word);
            let new = FormatOf::<M>::encode_pte(change(old));
            if new == word {
                return old;
            }
            if self.is_huge() {
                self.split();
            }
            // SAFETY: a word of this table.
            if unsafe { M::Mmu::exchange_entry(self.entry(page), word, new) } {
                return old;
            }
        }
    }

    /// Sets or clears a flag of a present entry, and returns its previous value. It flushes
    /// nothing.
    pub fn set_flag(&mut self, page: VirtAddr, flag: PageFlags, value: bool) -> bool {
        let old = self.exchange(page, |mut pte| {
            if let Pte::Page { flags, .. } = &mut pte {
                flags.set(flag, value);
            }
            pte
        });
        matches!(old, Pte::Page { flags, .. } if flags.contains(flag))
    }

    /// No TLB can reach the table any longer, so its entries need not even be cleared.
    /// Returns how many there were.
    fn free_entries(&mut self) -> usize {
        if self.state.huge.has_had_any && self.free_as_huge_page() {
            return LEAF_ENTRIES;
        }
        let (mut freed, descriptors) = (0, M::frames().descriptors);
        core::mem::take(&mut self.state.used).for_each(|index| {
            freed += 1;
            match FormatOf::<M>::decode_pte(self.word_at(index)) {
                Pte::Page { frame, .. } => {
                    // SAFETY: the entry's reference; with no sharer or window, it is never read again.
                    unsafe { Frame::<M>::from_raw(frame) }.drop_among(&descriptors)
                }
                // SAFETY: likewise.
                Pte::Swapped(slot) => drop(unsafe { Slot::<M>::from_raw(slot) }),
                Pte::Empty => {}
            }
        });
        freed
    }
}
