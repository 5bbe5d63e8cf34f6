//! The buddy allocator. A block of order *n* is 2ⁿ frames, aligned to its size.
//!
//! Each node has its own lists, and no block spans two nodes.

use core::ops::Range;

use pagoda_hal::{MAX_NODES, Pfn};

use super::descriptor::{Descriptors, FrameList, State};
use super::nodes::Nodes;

/// The order of the largest block, which is 1 GiB.
pub(crate) const MAX_ORDER: u32 = 18;

/// The free blocks of each node and order.
pub(super) struct Buddy {
    descriptors: Descriptors,
    nodes: Nodes,
    lists: [[FrameList; MAX_ORDER as usize + 1]; MAX_NODES],
    pub free: usize,
}

fn buddy_of(frame: Pfn, order: u32) -> Pfn {
    Pfn((frame.0 >> order ^ 1) << order)
}

/// The fewest blocks that make up `range`.
fn blocks(mut range: Range<Pfn>) -> impl Iterator<Item = (Pfn, u32)> {
    core::iter::from_fn(move || {
        let fits = (range.end - range.start).checked_ilog2()?;
        let block = (range.start, fits.min(range.start.0.trailing_zeros()).min(MAX_ORDER));
        range.start = range.start + (1 << block.1);
        Some(block)
    })
}

impl Buddy {
    /// `ram` starts free. The frames of `lent` may be given later, one at a time.
    pub fn new(
        descriptors: Descriptors,
        nodes: Nodes,
        ram: impl Iterator<Item = Range<Pfn>> + Clone,
        lent: Range<Pfn>,
    ) -> Self {
        let ram = ram.flat_map(|range| nodes.split(range));
        (lent.start.0..lent.end.0)
            .for_each(|frame| descriptors[Pfn(frame)].set_state(State::Taken));
        // Merging reads the descriptors of buddies, which may lie in a hole and never be written.
        for (frame, order) in ram.clone().chain(nodes.split(lent)).flat_map(blocks) {
            let buddies = (order..MAX_ORDER).map(|order| buddy_of(frame, order));
            buddies
                .filter_map(|buddy| descriptors.get(buddy))
                .for_each(|d| d.set_state(State::Taken));
        }
        let lists = [const { [FrameList::EMPTY; _] }; _];
        let mut buddy = Self { descriptors, nodes, lists, free: 0 };
        ram.for_each(|range| buddy.give_range(range));
        buddy
    }

    /// Allocates a block, from the `local` node if it can, and otherwise from the next one round
    /// that can.
    pub fn take(&mut self, order: u32, local: usize) -> Option<Pfn> {
        let mut nodes = (local..self.nodes.count).chain(0..local);
        let (node, frame, found) = nodes.find_map(|node| {
            let lists = &self.lists[node];
            (order..=MAX_ORDER).find_map(|at| Some((node, lists[at as usize].first()?, at)))
        })?;
        self.unlist(node, frame, found);
        (order..found).for_each(|half| self.list(node, frame + (1 << half), half));
        self.free -= 1 << order;
        Some(frame)
    }

    /// Frees a block, and merges it with its buddy for as long as that is free too.
    pub fn give(&mut self, mut frame: Pfn, mut order: u32) {
        let (node, zone) = self.nodes.zone_of(frame);
        self.free += 1 << order;
        while order < MAX_ORDER {
            let buddy = buddy_of(frame, order);
            if self.descriptors.get(buddy).is_none_or(|d| d.state() != State::Free(order))
                || !zone.contains(&buddy)
            {
                break;
            }
            self.unlist(node, buddy, order);
            frame = frame.min(buddy);
            order += 1;
        }
        self.list(node, frame, order);
    }

    /// Frees a range of frames. It must be in one zone, and its neighbours must have valid
    /// descriptors.
    pub fn give_range(&mut self, range: Range<Pfn>) {
        blocks(range.clone())
            .for_each(|(frame, _)| self.descriptors[frame].set_state(State::Taken));
        blocks(range).for_each(|(frame, order)| self.give(frame, order));
    }

    /// Yields every free block.
    pub fn free_blocks(&self) -> impl Iterator<Item = Range<Pfn>> {
        self.lists.iter().flat_map(|lists| lists.iter().enumerate()).flat_map(|(order, list)| {
            list.iter(&self.descriptors).map(move |first| first..first + (1 << order))
        })
    }

    fn list(&mut self, node: usize, frame: Pfn, order: u32) {
        self.descriptors[frame].set_state(State::Free(order));
        self.lists[node][order as usize].push(&self.descriptors, frame);
    }

    fn unlist(&mut self, node: usize, frame: Pfn, order: u32) {
        self.descriptors[frame].set_state(State::Taken);
        self.lists[node][order as usize].remove(&self.descriptors, frame);
    }
}
