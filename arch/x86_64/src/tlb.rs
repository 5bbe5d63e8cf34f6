//! Chooses the TLB instructions for each [`Mmu`] operation. `tests/model` runs this file unchanged.
//!
//! ```text
//!        63     51     13    12     11    10      0
//! CR3 | keep |   root     | user | user | tag + 1 |      PCID 0 is the kernel root's
//!                           root   PCID
//! ```
//! With KPTI a root is two frames: the kernel's view, then the view that user code runs on. Each
//! view has its own PCID, so an invalidation has two to reach. INVPCID reaches the user's from the
//! kernel. Without it the work waits: pages in a short list that belongs to the current tag, whole
//! flushes in one bit per tag. Both are settled before user code runs under that tag.
#![allow(unsafe_code)]

use pagoda_hal::{Mmu, MmuOptions, PAGE_SIZE, Pfn, PhysAddr, Tag, VirtAddr, VirtRange};

/// In a value written to CR3: keep what is cached under the PCID. Illegal without CR4.PCIDE.
pub const KEEP: u64 = 1 << 63;
pub const PCID_MASK: u64 = 0xfff;
pub const USER_PCID: u64 = 1 << 11;
pub const USER_ROOT: u64 = PAGE_SIZE as u64;
const KERNEL_PCID: u64 = 0;
const TAG_LIMIT: usize = u64::BITS as usize;

/// The first root entry of the kernel's half. The direct map takes a run of entries from here.
pub const DIRECT_MAP_LINK: usize = 256;
/// The root entry that holds the kernel's image and the entry area.
pub const KERNEL_LINK: usize = 511;

/// The instructions of one CPU.
pub trait Instructions {
    fn write_cr3(&mut self, value: u64);
    fn invlpg(&mut self, address: VirtAddr);
    /// INVPCID type 0.
    fn invpcid_address(&mut self, pcid: u16, address: VirtAddr);
    /// INVPCID type 1.
    fn invpcid_context(&mut self, pcid: u16);
    /// Turns CR4.PGE off and on, which drops every entry of every PCID, and the global ones.
    fn toggle_global_pages(&mut self);

    /// Runs INVLPG under the user's PCID. Hardware does exactly this from the trampoline page with
    /// `pages` in registers, so that no memory in a user root ever holds a process's records.
    fn invlpg_as_user(&mut self, crossing: Crossing, pages: &PendingPages) {
        self.write_cr3(crossing.user);
        pages.addresses().for_each(|address| self.invlpg(address));
        self.write_cr3(crossing.kernel);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tagging {
    None,
    Pcid,
    PcidAndInvpcid,
}

/// What CPUID and the microcode revision say about the TLB.
#[derive(Clone, Copy, Debug)]
pub struct TlbFeatures {
    pub pcid: bool,
    pub invpcid: bool,
    /// See [`invlpg_misses_globals`].
    pub invlpg_misses_globals: bool,
}

/// Whether INVLPG can leave a global entry behind while PCIDs are on, for a model of Intel's
/// family 6: Alder Lake and Raptor Lake do until the microcode revision that fixes each.
pub fn invlpg_misses_globals(model: u8, microcode: impl FnOnce() -> u32) -> bool {
    let fixed_in = match model {
        0x97 | 0xbf => 0x2e,
        0x9a => 0x42c,
        0xb7 => 0x118,
        0xba => 0x4117,
        0xbe => 0x11,
        _ => return false,
    };
    microcode() < fixed_in
}

/// The same on every CPU, and fixed at boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub tagging: Tagging,
    pub kpti: bool,
}

impl Mode {
    pub fn choose(features: TlbFeatures, options: MmuOptions) -> Self {
        let tagged = options.tags && features.pcid && !features.invlpg_misses_globals;
        let tagging = match (tagged, features.invpcid) {
            (false, _) => Tagging::None,
            (true, false) => Tagging::Pcid,
            (true, true) => Tagging::PcidAndInvpcid,
        };
        Self { tagging, kpti: options.kpti }
    }

    /// Whether CR4.PCIDE is set.
    #[inline]
    pub fn tagged(self) -> bool {
        self.tagging != Tagging::None
    }

