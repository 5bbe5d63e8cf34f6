//! What each CPU's TLB holds: switching address spaces, and sweeping the current one.
//!
//! A CPU's [`Tlb`] is locked for the whole of a switch, so whoever else locks it sees the CPU
//! either in one address space or in the next.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_hal::{Ipi, Mmu, PAGE_SIZE, Tag, VirtAddr, VirtRange};

use super::Context;
use super::rollover::SharedTags;
use crate::sync::{BareLock, Padded, PerCpu};
use crate::zygote::GlobalEntries;
use crate::{Machine, Result, Settings, Vm, boxed_slice, trace};

pub(crate) struct Tlb<M: Machine> {
    current: Option<(Arc<Context<M>>, Tag)>,
    /// Where tags are this CPU's own: the ID of the context whose entries each holds.
    pool: Box<[u64]>,
    next_victim: usize,
    globals: GlobalEntries,
    /// Another CPU is waiting for this one to look at its global entries again.
    recheck_globals: bool,
}

impl<M: Machine> Tlb<M> {
    pub fn current(&self) -> Option<&Context<M>> {
        self.current.as_ref().map(|(context, _)| &**context)
    }

    fn runs(&self, context: &Context<M>) -> bool {
        self.current().is_some_and(|current| current.id == context.id)
    }

    /// A tag from the pool, and whether it was the context's already.
    fn own_tag(&mut self, context: &Context<M>) -> (Tag, bool) {
        if let Some(tag) = self.pool.iter().position(|&holder| holder == context.id) {
            return (Tag(tag), true);
        }
        self.next_victim = (self.next_victim + 1) % self.pool.len();
        self.pool[self.next_victim] = context.id;
        (Tag(self.next_victim), false)
    }

    fn switch(&mut self, context: &Arc<Context<M>>, tag: Tag, was_ours: bool) {
        let cpu = M::Mmu::cpu();
        let version = context.join(cpu);
        let may_conflict = self.globals.switch_to(Some(context));
        // Decided before the root is loaded: stale walk caches may lead to freed tables (L4).
        let keep = was_ours
            && !may_conflict
            && context.is_near(context.caught_up(cpu).min(version), version);
        // SAFETY: `current` keeps the root alive, and no table below it is freed until this CPU
        // has acknowledged its removal or left.
        unsafe { M::Mmu::activate(context.root(), tag, keep) };
        if !keep {
            context.acknowledge(cpu, version);
        }
        context.count(if keep { Counter::SwitchesKept } else { Counter::SwitchesFlushed }, 1);
        context.trace(|| Event::Switch { kept: keep });
        if let Some((previous, _)) = self.current.replace((context.clone(), tag)) {
            previous.part(cpu);
        }
        // Whoever publishes a later version sees this CPU active (L6).
        if context.caught_up(cpu) < version || self.recheck_globals {
            self.sweep();
        }
    }

    #[inline]
    fn sweep(&mut self) {
        let Some((context, _)) = &self.current else { return };
        if self.recheck_globals {
            self.globals.recheck(context);
            self.recheck_globals = false;
        }
        let cpu = M::Mmu::cpu();
        let (have, want) = (context.caught_up(cpu), context.version());
        if have == want {
            return;
        }
        if !context.replay(have, want, M::Mmu::invalidate_pages) {
            M::Mmu::invalidate_space();
            context.count(Counter::TagFlushes, 1);
        }
        context.trace(|| Event::Sweep { from: have, to: want });
        context.acknowledge(cpu, want);
        context.count(Counter::Sweeps, 1);
    }

    fn leave(&mut self) {
        let Some((previous, _)) = self.current.take() else { return };
        M::Mmu::activate_kernel();
        self.globals.switch_to::<M>(None);
        self.recheck_globals = false;
        previous.trace(|| Event::Leave {});
        previous.part(M::Mmu::cpu());
    }
}

pub(crate) struct Tags<M: Machine> {
    cpus: Box<[PerCpu<M, Tlb<M>>]>,
    /// Where an address space has one tag on all CPUs.
    shared: Option<SharedTags<M>>,
}

impl<M: Machine> Tags<M> {
    pub fn new(cpu_count: usize, settings: &Settings) -> Result<Self> {
        let wanted = if M::Mmu::BROADCASTS { 1 } else { settings.get(Setting::TagPool) as usize };
        let cpus = boxed_slice(cpu_count, || {
            let pool = boxed_slice(wanted.min(M::Mmu::tag_limit()).max(1), || Ok(0))?;
            let globals = GlobalEntries::default();
            let tlb = Tlb { current: None, pool, next_victim: 0, globals, recheck_globals: false };
            Ok(Padded(BareLock::new(tlb)))
        })?;
        Ok(Self { cpus, shared: SharedTags::new(cpu_count, settings)? })
    }

    pub fn cpu_count(&self) -> usize {
        self.cpus.len()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.cpus[M::Mmu::cpu()].lock().current.is_none()
    }

    pub fn activate(&self, context: &Arc<Context<M>>) {
        loop {
            let mut tlb = self.cpus[M::Mmu::cpu()].lock();
            if tlb.runs(context) {
                return tlb.sweep();
            }
            let Some(shared) = self.shared.as_ref().filter(|_| M::Mmu::BROADCASTS) else {
                let (tag, was_ours) = tlb.own_tag(context);
                return tlb.switch(context, tag, was_ours && M::Mmu::tag_limit() > 0);
            };
            if let Some(tag) = shared.valid_tag(context) {
                return tlb.switch(context, tag, true);
            }
            drop(tlb);
            shared.assign(context, &self.cpus);
        }
    }

    /// Drops an entry that allows less than the tables do. Gaining a right needs no shootdown.
    pub fn refresh(&self, context: &Context<M>, address: VirtAddr) {
        let mut tlb = self.cpus[M::Mmu::cpu()].lock();
        if tlb.runs(context) {
            tlb.sweep();
            M::Mmu::invalidate_pages(VirtRange::around(address, PAGE_SIZE));
        }
    }

    /// Has each CPU whose address space is `concerned` run [`GlobalEntries::recheck`], and waits.
    pub fn recheck_globals(&self, concerned: impl Fn(&Context<M>) -> bool, cause: Counter) {
        for (cpu, tlb) in self.cpus.iter().enumerate() {
            let mut tlb = tlb.lock();
            let is_concerned = tlb.current().is_some_and(&concerned);
            tlb.recheck_globals |= is_concerned;
            drop(tlb);
            if is_concerned && cpu != M::Mmu::cpu() {
                trace::<M>(0, || Event::Interrupt { target: cpu, cause });
                M::Mmu::interrupt(cpu, Ipi::Shootdown);
                M::vm().count(cause, 1);
            }
        }
        for tlb in &self.cpus {
            M::vm().sweep();
            while tlb.lock().recheck_globals {
                M::Mmu::relax();
                M::vm().sweep();
            }
        }
    }
}

impl<M: Machine> Vm<M> {
    /// Catches this CPU up with its current address space. Any [`crate::sync::Lock`] may be held.
    pub fn sweep(&self) {
        self.tags.cpus[M::Mmu::cpu()].lock().sweep();
    }

    /// Loads the kernel's root, so that no shootdown waits for this CPU (L4).
    pub fn leave(&self) {
        self.tags.cpus[M::Mmu::cpu()].lock().leave();
    }
}
