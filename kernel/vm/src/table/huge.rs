//! Huge pages, as page tables see them.
//!
//! A huge page is a full leaf table whose entries map consecutive, aligned frames with the same
//! rights. Its sharers' directories hold a *huge entry* for those frames in place of the link, so
//! hardware never reads the table. Software still does, and so counts references, shares, frees and
//! reports a huge page exactly as it does 512 small ones.
//!
//! ```text
//! directory ──huge entry────────────────────────────▶ 512 frames
//!     └─▶ its deposit ──link──▶ leaf table ──512 PTEs──┘
//! ```
//! The guarantee: a huge entry allows nothing that its table's entries do not. Two rules keep it:
//!
//! - Whatever changes one of the entries first *splits* the huge page, which puts the link back
//!   (H2). That allocates nothing, so it cannot fail, and no caller has to know of it.
//! - No TLB holds entries of two sizes for one address. So both a split and its opposite take the old
//!   entry from the hardware, flush, and only then make the new one (H1).
//!
//! A huge entry is accessed and dirty from the start, as are the entries under it. So hardware never
//! writes to it, and a split has no bits to copy down.
//!
//! # Locking
//!
//! The leaf table's lock guards the huge entries that stand for it, so the evictor can split a huge
//! page without any address space's lock. A directory entry is never zero meanwhile, so a fault that
//! meets it still finds the table, and waits for that lock.

use alloc::sync::Arc;
use alloc::vec::Vec;

use pagoda_abi::counters::Counter;
use pagoda_abi::trace::Event;
use pagoda_base::Gauge;
use pagoda_hal::{
    Format, HugeEntry, LEAF_ENTRIES, Link, Mmu, PageFlags, Pfn, Pte, Rights, VirtAddr,
};

use super::directory::DirectoryEntry;
use super::entries::EntrySet;
use super::{LeafRef, LinkedLeaf, LockedLeaf, Subtree, Tree};
use crate::frames::HugeFrames;
use crate::tlb::{Context, Invalidation};
use crate::{FormatOf, Frame, Machine, Result};

/// One sharer's huge entry.
struct HugeLink<M: Machine> {
    context: Arc<Context<M>>,
    /// The directory outlives this record: it is freed only after its owner has left the table.
    entry: DirectoryEntry<M>,
}

/// The huge entries that stand for one leaf table.
pub(super) struct HugeLinks<M: Machine> {
    links: Vec<HugeLink<M>>,
    /// True if there has ever been one, which makes it worth trying to free the frames as one block.
    pub has_had_any: bool,
}

impl<M: Machine> HugeLinks<M> {
    /// Those of a table that is linked as usual.
    pub const fn new() -> Self {
        Self { links: Vec::new(), has_had_any: false }
    }
}

/// The bits of an entry under a huge page.
fn entry_for(frame: Pfn, rights: Rights) -> Pte {
    Pte::Page { frame, rights, flags: PageFlags::ACCESSED | PageFlags::DIRTY }
}

