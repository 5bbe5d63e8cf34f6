//! Adding mappings: `mmap` and `brk`, and the search for free addresses.

use core::sync::atomic::Ordering::Relaxed;

use pagoda_hal::{Format, PAGE_SIZE, Rights, VirtAddr, VirtRange};

use super::{Intent, Layout, LockedSpace, MAIN, check_range};
use crate::{Backing, Error, FormatOf, Machine, Mapping, Result, Role, Space, mechanisms};

/// Nothing is mapped below this, so that null pointers fault.
pub const LOWEST_ADDRESS: VirtAddr = VirtAddr(0x1_0000);
/// The address search leaves at least this much of the top of memory for the main stack to grow in.
pub(super) const LEAST_STACK_AREA: usize = 256 << 20;

/// Where a new mapping is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// At the highest addresses that are free.
    Anywhere,
    /// There if that is free, otherwise anywhere.
    Hint(VirtAddr),
    /// There, in place of whatever is mapped.
    Replace(VirtAddr),
    /// There, or [`Error::Occupied`].
    Exactly(VirtAddr),
}

impl Placement {
    /// The addresses that it asks for, for a mapping of `len` bytes. They need not be valid ones.
    pub(super) fn addresses(self, len: usize) -> VirtRange {
        match self {
            Self::Anywhere => MAIN,
            Self::Hint(start) | Self::Replace(start) | Self::Exactly(start) => {
                VirtRange { start, end: VirtAddr(start.0.saturating_add(len)) }
            }
        }
    }
}

impl<M: Machine> Space<M> {
    /// Adds a mapping of `len` bytes, a multiple of the page size, and returns its address. No page
    /// is filled in: faults do that.
    pub fn map(&self, placement: Placement, len: usize, mapping: Mapping<M>) -> Result<VirtAddr> {
        if let Backing::Object { object, .. } = &mapping.backing
            && self.context.unevictable.load(Relaxed)
        {
            object.keep_resident();
        }
        // Whatever fails in this CPU's arena is tried again outside it.
        if let Some(arena) = self.layout.own_arena(len).filter(|_| placement == Placement::Anywhere)
            && let Ok(start) = self.lock(arena).map(placement, len, &mapping)
        {
            return Ok(start);
        }
        self.with_lock(placement.addresses(len), |locked| locked.map(placement, len, &mapping))
    }

    /// Keeps the address search out of the top `bytes` of memory, so that the main stack can grow
    /// that far. At most half of the addresses are set aside. A child of `fork` inherits this.
    pub fn set_stack_area(&self, bytes: usize) {
        let bytes = bytes.clamp(LEAST_STACK_AREA, FormatOf::<M>::USER_END.0 / 2);
        self.lock_all().set_stack_area(bytes.next_multiple_of(PAGE_SIZE));
    }

    /// Starts an empty heap at the page-aligned `base`.
    pub fn set_break_base(&self, base: VirtAddr) {
        self.lock(MAIN).set_heap(VirtRange::new(base, 0));
    }

    /// Returns the break, which is the end of the heap.
    pub fn current_break(&self) -> VirtAddr {
        self.layout.read(MAIN).heap.end
    }

    /// Moves the break if it can, and returns where it is.
    pub fn set_break(&self, wanted: VirtAddr) -> VirtAddr {
        self.with_lock(MAIN, |locked| self.move_break(locked, wanted))
            .map_or_else(|_| self.current_break(), |()| wanted)
    }

    fn move_break(&self, locked: &mut LockedSpace<M>, wanted: VirtAddr) -> Result<()> {
        let heap = locked.heap;
        if heap.start < LOWEST_ADDRESS || wanted < heap.start || wanted > FormatOf::<M>::USER_END {
            return Err(Error::Invalid);
        }
        let [old, new] = [heap.end, wanted].map(|end| VirtAddr(end.0.next_multiple_of(PAGE_SIZE)));
        if new < old {
            self.unmap_locked(locked, VirtRange { start: new, end: old })?;
        } else if new > old {
            let range = locked.place(Placement::Exactly(old), new - old)?;
            locked.mappings.check_room(1)?;
            let mapping = Mapping::anonymous(Rights::READ | Rights::WRITE).role(Role::Heap);
            locked.check_limits(range, &mapping)?;
            locked.edit(range, Intent::Map)?.commit(|mappings| mappings.add(range, mapping));
        }
        locked.set_heap(VirtRange { end: wanted, ..heap });
        Ok(())
    }
}

