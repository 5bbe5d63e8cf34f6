//! The AArch64 port's own `tlb.rs`, with the model's instructions under it.
//!
//! Barriers count here. A TLBI does nothing until a DSB that reaches as far, and an operation that
//! leaves out a barrier which the manual demands panics.

use pagoda_aarch64::paging::FourLevel;
use pagoda_aarch64::tlb::{self, Instructions, Reach};
use pagoda_hal::{MmuOptions, Pfn, Tag, VirtRange};

use super::{Bus, KERNEL_ROOT, Processor};
use crate::hardware::Core;
use crate::hardware::aarch64::{Cpu, Tlbi};
use crate::hardware::x86::Features;

pub struct Aarch64 {
    cpu: Cpu,
    tags: bool,
}

/// A CPU in the middle of one operation.
struct Running<'a> {
    cpu: &'a mut Cpu,
    bus: Bus<'a>,
    /// The walkers that are sure to see the stores made before the operation.
    stores_seen: Option<Reach>,
    issued: Vec<(Reach, Tlbi)>,
    /// TTBR0 or the TLB has changed since the last ISB.
    needs_isb: bool,
}

fn covers(barrier: Reach, needed: Reach) -> bool {
    barrier == needed || barrier == Reach::Broadcast
}

impl Running<'_> {
    fn issue(&mut self, reach: Reach, tlbi: Tlbi) {
        let ordered = self.stores_seen.is_some_and(|seen| covers(seen, reach));
        assert!(ordered, "{tlbi:?} may pass a store to a table: no DSB came first");
        assert!(!self.needs_isb, "{tlbi:?} may pass a write to TTBR0: no ISB came between");
        self.issued.push((reach, tlbi));
    }
}

impl Instructions for Running<'_> {
    fn read_ttbr0(&mut self) -> u64 {
        self.cpu.ttbr0
    }

    fn write_ttbr0(&mut self, value: u64) {
        let is_empty = value == KERNEL_ROOT.address().0 as u64;
        assert!(is_empty || self.stores_seen.is_some(), "the walker may see an unfinished root");
        (self.cpu.ttbr0, self.needs_isb) = (value, true);
        (self.bus.retire)(self.cpu);
    }

    fn tlbi_vae1(&mut self, reach: Reach, operand: u64) {
        self.issue(reach, Tlbi::Vae1(operand));
    }

    fn tlbi_aside1(&mut self, reach: Reach, operand: u64) {
        self.issue(reach, Tlbi::Aside1(operand));
    }

    fn tlbi_vmalle1(&mut self, reach: Reach) {
        self.issue(reach, Tlbi::Vmalle1);
    }

    fn dsb(&mut self, barrier: Reach) {
        self.stores_seen = Some(barrier);
        for (reach, tlbi) in self.issued.extract_if(.., |&mut (reach, _)| covers(barrier, reach)) {
            tlbi.apply(self.cpu.tlb_mut());
            self.needs_isb = true;
            (self.bus.retire)(self.cpu);
            if reach == Reach::Broadcast {
                (self.bus.on_others)(&|core| tlbi.apply(core.tlb_mut()));
            }
        }
    }

    fn isb(&mut self) {
        self.needs_isb = false;
    }
}

impl Aarch64 {
    fn run(&mut self, bus: Bus, operation: impl FnOnce(&mut Running)) {
        let (cpu, issued) = (&mut self.cpu, Vec::new());
        let mut running = Running { cpu, bus, stores_seen: None, issued, needs_isb: false };
        operation(&mut running);
        assert_eq!(running.issued, [], "no DSB completed these");
        assert!(!running.needs_isb, "no ISB ended the operation");
    }
}

impl Processor for Aarch64 {
    type Format = FourLevel;
    const CONFLICTS_ABORT: bool = true;
    const BROADCASTS: bool = true;

    fn boot(_: Features, options: MmuOptions) -> Self {
        Self { cpu: Cpu::new(KERNEL_ROOT.address().0 as u64), tags: options.tags }
    }

    fn core(&mut self) -> &mut dyn Core {
        &mut self.cpu
    }

    fn tag_limit(&self) -> usize {
        tlb::tag_limit(self.tags, 16)
    }

    fn root_order(&self) -> u32 {
        0
    }

    fn activate(&mut self, bus: Bus, root: Pfn, tag: Tag, keep: bool) {
        self.run(bus, |cpu| tlb::activate(cpu, KERNEL_ROOT, root, tag, keep));
    }

    fn activate_kernel(&mut self, bus: Bus) {
        self.run(bus, |cpu| tlb::activate_kernel(cpu, KERNEL_ROOT));
    }

    fn invalidate_pages(&mut self, bus: Bus, range: VirtRange) {
        self.run(bus, |cpu| tlb::invalidate(cpu, Some(range)));
    }

    fn invalidate_space(&mut self, bus: Bus) {
        self.run(bus, |cpu| tlb::invalidate(cpu, None));
    }

    fn invalidate_all(&mut self, bus: Bus) {
        self.run(bus, |cpu| tlb::invalidate_all(cpu, Reach::Local));
    }

    fn broadcast_invalidate(&mut self, bus: Bus, tag: Tag, pages: Option<VirtRange>) {
        self.run(bus, |cpu| tlb::broadcast_invalidate(cpu, tag, pages));
    }

    fn broadcast_invalidate_all(&mut self, bus: Bus) {
        self.run(bus, |cpu| tlb::invalidate_all(cpu, Reach::Broadcast));
    }
}
