//! Locking an address space by range.
//!
//! The guarantee: whoever holds a [`Layout`] for a range has the only mappings and tables that say
//! anything about those addresses (K1).
//!
//! An address space starts with one layout, the *main* one, which has every address. When its threads
//! keep making mappings on several CPUs, the main layout lends a *band* of addresses to *arenas*, one
//! for each CPU. An arena is a layout like any other, with its own mappings, tables and lock. A new
//! mapping goes to its CPU's arena, so threads that map, touch and unmap memory of their own never
//! meet.
//!
//! ```text
//! │        main        │ arena 0 │ arena 1 │ arena 2 │        main        │
//!                      └────────── the band ─────────┘
//! ```
//! A call names the range that it is about, and gets the one layout that has all of it. If none has,
//! as for `fork`, the call first *closes* the arenas: it locks the main layout, then each arena in turn,
//! and takes back what each has. So no call ever works on two layouts, and nothing outside this file
//! and `arenas` needs to know that there can be several.
//!
//! Lock order: the main layout, then an arena.

use alloc::boxed::Box;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use pagoda_abi::counters::Counter;
use pagoda_base::per_cpu::CachePadded;
use pagoda_base::sync::{ReadGuard, RwLock, WriteGuard};
use pagoda_hal::{Mmu, VirtAddr, VirtRange};

use super::arenas::{Band, largest_mapping};
use super::{Layout, LockedSpace, MAX_MAPPINGS, Size};
use crate::table::{Territory, user_range};
use crate::{Error, Machine, Result, Space, boxed_slice, shortage};

/// No addresses, which makes it the range of a call that wants the main layout for another reason.
pub(super) const MAIN: VirtRange = VirtRange::new(VirtAddr(0), 0);

type LayoutLock<M> = RwLock<M, Layout<M>>;

/// An address space's layouts, each under its lock.
pub(crate) struct LayoutLocks<M: Machine> {
    /// Allocated when they are first opened. They are declared first, so that their tables are freed
    /// before the directories above them.
    arenas: spin::Once<Box<[CachePadded<LayoutLock<M>>]>>,
    /// Where the band starts while the arenas are open, and otherwise 0. This only says which lock to
    /// try: under that lock, the layout's territory has the last word.
    band_start: AtomicUsize,
    main: LayoutLock<M>,
}

impl<M: Machine> LayoutLocks<M> {
    /// Puts a new address space's layout under its lock.
    #[inline]
    pub(super) fn new(main: Layout<M>) -> Self {
        Self { arenas: spin::Once::new(), band_start: AtomicUsize::new(0), main: RwLock::new(main) }
    }