impl<M: Machine> LockedLeaf<'_, M> {
    /// True if some address space reaches the table's pages through a huge entry.
    #[inline]
    pub fn is_huge(&self) -> bool {
        !self.state.huge.links.is_empty()
    }

    /// The huge entry that allows what the entries would, behind a link that is `writable` or not.
    fn huge_entry(&self, writable: bool) -> HugeEntry {
        let Pte::Page { frame: first, rights, .. } = self.get(self.span().start) else {
            unreachable!("a huge page's table is full");
        };
        HugeEntry { first, rights: if writable { rights } else { rights - Rights::WRITE } }
    }

    /// Does all that can fail of putting a huge entry at `entry`.
    fn make_room_for_huge(&mut self, entry: DirectoryEntry<M>) -> Result<()> {
        M::frames().headroom()?;
        self.state.huge.links.try_reserve(1)?;
        entry.make_deposit()
    }

    /// Puts a huge entry at `entry` in place of `link`. No TLB holds anything from that link.
    fn add_huge_link(&mut self, context: &Arc<Context<M>>, entry: DirectoryEntry<M>, link: Link) {
        M::base().counters.adjust(Gauge::HugePages, (!self.is_huge()).into());
        self.state.huge.links.push(HugeLink { context: context.clone(), entry });
        self.state.huge.has_had_any = true;
        entry.deposit(link);
        entry.set_huge(self.huge_entry(link.writable));
    }

    /// Forgets a sharer's huge entry, if it has one, since that is out of its tree or about to be.
    pub(super) fn remove_huge_link(&mut self, sharer: &Context<M>) {
        let links = &mut self.state.huge.links;
        if let Some(at) = links.iter().position(|link| link.context.id == sharer.id) {
            links.swap_remove(at);
            M::base().counters.adjust(Gauge::HugePages, -isize::from(links.is_empty()));
        }
    }

    /// Changes the link at `entry`, or the huge entry that stands in its place.
    #[inline]
    pub(super) fn change_link(&self, entry: DirectoryEntry<M>, link: Link) {
        if self.is_huge() && entry.is_huge() {
            entry.deposit(link);
            entry.set_huge(self.huge_entry(link.writable));
        } else {
            entry.set(Some(link));
        }
    }

    /// Takes the right to write from the huge entries, since all the table's entries are about to
    /// lose it. The caller flushes, as it does for those.
    #[inline]
    pub(super) fn write_protect_huge(&self) {
        for link in &self.state.huge.links {
            link.entry.set_huge(self.huge_entry(false));
        }
    }

    /// Makes every sharer reach the pages through the table again, with no huge entry left in any
    /// TLB.
    #[cold]
    pub(super) fn split(&mut self) {
        let (span, first) = (self.span(), self.huge_entry(false).first);
        for HugeLink { context, entry } in core::mem::take(&mut self.state.huge.links) {
            let link = entry.link().expect("a huge entry has a deposit");
            entry.set_huge(HugeEntry { first, rights: Rights::empty() });
            let mut invalidation = Invalidation::new(&context, Counter::IpiHuge);
            invalidation.add_links(span);
            invalidation.finish();
            entry.set(Some(link));
            context.count(Counter::HugeSplits, 1);
            context.trace(|| Event::Split { address: span.start.0 });
        }
        M::base().counters.adjust(Gauge::HugePages, -1);
    }

    /// Gives an empty table the frames of a huge page.
    pub fn fill_all(&mut self, frames: HugeFrames<M>, rights: Rights) {
        debug_assert_eq!(self.populated(), 0);
        let first = frames.into_raw(rights.contains(Rights::EXECUTE));
        // Every format keeps the frame's number in adjacent bits.
        let [lowest, next] =
            [0, 1].map(|index| FormatOf::<M>::encode_pte(entry_for(first + index, rights)));
        for index in 0..LEAF_ENTRIES {
            let word = lowest + index as u64 * (next - lowest);
            // SAFETY: a word of this table, which the walker leaves alone while it is empty.
            unsafe { M::Mmu::store_entry(self.entry_at(index), word) };
        }
        let all = EntrySet::of(self.span());
        self.state.used = all;
        self.drop_candidates(all);
        self.adjust_resident(LEAF_ENTRIES as isize);
    }

    /// True if `page` has the frame that a huge page would give it if it began at `first`, and that
    /// frame is in use by this table alone (H3).
    #[inline]
    pub fn fits_huge_page(&self, page: VirtAddr, first: Pfn) -> bool {
        let expected = first + page.page_number() % LEAF_ENTRIES;
        // A page that the evictor has marked keeps its mark, or one hot page would shield 511 others.
        matches!(self.get(page), Pte::Page { frame, flags, .. }
            if frame == expected && flags.contains(PageFlags::ACCESSED))
            && self.with_frame(page, Frame::is_sole_reference) == Some(true)
    }

    /// The frame that a huge page would begin at if it had the frame at `page`, provided that is
    /// aligned.
    #[inline]
    pub fn huge_page_start(&self, page: VirtAddr) -> Option<Pfn> {
        let Pte::Page { frame, .. } = self.get(page) else { return None };
        let index = page.page_number() % LEAF_ENTRIES;
        (frame.0 % LEAF_ENTRIES == index).then(|| Pfn(frame.0 - index))
    }

    /// Frees the frames of a table that no TLB can reach, as one block. Returns false, with nothing
    /// freed, unless they still make up a huge page that nothing else refers to.
    pub(super) fn free_as_huge_page(&mut self) -> bool {
        let span = self.span();
        let Some(first) = self.huge_page_start(span.start) else { return false };
        let is_whole = span.pages().all(|page| self.fits_huge_page(page, first));
        if is_whole {
            self.state.used = EntrySet::default();
            // SAFETY: the entries' references, which were the only ones, and are never read again.
            drop(unsafe { HugeFrames::<M>::from_raw(first) });
        }
        is_whole
    }
}

