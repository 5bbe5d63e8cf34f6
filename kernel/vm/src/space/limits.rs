//! Limits on how much an address space may map, and on how much of that it may lock.
//!
//! A call checks them under the same hold of the lock as it makes its change, so several threads
//! cannot pass a limit together. Only growth is refused: an address space that is over a limit,
//! because that was lowered, can still replace and move what it has.

use pagoda_base::preemption::{Pacer, SMALL_STEP};
use pagoda_hal::{Rights, VirtRange};

use super::{Layout, LockedSpace};
use crate::table::user_range;
use crate::{Error, Machine, Mapping, Result, Space};

/// The most bytes that an address space's mappings may span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeLimits {
    /// All of them together.
    pub mapped: usize,
    /// Those that are private and writable, stacks aside.
    pub data: usize,
}

impl SizeLimits {
    /// What a new address space has, and the child of a `fork` too.
    pub const NONE: Self = Self { mapped: usize::MAX, data: usize::MAX };
}

/// The limits of an address space that has any.
pub(super) struct Allowance {
    limits: SizeLimits,
    /// The data is known to span no more than this. Every growth adds to it, and nothing is taken
    /// off until it passes the limit. Only then are the mappings counted afresh, so that unmapping
    /// need do nothing, and mapping seldom has to visit them all.
    data_bound: usize,
}

impl<M: Machine> Mapping<M> {
    /// True if it would count as data if it had these `rights`.
    pub(super) fn is_data_with(&self, rights: Rights) -> bool {
        rights.contains(Rights::WRITE) && !self.is_shared() && !self.role.is_stack()
    }

    /// True if it is private and writable, and no stack.
    pub(super) fn is_data(&self) -> bool {
        self.is_data_with(self.rights)
    }
}

impl<M: Machine> Space<M> {
    /// Sets the limits to what `current` returns. That runs under the address space's lock, so of
    /// two callers that race, the one that saw the later limits wins.
    pub fn set_limits(&self, current: impl FnOnce() -> SizeLimits) {
        let mut locked = self.lock_all();
        let limits = Some(current()).filter(|&limits| limits != SizeLimits::NONE);
        *locked.allowance_mut() = limits.map(|limits| Allowance { limits, data_bound: usize::MAX });
    }

    /// Returns how many bytes of locked mappings lie outside `range`.
    pub fn locked_outside(&self, range: VirtRange) -> usize {
        self.layout.read_all().locked_outside(range)
    }
}

impl<M: Machine> Layout<M> {
    /// Sums the bytes of `range` whose mappings are `wanted`. This is a preemption point.
    fn bytes_where(&self, range: VirtRange, wanted: impl Fn(&Mapping<M>) -> bool) -> usize {
        let mut pacer = Pacer::<M>::new();
        let parts = self.mappings.within(range).inspect(|_| pacer.after(SMALL_STEP));
        parts.filter(|(_, mapping)| wanted(mapping)).map(|(part, _)| part.len()).sum()
    }

    /// [`Space::locked_outside`] for a caller that holds the lock.
    pub(super) fn locked_outside(&self, range: VirtRange) -> usize {
        let locked_in = |range| self.bytes_where(range, |mapping| mapping.locked);
        locked_in(user_range::<M>()) - locked_in(range)
    }
}

impl<M: Machine> LockedSpace<'_, M> {
    /// Succeeds if the limits let `range` become `mapping`, in place of whatever is there.
    #[inline]
    pub(super) fn check_limits(&mut self, range: VirtRange, mapping: &Mapping<M>) -> Result<()> {
        self.check_limits_to_move(VirtRange::default(), range, mapping)
    }

    /// [`LockedSpace::check_limits`] for a call that also unmaps `old`, which lies outside `new`.
    #[inline]
    pub(super) fn check_limits_to_move(
        &mut self,
        old: VirtRange,
        new: VirtRange,
        mapping: &Mapping<M>,
    ) -> Result<()> {
        if self.allowance.is_none() { Ok(()) } else { self.admit_mapping(old, new, mapping) }
    }

    /// Succeeds if the limits let the mappings in `range` have these `rights`.
    #[inline]
    pub(super) fn check_limits_to_protect(
        &mut self,
        range: VirtRange,
        rights: Rights,
    ) -> Result<()> {
        if self.allowance.is_none() {
            return Ok(());
        }
        let data = self.bytes_where(range, |it| it.is_data_with(rights) && !it.is_data());
        self.admit(0, data)
    }

    #[cold]
    fn admit_mapping(
        &mut self,
        old: VirtRange,
        new: VirtRange,
        mapping: &Mapping<M>,
    ) -> Result<()> {
        let growth = |counts: fn(&Mapping<M>) -> bool| {
            let lost = self.bytes_where(old, counts) + self.bytes_where(new, counts);
            if counts(mapping) { new.len().saturating_sub(lost) } else { 0 }
        };
        let (mapped, data) = (growth(|_| true), growth(Mapping::is_data));
        self.admit(mapped, data)
    }

    /// Succeeds if the mappings may span `mapped` more bytes, and the data `data` more.
    fn admit(&mut self, mapped: usize, data: usize) -> Result<()> {
        let Some(Allowance { limits, data_bound }) = self.allowance else { return Ok(()) };
        let mut data_bound = data_bound.saturating_add(data);
        if data > 0 && data_bound > limits.data {
            data_bound = self.bytes_where(user_range::<M>(), Mapping::is_data).saturating_add(data);
        }
        let total = self.mappings.bytes().saturating_add(mapped);
        if mapped > 0 && total > limits.mapped || data > 0 && data_bound > limits.data {
            return Err(Error::LimitReached);
        }
        *self.allowance_mut() = Some(Allowance { limits, data_bound });
        Ok(())
    }
}
