//! One address space's reservations, and the machine's list of all such tables.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::sync::{Arc, Weak};

use pagoda_abi::counters::Counter;
use pagoda_abi::trace::Event;
use pagoda_base::sync::RawLock;
use pagoda_base::trace::trace;
use pagoda_hal::{LEAF_SPAN, PAGE_SIZE, Pfn, VirtAddr, VirtRange};

use super::group::FrameGroup;
use super::group_around;
use crate::Machine;
use crate::frames::Unfilled;
use crate::registry::Registry;
use crate::tlb::Context;

/// How many locks a table is split over, so that threads which fault under different leaf tables
/// seldom meet on one.
const SHARDS: usize = 8;

struct Reservation<M: Machine> {
    frames: FrameGroup<M>,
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
            M::count(Counter::ReservedPagesReturned, self.frames.unclaimed() as u64);
            trace::<M>(0, || Event::Release { pages: self.frames.unclaimed() });
        }
    }
}

/// A reservation, for `/proc`. Each set has a bit for each page, the first lowest.
#[derive(Clone, Copy, Debug)]
pub struct ReservationFacts {
    /// The addresses of its group.
    pub pages: VirtRange,
    /// The frame that is meant for the first of them.
    pub first_frame: Pfn,
    /// The frames that are still the reservation's.
    pub unclaimed: u32,
    /// The frames that its owner has claimed, and not unmapped.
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
pub(in crate::mechanisms) struct Reservations<M: Machine> {
    id: u64,
    shards: [RawLock<M, Shard<M>>; SHARDS],
    /// A child may claim from its parent's reservations, but adds none there.
    parent: Weak<Self>,
}

impl<M: Machine> Reservations<M> {
    /// Returns an empty table for the address space with this ID, and lists it in the registry.
    pub fn new(id: u64, parent: Option<&Arc<Self>>) -> Arc<Self> {
        let parent = parent.map(Arc::downgrade).unwrap_or_default();
        let this = Arc::new(Self { id, shards: [const { RawLock::new(Shard::EMPTY) }; _], parent });
        M::vm().mechanisms.reservations.add(id, &this);
        this
    }

    #[inline]
    fn shard(&self, address: VirtAddr) -> &RawLock<M, Shard<M>> {
        &self.shards[address.0 / LEAF_SPAN % SHARDS]
    }

    /// Returns the frame that is reserved for `page`, here or by the parent. If its group has no
    /// reservation, it makes one, provided that `worthwhile` agrees, and with the frames that
    /// `preferred` has for it, if any. The caller holds the lock of the page's leaf table.
    #[inline]
    pub fn allocate(
        &self,
        page: VirtAddr,
        context: &Context<M>,
        worthwhile: impl FnOnce(VirtRange) -> bool,
        preferred: impl FnOnce(VirtAddr) -> Option<Pfn>,
    ) -> Option<Unfilled<M>> {
        let group = group_around::<M>(page);
        let slot = (page - group.start) / PAGE_SIZE;
        let inherited = || self.parent.upgrade()?.claim(group.start, slot, false);
        let claimed = match self.claim(group.start, slot, true).or_else(inherited) {
            Some(claimed) => claimed,
            None if worthwhile(group) => {
                return self.reserve(group.start, slot, context, preferred);
            }
            None => None,
        };
        claimed.inspect(|_| context.count(Counter::ReservationHits, 1))
    }

    #[inline(always)]
    fn claim(&self, group: VirtAddr, slot: usize, by_owner: bool) -> Claim<M> {
        self.shard(group).lock().claim(group, slot, by_owner)
    }

    /// Makes a reservation for `group`, and claims its frame number `slot`.
    fn reserve(
        &self,
        group: VirtAddr,
        slot: usize,
        context: &Context<M>,
        preferred: impl FnOnce(VirtAddr) -> Option<Pfn>,
    ) -> Option<Unfilled<M>> {
        let allocate = || FrameGroup::allocate(|| preferred(group));
        let Some(Ok(frames)) = M::frames().is_plentiful().then(allocate) else {
            context.count(Counter::ReservationFallbacks, 1);
            return None;
        };
        context.count(Counter::ReservationsMade, 1);
        context.trace(|| Event::Reserve { address: group.0 });
        let mut reservation = Reservation { frames, in_use: 0 };
        let frame = reservation.claim(slot, true);
        self.shard(group).lock().insert(group, reservation);
        frame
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

    /// Visits the frames that its reservations still own.
    pub fn for_each_unclaimed(&self, mut visit: impl FnMut(Pfn)) {
        for shard in &self.shards {
            let Shard { latest, older } = &*shard.lock();
            let all = latest.iter().map(|(_, it)| it).chain(older.values());
            all.flat_map(|it| it.frames.unclaimed_frames()).for_each(&mut visit);
        }
    }

    /// Describes the first reservation that starts at `address` or above.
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

    /// Notes that the pages of `range` are gone, and ends each reservation that has none left in
    /// use.
    pub fn release(&self, range: VirtRange) {
        self.end_where(range, |group, reservation| {
            let gone = group.intersection(range);
            let slots =
                u32::MAX >> (32 - gone.page_count()) << ((gone.start - group.start) / PAGE_SIZE);
            reservation.in_use &= !slots;
            reservation.in_use == 0
        });
    }

    /// Ends each reservation that overlaps `range`. Pages there have moved or been swapped out, so
    /// the reserved frames no longer line up with them (R3).
    pub fn dissolve(&self, range: VirtRange) {
        self.end_where(range, |_, _| true);
    }
}

impl<M: Machine> Drop for Reservations<M> {
    fn drop(&mut self) {
        M::vm().mechanisms.reservations.remove(self.id);
    }
}

/// Every reservation table, by its address space's ID, for reclaim.
pub(in crate::mechanisms) type AllReservations<M> = Registry<M, u64, Reservations<M>>;

/// Ends all the reservations of one address space after another, for as long as that is `needed`.
pub(in crate::mechanisms) fn dissolve_while<M: Machine>(needed: impl Fn() -> bool) {
    let mut next = 0;
    while let Some(table) = M::vm().mechanisms.reservations.first_in(next..).filter(|_| needed()) {
        table.shards.iter().for_each(|shard| *shard.lock() = Shard::EMPTY);
        next = table.id + 1;
    }
}
