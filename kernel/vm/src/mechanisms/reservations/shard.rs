//! One address space's reservations under one leaf table.

use alloc::sync::Arc;
use alloc::vec::Vec;

use pagoda_abi::counters::Counter;
use pagoda_abi::trace::Event;
use pagoda_base::sync::RawLock;
use pagoda_base::trace::trace;
use pagoda_hal::{LEAF_ENTRIES, LEAF_SPAN, PAGE_SIZE, Pfn, VirtAddr, VirtRange};

use super::group::FrameGroup;
use super::{Reservations, group_pages};
use crate::Machine;
use crate::frames::Unfilled;
use crate::table::{EntrySet, index_of};
use crate::tlb::Context;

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
            let pages = self.frames.unclaimed();
            M::count(Counter::ReservedPagesReturned, pages as u64);
            trace::<M>(0, || Event::Release { pages });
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

/// What a shard's lock guards: its reservations, by their groups' numbers.
struct Groups<M: Machine> {
    /// Kept apart, so that a program that fills one group after another never needs the array.
    latest: Option<(usize, Reservation<M>)>,
    /// A place for each group, or none at all while `older_count` is 0.
    older: Vec<Option<Reservation<M>>>,
    older_count: usize,
    /// The groups in which the parent may have a frame for us. Asking it about any other would make
    /// all its children contend for its lock.
    inherited: EntrySet,
}

/// `None` if the group has no reservation, and `Some(None)` if the slot has been taken.
type Claim<M> = Option<Option<Unfilled<M>>>;

impl<M: Machine> Groups<M> {
    #[inline(always)]
    fn get_mut(&mut self, number: usize) -> Option<&mut Reservation<M>> {
        match &mut self.latest {
            Some((latest, reservation)) if *latest == number => Some(reservation),
            _ => self.older.get_mut(number)?.as_mut(),
        }
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &Reservation<M>)> {
        let older = self.older.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        older.chain(self.latest.iter().map(|(at, it)| (*at, it)))
    }

    /// Adds a reservation. If there is no memory for the array, the one before it ends.
    #[inline]
    fn insert(&mut self, number: usize, reservation: Reservation<M>) {
        if let Some((number, reservation)) = self.latest.replace((number, reservation))
            && (!self.older.is_empty() || self.make_array())
        {
            self.older[number] = Some(reservation);
            self.older_count += 1;
        }
    }

    #[inline(never)]
    fn make_array(&mut self) -> bool {
        let groups = LEAF_ENTRIES / group_pages::<M>();
        self.older
            .try_reserve_exact(groups)
            .map(|()| self.older.resize_with(groups, || None))
            .is_ok()
    }

    /// Ends the reservation of a group, which has one.
    #[inline]
    fn end(&mut self, number: usize) {
        if self.latest.take_if(|(latest, _)| *latest == number).is_none() {
            self.end_older(number);
        }
    }

    #[inline(never)]
    fn end_older(&mut self, number: usize) {
        self.older[number] = None;
        self.older_count -= 1;
        if self.older_count == 0 {
            self.older = Vec::new();
        }
    }
}

/// The reservations that one address space has under one leaf table. It is aligned so that two threads'
/// shards share no cache line.
#[repr(align(64))]
pub(in crate::mechanisms) struct Shard<M: Machine> {
    owner: Arc<Reservations<M>>,
    start: VirtAddr,
    /// The owner's ID and the order of a group, kept here because every fault needs them.
    owner_id: u64,
    order: u32,
    /// False if the parent had no reservation here when the shard was made.
    inherits: bool,
    groups: RawLock<M, Groups<M>>,
}

impl<M: Machine> Shard<M> {
    /// Returns an empty shard for the leaf table that starts at `start`. Its owner may claim from the
    /// reservations that its parent has there now.
    pub(super) fn new(owner: Arc<Reservations<M>>, start: VirtAddr) -> Self {
        let mut inherited = EntrySet::default();
        if let Some(parents) = owner.parents_shard(start) {
            parents.groups.lock().iter().for_each(|(number, _)| inherited.set(number, true));
        }
        let groups = Groups { latest: None, older: Vec::new(), older_count: 0, inherited };
        let (owner_id, order) = (owner.id, group_pages::<M>().ilog2());
        Self {
            owner,
            start,
            owner_id,
            order,
            inherits: !inherited.is_empty(),
            groups: RawLock::new(groups),
        }
    }

    /// True if these are the reservations of the address space with this ID.
    #[inline]
    pub(super) fn belongs_to(&self, id: u64) -> bool {
        self.owner_id == id
    }

    /// The addresses of its leaf table.
    #[inline]
    pub(super) fn span(&self) -> VirtRange {
        VirtRange::new(self.start, LEAF_SPAN)
    }