impl<M: Machine> LockedSpace<'_, M> {
    fn map(&mut self, placement: Placement, len: usize, mapping: &Mapping<M>) -> Result<VirtAddr> {
        let found = self.place(placement, len)?;
        let range = mechanisms::place_mapping(self, placement, found, mapping);
        let replaces = matches!(placement, Placement::Replace(_));
        self.mappings.check_room(1 + usize::from(replaces && self.mappings.splits(range)))?;
        self.check_limits(range, mapping)?;
        let mapping = mapping.clone().moved(VirtAddr(0), range.start);
        if replaces {
            let mut edit = self.edit(range, Intent::Replace)?;
            edit.clear();
            edit.commit(|mappings| {
                mappings.take_out(range);
                mappings.add(range, mapping);
            });
        } else {
            self.edit(range, Intent::Map)?.commit(|mappings| mappings.add(range, mapping));
        }
        if placement == Placement::Anywhere {
            self.note_search();
        }
        Ok(range.start)
    }

    /// Chooses the addresses of a new mapping of `len` bytes.
    pub(super) fn place(&mut self, placement: Placement, len: usize) -> Result<VirtRange> {
        if len == 0 || !len.is_multiple_of(PAGE_SIZE) {
            return Err(Error::Invalid);
        }
        mechanisms::before_address_search(self);
        match placement {
            Placement::Anywhere => self.search(len),
            Placement::Hint(start) => self.free_range_at(start, len).or_else(|_| self.search(len)),
            Placement::Replace(start) => range_at::<M>(start, len),
            Placement::Exactly(start) => self.free_range_at(start, len),
        }
    }
}

/// Returns the `len` bytes from `start`, if a program may map them.
fn range_at<M: Machine>(start: VirtAddr, len: usize) -> Result<VirtRange> {
    if start.0.checked_add(len).is_none_or(|end| end > FormatOf::<M>::USER_END.0) {
        return Err(Error::NoAddresses);
    }
    check_range::<M>(VirtRange::new(start, len))?;
    if start < LOWEST_ADDRESS { Err(Error::Denied) } else { Ok(VirtRange::new(start, len)) }
}

impl<M: Machine> Layout<M> {
    fn free_range_at(&self, start: VirtAddr, len: usize) -> Result<VirtRange> {
        let range = range_at::<M>(start, len)?;
        if !self.tree.territory.covers(range) {
            return Err(Error::NoAddresses);
        }
        if self.mappings.is_free(range) { Ok(range) } else { Err(Error::Occupied) }
    }

    /// The address search stays below this.
    #[inline]
    pub(super) fn search_limit(&self) -> VirtAddr {
        FormatOf::<M>::USER_END - self.stack_area
    }

    /// Finds the highest `len` free bytes. It avoids the addresses that mechanisms would rather
    /// keep, but takes those too before it fails, if it has the whole address space to search.
    pub(super) fn search(&self, len: usize) -> Result<VirtRange> {
        let (kept, top) = (mechanisms::kept_area::<M>(), self.search_limit());
        let everywhere = VirtRange { start: LOWEST_ADDRESS, end: top };
        let at_any_cost = || {
            let start = self.mappings.highest_gap(everywhere, len)?;
            self.tree.territory.is_everything().then_some(VirtRange::new(start, len))
        };
        self.search_within(VirtRange { start: kept.end.min(top), ..everywhere }, len)
            .or_else(|| {
                self.search_within(VirtRange { end: kept.start.min(top), ..everywhere }, len)
            })
            .or_else(at_any_cost)
            .ok_or(Error::NoAddresses)
    }

    /// Finds the highest `len` bytes within `bounds` that are free, this layout's, and cheap to use
    /// now.
    pub fn search_within(&self, bounds: VirtRange, len: usize) -> Option<VirtRange> {
        let territory = &self.tree.territory;
        let mut bounds = bounds.intersection(territory.bounds);
        loop {
            let range = VirtRange::new(self.mappings.highest_gap(bounds, len)?, len);
            let lent = (!territory.covers(range)).then_some(territory.lent);
            let costly = lent.or_else(|| mechanisms::costly_addresses(self, range));
            let Some(costly) = costly.or_else(|| self.guard_gap_at(range)) else {
                return Some(range);
            };
            bounds.end = costly.start;
        }
    }
}
