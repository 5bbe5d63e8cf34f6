//! The ARMv7 port's own `tlb.rs`, with the model's instructions under it.

use std::any::Any;

use pagoda_armv7::paging::ShortDescriptor;
use pagoda_armv7::tlb::{self, Instructions, Reach, Tlb};
use pagoda_hal::{Domain, MmuOptions, Pfn, Tag, VirtAddr, VirtRange};

use super::{Bus, KERNEL_ROOT, Processor};
use crate::hardware::Core;
use crate::hardware::armv7::Cpu;
use crate::hardware::x86::Features;

pub struct Armv7 {
    cpu: Cpu,
    tags: bool,
    port: Tlb,
}

struct Running<'a>(&'a mut Cpu, Bus<'a>);

impl Running<'_> {
    fn run(&mut self, reach: Reach, instruction: impl Fn(&mut Cpu)) {
        instruction(self.0);
        (self.1.retire)(self.0);
        if reach == Reach::Broadcast {
            (self.1.on_others)(&|core| {
                instruction((core as &mut dyn Any).downcast_mut().expect("the CPUs are alike"));
            });
        }
    }
}

/// The model's instructions take effect at once, so barriers have nothing to do.
impl Instructions for Running<'_> {
    fn write_ttbr0(&mut self, value: u32) {
        self.run(Reach::Local, |cpu| cpu.ttbr0 = value.into());
    }

    fn write_contextidr(&mut self, asid: u8) {
        self.run(Reach::Local, |cpu| cpu.asid = asid);
    }

    fn write_dacr(&mut self, value: u32) {
        self.run(Reach::Local, |cpu| cpu.write_dacr(value));
    }

    fn tlbiall(&mut self, reach: Reach) {
        self.run(reach, Cpu::tlbiall);
    }

    fn tlbiasid(&mut self, reach: Reach, asid: u8) {
        self.run(reach, |cpu| cpu.tlbiasid(asid));
    }

    fn tlbimva(&mut self, reach: Reach, page: VirtAddr, asid: u8) {
        self.run(reach, |cpu| cpu.tlbimva(page.0 as u64, asid));
    }

    fn tlbimvaa(&mut self, page: VirtAddr) {
        self.run(Reach::Local, |cpu| cpu.tlbimvaa(page.0 as u64));
    }

    fn bpiall(&mut self, _: Reach) {}
    fn dsb(&mut self, _: Reach) {}
    fn isb(&mut self) {}
}

impl Processor for Armv7 {
    type Format = ShortDescriptor;
    const CONFLICTS_ABORT: bool = true;
    const BROADCASTS: bool = true;

    fn boot(_: Features, options: MmuOptions) -> Self {
        let cpu = Cpu::new(KERNEL_ROOT.address().0 as u64, tlb::dacr(None));
        Self { cpu, tags: options.tags, port: Tlb::new(KERNEL_ROOT) }
    }

    fn core(&mut self) -> &mut dyn Core {
        &mut self.cpu
    }

    fn tag_limit(&self) -> usize {
        tlb::tag_limit(self.tags)
    }

    fn root_order(&self) -> u32 {
        tlb::ROOT_ORDER
    }

    fn activate(&mut self, bus: Bus, root: Pfn, tag: Tag, keep: bool) {
        self.port.activate(&mut Running(&mut self.cpu, bus), root, tag, keep);
    }

    fn activate_kernel(&mut self, bus: Bus) {
        self.port.activate_kernel(&mut Running(&mut self.cpu, bus));
    }

    fn invalidate_pages(&mut self, bus: Bus, range: VirtRange) {
        self.port.invalidate_pages(&mut Running(&mut self.cpu, bus), range);
    }

    fn invalidate_space(&mut self, bus: Bus) {
        self.port.invalidate_space(&mut Running(&mut self.cpu, bus));
    }

    fn invalidate_all(&mut self, bus: Bus) {
        tlb::invalidate_all(&mut Running(&mut self.cpu, bus), Reach::Local);
    }

    fn broadcast_invalidate(&mut self, bus: Bus, tag: Tag, pages: Option<VirtRange>) {
        tlb::broadcast_invalidate(&mut Running(&mut self.cpu, bus), tag, pages);
    }

    fn broadcast_invalidate_all(&mut self, bus: Bus) {
        tlb::invalidate_all(&mut Running(&mut self.cpu, bus), Reach::Broadcast);
    }

    fn open_domain(&mut self, bus: Bus, domain: Option<Domain>) {
        self.port.open_domain(&mut Running(&mut self.cpu, bus), domain);
    }

    fn recover_from_domain_fault(&mut self, bus: Bus, address: VirtAddr) {
        self.port.recover_from_domain_fault(&mut Running(&mut self.cpu, bus), address);
    }
}