    /// Shares the lock of the layout that has `range`. The mappings there stay as they are, and no
    /// table is unlinked.
    #[inline(always)]
    pub fn read(&self, range: VirtRange) -> ReadGuard<'_, M, Layout<M>> {
        if self.band().is_none() {
            let main = self.main.read();
            if !main.tree.territory.has_lent() {
                return main;
            }
        }
        self.read_among_arenas(range)
    }

    /// [`LayoutLocks::read`] for one address, as for a fault. That includes the rest of its mapping and
    /// of its leaf table.
    #[inline(always)]
    pub fn read_at(&self, address: VirtAddr) -> ReadGuard<'_, M, Layout<M>> {
        self.read(VirtRange { start: address, end: VirtAddr(address.0.saturating_add(1)) })
    }

    /// [`LayoutLocks::read`] for every address.
    #[inline]
    pub fn read_all(&self) -> ReadGuard<'_, M, Layout<M>> {
        self.read(user_range::<M>())
    }

    #[inline(never)]
    fn read_among_arenas(&self, range: VirtRange) -> ReadGuard<'_, M, Layout<M>> {
        let layout = self.likely_lock(range).read();
        if layout.tree.territory.covers(range) {
            return layout;
        }
        drop(layout);
        // A reader that let go of the lock and started again could find the arenas open every time.
        self.write_among_arenas(range).into_reader()
    }

    #[inline(always)]
    fn write(&self, range: VirtRange) -> WriteGuard<'_, M, Layout<M>> {
        if self.band().is_none() {
            let main = self.main.write();
            if !main.tree.territory.has_lent() {
                return main;
            }
        }
        self.write_among_arenas(range)
    }

    #[inline(never)]
    fn write_among_arenas(&self, range: VirtRange) -> WriteGuard<'_, M, Layout<M>> {
        if let Some(arena) = self.arena_over(range).map(RwLock::write)
            && arena.tree.territory.covers(range)
        {
            return arena;
        }
        let mut main = self.main.write();
        if main.tree.territory.covers(range) {
            return main;
        }
        // They may have opened a moment ago. While the main layout is locked, they stay as they are.
        match self.arena_over(range) {
            Some(arena) => arena.write(),
            None => {
                self.close_arenas(&mut main);
                main
            }
        }
    }

    #[inline(always)]
    fn band(&self) -> Option<Band<M>> {
        Some(self.band_start.load(Acquire)).filter(|&start| start != 0).map(VirtAddr).map(Band::at)
    }

    fn arena_over(&self, range: VirtRange) -> Option<&LayoutLock<M>> {
        let number = self.band()?.arena_over(range)?;
        Some(&self.arenas.get()?[number])
    }

    fn likely_lock(&self, range: VirtRange) -> &LayoutLock<M> {
        self.arena_over(range).unwrap_or(&self.main)
    }

    /// The addresses of this CPU's arena, if a new mapping of `len` bytes is to go there.
    #[inline(always)]
    pub(super) fn own_arena(&self, len: usize) -> Option<VirtRange> {
        let band = self.band().filter(|_| len <= largest_mapping::<M>())?;
        Some(band.arena(M::Mmu::cpu() % Band::<M>::arena_count()))
    }

    /// Lends a band to the arenas, with the mappings that are in it already, unless there is no
    /// memory or no place for that. `main` is locked, and has every address.
    #[cold]
    pub(super) fn open_arenas(&self, main: &mut Layout<M>) {
        main.context.statistics.spread_over_cpus();
        let closed = || {
            let layout = Layout::new(main.context.clone(), Territory::NOTHING);
            Ok(CachePadded(RwLock::new(layout)))
        };
        let allocate =
            || M::frames().headroom().and_then(|()| boxed_slice(Band::<M>::arena_count(), closed));
        let (Ok(arenas), Some(band)) = (self.arenas.try_call_once(allocate), main.find_band())
        else {
            return;
        };
        // Each layout gets an equal part of the mappings that can still be made.
        let room = (MAX_MAPPINGS - main.mappings.len()) / (arenas.len() + 1);
        main.lend(band, room, |number| arenas[number].write());
        self.band_start.store(band.start().0, Release);
        main.context.count(Counter::ArenasOpened, 1);
    }

    /// Gives `main`, which is locked, every address again. An edit in an arena is complete before the
    /// arena is closed, and none can begin afterwards (K1).
    #[cold]
    fn close_arenas(&self, main: &mut Layout<M>) {
        self.band_start.store(0, Release);
        main.take_back(self.arenas.get().into_iter().flatten().map(|arena| arena.write()));
        main.context.count(Counter::ArenasClosed, 1);
    }

    /// Reaches the layout of an address space that nobody else has a handle to yet.
    pub(super) fn get_mut(&mut self) -> &mut Layout<M> {
        self.main.get_mut()
    }

    /// Takes the one layout out of an address space that is being destroyed.
    pub(super) fn into_inner(self) -> Layout<M> {
        if self.band().is_some() {
            drop(self.write(user_range::<M>()));
        }
        self.main.into_inner()
    }
}

impl<M: Machine> Space<M> {
    /// Takes the lock of the layout that has `range`, alone. The caller holds no other spin lock.
    #[inline(always)]
    pub(super) fn lock(&self, range: VirtRange) -> LockedSpace<'_, M> {
        let layout = self.layout.write(range);
        // Any edit may shrink the resident set, so this is where its peak is noted.
        self.context.statistics.note_peak(Size::Resident);
        LockedSpace::new(self, layout)
    }

    /// [`Space::lock`] for every address.
    pub(crate) fn lock_all(&self) -> LockedSpace<'_, M> {
        self.lock(user_range::<M>())
    }

    /// Runs `call` with the layout that has `range` locked. It runs again if memory was short, and
    /// with the whole address space if that one layout had too few addresses or mappings for it.
    #[inline]
    pub(crate) fn with_lock<T>(
        &self,
        mut range: VirtRange,
        mut call: impl FnMut(&mut LockedSpace<M>) -> Result<T>,
    ) -> Result<T> {
        shortage::retry::<M, _>(|| {
            loop {
                let mut locked = self.lock(range);
                match call(&mut locked) {
                    Err(Error::NoAddresses | Error::LimitReached)
                        if !locked.tree.territory.is_everything() => {}
                    result => return result,
                }
                range = user_range::<M>();
            }
        })
    }

    /// Says that threads are about to share it, so that it can keep their counts apart.
    pub fn expect_threads(&self) {
        self.context.statistics.spread_over_cpus();
    }
}