impl<M: Machine> LinkedLeaf<'_, M> {
    /// True if a huge entry stands in the link's place. It takes no lock, so the evictor may split the
    /// huge page at any moment.
    #[inline]
    pub fn is_huge(&self) -> bool {
        self.entry.is_huge()
    }

    /// Makes a huge page of the table in place, with these rights, and returns true, if its pages
    /// allow that. `context` is the address space that links it here, and has one private mapping
    /// with those rights over all of it.
    pub fn promote(
        &self,
        table: &mut LockedLeaf<M>,
        context: &Arc<Context<M>>,
        rights: Rights,
    ) -> bool {
        let span = table.span();
        let Some(first) = table.huge_page_start(span.start) else { return false };
        if table.is_huge()
            || table.is_shared()
            || !span.pages().all(|page| table.fits_huge_page(page, first))
            || table.make_room_for_huge(self.entry).is_err()
        {
            return false;
        }
        let link = Link { writable: true, ..self.link };
        self.entry.deposit(link);
        self.entry.set_huge(HugeEntry { first, rights: Rights::empty() });
        let mut invalidation = Invalidation::new(context, Counter::IpiHuge);
        invalidation.add_links(span);
        invalidation.finish();
        for page in span.pages() {
            table.exchange(page, |_| entry_for(first + page.page_number() % LEAF_ENTRIES, rights));
        }
        table.add_huge_link(context, self.entry, link);
        true
    }
}

impl<M: Machine> Tree<M> {
    /// Puts a huge entry at an empty `entry`, in place of the new `link`, and returns true, if that
    /// link's table is a huge page and there is the memory for it.
    pub(super) fn join_huge_page(&self, entry: DirectoryEntry<M>, link: Link) -> bool {
        // SAFETY: the link makes this address space a sharer.
        let leaf = unsafe { LeafRef::<M>::at(link.table) };
        let mut table = leaf.lock();
        let can_join = table.is_huge() && table.make_room_for_huge(entry).is_ok();
        if can_join {
            table.add_huge_link(&self.context, entry, link);
        }
        can_join
    }

    /// Maps a huge page where there is no leaf table, which needs no flush, and lets `finish` see its
    /// table before anybody else does. Returns false if another fault has linked one meanwhile.
    pub fn add_huge_page(
        &self,
        address: VirtAddr,
        frames: HugeFrames<M>,
        rights: Rights,
        finish: impl FnOnce(&mut LockedLeaf<M>),
    ) -> Result<bool> {
        let _growing = self.context.growing.lock();
        let entry = self.leaf_entry(address)?;
        if entry.link().is_some() {
            return Ok(false);
        }
        let new = Subtree::new_leaf(&self.context, entry.span)?;
        let leaf = Arc::clone(&new.leaf());
        let mut table = leaf.lock();
        if let Err(error) = table.make_room_for_huge(entry) {
            // Freeing the table takes its lock.
            drop(table);
            return Err(error);
        }
        table.fill_all(frames, rights);
        table.add_huge_link(&self.context, entry, new.into_link(entry, true));
        finish(&mut table);
        Ok(true)
    }
}