    /// The number of a page's group among those of the leaf table.
    #[inline]
    fn number_of(&self, page: VirtAddr) -> usize {
        index_of(page) >> self.order
    }

    #[inline]
    fn group(&self, number: usize) -> VirtRange {
        let bytes = PAGE_SIZE << self.order;
        VirtRange::new(self.start + number * bytes, bytes)
    }

    /// Returns the frame that is reserved for `page`, here or by the parent. If its group has no
    /// reservation, it makes one, provided that `worthwhile` agrees, and with the frames that
    /// `preferred` has for it, if any. The caller holds the lock of the page's leaf table.
    #[inline]
    pub(super) fn allocate(
        &self,
        page: VirtAddr,
        context: &Context<M>,
        worthwhile: impl FnOnce(VirtRange) -> bool,
        preferred: impl FnOnce(VirtAddr) -> Option<Pfn>,
    ) -> Option<Unfilled<M>> {
        let group = VirtRange::around(page, PAGE_SIZE << self.order);
        let slot = (page - group.start) / PAGE_SIZE;
        let inherited = || self.claim_from_parent(group.start, slot);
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
        let (number, mut groups) = (self.number_of(group), self.groups.lock());
        let reservation = groups.get_mut(number)?;
        let frame = reservation.claim(slot, by_owner);
        if reservation.frames.is_used_up() {
            groups.end(number);
        }
        Some(frame)
    }

    #[inline]
    fn claim_from_parent(&self, group: VirtAddr, slot: usize) -> Claim<M> {
        let number = self.number_of(group);
        if !self.inherits || !self.groups.lock().inherited.contains(number) {
            return None;
        }
        let claim =
            self.owner.parents_shard(self.start).and_then(|it| it.claim(group, slot, false));
        self.groups.lock().inherited.set(number, claim.is_some());
        claim
    }

    /// Makes a reservation for `group`, and claims its frame number `slot`.
    #[inline]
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
        self.groups.lock().insert(self.number_of(group), reservation);
        frame
    }

    /// Ends each reservation overlapping `range` for which `ends` says so. The parent's reservations
    /// there are of no more use either.
    #[inline]
    fn end_where(
        &self,
        range: VirtRange,
        mut ends: impl FnMut(VirtRange, &mut Reservation<M>) -> bool,
    ) {
        let part = range.intersection(self.span());
        let mut numbers = self.number_of(part.start)..self.number_of(part.end - 1) + 1;
        let groups = &mut *self.groups.lock();
        if self.inherits {
            numbers.clone().for_each(|number| groups.inherited.set(number, false));
        }
        if groups.older_count == 0 {
            let latest = groups.latest.as_ref().map(|it| it.0).filter(|it| numbers.contains(it));
            numbers = latest.map_or(0..0, |number| number..number + 1);
        }
        for number in numbers {
            if groups.get_mut(number).is_some_and(|it| ends(self.group(number), it)) {
                groups.end(number);
            }
        }
    }

    /// Notes that the pages of `range` are gone, and ends each reservation that has none left in
    /// use. The range overlaps the shard.
    #[inline]
    pub(super) fn release(&self, range: VirtRange) {
        self.end_where(range, |group, reservation| {
            let gone = group.intersection(range);
            let slots =
                u32::MAX >> (32 - gone.page_count()) << ((gone.start - group.start) / PAGE_SIZE);
            reservation.in_use &= !slots;
            reservation.in_use == 0
        });
    }

    /// Ends each reservation that overlaps `range`, which overlaps the shard.
    pub(super) fn dissolve(&self, range: VirtRange) {
        self.end_where(range, |_, _| true);
    }

    /// Visits the frames that its reservations still own.
    pub(super) fn for_each_unclaimed(&self, visit: impl FnMut(Pfn)) {
        self.groups.lock().iter().flat_map(|(_, it)| it.frames.unclaimed_frames()).for_each(visit);
    }

    /// Describes its first reservation that starts at `address` or above.
    pub(super) fn first_from(&self, address: VirtAddr) -> Option<ReservationFacts> {
        let facts = |(number, it): (usize, &Reservation<M>)| {
            let ((first_frame, unclaimed), in_use) = (it.frames.slots(), it.in_use);
            ReservationFacts { pages: self.group(number), first_frame, unclaimed, in_use }
        };
        let groups = self.groups.lock();
        groups
            .iter()
            .map(facts)
            .filter(|it| it.pages.start >= address)
            .min_by_key(|it| it.pages.start)
    }
}

impl<M: Machine> Drop for Shard<M> {
    fn drop(&mut self) {
        self.owner.shards.remove_dead(self.start, self);
    }
}
