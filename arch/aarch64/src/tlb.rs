//! Chooses the instructions for each [`Mmu`](pagoda_hal::Mmu) operation. `tests/model` runs this
//! file unchanged.
//!
//! ```text
//!          63     48 47    12
//! TTBR0_EL1 | tag + 1 | root |      ASID 0 goes only with the kernel's root, which is empty
//! ```
//! That register is all of a CPU's state: one write changes the ASID and the root together.
//!
//! Every invalidation has one shape. A DSB shows the walkers the stores to tables that the caller
//! has made or seen. The TLBIs follow. Another DSB waits for them, and an ISB discards whatever was
//! fetched or translated meanwhile.

use pagoda_hal::{Pfn, Tag, VirtAddr, VirtRange};

const KERNEL_ASID: u16 = 0;
pub const ASID_SHIFT: u32 = 48;

/// The CPUs that an instruction acts on, or waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Local,
    /// The inner shareable domain.
    Broadcast,
}

/// The instructions of one CPU. A TLBI takes its register as the manual lays it out.
pub trait Instructions {
    fn read_ttbr0(&mut self) -> u64;
    fn write_ttbr0(&mut self, value: u64);
    fn tlbi_vae1(&mut self, reach: Reach, operand: u64);
    fn tlbi_aside1(&mut self, reach: Reach, operand: u64);
    fn tlbi_vmalle1(&mut self, reach: Reach);
    fn dsb(&mut self, reach: Reach);
    fn isb(&mut self);
}

/// For a CPU whose ASIDs are 8 or 16 bits wide.
#[inline]
pub fn tag_limit(tags: bool, asid_bits: u32) -> usize {
    if tags { (1 << asid_bits) - 1 } else { 0 }
}

#[inline]
fn asid_of(tag: Tag) -> u16 {
    debug_assert!(tag.0 < u16::MAX.into());
    tag.0 as u16 + 1
}

#[inline]
fn current_asid(cpu: &mut impl Instructions) -> u16 {
    (cpu.read_ttbr0() >> ASID_SHIFT) as u16
}

#[inline]
fn load(cpu: &mut impl Instructions, root: Pfn, asid: u16) {
    cpu.write_ttbr0(u64::from(asid) << ASID_SHIFT | root.address().0 as u64);
    cpu.isb();
}

/// The flush comes first, and under another ASID. Otherwise a speculative walk could mix the old
/// root's cached links with the new root's, or refill what had just been dropped.
#[inline]
pub fn activate(cpu: &mut impl Instructions, kernel_root: Pfn, root: Pfn, tag: Tag, keep: bool) {
    let asid = asid_of(tag);
    if keep {
        cpu.dsb(Reach::Local);
    } else {
        if current_asid(cpu) == asid {
            activate_kernel(cpu, kernel_root);
        }
        invalidate_asid(cpu, Reach::Local, asid, None);
    }
    load(cpu, root, asid);
}

#[inline]
pub fn activate_kernel(cpu: &mut impl Instructions, kernel_root: Pfn) {
    load(cpu, kernel_root, KERNEL_ASID);
}

/// Drops a few of the current address space's pages on this CPU, or with `None` all of them.
#[inline]
pub fn invalidate(cpu: &mut impl Instructions, pages: Option<VirtRange>) {
    let asid = current_asid(cpu);
    invalidate_asid(cpu, Reach::Local, asid, pages);
}

/// The same for `tag`, on every CPU.
#[inline]
pub fn broadcast_invalidate(cpu: &mut impl Instructions, tag: Tag, pages: Option<VirtRange>) {
    invalidate_asid(cpu, Reach::Broadcast, asid_of(tag), pages);
}

pub fn invalidate_all(cpu: &mut impl Instructions, reach: Reach) {
    between_barriers(cpu, reach, |cpu| cpu.tlbi_vmalle1(reach));
}

/// Not the last-level form of the TLBI, which would leave a link's old APTable in the walk cache.
#[inline]
fn invalidate_asid(cpu: &mut impl Instructions, reach: Reach, asid: u16, pages: Option<VirtRange>) {
    let asid = u64::from(asid) << ASID_SHIFT;
    let operand = |page: VirtAddr| asid | page.page_number() as u64;
    between_barriers(cpu, reach, |cpu| match pages {
        Some(range) => range.pages().for_each(|page| cpu.tlbi_vae1(reach, operand(page))),
        None => cpu.tlbi_aside1(reach, asid),
    });
}

#[inline]
fn between_barriers<I: Instructions>(cpu: &mut I, reach: Reach, tlbis: impl FnOnce(&mut I)) {
    cpu.dsb(reach);
    tlbis(cpu);
    cpu.dsb(reach);
    cpu.isb();
}
