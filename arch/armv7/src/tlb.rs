//! Chooses the instructions for each [`Mmu`](pagoda_hal::Mmu) operation. `tests/model` runs this
//! file unchanged.
//!
//! Tag `n` is ASID `n + 1`. ASID 0 goes only with the kernel's root, whose lower half is empty.
//!
//! Every invalidation has one shape. A DSB shows the walkers the caller's stores to tables. The
//! TLBIs follow, and then the branch predictors go, since they may hold virtual addresses. Another
//! DSB waits for all that, and an ISB discards what was fetched meanwhile.

use pagoda_hal::{Domain, Pfn, Tag, VirtAddr, VirtRange};

use crate::paging::{KERNEL_DOMAIN, USER_DOMAIN, domain_number};

const KERNEL_ASID: u8 = 0;
const TAG_LIMIT: usize = u8::MAX as usize;

/// In a TTBR: walks go through the inner-shareable, write-back caches, as the kernel's stores do.
pub const COHERENT_WALKS: u32 = 0x6a;
/// A root is 2,048 first-level entries: 8 KiB.
pub const ROOT_ORDER: u32 = 1;

/// The CPUs that an instruction acts on, or waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Local,
    /// The inner shareable domain.
    Broadcast,
}

/// The instructions of one CPU.
pub trait Instructions {
    fn write_ttbr0(&mut self, value: u32);
    fn write_contextidr(&mut self, asid: u8);
    fn write_dacr(&mut self, value: u32);
    fn tlbiall(&mut self, reach: Reach);
    fn tlbiasid(&mut self, reach: Reach, asid: u8);
    fn tlbimva(&mut self, reach: Reach, page: VirtAddr, asid: u8);
    /// On this CPU alone.
    fn tlbimvaa(&mut self, page: VirtAddr);
    fn bpiall(&mut self, reach: Reach);
    fn dsb(&mut self, reach: Reach);
    fn isb(&mut self);
}

#[inline]
pub fn tag_limit(tags: bool) -> usize {
    if tags { TAG_LIMIT } else { 0 }
}

/// Client access to the kernel's domain, to ordinary user memory's and to `open`. None elsewhere.
#[inline]
pub const fn dacr(open: Option<Domain>) -> u32 {
    const CLIENT: u32 = 0b01;
    CLIENT << (2 * KERNEL_DOMAIN)
        | CLIENT << (2 * USER_DOMAIN)
        | CLIENT << (2 * domain_number(open))
}

#[inline]
fn asid(tag: Tag) -> u8 {
    debug_assert!(tag.0 < TAG_LIMIT);
    tag.0 as u8 + 1
}

#[inline]
fn invalidate<I: Instructions>(cpu: &mut I, reach: Reach, tlbis: impl FnOnce(&mut I)) {
    cpu.dsb(reach);
    tlbis(cpu);
    cpu.bpiall(reach);
    cpu.dsb(reach);
    cpu.isb();
}

/// Drops a few pages under `tag`, or with `None` all of its entries.
#[inline]
pub fn broadcast_invalidate(cpu: &mut impl Instructions, tag: Tag, pages: Option<VirtRange>) {
    invalidate_asid(cpu, Reach::Broadcast, asid(tag), pages);
}

#[inline]
fn invalidate_asid(cpu: &mut impl Instructions, reach: Reach, asid: u8, pages: Option<VirtRange>) {
    invalidate(cpu, reach, |cpu| match pages {
        Some(range) => range.pages().for_each(|page| cpu.tlbimva(reach, page, asid)),
        None => cpu.tlbiasid(reach, asid),
    });
}

pub fn invalidate_all(cpu: &mut impl Instructions, reach: Reach) {
    invalidate(cpu, reach, |cpu| cpu.tlbiall(reach));
}

/// One CPU's state.
#[derive(Clone, Debug)]
pub struct Tlb {
    kernel_root: Pfn,
    asid: u8,
    /// What DACR is meant to open.
    domain: Option<Domain>,
}

impl Tlb {
    /// For a CPU that is on `kernel_root` under ASID 0, with `dacr(None)`.
    pub const fn new(kernel_root: Pfn) -> Self {
        Self { kernel_root, asid: KERNEL_ASID, domain: None }
    }

    /// No instruction changes both the ASID and the root, and a walk in between would cache one
    /// space's entries under the other's ASID. So the ASID changes on the kernel's root, where a
    /// walk finds nothing, not even a zygote's global entries.
    #[inline]
    pub fn activate(&mut self, cpu: &mut impl Instructions, root: Pfn, tag: Tag, keep: bool) {
        if self.asid != KERNEL_ASID {
            load_root(cpu, self.kernel_root);
        }
        if keep {
            cpu.dsb(Reach::Local);
        } else {
            invalidate_asid(cpu, Reach::Local, asid(tag), None);
        }
        self.load_asid(cpu, asid(tag));
        load_root(cpu, root);
    }

    /// The ASID goes too, or its walk-cache entries could still lead into tables that get freed.
    #[inline]
    pub fn activate_kernel(&mut self, cpu: &mut impl Instructions) {
        if self.asid != KERNEL_ASID {
            load_root(cpu, self.kernel_root);
            self.load_asid(cpu, KERNEL_ASID);
        }
    }

    #[inline]
    pub fn invalidate_pages(&self, cpu: &mut impl Instructions, range: VirtRange) {
        invalidate_asid(cpu, Reach::Local, self.asid, Some(range));
    }

    #[inline]
    pub fn invalidate_space(&self, cpu: &mut impl Instructions) {
        invalidate_asid(cpu, Reach::Local, self.asid, None);
    }

    /// Entries hold only a domain's number, and each access reads DACR, so nothing is dropped.
    #[inline]
    pub fn open_domain(&mut self, cpu: &mut impl Instructions, domain: Option<Domain>) {
        if self.domain != domain {
            self.domain = domain;
            load_dacr(cpu, domain);
        }
    }

    /// Closes the open domain in DACR alone, until the next domain fault or change of domain.
    pub fn withdraw_domain(&self, cpu: &mut impl Instructions) {
        load_dacr(cpu, None);
    }

    /// Follows a domain fault, after which the access is retried. What it hit was a global entry
    /// that another group left, so the retry walks the current tables instead.
    pub fn recover_from_domain_fault(&self, cpu: &mut impl Instructions, address: VirtAddr) {
        let page = address.align_down(pagoda_hal::PAGE_SIZE);
        invalidate(cpu, Reach::Local, |cpu| cpu.tlbimvaa(page));
        load_dacr(cpu, self.domain);
    }

    #[inline]
    fn load_asid(&mut self, cpu: &mut impl Instructions, asid: u8) {
        self.asid = asid;
        cpu.write_contextidr(asid);
        cpu.isb();
    }
}

#[inline]
fn load_root(cpu: &mut impl Instructions, root: Pfn) {
    cpu.write_ttbr0(root.address().0 as u32 | COHERENT_WALKS);
    cpu.isb();
}

#[inline]
fn load_dacr(cpu: &mut impl Instructions, open: Option<Domain>) {
    cpu.write_dacr(dacr(open));
    cpu.isb();
}
