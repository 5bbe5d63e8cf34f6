//! What the memory system does when an allocation fails.
//!
//! Some memory is in nobody's use, and yet not free: each CPU caches a few frames, and mechanisms
//! hold some back. No call fails for want of that memory. Whatever allocates runs inside [`retry`],
//! which on [`Error::OutOfMemory`] frees all of it and tries once more.
//!
//! That is as far as this crate goes: some of its callers hold spin locks, and so cannot wait for the
//! evictor. If the error still comes out, the kernel's own loop takes over, where no lock is held: it waits for
//! pages to be swapped out, and as a last resort kills a process.

use crate::{Error, Machine, Pressure, Result, Vm, mechanisms};

/// Runs `attempt`, and if that runs out of memory, runs it again after [`Vm::reclaim`] (L2, L5).
/// A failed attempt must have changed nothing that a program can see, and hold no lock.
#[inline]
pub(crate) fn retry<M: Machine, T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut reclaimed = false;
    loop {
        match attempt() {
            Err(Error::OutOfMemory) if !reclaimed => M::vm().reclaim(),
            result => return result,
        }
        reclaimed = true;
    }
}

/// Succeeds if a few small heap allocations are sure to.
///
/// `Box`, `Arc` and `BTreeMap` cannot report failure, so the heap may use a reserve of frames
/// that nothing else gets. Asking here first keeps programs from using that reserve up.
pub fn headroom<M: Machine>() -> Result<()> {
    retry::<M, _>(|| M::frames().headroom())
}

impl<M: Machine> Vm<M> {
    /// Frees all memory that is only being held back. Call it with no lock of this crate held.
    pub fn reclaim(&self) {
        mechanisms::release_held(self);
        M::frames().empty_caches();
    }

    /// Frees some of the memory that [`Vm::reclaim`] has no time for, and returns false if there is
    /// none. The kernel's loop calls this until it is, before it waits for eviction or kills.
    pub fn reclaim_more(&self) -> bool {
        mechanisms::release_more::<M>()
    }

    /// The pressure at which background eviction starts, and the least at which it keeps going.
    pub fn eviction_watermarks(&self) -> (Pressure, Pressure) {
        match mechanisms::eviction_has_head_start::<M>() {
            true => (Pressure::BelowHigh, Pressure::BelowAmple),
            false => (Pressure::BelowLow, Pressure::BelowHigh),
        }
    }

    /// True if free memory is no longer plentiful, and [`Vm::trim`] has something to give back.
    /// It takes no lock, so a timer tick can ask.
    pub fn needs_trimming(&self) -> bool {
        !M::frames().is_plentiful() && mechanisms::holds_spare_frames::<M>()
    }

    /// Takes back the frames that were set aside on speculation, until free memory is plentiful
    /// again. The reclaim thread does this before it swaps anything out.
    pub fn trim(&self) {
        if !M::frames().is_plentiful() {
            M::frames().shrink_caches();
        }
        mechanisms::release_spare_frames::<M>();
    }
}