    #[inline]
    pub fn tag_limit(self) -> usize {
        if self.tagged() { TAG_LIMIT } else { 0 }
    }

    #[inline]
    pub fn root_order(self) -> u32 {
        self.kpti.into()
    }

    /// Copies the kernel's links into each view of `root` from the same view of `kernel_root`.
    ///
    /// # Safety
    /// Both are roots of [`Mode::root_order`], and the caller owns `root`.
    #[inline]
    pub unsafe fn init_root<M: Mmu>(self, root: Pfn, kernel_root: Pfn) {
        for view in 0..1 << self.root_order() {
            // SAFETY: the caller's promise.
            let copy = |index| unsafe { copy_link::<M>(kernel_root + view, root + view, index) };
            copy(KERNEL_LINK);
            let mut index = DIRECT_MAP_LINK;
            while index < KERNEL_LINK && copy(index) != 0 {
                index += 1;
            }
        }
    }

    /// Keeps the user's view of `root` in step with the kernel's.
    ///
    /// # Safety
    /// The caller owns `root`, and `index` is in its lower half.
    #[inline]
    pub unsafe fn root_link_changed<M: Mmu>(self, root: Pfn, index: usize) {
        if self.kpti {
            // SAFETY: with KPTI the frame after a root is part of it.
            unsafe { copy_link::<M>(root, root + 1, index) };
        }
    }

    #[inline]
    fn keep(self) -> u64 {
        if self.tagged() { KEEP } else { 0 }
    }
}

/// # Safety
/// Both frames are live directories.
#[inline]
unsafe fn copy_link<M: Mmu>(from: Pfn, to: Pfn, index: usize) -> u64 {
    let entry = |table: Pfn| -> PhysAddr { table.address() + index * size_of::<u64>() };
    // SAFETY: the caller's promise.
    unsafe {
        let link = M::load_entry(entry(from));
        M::store_entry(entry(to), link);
        link
    }
}

/// What the KPTI trampolines write to CR3 on the way out to user mode, and on the way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crossing {
    pub user: u64,
    pub kernel: u64,
}

/// Pages that the current user PCID may still cache. A record is a range's first address plus its
/// page count, so that it fits one register. Unused records are zero and come last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PendingPages(pub [usize; 8]);

impl PendingPages {
    const EMPTY: Self = Self([0; 8]);

    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.0.into_iter().map(VirtAddr).flat_map(|record| {
            VirtRange::new(record.align_down(PAGE_SIZE), record.page_offset() * PAGE_SIZE).pages()
        })
    }

    pub fn page_count(&self) -> usize {
        self.0.iter().map(|record| record % PAGE_SIZE).sum()
    }

    /// False if the list is full.
    fn insert(&mut self, record: usize) -> bool {
        let slot = self.0.iter_mut().find(|slot| **slot == 0 || **slot == record);
        slot.map(|slot| *slot = record).is_some()
    }
}

/// One CPU's state.
#[derive(Clone, Debug)]
pub struct Tlb {
    mode: Mode,
    kernel_root: Pfn,
    /// The kernel's view of the current root, with its PCID.
    cr3: u64,
    pending: PendingPages,
    /// A bit for each tag whose user PCID must be flushed before its next use.
    flush_owed: u64,
}

impl Tlb {
    /// For a CPU that is on `kernel_root`, under PCID 0.
    pub const fn new(mode: Mode, kernel_root: Pfn) -> Self {
        let cr3 = kernel_root.address().0 as u64 | KERNEL_PCID;
        Self { mode, kernel_root, cr3, pending: PendingPages::EMPTY, flush_owed: 0 }
    }

    #[inline]
    pub fn activate(&mut self, cpu: &mut impl Instructions, root: Pfn, tag: Tag, keep: bool) {
        debug_assert!(tag.0 < TAG_LIMIT && (self.mode.tagged() || !keep));
        self.apply_pending(cpu);
        let pcid = if self.mode.tagged() { tag.0 as u64 + 1 } else { 0 };
        self.cr3 = root.address().0 as u64 | pcid;
        if keep {
            cpu.write_cr3(self.cr3 | KEEP);
        } else {
            cpu.write_cr3(self.cr3);
            self.flush_user_pcid(cpu);
        }
    }

