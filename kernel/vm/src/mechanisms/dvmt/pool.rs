//! Pools: the frames that a token, and every token derived from it, can name.
//!
//! A name starts as its frame's number, under the generation of the grant. It stays the same when
//! the contents go to swap and come back in another frame, so no translator's table goes stale.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::calls::FrameName;
use pagoda_base::sync::Lock;
use pagoda_hal::Pfn;

use super::frame_ids::{CHUNK_FRAMES, Departure, FrameId};
use super::swap::Notice;
use super::{FrameMarks, Region};
use crate::frames::Run;
use crate::pageout::Slot;
use crate::registry::Registry;
use crate::{Error, Frame, Machine, Result, shortage};

const GENERATIONS: u64 = 1 << (u64::BITS - FrameName::FRAME_BITS);
/// A long grant offers its CPU to others after so many frames.
const FRAMES_BETWEEN_PAUSES: usize = 64;
/// Each revocation and eviction searches all of a pool's regions, so their TLBs are bounded together.
const MAX_SEARCH_COST: usize = 1 << 18;

/// Its entries, and as many again as it costs to get to them.
fn search_cost<M: Machine>(region: &Region<M>) -> usize {
    region.capacity + 64
}

/// Every pool, for the evictor to choose from.
pub(in crate::mechanisms) type Pools<M> = Registry<M, u64, Pool<M>>;

/// Yields each pool that is alive. The list is locked only to find the next.
pub(super) fn all_pools<M: Machine>() -> impl Iterator<Item = Arc<Pool<M>>> {
    let from = |id| M::vm().mechanisms.pools.first_in(id..);
    core::iter::successors(from(0), move |pool| from(pool.id + 1))
}

/// The frames of one owning token.
pub(in crate::mechanisms) struct Pool<M: Machine> {
    pub id: u64,
    pub(super) state: Lock<M, PoolState<M>>,
}

/// Where a name is, if not in the frame that it was granted in.
pub(super) enum Displaced<M: Machine> {
    Swapped(Slot<M>, FrameMarks),
    Moved(Pfn),
}

/// Why a name has no frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absent {
    /// Never granted to this pool, or revoked.
    Foreign,
    Swapped,
}

/// What a pool's lock guards.
pub(super) struct PoolState<M: Machine> {
    pub id: u64,
    /// The generation of the latest grant.
    generation: u64,
    /// The chunks of the frame ID table that have ever held its frames.
    pub chunks: Range<usize>,
    pub resident: usize,
    pub swapped: usize,
    pub displaced: BTreeMap<u64, Displaced<M>>,
    /// The reverse map, since a TLB cannot be flushed by frame (D3).
    regions: BTreeMap<u64, Weak<Region<M>>>,
    /// The sum of [`search_cost`] over them.
    search_cost: usize,
    pub notice: Notice,
    /// The clock hand: the chunk where the search for victims goes on.
    pub hand: usize,
    /// The last census that counted it.
    pub census: u64,
}

impl<M: Machine> PoolState<M> {
    /// The token check: lends the frame ID table's entry for `name`, if the frame is this pool's.
    /// It is a method of the locked state, so the lock is held from the check to whatever follows
    /// (D2).
    #[inline]
    pub fn with_frame<T>(
        &self,
        name: FrameName,
        action: impl FnOnce(&mut FrameId<M>) -> T,
    ) -> Result<T, Absent> {
        let pfn = match self.displaced.get(&name.0) {
            None => Pfn(usize::try_from(name.number()).unwrap_or(usize::MAX)),
            Some(Displaced::Moved(pfn)) => *pfn,
            Some(Displaced::Swapped(..)) => return Err(Absent::Swapped),
        };
        let checked =
            |id: &mut FrameId<M>| (id.pool == self.id && id.name == name).then(|| action(id));
        M::vm().mechanisms.frame_ids.with(pfn, checked).flatten().ok_or(Absent::Foreign)
    }

    /// True if `name` is one of the pool's, in memory or in swap.
    pub fn holds(&self, name: FrameName) -> bool {
        self.with_frame(name, |_| ()) != Err(Absent::Foreign)
    }

    /// Gives the pool `frame`, under `name`.
    pub fn tag(&mut self, name: FrameName, frame: Frame<M>, marks: FrameMarks) -> Result<()> {
        let (chunk, departure) = (frame.pfn().0 / CHUNK_FRAMES, Departure::Staying);
        M::vm().mechanisms.frame_ids.tag(FrameId {
            pool: self.id,
            name,
            marks,
            departure,
            frame,
        })?;
        let known = if self.chunks.is_empty() { chunk..chunk } else { self.chunks.clone() };
        self.chunks = known.start.min(chunk)..known.end.max(chunk + 1);
        self.resident += 1;
        Ok(())
    }

