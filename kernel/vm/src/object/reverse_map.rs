//! An object's half of the reverse map: the leaf tables that may map each of its pages.
//!
//! ```text
//! object ──windows──▶ leaf table ──sharers──▶ address spaces
//! ```
//! A *window* is a run of one table's entries that shows consecutive pages of the object. Whoever
//! takes pages out of the object must reach every window on them, although windows open, grow and
//! are copied meanwhile, and the list cannot stay locked while a table is. Three rules see to that:
//!
//! - A fault opens its window before it looks for the page, and a cut takes the page out before it
//!   looks for windows, so one of them sees the other.
//! - A search first visits the windows on its pages, and then every window opened since it began.
//! - A window that is copied or grows is listed anew, while its table is locked and the old listing
//!   still stands. So the search finds the old listing, or the new one.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::ops::Range;

use pagoda_base::sync::Lock;

use crate::Machine;
use crate::table::Leaf;

/// A window's place in the list. Windows are numbered from 1, in the order of their opening.
///
/// Keys sort by length first. A window that reaches a page starts less than its length before it,
/// so among windows of about one length, those that may overlap a range lie next to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WindowKey {
    /// The window's length in pages, rounded up to a power of two.
    length: u16,
    first_page: u64,
    number: u64,
}

struct Listing<M: Machine> {
    table: Arc<Leaf<M>>,
    /// Tells the window from the table's others on the same object.
    origin: u64,
}

struct Windows<M: Machine> {
    opened: u64,
    by_number: BTreeMap<u64, Listing<M>>,
    by_page: BTreeSet<WindowKey>,
}

/// The windows on one object.
pub(crate) struct ReverseMap<M: Machine>(Lock<M, Windows<M>>);

impl<M: Machine> ReverseMap<M> {
    /// Returns a map with no windows.
    pub const fn new() -> Self {
        Self(Lock::new(Windows { opened: 0, by_number: BTreeMap::new(), by_page: BTreeSet::new() }))
    }

    /// Lists a window of `table` on `pages`, and returns the key that takes it off the list.
    pub fn open(&self, table: Arc<Leaf<M>>, origin: u64, pages: &Range<u64>) -> WindowKey {
        let windows = &mut *self.0.lock();
        windows.opened += 1;
        let length = ((pages.end - pages.start) as u16).next_power_of_two();
        let key = WindowKey { length, first_page: pages.start, number: windows.opened };
        windows.by_number.insert(key.number, Listing { table, origin });
        windows.by_page.insert(key);
        key
    }

    /// Takes a window off the list.
    pub fn close(&self, key: WindowKey) {
        let windows = &mut *self.0.lock();
        windows.by_number.remove(&key.number);
        windows.by_page.remove(&key);
    }

    /// True if any window has ever been opened, even one that is closed by now.
    pub fn was_ever_mapped(&self) -> bool {
        self.0.lock().opened > 0
    }

    /// Calls `visit`, with no lock held, with the table and the origin of each window on `pages`.
    /// It may be called for other windows too, and twice for one.
    pub fn for_each_window(&self, pages: &Range<u64>, mut visit: impl FnMut(&Arc<Leaf<M>>, u64)) {
        let mut newest = self.0.lock().opened;
        let mut next = WindowKey { length: 1, first_page: 0, number: 0 };
        while let Some((key, table, origin)) = self.first_on(pages, next) {
            visit(&table, origin);
            next = WindowKey { number: key.number + 1, ..key };
        }
        while let Some((number, table, origin)) = self.first_after(newest) {
            visit(&table, origin);
            newest = number;
        }
    }

    /// The first window from the key `from` on that may overlap `pages`.
    fn first_on(&self, pages: &Range<u64>, mut from: WindowKey) -> Option<Found<WindowKey, M>> {
        let windows = self.0.lock();
        loop {
            let key = *windows.by_page.range(from..).next()?;
            let earliest = pages.start.saturating_sub(u64::from(key.length) - 1);
            from = match key.first_page {
                first if first < earliest => WindowKey { first_page: earliest, number: 0, ..key },
                first if first >= pages.end => {
                    WindowKey { length: key.length + 1, first_page: 0, number: 0 }
                }
                _ => {
                    let Listing { table, origin } = &windows.by_number[&key.number];
                    return Some((key, table.clone(), *origin));
                }
            };
        }
    }

    /// The first window that was opened after the one with this number.
    fn first_after(&self, number: u64) -> Option<Found<u64, M>> {
        let windows = self.0.lock();
        let (&number, Listing { table, origin }) = windows.by_number.range(number + 1..).next()?;
        Some((number, table.clone(), *origin))
    }
}

/// Where a search has got to, and the table and the origin of the window there.
type Found<Position, M> = (Position, Arc<Leaf<M>>, u64);
