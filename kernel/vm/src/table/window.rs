//! A leaf table's half of the reverse map: which of its entries may show which object.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use pagoda_hal::{LEAF_ENTRIES, PAGE_SIZE, VirtAddr, VirtRange};

use super::Leaf;
use super::entries::{Entries, index_of};
use crate::{Machine, Object, Result};

struct Window<M: Machine> {
    object: Arc<Object<M>>,
    /// Entry `n` shows page `origin + n`, wrapping.
    origin: u64,
    entries: Entries,
    key: u64,
}

impl<M: Machine> Window<M> {
    fn shows(&self, object: &Arc<Object<M>>, origin: u64) -> bool {
        Arc::ptr_eq(&self.object, object) && self.origin == origin
    }
}

/// The origin of a window that shows `first_page` at the start of `range`.
fn origin(first_page: u64, range: VirtRange) -> u64 {
    first_page.wrapping_sub(index_of(range.start) as u64)
}

impl<M: Machine> Drop for Window<M> {
    fn drop(&mut self) {
        self.object.close_window(self.key);
    }
}

pub(super) struct Windows<M: Machine>(Vec<Window<M>>);

impl<M: Machine> Windows<M> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    fn add(
        &mut self,
        object: &Arc<Object<M>>,
        origin: u64,
        entries: Entries,
        table: &Arc<Leaf<M>>,
    ) -> Result<()> {
        if let Some(window) = self.0.iter_mut().find(|window| window.shows(object, origin)) {
            window.entries = window.entries.with(entries);
            return Ok(());
        }
        M::frames().headroom()?;
        self.0.try_reserve(1)?;
        let key = object.open_window(table.clone());
        self.0.push(Window { object: object.clone(), origin, entries, key });
        Ok(())
    }

    pub fn open(
        &mut self,
        object: &Arc<Object<M>>,
        first_page: u64,
        range: VirtRange,
        table: &Arc<Leaf<M>>,
    ) -> Result<()> {
        self.add(object, origin(first_page, range), Entries::of(range), table)
    }

    pub fn copy_from(
        &mut self,
        source: &Self,
        range: VirtRange,
        table: &Arc<Leaf<M>>,
    ) -> Result<()> {
        for window in &source.0 {
            let entries = window.entries.among(Entries::of(range));
            if !entries.is_empty() {
                self.add(&window.object, window.origin, entries, table)?;
            }
        }
        Ok(())
    }

    /// Takes `range` from every window but the one that shows `to` there, and closes the empty.
    pub fn reassign(&mut self, range: VirtRange, to: Option<(&Arc<Object<M>>, u64)>) {
        self.0.retain_mut(|window| {
            window.entries = match to {
                Some((object, first_page)) if window.shows(object, origin(first_page, range)) => {
                    window.entries.with(Entries::of(range))
                }
                _ => window.entries.without(Entries::of(range)),
            };
            !window.entries.is_empty()
        });
    }

    /// The addresses in `span` where a window, if it is still open, shows one of `pages`.
    pub fn addresses_of(
        &self,
        object: &Object<M>,
        key: u64,
        pages: Range<u64>,
        span: VirtRange,
    ) -> impl Iterator<Item = VirtAddr> + Clone + use<M> {
        let window =
            self.0.iter().find(|window| window.object.id() == object.id() && window.key == key);
        let (origin, entries) =
            window.map(|window| (window.origin, window.entries)).unwrap_or_default();
        (0..LEAF_ENTRIES)
            .filter(move |&index| {
                entries.contains(index) && pages.contains(&origin.wrapping_add(index as u64))
            })
            .map(move |index| span.start + index * PAGE_SIZE)
    }
}
