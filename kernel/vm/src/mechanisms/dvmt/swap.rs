//! Swapping granted frames.
//!
//! ```text
//! staying ──chosen──▶ leaving ──translations dropped──▶ write ──not inserted since──▶ swapped
//!    ▲                                                    │                              │
//!    └──────────────── inserted: rescued (D7) ────────────┴──────── inserted: read ◀─────┘
//! ```
//! The steps are those of the page-out engine. This file only chooses the frames, and tells the engine
//! how to take one from a pool.
//!
//! The kernel asks an owner that listens to choose the victims, and sets a deadline. It chooses
//! them itself, by the clock algorithm, if nobody listens or the deadline passes (D9).

use heapless::Deque;
use pagoda_abi::calls::FrameName;
use pagoda_abi::counters::Counter;

use super::frame_ids::{Departure, FrameId};
use super::pool::{Absent, Displaced, Pool, PoolState, all_pools};
use super::{FrameMarks, Token};
use crate::pageout::{Obstacle, Slot, Victims, page_out, read_slots};
use crate::{Error, Eviction, Frame, MAX_TRANSFER, Machine, Result, Vm, shortage};

/// An owner that misses a deadline is not asked again for so many times as long.
const PENALTY: u64 = 16;
/// Batches that are tried in the largest pool, before one in each other.
const BATCH_ATTEMPTS: usize = 3;
/// How often a name is read back for one use, if others keep swapping it out.
const READ_ATTEMPTS: usize = 8;

/// Where a pool's owner stands in the choice of victims.
#[derive(Clone, Copy)]
pub(super) enum Notice {
    /// It has not asked for notices, so the kernel chooses.
    Unwanted,
    /// It is listening.
    Wanted,
    /// It has been asked for `owed` more frames by the `deadline`.
    Posted { owed: usize, deadline: u64 },
    /// It has swapped out all that it was asked for.
    Answered,
    /// It missed a deadline, so the kernel chooses until the time of its `pardon`.
    Missed { pardon: u64 },
}

/// Frames of one pool that have been made `Leaving`, which is how a granted frame is marked.
struct Departures<'a, M: Machine> {
    pool: &'a Pool<M>,
    /// No more than the engine takes in one call, so that none is left marked.
    batch: Deque<(FrameName, Frame<M>), MAX_TRANSFER>,
}

impl<'a, M: Machine> Departures<'a, M> {
    fn new(pool: &'a Pool<M>) -> Self {
        Self { pool, batch: Deque::new() }
    }

    /// Marks a frame, unless it is leaving already or the batch is full. The pool is locked.
    fn add(&mut self, id: &mut FrameId<M>) {
        if id.departure == Departure::Staying && !self.batch.is_full() {
            id.departure = Departure::Leaving;
            self.batch.extend([(id.name, id.frame.clone())]);
        }
    }

    /// Swaps the frames out, and returns how many left memory, which `counter` counts.
    fn swap_out(mut self, counter: Counter) -> Result<usize, Obstacle> {
        page_out(&mut self).inspect(|&left| M::count(counter, left as u64))
    }
}

impl<M: Machine> Victims<M> for Departures<'_, M> {
    type Key = FrameName;

    /// A frame that is leaving justifies no translation. So after this, any use of it needs an insert,
    /// which rescues it (D7).
    fn await_tlbs(&mut self) -> bool {
        self.pool.drop_unjustified();
        true
    }

    fn pin_next(&mut self) -> Option<(FrameName, Frame<M>)> {
        self.batch.pop_front()
    }

    fn exchange(&mut self, name: FrameName, _: &Frame<M>, slot: Slot<M>) -> bool {
        self.pool.state.lock().depart(name, Some(slot))
    }

    fn spare(&mut self, name: FrameName, _: Obstacle) {
        self.pool.state.lock().depart(name, None);
    }
}

