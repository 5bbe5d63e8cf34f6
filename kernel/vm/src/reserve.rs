//! Reservations, after *PTEMagnet: Fine-Grained Physical Memory Reservation for Faster Page Walks
//! in Public Clouds*.
//!
//! The first fault in an aligned group of pages takes an aligned group of frames, and later
//! faults claim the rest. Neighbours in virtual memory so stay neighbours in physical memory,
//! however processes take turns, and in a virtual machine their host PTEs share a cache line.
//!
//! ```text
//! pages   0 1 2 3 4 5 6 7
//! frames  ■ · ■ ■ · · · ·     ■ claimed: an ordinary counted frame   · still the reservation's
//! ```
//! A reservation ends when it is used up, when all that was claimed is unmapped, when one of its
//! pages is swapped out, or when memory runs short. Ending one edits no page table.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::sync::{Arc, Weak};

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_hal::{LEAF_SPAN, PAGE_SIZE, Pfn, VirtAddr, VirtRange};

use crate::frames::{Group, Unfilled};
use crate::shootdown::Context;
use crate::sync::BareLock;
use crate::{Frame, Machine, Result, trace};

/// Threads that fault in different leaf tables seldom meet on a lock.
const SHARDS: usize = 8;

struct Reservation<M: Machine> {
    frames: Group<M>,
    /// The slots that the owner has claimed and not unmapped.
    in_use: u32,
}

impl<M: Machine> Reservation<M> {
    #[inline]
    fn claim(&mut self, slot: usize, by_owner: bool) -> Option<Unfilled<M>> {
        self.in_use |= u32::from(by_owner) << slot;
        self.frames.claim(slot)
    }
}

impl<M: Machine> Drop for Reservation<M> {
    #[inline]
    fn drop(&mut self) {
        if !self.frames.is_used_up() {
            M::vm().count(Counter::ReservedPagesReturned, self.frames.unclaimed() as u64);
            trace::<M>(0, || Event::Release { pages: self.frames.unclaimed() });
        }
    }
}

/// A reservation, for `/proc`. Each set has a bit for each page, the first lowest.
#[derive(Clone, Copy, Debug)]
pub struct ReservationFacts {
    pub pages: VirtRange,
    pub first_frame: Pfn,
    pub unclaimed: u32,
    pub in_use: u32,
}

/// Reservations by their group's first address.
struct Shard<M: Machine> {
    /// Kept apart, so that a program that fills one group after another never touches the tree.
    latest: Option<(VirtAddr, Reservation<M>)>,
    older: BTreeMap<VirtAddr, Reservation<M>>,
}

/// `None` if the group has no reservation, and `Some(None)` if the slot has been taken.
type Claim<M> = Option<Option<Unfilled<M>>>;

impl<M: Machine> Shard<M> {
    const EMPTY: Self = Self { latest: None, older: BTreeMap::new() };

    #[inline(always)]
    fn claim(&mut self, group: VirtAddr, slot: usize, by_owner: bool) -> Claim<M> {
        match &mut self.latest {
            Some((at, reservation)) if *at == group => {
                let frame = reservation.claim(slot, by_owner);
                if reservation.frames.is_used_up() {
                    self.latest = None;
                }
                Some(frame)
            }
            _ if self.older.is_empty() => None,
            _ => self.claim_older(group, slot, by_owner),
        }
    }

    #[inline(never)]
    fn claim_older(&mut self, group: VirtAddr, slot: usize, by_owner: bool) -> Claim<M> {
        let Entry::Occupied(mut entry) = self.older.entry(group) else { return None };
        let frame = entry.get_mut().claim(slot, by_owner);
        if entry.get().frames.is_used_up() {
            entry.remove();
        }
        Some(frame)
    }

    #[inline]
    fn insert(&mut self, group: VirtAddr, reservation: Reservation<M>) {
        if let Some((group, reservation)) = self.latest.replace((group, reservation)) {
            self.older.insert(group, reservation);
        }
    }
}

/// One address space's reservation table.
pub(crate) struct Reservations<M: Machine> {
    id: u64,
    shards: [BareLock<M, Shard<M>>; SHARDS],
    /// A child may claim from its parent's reservations, but adds none there.
    parent: Weak<Self>,
}

fn group_around<M: Machine>(page: VirtAddr) -> VirtRange {
    VirtRange::around(page, M::frames().group_pages() * PAGE_SIZE)
}

impl<M: Machine> Reservations<M> {
    pub fn new(id: u64, parent: Option<&Arc<Self>>) -> Arc<Self> {
        let parent = parent.map(Arc::downgrade).unwrap_or_default();
        let this =
            Arc::new(Self { id, shards: [const { BareLock::new(Shard::EMPTY) }; _], parent });
        M::vm().reservations.0.lock().insert(id, Arc::downgrade(&this));
        this
    }

    #[inline]
    fn shard(&self, address: VirtAddr) -> &BareLock<M, Shard<M>> {
        &self.shards[address.0 / LEAF_SPAN % SHARDS]
    }