    /// Takes `name` from the pool, whether it is in memory or in swap. Translations to it are left
    /// for the caller to drop.
    pub fn untag(&mut self, name: FrameName) {
        if let Ok(pfn) = self.with_frame(name, |id| id.frame.pfn()) {
            M::vm().mechanisms.frame_ids.untag(pfn);
            self.resident -= 1;
        }
        if let Some(Displaced::Swapped(..)) = self.displaced.remove(&name.0) {
            self.swapped -= 1;
        }
    }

    /// Lists a region that uses the pool, unless the regions' TLBs would be too large together. The
    /// first may be of any size.
    pub fn add_region(&mut self, region: &Arc<Region<M>>) -> Result<()> {
        if !self.regions.is_empty() && self.search_cost + search_cost(region) > MAX_SEARCH_COST {
            return Err(Error::LimitReached);
        }
        self.search_cost += search_cost(region);
        self.regions.insert(region.id, Arc::downgrade(region));
        Ok(())
    }

    /// Takes a region off the list.
    pub fn remove_region(&mut self, region: &Region<M>) {
        self.search_cost -= self.regions.remove(&region.id).map_or(0, |_| search_cost(region));
    }

    fn next_generation(&mut self) -> Result<u64> {
        if self.generation + 1 == GENERATIONS {
            return Err(Error::LimitReached);
        }
        self.generation += 1;
        Ok(self.generation)
    }
}

impl<M: Machine> Pool<M> {
    /// Returns a pool with no frames, and lists it for the evictor.
    pub fn new() -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let state = PoolState {
            id,
            generation: 0,
            chunks: 0..0,
            resident: 0,
            swapped: 0,
            displaced: BTreeMap::new(),
            regions: BTreeMap::new(),
            search_cost: 0,
            notice: Notice::Unwanted,
            hand: 0,
            census: 0,
        };
        let pool = Arc::new(Self { id, state: Lock::new(state) });
        M::vm().mechanisms.pools.add(id, &pool);
        pool
    }

    /// Adds that many zeroed, contiguous frames, and returns the name of the first.
    pub fn grant(&self, pages: usize, mut carry_on: impl FnMut() -> bool) -> Result<FrameName> {
        shortage::retry::<M, _>(|| {
            let run = Run::<M>::allocate(pages)?;
            let generation = self.state.lock().next_generation()?;
            let number = run.remaining().start.0 as u64;
            let first = FrameName(generation << FrameName::FRAME_BITS | number);
            for (done, frame) in run.enumerate() {
                let (name, frame) = (first.offset(done as u64), frame.zero().pin());
                let mut outcome = self.state.lock().tag(name, frame, FrameMarks::empty());
                if (done + 1).is_multiple_of(FRAMES_BETWEEN_PAUSES) && !carry_on() {
                    outcome = Err(Error::Interrupted);
                }
                outcome.inspect_err(|_| self.withdraw(first, done + 1))?;
            }
            Ok(first)
        })
    }

    /// Yields consecutive names, each with the pool locked. The lock is dropped between two, so
    /// that a long run keeps no other CPU waiting.
    pub(super) fn each_name(
        &self,
        first: FrameName,
        pages: usize,
    ) -> impl Iterator<Item = (impl core::ops::DerefMut<Target = PoolState<M>>, FrameName)> {
        (0..pages as u64).map(move |page| {
            M::vm().sweep();
            (self.state.lock(), first.offset(page))
        })
    }

    /// True if there is at least one page, and each of the consecutive names is the pool's.
    pub fn holds_all(&self, first: FrameName, pages: usize) -> bool {
        pages > 0 && self.each_name(first, pages).all(|(state, name)| state.holds(name))
    }

    /// Takes back consecutive names. No CPU can reach their frames when this returns (D3).
    pub fn withdraw(&self, first: FrameName, pages: usize) {
        self.each_name(first, pages).for_each(|(mut state, name)| state.untag(name));
        self.drop_unjustified();
    }

    /// Has each region drop its unjustified translations, so that no CPU can use one when this
    /// returns. No lock may be held.
    pub fn drop_unjustified(&self) {
        let from = |id| self.state.lock().regions.range(id..).find_map(|(_, it)| it.upgrade());
        for region in core::iter::successors(from(0), |region| from(region.id + 1)) {
            region.drop_unjustified();
        }
    }
}

impl<M: Machine> Drop for Pool<M> {
    fn drop(&mut self) {
        for chunk in self.state.get_mut().chunks.clone() {
            M::vm().mechanisms.frame_ids.untag_pool(chunk, self.id);
        }
        M::vm().mechanisms.pools.remove(self.id);
    }
}
