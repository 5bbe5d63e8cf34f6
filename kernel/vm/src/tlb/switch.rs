//! What each CPU's TLB holds: switching address spaces, and sweeping the current one.
//!
//! A CPU never enters user mode with an entry that a settled version made stale. On a switch it keeps
//! the entries under the address space's *tag* (its PCID or ASID) only if the log can still say what
//! has changed since it last ran there. Otherwise it starts with the tag empty.
//!
//! A CPU's [`Tlb`] is locked for the whole of a switch, so whoever else locks it sees the CPU
//! either in one address space or in the next.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_base::per_cpu::{CachePadded, PerCpu};
use pagoda_base::sync::RawLock;
use pagoda_hal::{Mmu, PAGE_SIZE, Tag, VirtAddr, VirtRange};

use super::Context;
use super::rollover::SharedTags;
use crate::mechanisms::{self, CpuState};
use crate::{Machine, Result, Vm, boxed_slice};

/// What the kernel knows about one CPU's TLB.
pub(crate) struct Tlb<M: Machine> {
    /// The address space whose root is loaded, and its tag. `None` is the kernel's own root.
    current: Option<(Arc<Context<M>>, Tag)>,
    /// For each of this CPU's own tags, the ID of the context whose entries it holds. It is not
    /// used where tags are machine-wide.
    pool: Box<[u64]>,
    /// The tag that was taken from its holder last. Tags are taken in turn.
    next_victim: usize,
    pub mechanisms: CpuState,
}

impl<M: Machine> Tlb<M> {
    /// The address space that the CPU is running, if any.
    pub fn current(&self) -> Option<&Context<M>> {
        self.current.as_ref().map(|(context, _)| &**context)
    }

    fn runs(&self, context: &Context<M>) -> bool {
        self.current().is_some_and(|current| current.id == context.id)
    }

    /// Finds the context a tag in this CPU's pool. The flag is true if the tag was the context's
    /// already, and false if it still holds another's entries.
    fn own_tag(&mut self, context: &Context<M>) -> (Tag, bool) {
        let last_tag = context.last_tag(M::Mmu::cpu());
        let tag = last_tag.load(Relaxed);
        if self.pool[tag] == context.id {
            return (Tag(tag), true);
        }
        self.next_victim =
            if self.next_victim + 1 < self.pool.len() { self.next_victim + 1 } else { 0 };
        self.pool[self.next_victim] = context.id;
        last_tag.store(self.next_victim, Relaxed);
        (Tag(self.next_victim), false)
    }

    /// Loads the context's root under `tag`. Unless `was_ours`, the tag is flushed first.
    fn switch(&mut self, context: &Arc<Context<M>>, tag: Tag, was_ours: bool) {
        let cpu = M::Mmu::cpu();
        let version = context.join(cpu);
        let must_flush = mechanisms::before_switch(&mut self.mechanisms, context);
        // This is decided before the root is loaded, since from then on the CPU may follow a stale
        // directory entry into a table that has been freed (L4).
        let keep = was_ours
            && !must_flush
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
            previous.leave(cpu);
        }
        // Whoever publishes a later version sees this CPU active (L6).
        if context.caught_up(cpu) < version || mechanisms::wants_sweep(&self.mechanisms) {
            self.sweep();
        }
    }

    #[inline]
    fn sweep(&mut self) {
        let Some((context, _)) = &self.current else { return };
        mechanisms::on_sweep(&mut self.mechanisms, context);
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
        mechanisms::after_leaving::<M>(&mut self.mechanisms);
        previous.trace(|| Event::Leave {});
        previous.leave(M::Mmu::cpu());
    }
}

/// Every CPU's [`Tlb`].
pub(crate) struct Tlbs<M: Machine> {
    pub cpus: Box<[PerCpu<M, Tlb<M>>]>,
    /// The allocator of tags, on a machine where an address space has the same tag on every CPU.
    shared: Option<SharedTags<M>>,
}

impl<M: Machine> Tlbs<M> {
    /// Starts with every CPU on the kernel's root, and every tag unused.
    pub fn new(cpu_count: usize) -> Result<Self> {
        let wanted =
            if M::Mmu::BROADCASTS { 1 } else { M::settings().get(Setting::TagPool) as usize };
        let cpus = boxed_slice(cpu_count, || {
            let pool = boxed_slice(wanted.min(M::Mmu::tag_limit()).max(1), || Ok(0))?;
            let tlb = Tlb { current: None, pool, next_victim: 0, mechanisms: CpuState::default() };
            Ok(CachePadded(RawLock::new(tlb)))
        })?;
        Ok(Self { cpus, shared: SharedTags::new(cpu_count)? })
    }

    /// How many CPUs the machine has.
    pub fn cpu_count(&self) -> usize {
        self.cpus.len()
    }

    /// True if the calling CPU is running no address space.
    pub fn is_idle(&self) -> bool {
        self.cpus[M::Mmu::cpu()].lock().current.is_none()
    }

    /// Makes `context` the calling CPU's current address space, with nothing stale in its TLB.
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

    /// Drops this CPU's entry for `address`, which allows less than the tables do. An entry that
    /// gains a right gets no shootdown, so each CPU that holds the old one faults once, and comes here.
    pub fn refresh(&self, context: &Context<M>, address: VirtAddr) {
        let mut tlb = self.cpus[M::Mmu::cpu()].lock();
        if tlb.runs(context) {
            tlb.sweep();
            M::Mmu::invalidate_pages(VirtRange::around(address, PAGE_SIZE));
        }
    }
}

impl<M: Machine> Vm<M> {
    /// Catches this CPU up with its current address space. Any lock but a raw one may be held.
    pub fn sweep(&self) {
        self.tlbs.cpus[M::Mmu::cpu()].lock().sweep();
    }

    /// Loads the kernel's root, so that no shootdown waits for this CPU (L4).
    pub fn leave(&self) {
        self.tlbs.cpus[M::Mmu::cpu()].lock().leave();
    }
}