    /// A frame for the first write to `page`. The caller holds the lock of its leaf table, and
    /// `worthwhile` says whether the rest of a group could still be faulted in.
    #[inline]
    pub fn allocate(
        &self,
        page: VirtAddr,
        context: &Context<M>,
        worthwhile: impl FnOnce(VirtRange) -> bool,
    ) -> Result<Unfilled<M>> {
        if !M::vm().settings.is(Setting::Reserve, "on") {
            return Frame::allocate();
        }
        let group = group_around::<M>(page);
        let slot = (page - group.start) / PAGE_SIZE;
        let inherited = || self.parent.upgrade()?.claim(group.start, slot, false);
        let claimed = match self.claim(group.start, slot, true).or_else(inherited) {
            Some(claimed) => claimed,
            None if worthwhile(group) => return self.reserve(group.start, slot, context),
            None => None,
        };
        claimed
            .inspect(|_| context.count(Counter::ReservationHits, 1))
            .map_or_else(Frame::allocate, Ok)
    }

    #[inline(always)]
    fn claim(&self, group: VirtAddr, slot: usize, by_owner: bool) -> Claim<M> {
        self.shard(group).lock().claim(group, slot, by_owner)
    }

    fn reserve(&self, group: VirtAddr, slot: usize, context: &Context<M>) -> Result<Unfilled<M>> {
        let welcome = !M::frames().reservations_unwelcome();
        let Some(Ok(frames)) = welcome.then(Group::allocate) else {
            context.count(Counter::ReservationFallbacks, 1);
            return Frame::allocate();
        };
        context.count(Counter::ReservationsMade, 1);
        context.trace(|| Event::Reserve { address: group.0 });
        let mut reservation = Reservation { frames, in_use: 0 };
        let frame = reservation.claim(slot, true);
        self.shard(group).lock().insert(group, reservation);
        frame.map_or_else(Frame::allocate, Ok)
    }

    /// Ends each reservation overlapping `range` for which `ends` says so.
    fn end_where(
        &self,
        range: VirtRange,
        mut ends: impl FnMut(VirtRange, &mut Reservation<M>) -> bool,
    ) {
        let first = group_around::<M>(range.start).start;
        for table in (first.0 / LEAF_SPAN..range.end.0.div_ceil(LEAF_SPAN)).take(SHARDS) {
            let mut shard = self.shards[table % SHARDS].lock();
            let groups = first..range.end;
            shard
                .latest
                .take_if(|(at, it)| groups.contains(at) && ends(group_around::<M>(*at), it));
            if !shard.older.is_empty() {
                shard
                    .older
                    .extract_if(groups, |&at, it| ends(group_around::<M>(at), it))
                    .for_each(drop);
            }
        }
    }

    pub fn for_each_unclaimed(&self, mut visit: impl FnMut(Pfn)) {
        for shard in &self.shards {
            let Shard { latest, older } = &*shard.lock();
            let all = latest.iter().map(|(_, it)| it).chain(older.values());
            all.flat_map(|it| it.frames.unclaimed_frames()).for_each(&mut visit);
        }
    }

    pub fn first_from(&self, address: VirtAddr) -> Option<ReservationFacts> {
        let facts = |(&at, it): (&VirtAddr, &Reservation<M>)| {
            let ((first_frame, unclaimed), in_use) = (it.frames.slots(), it.in_use);
            ReservationFacts { pages: group_around::<M>(at), first_frame, unclaimed, in_use }
        };
        let candidates = self.shards.iter().flat_map(|shard| {
            let shard = shard.lock();
            let latest = shard.latest.as_ref().filter(|(at, _)| *at >= address);
            [latest.map(|(at, it)| facts((at, it))), shard.older.range(address..).next().map(facts)]
        });
        candidates.flatten().min_by_key(|it| it.pages.start)
    }

    /// The pages of `range` have been unmapped or discarded.
    pub fn release(&self, range: VirtRange) {
        self.end_where(range, |group, reservation| {
            let gone = group.intersection(range);
            let slots =
                u32::MAX >> (32 - gone.page_count()) << ((gone.start - group.start) / PAGE_SIZE);
            reservation.in_use &= !slots;
            reservation.in_use == 0
        });
    }

    /// Pages of `range` have moved or been swapped, so what is reserved there no longer lines up (R3).
    pub fn dissolve(&self, range: VirtRange) {
        self.end_where(range, |_, _| true);
    }
}

impl<M: Machine> Drop for Reservations<M> {
    fn drop(&mut self) {
        let mut registry = M::vm().reservations.0.lock();
        registry.remove(&self.id);
        if registry.is_empty() {
            // An emptied map keeps a node, which would count as a leak.
            registry.clear();
        }
    }
}

/// Every reservation table, for reclaim.
pub(crate) struct Registry<M: Machine>(BareLock<M, BTreeMap<u64, Weak<Reservations<M>>>>);

impl<M: Machine> Registry<M> {
    pub const fn new() -> Self {
        Self(BareLock::new(BTreeMap::new()))
    }

    fn first_from(&self, id: u64) -> Option<Arc<Reservations<M>>> {
        self.0.lock().range(id..).find_map(|(_, table)| table.upgrade())
    }

    pub fn dissolve_while(&self, needed: impl Fn() -> bool) {
        let mut next = 0;
        while let Some(table) = self.first_from(next).filter(|_| needed()) {
            table.shards.iter().for_each(|shard| *shard.lock() = Shard::EMPTY);
            next = table.id + 1;
        }
    }

    /// [`Reservations::dissolve`] for the address space with this ID.
    pub fn dissolve(&self, id: u64, range: VirtRange) {
        let table = self.0.lock().get(&id).and_then(Weak::upgrade);
        table.inspect(|table| table.dissolve(range));
    }
}
