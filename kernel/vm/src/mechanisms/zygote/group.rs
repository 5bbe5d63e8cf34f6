//! Groups: their numbers, their protection domains, and which one an address space is in.

use alloc::boxed::Box;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use pagoda_base::sync::AtomicU64;
use pagoda_hal::{Domain, Format, Mmu};

use crate::tlb::Context;
use crate::{FormatOf, Machine, Result, boxed_slice};

/// A group and its domain in one word, so that a switch reads both at once. The low byte is the
/// domain's number plus one, or 0 if it has none. The rest is the group's number, counted from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Membership(u64);

impl Membership {
    /// That of an address space in no group.
    pub const NONE: Self = Self(0);

    /// Returns the group that an address space is in now.
    #[inline]
    pub fn of<M: Machine>(context: &Context<M>) -> Self {
        Self(context.mechanisms.zygote.membership.load(Relaxed))
    }

    /// The group's number, or 0 for no group.
    #[inline]
    pub fn group_number(self) -> u64 {
        self.0 >> 8
    }

    /// The domain that guards the group's global entries, if it has one.
    #[inline]
    pub fn domain(self) -> Option<Domain> {
        (self.0 as u8).checked_sub(1).map(Domain)
    }

    /// True for a group without a domain, whose entries only a flush keeps from outsiders.
    #[inline]
    pub fn is_unguarded(self) -> bool {
        self != Self::NONE && self.domain().is_none()
    }
}

/// The machine's allocator of group numbers and domains.
#[derive(Default)]
pub(in crate::mechanisms) struct GroupNumbers {
    founded: core::sync::atomic::AtomicU64,
    /// A bit for each domain.
    domains_in_use: AtomicU32,
}

/// A group, which holds its domain until it is dropped.
pub(in crate::mechanisms) struct ZygoteGroup<M: Machine>(Membership, PhantomData<M>);

impl<M: Machine> ZygoteGroup<M> {
    /// Founds a group. When the domains are used up it does without, as on a CPU that has none.
    pub(super) fn new() -> Self {
        let groups = &M::vm().mechanisms.zygote_groups;
        let claim =
            |domain: &u8| groups.domains_in_use.fetch_or(1 << domain, Relaxed) >> domain & 1 == 0;
        let domain = (0..FormatOf::<M>::DOMAINS).find(claim);
        if domain.is_some() {
            // The domain's last group may have left entries behind.
            M::Mmu::broadcast_invalidate_all();
        }
        let number = groups.founded.fetch_add(1, Relaxed) + 1;
        let domain = domain.map_or(0, |domain| u64::from(domain) + 1);
        Self(Membership(number << 8 | domain), PhantomData)
    }

    /// What each of its members carries.
    pub(super) fn membership(&self) -> Membership {
        self.0
    }
}

impl<M: Machine> Drop for ZygoteGroup<M> {
    fn drop(&mut self) {
        if let Some(Domain(domain)) = self.0.domain() {
            M::vm().mechanisms.zygote_groups.domains_in_use.fetch_and(!(1 << domain), Relaxed);
        }
    }
}

/// What a switch must know about an address space, and can read without its lock.
pub(in crate::mechanisms) struct SwitchFacts {
    membership: AtomicU64,
    maps_area: AtomicBool,
    /// For each CPU, the reading of its `GlobalEntries::clock` when the address space last ran there.
    last_run: Box<[core::sync::atomic::AtomicU64]>,
}

impl SwitchFacts {
    /// Those of an outsider that has never run.
    pub fn new(cpu_count: usize) -> Result<Self> {
        let last_run = boxed_slice(cpu_count, || Ok(0.into()))?;
        Ok(Self { membership: AtomicU64::new(0), maps_area: AtomicBool::new(false), last_run })
    }

    /// Changes the group. A CPU that is running the address space does not notice by itself.
    pub(super) fn set_membership(&self, membership: Membership) {
        self.membership.store(membership.0, Relaxed);
    }

    /// True if it has ever mapped anything in the zygote area.
    #[inline]
    pub(super) fn maps_area(&self) -> bool {
        self.maps_area.load(Relaxed)
    }

    /// Notes that it is about to map something in the zygote area.
    pub(super) fn note_maps_area(&self) {
        self.maps_area.store(true, Relaxed);
    }

    /// Notes that it is running on `cpu` at `clock`, and returns when it last did.
    pub(super) fn swap_last_run(&self, cpu: usize, clock: u64) -> u64 {
        self.last_run[cpu].swap(clock, Relaxed)
    }
}
