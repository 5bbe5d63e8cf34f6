//! A process's own choice of mechanisms, which it makes with the `memory_policy` call.

use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::calls::{POLICY_LAZY_DISCARD, POLICY_NO_RESERVATIONS, POLICY_STRICT_UNMAP};

use super::SpaceState;
use crate::{Machine, Space};

bitflags::bitflags! {
    /// How a process departs from the machine's settings.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Policy: usize {
        /// Its `munmap` waits until no CPU can reach the pages.
        const STRICT_UNMAP = POLICY_STRICT_UNMAP;
        /// Its `MADV_DONTNEED` does not wait for that.
        const LAZY_DISCARD = POLICY_LAZY_DISCARD;
        /// Its faults make no reservations.
        const NO_RESERVATIONS = POLICY_NO_RESERVATIONS;
    }
}

impl<M: Machine> SpaceState<M> {
    /// The policy of the address space that this belongs to.
    #[inline]
    pub(super) fn policy(&self) -> Policy {
        Policy::from_bits_truncate(self.policy.load(Relaxed))
    }
}

impl<M: Machine> Space<M> {
    /// Returns its policy. A child of `fork` starts with its parent's.
    #[inline]
    pub fn policy(&self) -> Policy {
        self.mechanisms.policy()
    }

    /// Replaces its policy, from the next call or fault on.
    pub fn set_policy(&self, policy: Policy) {
        self.mechanisms.policy.store(policy.bits(), Relaxed);
    }
}
