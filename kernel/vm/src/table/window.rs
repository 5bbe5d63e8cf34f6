//! A leaf table's half of the reverse map: which of its entries may show which object.
//! `reverse_map` has the other half, and the rules that keep the two in step.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use pagoda_hal::{PAGE_SIZE, VirtAddr, VirtRange};

use super::Leaf;
use super::entries::{EntrySet, index_of};
use crate::object::WindowKey;
use crate::{Machine, Object, Result};

/// A run of the table's entries that shows consecutive pages of an object.
struct Window<M: Machine> {
    object: Arc<Object<M>>,
    /// Entry `n` shows page `origin + n`, wrapping.
    origin: u64,
    entries: EntrySet,
    /// The pages that the object lists it under. They include every page that it maps.
    pages: Range<u64>,
    key: WindowKey,
}

impl<M: Machine> Window<M> {
    /// What tells it from the table's other windows.
    fn identity(&self) -> (u64, u64) {
        (self.object.id(), self.origin)
    }
}

/// The origin of a window that shows `first_page` at the start of `range`.
fn origin(first_page: u64, range: VirtRange) -> u64 {
    first_page.wrapping_sub(index_of(range.start) as u64)
}

impl<M: Machine> Drop for Window<M> {
    fn drop(&mut self) {
        self.object.reverse_map.close(self.key);
    }
}

/// A table's windows, sorted by [`Window::identity`].
pub(super) struct Windows<M: Machine>(Vec<Window<M>>);

impl<M: Machine> Windows<M> {
    /// Returns the windows of an empty table.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// True if no entry may show an object.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The position of a window, or else where it belongs.
    fn find(&self, object: &Object<M>, origin: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(object.id(), origin), Window::identity)
    }

    /// Opens a window on `pages`, or widens the one that is there, and gives it `entries`.
    fn add(
        &mut self,
        object: &Arc<Object<M>>,
        origin: u64,
        pages: Range<u64>,
        entries: EntrySet,
        table: &Arc<Leaf<M>>,
    ) -> Result<()> {
        match self.find(object, origin) {
            Ok(at) => {
                let window = &mut self.0[at];
                let both = window.pages.start.min(pages.start)..window.pages.end.max(pages.end);
                if both != window.pages {
                    M::frames().headroom()?;
                    let key = object.reverse_map.open(table.clone(), origin, &both);
                    object.reverse_map.close(window.key);
                    (window.key, window.pages) = (key, both);
                }
                window.entries = window.entries.with(entries);
            }
            Err(at) => {
                M::frames().headroom()?;
                self.0.try_reserve(1)?;
                let key = object.reverse_map.open(table.clone(), origin, &pages);
                self.0.insert(at, Window { object: object.clone(), origin, entries, pages, key });
            }
        }
        Ok(())
    }

    /// Lists `range` as showing the object's pages from `first_page` on, and gives `entries`, which
    /// lie in `range`, to that window.
    pub fn open(
        &mut self,
        object: &Arc<Object<M>>,
        first_page: u64,
        range: VirtRange,
        entries: EntrySet,
        table: &Arc<Leaf<M>>,
    ) -> Result<()> {
        let pages = first_page..first_page + range.page_count() as u64;
        self.add(object, origin(first_page, range), pages, entries, table)
    }

    /// Opens, for `table`, each window of `source` that has entries in `range`.
    pub fn copy_from(
        &mut self,
        source: &Self,
        range: VirtRange,
        table: &Arc<Leaf<M>>,
    ) -> Result<()> {
        for window in &source.0 {
            let entries = window.entries.among(EntrySet::of(range));
            if !entries.is_empty() {
                self.add(&window.object, window.origin, window.pages.clone(), entries, table)?;
            }
        }
        Ok(())
    }

    /// Takes `range` from every window but the one that shows `to` there, and closes the empty.
    pub fn reassign(&mut self, range: VirtRange, to: Option<(&Arc<Object<M>>, u64)>) {
        let heir = to.map(|(object, first_page)| (object.id(), origin(first_page, range)));
        self.0.retain_mut(|window| {
            window.entries = if heir == Some(window.identity()) {
                window.entries.with(EntrySet::of(range))
            } else {
                window.entries.without(EntrySet::of(range))
            };
            !window.entries.is_empty()
        });
    }

    /// The addresses in `span` where a window, if it is still open, shows one of `pages`.
    pub fn addresses_of(
        &self,
        object: &Object<M>,
        origin: u64,
        pages: &Range<u64>,
        span: VirtRange,
    ) -> impl Iterator<Item = VirtAddr> + Clone + use<M> {
        let window = self.find(object, origin).ok().map(|at| &self.0[at]);
        let (listed, entries) = window.map(|it| (it.pages.clone(), it.entries)).unwrap_or_default();
        (pages.start.max(listed.start)..pages.end.min(listed.end))
            .map(move |page| page.wrapping_sub(origin) as usize)
            .filter(move |&index| entries.contains(index))
            .map(move |index| span.start + index * PAGE_SIZE)
    }
}
