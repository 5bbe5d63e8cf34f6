//! Changing a mapping's attributes: its rights, and what `fork` does with it.

use pagoda_hal::{Rights, VirtRange};

use super::{Intent, Layout, check_range, with_implied_read};
use crate::{Backing, Error, Machine, Mapping, OnFork, Result, Space};

impl<M: Machine> Space<M> {
    /// Gives all of `range` these rights, for `mprotect`. A right that is lost is gone from every
    /// CPU when this returns (L0).
    pub fn protect(&self, range: VirtRange, rights: Rights) -> Result<()> {
        check_range::<M>(range)?;
        self.with_lock(range, |locked| {
            let allowed = |it: &Mapping<M>| it.max_rights.contains(rights) && !it.has_pager();
            locked.check_change(range, allowed, Error::Denied)?;
            locked.check_limits_to_protect(range, rights)?;
            let mut edit = locked.edit(range, Intent::Protect)?;
            edit.for_each_table(|table, invalidation| {
                table.protect(range, with_implied_read(rights), invalidation);
            });
            edit.commit(|mappings| mappings.modify(range, |mapping| mapping.rights = rights));
            Ok(())
        })
    }

    /// Sets what a child gets of the mappings in `range`. With a `from`, only those that are set to
    /// that are changed.
    pub fn set_on_fork(&self, range: VirtRange, from: Option<OnFork>, to: OnFork) -> Result<()> {
        check_range::<M>(range)?;
        self.with_lock(range, |locked| {
            let allowed = |mapping: &Mapping<M>| match mapping.backing {
                Backing::Anonymous => true,
                Backing::Object { .. } => to != OnFork::Wipe,
                Backing::Pager(_) => false,
            };
            locked.check_change(range, allowed, Error::Invalid)?;
            let intent = if to == OnFork::Inherit { Intent::ResetFlag } else { Intent::Redefine };
            locked.edit(range, intent)?.commit(|mappings| {
                mappings.modify(range, |mapping| {
                    if from.is_none_or(|from| from == mapping.on_fork) {
                        mapping.on_fork = to;
                    }
                });
            });
            Ok(())
        })
    }
}

impl<M: Machine> Layout<M> {
    /// Succeeds if all of `range` is mapped, each mapping there is `allowed` to change, and there is
    /// room to split those at its ends. A mapping that is not allowed gives the `refusal`.
    pub(super) fn check_change(
        &self,
        range: VirtRange,
        allowed: impl Fn(&Mapping<M>) -> bool,
        refusal: Error,
    ) -> Result<()> {
        if !self.mappings.covers(range) {
            return Err(Error::Unmapped);
        }
        if !self.mappings.within(range).all(|(_, mapping)| allowed(mapping)) {
            return Err(refusal);
        }
        let cuts = |at| self.mappings.get(at).is_some_and(|(whole, _)| whole.start < at);
        self.mappings.check_room(usize::from(cuts(range.start)) + usize::from(cuts(range.end)))
    }
}
