//! Where an address space's arenas lie, when they are worth having, and moving addresses between them
//! and the main layout. `locks` says what arenas are for, and takes the locks.

use core::marker::PhantomData;
use core::ops::DerefMut;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::choice::Arenas;
use pagoda_base::preemption::{Pacer, SMALL_STEP};
use pagoda_hal::{Format, LEAF_SPAN, VirtAddr, VirtRange};

use super::{Layout, MAX_MAPPINGS};
use crate::table::Territory;
use crate::{FormatOf, Machine, mechanisms};

/// How many mappings are made beside another running thread before the arenas open. Opening and closing
/// them may move every mapping, so each [`MAPPINGS_PER_SEARCH`] that there are add one to this.
const SEARCHES_BEFORE_OPENING: usize = 16;
const MAPPINGS_PER_SEARCH: usize = 4;

/// The bytes in an arena. With 64 bits that is all that the lowest directory covers, so each arena has
/// one to itself. With 32 it is as much as one cache line of the root's links covers.
const fn arena_bytes<M: Machine>() -> usize {
    match FormatOf::<M>::DIRECTORY_BITS {
        [_, .., lowest] => LEAF_SPAN << *lowest,
        _ => LEAF_SPAN * 8,
    }
}

/// A larger mapping would soon fill an arena, and is too slow to touch for its lock to matter.
pub(super) const fn largest_mapping<M: Machine>() -> usize {
    arena_bytes::<M>() / 4
}

/// The addresses of all the arenas, which lie side by side.
pub(super) struct Band<M>(VirtAddr, PhantomData<M>);

impl<M> Copy for Band<M> {}
impl<M> Clone for Band<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M: Machine> Band<M> {
    /// The band that begins at `start`.
    #[inline]
    pub fn at(start: VirtAddr) -> Self {
        Self(start, PhantomData)
    }

    /// Its first address.
    pub fn start(self) -> VirtAddr {
        self.0
    }

    /// One for each CPU, unless that would take over a sixteenth of the addresses.
    #[inline]
    pub fn arena_count() -> usize {
        M::vm().tlbs.cpu_count().min(FormatOf::<M>::USER_END.0 / 16 / arena_bytes::<M>())
    }

    fn addresses(self) -> VirtRange {
        VirtRange::new(self.0, Self::arena_count() * arena_bytes::<M>())
    }

    /// The addresses of the arena with this number.
    #[inline]
    pub fn arena(self, number: usize) -> VirtRange {
        VirtRange::new(self.0 + number * arena_bytes::<M>(), arena_bytes::<M>())
    }

    /// The number of the arena that has all of `range`, if there is one.
    #[inline]
    pub fn arena_over(self, range: VirtRange) -> Option<usize> {
        let number = range.start.0.wrapping_sub(self.0.0) / arena_bytes::<M>();
        (number < Self::arena_count() && self.arena(number).covers(range)).then_some(number)
    }
}

/// What the main layout remembers about its arenas.
#[derive(Default)]
pub(super) struct ArenaHistory {
    /// The address searches that ran beside another thread since the arenas last opened, or failed to.
    searches: usize,
    /// Where the band was last time. Its mappings can go back to their arenas if it is there again.
    band_start: Option<VirtAddr>,
}

impl<M: Machine> Layout<M> {
    /// Notes that the address search has placed a mapping. Returns true if the arenas should open now.
    #[inline]
    pub(super) fn note_search(&mut self) -> bool {
        let settings = M::settings();
        let is_shared = settings.is(Arenas::Auto) && self.context.is_running_elsewhere();
        (is_shared || settings.is(Arenas::Always)) && self.wants_arenas()
    }

    #[inline(never)]
    fn wants_arenas(&mut self) -> bool {
        // A limit on the size of the mappings is on their sum, and a guard gap may lie across a border.
        let needs_one_lock = self.allowance.is_some() || self.keeps_guard_gaps;
        if !self.tree.territory.is_everything()
            || needs_one_lock
            || !mechanisms::allows_arenas(self)
        {
            return false;
        }
        self.arenas.searches += 1;
        let due = SEARCHES_BEFORE_OPENING + self.mappings.len() / MAPPINGS_PER_SEARCH;
        let is_due = self.arenas.searches >= due || M::settings().is(Arenas::Always);
        if is_due {
            self.arenas.searches = 0;
        }
        is_due
    }

    /// Finds a place for the band where no mapping lies across a border: the last one if that will
    /// still do, and otherwise the highest that is free.
    pub(super) fn find_band(&self) -> Option<Band<M>> {
        let is_crossed =
            |border| self.mappings.get(border).is_some_and(|(it, _)| it.start < border);
        let is_usable = |band: &Band<M>| {
            !(0..=Band::<M>::arena_count()).any(|number| is_crossed(band.arena(number).start))
        };
        let free_band = || {
            let (start, end) = (mechanisms::kept_area::<M>().end, self.search_limit());
            // The spare arena's worth leaves room to align the rest.
            let len = (Band::<M>::arena_count() + 1) * arena_bytes::<M>();
            let start = self.mappings.highest_gap(VirtRange { start, end }, len)?;
            Some(Band::at(start.align_down(arena_bytes::<M>()) + arena_bytes::<M>()))
        };
        self.arenas.band_start.map(Band::at).filter(is_usable).or_else(free_band)
    }

    /// Lends `band` to the arenas that `lock` gives by number. Each, and this layout too, may then
    /// have `room` more mappings than it starts with.
    pub(super) fn lend<G: DerefMut<Target = Self>>(
        &mut self,
        band: Band<M>,
        room: usize,
        lock: impl Fn(usize) -> G,
    ) {
        mechanisms::before_handover(self, band.addresses(), Counter::IpiArenas);
        self.tree.territory.lent = band.addresses();
        self.arenas.band_start = Some(band.start());
        for number in 0..Band::<M>::arena_count() {
            let arena = &mut *lock(number);
            self.move_mappings(band.arena(number), arena);
            arena.tree.territory = Territory::of(band.arena(number));
            arena.mappings.limit = arena.mappings.len() + room;
            arena.stack_area = self.stack_area;
        }
        self.mappings.limit = self.mappings.len() + room;
    }

    /// Takes back what each of the `arenas` has, which are locked one at a time.
    pub(super) fn take_back(&mut self, arenas: impl Iterator<Item: DerefMut<Target = Self>>) {
        for mut arena in arenas {
            let addresses = arena.tree.territory.bounds;
            mechanisms::before_handover(&mut arena, addresses, Counter::IpiArenas);
            arena.move_mappings(addresses, self);
            arena.tree.territory = Territory::NOTHING;
        }
        self.tree.territory = Territory::EVERYTHING;
        self.mappings.limit = MAX_MAPPINGS;
    }

    /// Moves the mappings in `range`, none of which reaches outside it. This is a preemption point.
    /// It cannot run out of memory, since each mapping takes the heap block that it has just given up.
    fn move_mappings(&mut self, range: VirtRange, to: &mut Self) {
        let mut pacer = Pacer::<M>::new();
        while let Some((whole, _)) = self.mappings.at_or_above(range.start)
            && whole.start < range.end
            && let Some(mapping) = self.mappings.remove(whole.start)
        {
            to.mappings.add(whole, mapping);
            pacer.after(SMALL_STEP);
        }
    }
}
