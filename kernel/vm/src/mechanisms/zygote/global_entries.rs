//! Keeps one CPU's global entries from outsiders.
//!
//! | the group has | on a switch out of it | an outsider that maps the same address |
//! |---|---|---|
//! | no domain | flush everything (S9) | finds no global entry |
//! | a domain | close the domain | takes a domain fault, which drops the entry |
//!
//! In the second case the outsider's own entry for that address must not be cached as well, since
//! two matches may abort before any domain is checked. The address search keeps outsiders out of
//! the zygote area. One that is there anyway has its tag flushed if a group has run since (S8).

use pagoda_abi::counters::Counter;
use pagoda_abi::trace::Event;
use pagoda_base::trace::trace;
use pagoda_hal::{Format, Ipi, Mmu};

use super::Membership;
use crate::tlb::Context;
use crate::{FormatOf, Machine};

/// Whose global entries one CPU's TLB may hold.
#[derive(Default)]
pub(in crate::mechanisms) struct GlobalEntries {
    /// The group whose entries this CPU may use.
    open: Membership,
    /// Counts switches to members of groups with a domain.
    clock: u64,
    /// The group that made `clock` tick last.
    latest: Membership,
    /// The reading of `clock` when any other group than `latest` last ran.
    others_at: u64,
    /// Another CPU is waiting for this one to look at its global entries again.
    must_recheck: bool,
}

impl GlobalEntries {
    /// Runs before the next root is loaded, which is the kernel's own if `next` is `None`. Returns
    /// true if the next address space's tag must be flushed.
    #[inline]
    pub fn switch_to<M: Machine>(&mut self, next: Option<&Context<M>>) -> bool {
        let membership = next.map_or(Membership::NONE, Membership::of);
        if membership != self.open {
            // The CPU leaves the old tables first. They could refill what is flushed, or add
            // entries beside those of the domain that is opened.
            if next.is_some() && (self.open.is_unguarded() || membership.domain().is_some()) {
                M::Mmu::activate_kernel();
            }
            if self.open.is_unguarded() {
                M::Mmu::invalidate_all();
                M::count(Counter::GlobalFlushes, 1);
            }
            self.open::<M>(membership);
        }
        let Some(next) =
            next.filter(|next| FormatOf::<M>::DOMAINS > 0 && next.mechanisms.zygote.maps_area())
        else {
            return false;
        };
        let foreign_at = if membership == self.latest { self.others_at } else { self.clock };
        let may_conflict = self.note_run(next) < foreign_at;
        next.count(Counter::IntruderFlushes, may_conflict.into());
        may_conflict
    }

    /// Follows a switch to the kernel's own root.
    pub fn leave<M: Machine>(&mut self) {
        self.switch_to::<M>(None);
        self.must_recheck = false;
    }

    /// True if another CPU is waiting for [`GlobalEntries::recheck_if_asked`].
    #[inline]
    pub fn must_recheck(&self) -> bool {
        self.must_recheck
    }

    /// Acts on a request of [`recheck_on_cpus`]: the running address space has joined or left a
    /// group, or a global page is going away.
    #[inline]
    pub fn recheck_if_asked<M: Machine>(&mut self, running: &Context<M>) {
        if self.must_recheck {
            self.recheck(running);
            self.must_recheck = false;
        }
    }

    fn recheck<M: Machine>(&mut self, running: &Context<M>) {
        if self.open.is_unguarded() {
            M::Mmu::invalidate_all();
        }
        self.open::<M>(Membership::of(running));
        self.note_run(running);
    }

    fn open<M: Machine>(&mut self, membership: Membership) {
        if membership.domain() != self.open.domain() {
            M::Mmu::open_domain(membership.domain());
        }
        self.open = membership;
    }

    /// Notes that `context` is running here, and returns the clock's reading when it last did.
    fn note_run<M: Machine>(&mut self, context: &Context<M>) -> u64 {
        if self.open.domain().is_some() {
            if self.latest != self.open {
                (self.latest, self.others_at) = (self.open, self.clock);
            }
            self.clock += 1;
        }
        context.mechanisms.zygote.swap_last_run(M::Mmu::cpu(), self.clock)
    }
}

/// Has each CPU whose address space is `concerned` look at its global entries again, and waits until
/// all have. `cause` counts the interrupts.
pub(super) fn recheck_on_cpus<M: Machine>(concerned: impl Fn(&Context<M>) -> bool, cause: Counter) {
    let cpus = &M::vm().tlbs.cpus;
    for (cpu, tlb) in cpus.iter().enumerate() {
        let mut tlb = tlb.lock();
        let is_concerned = tlb.current().is_some_and(&concerned);
        tlb.mechanisms.global_entries.must_recheck |= is_concerned;
        drop(tlb);
        if is_concerned && cpu != M::Mmu::cpu() {
            trace::<M>(0, || Event::Interrupt { target: cpu, cause });
            M::Mmu::interrupt(cpu, Ipi::Shootdown);
            M::count(cause, 1);
        }
    }
    for tlb in cpus {
        M::vm().sweep();
        while tlb.lock().mechanisms.global_entries.must_recheck {
            M::Mmu::relax();
            M::vm().sweep();
        }
    }
}

/// Removes the global entries from every CPU's TLB.
pub(super) fn flush_global_entries<M: Machine>(cause: Counter) {
    if M::Mmu::BROADCASTS {
        M::Mmu::broadcast_invalidate_all();
        M::count(Counter::Broadcasts, 1);
    } else {
        // Every CPU is asked: one whose process is just leaving its group still has the entries.
        recheck_on_cpus::<M>(|_| true, cause);
    }
}
