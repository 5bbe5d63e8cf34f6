//! The fault that reads pages back from swap.
//!
//! No lock is held during the read, so anything may happen to the page meanwhile: another thread may
//! fault on it and read it too, or unmap it. The fault therefore holds the slot, which keeps its number
//! from being reused, and afterwards fills the entry only if it still names that slot.

use heapless::Vec;
use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_hal::{PAGE_SIZE, PageFlags, Pte, Rights, SwapSlot, VirtAddr, VirtRange};

use super::{IoError, MAX_TRANSFER, Slot, attached, read_slots};
use crate::space::with_implied_read;
use crate::table::Page;
use crate::{Frame, Machine, Result, Space};

/// The slots of one read. Holding them keeps them from being reused during it.
type Slots<M> = Vec<Slot<M>, MAX_TRANSFER>;
type Frames<M> = Vec<Frame<M>, MAX_TRANSFER>;

impl<M: Machine> Space<M> {
    /// Reads `page` back, and perhaps some after it. No lock is held. On success the access is
    /// worth trying again.
    #[cold]
    pub(crate) fn swap_in(&self, page: VirtAddr, write: bool) -> Result<Result<(), IoError>> {
        let slots = self.slots_from(page);
        let Some(first) = slots.first() else { return Ok(Ok(())) };
        let mut frames = Frames::from_iter([Frame::allocate()?.zero()]);
        frames.extend((1..slots.len()).map_while(|_| Some(Frame::allocate().ok()?.zero())));
        while let Err(error) =
            read_slots(first, &frames, |counter, events| self.count(counter, events))
        {
            // A page that was only read ahead must not fail the one that is needed.
            if frames.len() == 1 {
                return Ok(Err(error));
            }
            frames.truncate(1);
        }
        self.count(Counter::MajorFaults, 1);
        self.trace(|| Event::SwapIn { address: page.0, pages: frames.len() });
        self.install(page, slots, frames, write);
        Ok(Ok(()))
    }

    /// Returns the slot of `page`, and those of the pages after it while they are consecutive. It
    /// looks as far ahead as the pages just behind have been used, so a scan speeds up and random
    /// access does not read in vain.
    fn slots_from(&self, page: VirtAddr) -> Slots<M> {
        let layout = self.layout.read();
        let Some(leaf) = layout.tree.leaf(page) else { return Slots::new() };
        let table = leaf.table.lock();
        let Pte::Swapped(first) = table.get(page) else { return Slots::new() };
        let behind = VirtRange { end: page, ..table.span() }.page_count();
        let is_used = |&back: &usize| {
            let Pte::Page { flags, .. } = table.get(page - back * PAGE_SIZE) else { return false };
            flags.contains(PageFlags::ACCESSED)
        };
        let limit = M::settings().get(Setting::SwapReadAhead) as usize;
        let window = (1..=behind.min(limit)).take_while(is_used).count().max(1);
        let ahead =
            VirtRange { start: page, ..table.span() }.pages().zip((first.0..).map(SwapSlot));
        let consecutive =
            ahead.take(window).take_while(|&(page, slot)| table.get(page) == Pte::Swapped(slot));
        consecutive.filter_map(|(page, _)| table.slot(page)).collect()
    }

    /// Puts each frame in the place of its slot, if the entry still names that slot.
    fn install(&self, first: VirtAddr, slots: Slots<M>, frames: Frames<M>, write: bool) {
        let device = &attached::<M>().slots;
        // A clean page keeps its slot, and needs no second write, while slots are plentiful.
        let keep_slots = !write && device.free() > device.total() / 2;
        let layout = self.layout.read();
        let Some(leaf) = layout.tree.leaf(first) else { return };
        let mut table = leaf.table.lock();
        let pages = VirtRange { start: first, ..table.span() }.pages();
        for (page, (slot, frame)) in pages.zip(slots.into_iter().zip(frames)) {
            let unchanged = table.get(page) == Pte::Swapped(slot.number());
            let Some((_, mapping)) = layout.mappings.get(page).filter(|_| unchanged) else {
                continue;
            };
            let mut rights = with_implied_read(mapping.rights);
            if keep_slots {
                frame.set_swap_copy(slot);
            }
            if keep_slots || table.is_shared() {
                rights -= Rights::WRITE;
            }
            let mut contents = Page::new(frame, rights);
            contents.flags.set(PageFlags::ACCESSED, page == first);
            table.swap_in(page, contents);
        }
    }
}
