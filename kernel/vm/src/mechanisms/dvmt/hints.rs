//! The paper's partial walk caches, as hints that the kernel keeps for a translator.
//!
//! A hint says which frame holds the translator's own table for a span of the region. That frame
//! is user data, so no hint ever reaches the tables that the hardware walks (D5).

use core::ops::Range;

use pagoda_abi::calls::{FrameName, HINT_LEVEL_BITS, HINT_LEVELS};
use pagoda_abi::counters::Counter;
use pagoda_hal::{PAGE_SIZE, VirtAddr, VirtRange};

use super::{MissingThread, Region};
use crate::{Error, Machine, Result};

const SETS: usize = 16;

#[derive(Clone, Copy)]
struct Hint {
    span: usize,
    frame: FrameName,
}

/// A direct-mapped cache for each level. Pages are counted from the region's start.
#[derive(Default)]
pub(super) struct Hints([[Option<Hint>; SETS]; HINT_LEVELS]);

fn span_of(page: usize, level: usize) -> usize {
    page >> (level * HINT_LEVEL_BITS)
}

impl Hints {
    /// `level` is from 1 to [`HINT_LEVELS`].
    fn insert(&mut self, page: usize, level: usize, frame: FrameName) {
        let span = span_of(page, level);
        self.0[level - 1][span % SETS] = Some(Hint { span, frame });
    }

    /// The levels and frames of the hints that cover `page`, deepest first.
    fn covering(&self, page: usize) -> impl Iterator<Item = (usize, FrameName)> {
        (1..).zip(&self.0).filter_map(move |(level, sets)| {
            let span = span_of(page, level);
            sets[span % SETS].filter(|hint| hint.span == span).map(|hint| (level, hint.frame))
        })
    }

    fn flush(&mut self, pages: Range<usize>) {
        for (level, sets) in (1..).zip(&mut self.0).filter(|_| !pages.is_empty()) {
            let spans = span_of(pages.start, level)..=span_of(pages.end - 1, level);
            sets.iter_mut().for_each(|set| _ = set.take_if(|hint| spans.contains(&hint.span)));
        }
    }
}

impl<M: Machine> Region<M> {
    fn page_index(&self, address: VirtAddr) -> usize {
        address.0.saturating_sub(self.start().0) / PAGE_SIZE
    }

    /// Notes that the translator's table of this `level` for `address` is in the frame `name`: the
    /// paper's `insertPWC`. The error is [`Error::Denied`] unless the token holds the frame.
    pub fn insert_hint(
        &self,
        address: VirtAddr,
        level: usize,
        name: FrameName,
        made_for: Option<MissingThread>,
    ) -> Result<()> {
        let space = self.space.upgrade().ok_or(Error::Unmapped)?;
        if !(1..=HINT_LEVELS).contains(&level)
            || !self.holds(&space.layout.read_at(address), address)
        {
            return Err(Error::Invalid);
        }
        let pool = self.token.pool.state.lock();
        let mut hints = self.hints.lock();
        if made_for.is_some_and(|thread| self.misses.overtook_anything(thread)) {
            return Ok(());
        }
        if self.token.rights().is_empty() || !pool.holds(name) {
            space.count(Counter::DvmtRefused, 1);
            return Err(Error::Denied);
        }
        hints.insert(self.page_index(address), level, name);
        Ok(())
    }

    /// The paper's `lookupPWC`: the level and frame of the deepest hint that is still valid.
    pub fn look_up_hint(&self, address: VirtAddr) -> Option<(usize, FrameName)> {
        let space = self.space.upgrade()?;
        if !self.holds(&space.layout.read_at(address), address) || self.token.rights().is_empty() {
            return None;
        }
        let pool = self.token.pool.state.lock();
        self.hints.lock().covering(self.page_index(address)).find(|&(_, name)| pool.holds(name))
    }

    /// Drops the hints that cover any part of `range`.
    pub(super) fn flush_hints(&self, hints: &mut Hints, range: VirtRange) {
        if !range.is_empty() && range.end > self.start() {
            let last = self.page_index(range.end - 1);
            hints.flush(self.page_index(range.start)..last + 1);
        }
    }
}