    /// The kernel's root never changes, so its PCID needs no flush.
    #[inline]
    pub fn activate_kernel(&mut self, cpu: &mut impl Instructions) {
        self.apply_pending(cpu);
        self.cr3 = self.kernel_root.address().0 as u64 | KERNEL_PCID;
        cpu.write_cr3(self.cr3 | self.mode.keep());
    }

    #[inline]
    pub fn invalidate_pages(&mut self, cpu: &mut impl Instructions, range: VirtRange) {
        range.pages().for_each(|page| cpu.invlpg(page));
        let Some(user_pcid) = self.user_pcid() else { return };
        if self.mode.tagging == Tagging::PcidAndInvpcid {
            range.pages().for_each(|page| cpu.invpcid_address(user_pcid, page));
        } else {
            self.defer(cpu, range);
        }
    }

    #[inline]
    pub fn invalidate_space(&mut self, cpu: &mut impl Instructions) {
        match self.mode.tagging {
            Tagging::PcidAndInvpcid => cpu.invpcid_context((self.cr3 & PCID_MASK) as u16),
            Tagging::Pcid | Tagging::None => cpu.write_cr3(self.cr3),
        }
        self.flush_user_pcid(cpu);
    }

    /// Nothing is owed afterwards, since user PCIDs are flushed too.
    pub fn invalidate_all(&mut self, cpu: &mut impl Instructions) {
        cpu.toggle_global_pages();
        (self.pending, self.flush_owed) = (PendingPages::EMPTY, 0);
    }

    /// Settles what the user's PCID is owed. With KPTI, the caller must then write the result's
    /// `user` to CR3 as it leaves the kernel, and its `kernel` as it enters again.
    #[inline]
    pub fn return_to_user(&mut self, cpu: &mut impl Instructions) -> Option<Crossing> {
        if !self.mode.kpti {
            return None;
        }
        self.apply_pending(cpu);
        let mut crossing = self.crossing();
        if self.flush_owed & self.tag_bit() != 0 {
            self.flush_owed &= !self.tag_bit();
            crossing.user &= !KEEP;
        }
        Some(crossing)
    }

    /// `None` where user code's entries are under the current PCID, or went when the kernel was
    /// entered.
    #[inline]
    fn user_pcid(&self) -> Option<u16> {
        let pcid = self.cr3 & PCID_MASK;
        (self.mode.kpti && pcid != KERNEL_PCID).then_some((pcid | USER_PCID) as u16)
    }

    /// The current tag's bit of `flush_owed`, or 0 without a tag.
    #[inline]
    fn tag_bit(&self) -> u64 {
        (self.cr3 & PCID_MASK).checked_sub(1).map_or(0, |tag| 1 << tag)
    }

    #[inline]
    fn crossing(&self) -> Crossing {
        let kernel = self.cr3 | self.mode.keep();
        Crossing { user: kernel | USER_ROOT | self.user_pcid().map_or(0, u64::from), kernel }
    }

    #[inline]
    fn flush_user_pcid(&mut self, cpu: &mut impl Instructions) {
        let Some(user_pcid) = self.user_pcid() else { return };
        if self.mode.tagging == Tagging::PcidAndInvpcid {
            cpu.invpcid_context(user_pcid);
        } else {
            self.pending = PendingPages::EMPTY;
            self.flush_owed |= self.tag_bit();
        }
    }

    fn defer(&mut self, cpu: &mut impl Instructions, range: VirtRange) {
        if range.page_count() == 0 || self.flush_owed & self.tag_bit() != 0 {
            return;
        }
        // A count that does not fit a record is more pages than any TLB holds.
        if range.page_count() >= PAGE_SIZE {
            return self.flush_user_pcid(cpu);
        }
        let record = range.start.align_down(PAGE_SIZE).0 + range.page_count();
        while !self.pending.insert(record) {
            self.apply_pending(cpu);
        }
    }

    /// Also runs before each switch: INVLPG cannot reach a tag once the CPU has left it.
    #[inline]
    fn apply_pending(&mut self, cpu: &mut impl Instructions) {
        if self.pending.0[0] != 0 {
            cpu.invlpg_as_user(self.crossing(), &self.pending);
            self.pending = PendingPages::EMPTY;
        }
    }
}
