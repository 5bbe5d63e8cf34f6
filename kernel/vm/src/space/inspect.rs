//! Looking at an address space, for `/proc` and futexes.

use pagoda_hal::{PAGE_SIZE, Pfn, Pte, VirtAddr, VirtRange};
use smallvec::SmallVec;

use super::Size;
use crate::table::user_range;
use crate::{Machine, Mapping, Space, WalkStep};

/// An address space's pages, counted by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// What its mappings span, in memory or not.
    pub mapped: usize,
    /// Mapped private and writable, stacks aside.
    pub data: usize,
    /// Mapped for stacks that grow.
    pub stack: usize,
    /// Mapped, and kept out of swap.
    pub locked: usize,
    /// Private pages in memory, the zero page aside.
    pub resident_anonymous: usize,
    /// Pages of files and of shared memory that its tables map.
    pub resident_file: usize,
    /// Private pages on the swap device.
    pub swapped: usize,
    /// Its page tables. One that several address spaces link counts for each.
    pub page_tables: usize,
}

/// The largest that an address space has been, in pages. A child of `fork` starts from its own size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peaks {
    /// The most that it has had in memory.
    pub resident: usize,
    /// The most that its mappings have spanned.
    pub mapped: usize,
}

/// A leaf table, as `/proc` shows it.
#[derive(Clone, Copy, Debug)]
pub struct TableFacts {
    /// The addresses that it translates.
    pub span: VirtRange,
    /// The frame that holds it.
    pub frame: Pfn,
    /// How many of its entries are not empty.
    pub entries: usize,
    /// How many address spaces link it.
    pub sharers: usize,
}

impl<M: Machine> Space<M> {
    /// The mapping that holds `address`, or else the next one up.
    pub fn mapping_from(&self, mut address: VirtAddr) -> Option<(VirtRange, Mapping<M>)> {
        while user_range::<M>().contains(address) {
            let layout = self.layout.read_at(address);
            let end = layout.tree.territory.part_around(address).end;
            match layout.mappings.at_or_above(address) {
                Some((range, mapping)) if range.start < end => {
                    return Some((range, mapping.clone()));
                }
                _ => address = end,
            }
        }
        None
    }

    /// True if all of `range` is mapped.
    pub fn covers(&self, range: VirtRange) -> bool {
        self.layout.read(range).mappings.covers(range)
    }

    /// Returns the leaf entry for `address`, which is empty if there is no table for it.
    pub fn entry(&self, address: VirtAddr) -> Pte {
        let layout = self.layout.read_at(address);
        let leaf = user_range::<M>().contains(address).then(|| layout.tree.leaf(address)).flatten();
        leaf.map_or(Pte::Empty, |leaf| leaf.table.lock().get(address))
    }

    /// The entries that hardware would read for `address`, from the root down.
    pub fn walk(&self, address: VirtAddr) -> SmallVec<[WalkStep; 4]> {
        let is_user = user_range::<M>().contains(address);
        if is_user { self.layout.read_at(address).tree.walk(address) } else { SmallVec::new() }
    }

    /// The leaf table over `address`, or else the next one up.
    pub fn table_from(&self, address: VirtAddr) -> Option<TableFacts> {
        let layout = self.layout.read_all();
        let leaf = layout.tree.first_leaf(VirtRange { start: address, ..user_range::<M>() })?;
        let table = leaf.table.lock();
        let (entries, sharers) = (table.populated(), table.sharers().len());
        Some(TableFacts { span: table.span(), frame: leaf.table.frame(), entries, sharers })
    }

    /// Returns the object's ID and the offset in it, if `address` is in a shared mapping. The pair
    /// names a futex word in every address space that maps it.
    pub fn shared_word(&self, address: VirtAddr) -> Option<(u64, u64)> {
        let layout = self.layout.read_at(address);
        let (_, mapping) =
            layout.mappings.get(address).filter(|(_, mapping)| mapping.is_shared())?;
        let (object, index) = mapping.object_page(address)?;
        Some((object.id(), index.wrapping_mul(PAGE_SIZE as u64) + address.page_offset() as u64))
    }

    /// Returns a quick measure of its size, in pages: its tables, their entries whether in memory or
    /// in swap, and what is in swap of its shared anonymous memory.
    pub fn footprint(&self) -> usize {
        let layout = self.layout.read_all();
        let tables = layout.tree.leaves(user_range::<M>());
        let records = layout.mappings.len() * size_of::<(VirtRange, Mapping<M>)>() / PAGE_SIZE;
        let shared = layout.mappings.within(user_range::<M>()).filter_map(|(range, mapping)| {
            let (object, _) = mapping.object_page(range.start)?;
            Some(object.swapped_without_quota().min(range.page_count()))
        });
        records
            + shared.sum::<usize>()
            + tables.map(|leaf| 1 + leaf.table.lock().populated()).sum::<usize>()
    }

    /// How many pages it has in memory. Unlike [`Space::usage`], this takes no lock and no time.
    pub fn resident_pages(&self) -> usize {
        self.context.statistics.size(Size::Resident)
    }

    /// How many pages its mappings span.
    pub fn mapped_pages(&self) -> usize {
        self.context.statistics.size(Size::Mapped)
    }

    /// Returns the largest that it has been so far.
    pub fn peaks(&self) -> Peaks {
        let statistics = &self.context.statistics;
        Peaks { resident: statistics.peak(Size::Resident), mapped: statistics.peak(Size::Mapped) }
    }

    /// Counts its pages by kind, which means reading every entry.
    pub fn usage(&self) -> Usage {
        let layout = self.layout.read_all();
        let mut usage = Usage { page_tables: layout.tree.table_pages(), ..Usage::default() };
        for (range, mapping) in layout.mappings.within(user_range::<M>()) {
            usage.mapped += range.page_count();
            usage.locked += if mapping.locked { range.page_count() } else { 0 };
            if mapping.role.is_stack() {
                usage.stack += range.page_count();
            } else if mapping.is_data() {
                usage.data += range.page_count();
            }
        }
        for leaf in layout.tree.paced_leaves(user_range::<M>()) {
            let table = leaf.table.lock();
            for page in table.used(table.span()) {
                usage.swapped += usize::from(matches!(table.get(page), Pte::Swapped(_)));
                table.with_frame(page, |frame| {
                    usage.resident_file += usize::from(frame.is_file_page());
                    usage.resident_anonymous +=
                        usize::from(!frame.is_file_page() && !frame.is_zero_page());
                });
            }
        }
        usage
    }
}