impl<M: Machine> Vm<M> {
    /// How many granted frames are in memory.
    pub fn granted_pages(&self) -> usize {
        self.mechanisms.frame_ids.tagged()
    }

    /// One step of eviction from the pool with the most frames. It never waits for the owner, who
    /// has `patience` from `now` to answer: `Waiting` means that a notice is out. No lock may be held.
    pub fn evict_granted(&self, now: u64, patience: u64) -> Eviction {
        let has_room = self.swap.get().is_some_and(|swap| swap.slots.free() > 0);
        let pools = (has_room && self.granted_pages() > 0).then(all_pools::<M>);
        let pools = pools.into_iter().flatten().inspect(|_| self.sweep());
        let Some(largest) = pools.max_by_key(|pool| pool.state.lock().resident) else {
            return Eviction::Stuck;
        };
        // A whole batch can be rescued, which is no sign that nothing can be evicted.
        let others = all_pools::<M>().filter(|pool| pool.state.lock().resident > 0);
        for pool in core::iter::repeat_n(largest, BATCH_ATTEMPTS).chain(others) {
            if let Some(outcome) = pool.state.lock().consult_owner(now, patience) {
                return outcome;
            }
            match pool.choose_victims().swap_out(Counter::DvmtVictimsTaken) {
                Ok(0) => {}
                Ok(evicted) => return Eviction::Evicted(evicted),
                Err(Obstacle::SwapFull) => break,
                Err(_) => return Eviction::WriteFailed,
            }
        }
        Eviction::Stuck
    }
}

impl<M: Machine> PoolState<M> {
    /// Moves the notice on. Returns what the evictor should report, or `None` if the kernel is to
    /// choose the victims itself.
    fn consult_owner(&mut self, now: u64, patience: u64) -> Option<Eviction> {
        let owed = self.resident.min(MAX_TRANSFER);
        let (notice, outcome) = match self.notice {
            Notice::Missed { pardon } if now >= pardon => (Notice::Unwanted, None),
            Notice::Unwanted | Notice::Missed { .. } => return None,
            Notice::Wanted => {
                M::count(Counter::DvmtNotices, 1);
                (Notice::Posted { owed, deadline: now + patience }, Some(Eviction::Waiting))
            }
            Notice::Posted { deadline, .. } if now < deadline => return Some(Eviction::Waiting),
            Notice::Posted { .. } => (Notice::Missed { pardon: now + PENALTY * patience }, None),
            Notice::Answered => (Notice::Wanted, Some(Eviction::Evicted(MAX_TRANSFER))),
        };
        self.notice = notice;
        outcome
    }

    /// Ends a departure. The frame leaves, and this returns true, if it has been `written` and not
    /// rescued.
    fn depart(&mut self, name: FrameName, written: Option<Slot<M>>) -> bool {
        let found = self.with_frame(name, |id| {
            (core::mem::replace(&mut id.departure, Departure::Staying), id.marks)
        });
        let Some(((departure, marks), slot)) = found.ok().zip(written) else { return false };
        if departure == Departure::Rescued {
            M::count(Counter::PagesRescued, 1);
            return false;
        }
        self.untag(name);
        // This may use the heap's reserve, to which it is about to return a whole frame.
        self.displaced.insert(name.0, Displaced::Swapped(slot, marks));
        self.swapped += 1;
        true
    }

    fn swapped_to(&self, name: FrameName) -> Option<(&Slot<M>, FrameMarks)> {
        let Displaced::Swapped(slot, marks) = self.displaced.get(&name.0)? else { return None };
        Some((slot, *marks))
    }
}

