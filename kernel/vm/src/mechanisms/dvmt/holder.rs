//! What the rest of the kernel asks about an address space's regions.

use pagoda_hal::{PAGE_SIZE, VirtAddr};

use super::Region;
use crate::mechanisms::Pager;
use crate::table::user_range;
use crate::{Backing, Machine, Space};

impl<M: Machine> Space<M> {
    /// Returns the sum of [`Region::count_pages`] over its regions.
    pub fn count_granted(&self, census: u64) -> usize {
        let layout = self.layout.read_all();
        let pages = layout.mappings.within(user_range::<M>()).map(|(_, it)| match &it.backing {
            Backing::Pager(Pager::Region(region)) => region.count_pages(census),
            _ => 0,
        });
        pages.sum()
    }
}

impl<M: Machine> Region<M> {
    /// [`super::Token::count_pages`], and what the region takes of the kernel's heap.
    pub fn count_pages(&self, census: u64) -> usize {
        let bytes = size_of::<Self>() + self.capacity * size_of::<VirtAddr>();
        self.token.count_pages(census) + bytes.div_ceil(PAGE_SIZE)
    }
}
