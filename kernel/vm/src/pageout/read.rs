//! Reading a run of slots back, for a table's entries or for an object's pages.

use heapless::Vec;
use pagoda_abi::counters::Counter;

use super::cache::{Found, ReadClaim};
use super::{IoError, MAX_TRANSFER, Slot, attached};
use crate::{Frame, Machine, Result};

/// Consecutive slots. The first is needed now, and the others may be soon. Holding them keeps their
/// numbers from being reused, so whoever still finds one of them afterwards knows that it is unchanged.
pub(crate) type SlotRun<M> = Vec<Slot<M>, MAX_TRANSFER>;

/// Frames with the bytes of the first slots of a run. Others who want those slots wait until this is
/// dropped, so put the frames in place first.
pub(crate) struct Fetched<M: Machine> {
    /// There are none if another thread was reading the first slot. That read is over by now.
    pub frames: Vec<Frame<M>, MAX_TRANSFER>,
    /// True if the frames came from the swap cache, and so may be mapped elsewhere too.
    pub were_cached: bool,
    claims: Vec<ReadClaim<M>, MAX_TRANSFER>,
}

impl<M: Machine> Fetched<M> {
    /// True if something else names `slot`, one of the run's, than the entry that is being filled.
    pub fn is_wanted_elsewhere(&self, slot: &Slot<M>) -> bool {
        // That entry holds a reference, and so do the run and the claim, if there is one.
        slot.references() > 2 + u32::from(!self.claims.is_empty())
    }
}

impl<M: Machine> Drop for Fetched<M> {
    fn drop(&mut self) {
        if !self.claims.is_empty() {
            self.claims.clear();
            M::swap_read_ended();
        }
    }
}

/// Gets the bytes of `run`, which is not empty, as far as one transfer or the cache has them. It may
/// sleep, so no lock may be held. `count` is given the counters' events.
pub(crate) fn fetch<M: Machine>(
    run: &SlotRun<M>,
    count: impl Fn(Counter, u64),
) -> Result<Result<Fetched<M>, IoError>> {
    let cache = &attached::<M>().cache;
    let mut fetched = Fetched { frames: Vec::new(), were_cached: false, claims: Vec::new() };
    let claim = |slot| match cache.get_or_claim(slot) {
        Found::Claimed(claim) => Some(claim),
        Found::Cached(_) | Found::BeingRead => None,
    };
    match cache.get_or_claim(&run[0]) {
        Found::Cached(frame) => {
            fetched
                .frames
                .extend([frame].into_iter().chain(run[1..].iter().map_while(|it| cache.get(it))));
            fetched.were_cached = true;
            count(Counter::SwapCacheHits, fetched.frames.len() as u64);
            return Ok(Ok(fetched));
        }
        Found::BeingRead if M::await_swap_read(|| !cache.is_being_read(&run[0])) => {
            return Ok(Ok(fetched));
        }
        // A machine that cannot wait reads the slot a second time, which is only wasteful.
        Found::BeingRead => {}
        Found::Claimed(first) => {
            fetched.claims.extend([first].into_iter().chain(run[1..].iter().map_while(claim)))
        }
    }
    fetched.frames.extend([Frame::allocate()?.zero()]);
    fetched
        .frames
        .extend((1..fetched.claims.len()).map_while(|_| Some(Frame::allocate().ok()?.zero())));
    while let Err(error) = read_slots(&run[0], &fetched.frames, &count) {
        // A page that was only read ahead must not fail the one that is needed.
        if fetched.frames.len() == 1 {
            return Ok(Err(error));
        }
        fetched.frames.truncate(1);
    }
    Ok(Ok(fetched))
}

/// Fills `frames` from consecutive slots, of which `first` is the first. The caller holds a handle to
/// each, so that none is reused during the read, and no lock. `count` is given the counters' events.
pub(crate) fn read_slots<M: Machine>(
    first: &Slot<M>,
    frames: &[Frame<M>],
    count: impl Fn(Counter, u64),
) -> Result<(), IoError> {
    count(Counter::SwapReads, 1);
    let outcome = attached::<M>().device.read(first.number(), frames);
    match outcome {
        Ok(()) => count(Counter::PagesSwappedIn, frames.len() as u64),
        Err(IoError) => count(Counter::SwapReadErrors, 1),
    }
    outcome
}