impl<M: Machine> Pool<M> {
    /// Chooses a batch by the clock algorithm. It goes round at most twice, since the first round
    /// may only clear accessed bits.
    fn choose_victims(&self) -> Departures<'_, M> {
        let (mut victims, chunks) = (Departures::new(self), self.state.lock().chunks.clone());
        for _ in 0..2 * chunks.len() {
            M::vm().sweep();
            let mut state = self.state.lock();
            if !chunks.contains(&state.hand) {
                state.hand = chunks.start;
            }
            M::vm().mechanisms.frame_ids.visit(state.hand, self.id, |id| {
                if !id.marks.contains(FrameMarks::ACCESSED) {
                    victims.add(id);
                } else if !victims.batch.is_full() {
                    id.marks -= FrameMarks::ACCESSED;
                }
            });
            state.hand += 1;
            if victims.batch.is_full() {
                break;
            }
        }
        victims
    }

    /// Repeats `attempt`, which takes the pool's lock, until it finds `name` in memory.
    #[inline]
    pub(super) fn when_resident<T>(
        &self,
        name: FrameName,
        mut attempt: impl FnMut() -> Result<Result<T, Absent>>,
    ) -> Result<T> {
        shortage::retry::<M, _>(|| {
            for _ in 0..READ_ATTEMPTS {
                match attempt()? {
                    Ok(value) => return Ok(value),
                    Err(Absent::Foreign) => return Err(Error::Denied),
                    Err(Absent::Swapped) => self.swap_in(name)?,
                }
            }
            Err(Error::OutOfMemory)
        })
    }

    /// Two threads may both read a name back; the later finds it in memory.
    #[cold]
    fn swap_in(&self, name: FrameName) -> Result<()> {
        let state = self.state.lock();
        // Holding the slot keeps it from being reused during the read.
        let slot = state.swapped_to(name).map(|(slot, _)| slot.clone());
        drop(state);
        let Some(slot) = slot else { return Ok(()) };
        let frame = Frame::allocate()?.zero().pin();
        read_slots(&slot, core::slice::from_ref(&frame), M::count).or(Err(Error::Io))?;
        let (mut state, pfn) = (self.state.lock(), frame.pfn());
        if let Some((_, marks)) = state.swapped_to(name).filter(|it| it.0.number() == slot.number())
        {
            state.tag(name, frame, marks | FrameMarks::ACCESSED)?;
            state.displaced.insert(name.0, Displaced::Moved(pfn));
            state.swapped -= 1;
            M::count(Counter::DvmtSwapIns, 1);
        }
        Ok(())
    }
}

impl<M: Machine> Token<M> {
    /// Asks for notices from here on, and gives the number of frames that the kernel is waiting for.
    pub fn notice(&self, now: u64) -> Result<Option<usize>> {
        let mut state = self.owned()?.state.lock();
        match state.notice {
            Notice::Posted { owed, .. } => return Ok(Some(owed)),
            Notice::Missed { pardon } if now < pardon => {}
            Notice::Unwanted | Notice::Missed { .. } => state.notice = Notice::Wanted,
            Notice::Wanted | Notice::Answered => {}
        }
        Ok(None)
    }

    /// Swaps out the first [`MAX_TRANSFER`] of the owner's victims, and says how many left memory.
    /// [`Error::SwapFull`] if there is no swap, or no room in it.
    pub fn evict(&self, names: &[FrameName]) -> Result<usize> {
        let pool = self.owned()?;
        let mut victims = Departures::new(pool);
        let state = pool.state.lock();
        if !names.iter().all(|&name| state.holds(name)) {
            return Err(Error::Denied);
        }
        names.iter().for_each(|&name| _ = state.with_frame(name, |id| victims.add(id)));
        drop(state);
        let left = victims.swap_out(Counter::DvmtVictimsChosen).map_err(|obstacle| {
            if obstacle == Obstacle::SwapFull { Error::SwapFull } else { Error::Io }
        })?;
        let notice = &mut pool.state.lock().notice;
        match notice {
            Notice::Posted { owed, .. } if *owed > left => *owed -= left,
            Notice::Posted { .. } => *notice = Notice::Answered,
            _ => {}
        }
        Ok(left)
    }
}
