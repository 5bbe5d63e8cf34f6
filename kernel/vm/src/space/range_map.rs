//! Disjoint address ranges with a value each: an AVL tree that also finds gaps in logarithmic time.

use alloc::boxed::Box;
use core::cmp::Ordering;

use pagoda_hal::{VirtAddr, VirtRange};

pub(crate) struct RangeMap<T> {
    root: Subtree<T>,
    len: usize,
    bytes: usize,
    /// The most entries that its user means to allow. The map itself does not look at this.
    pub limit: usize,
}

type Subtree<T> = Option<Box<Node<T>>>;
const LOW: usize = 0;
const HIGH: usize = 1;

struct Node<T> {
    range: VirtRange,
    value: T,
    children: [Subtree<T>; 2],
    height: u8,
    /// From the subtree's first address to its last.
    extent: VirtRange,
    /// The widest gap inside `extent`.
    widest_gap: usize,
}

fn height<T>(tree: &Subtree<T>) -> u8 {
    tree.as_ref().map_or(0, |node| node.height)
}

impl<T> Node<T> {
    fn summarise(&mut self) {
        let [low, high] = &self.children;
        self.height = 1 + height(low).max(height(high));
        (self.extent, self.widest_gap) = (self.range, 0);
        if let Some(low) = low {
            self.extent.start = low.extent.start;
            self.widest_gap = low.widest_gap.max(self.range.start - low.extent.end);
        }
        if let Some(high) = high {
            self.extent.end = high.extent.end;
            let widest = high.widest_gap.max(high.extent.start - self.range.end);
            self.widest_gap = self.widest_gap.max(widest);
        }
    }

    /// Puts the child on `side` in this node's place.
    fn raise(self: &mut Box<Self>, side: usize) {
        let Some(mut child) = self.children[side].take() else { return };
        self.children[side] = child.children[1 - side].take();
        self.summarise();
        core::mem::swap(self, &mut child);
        self.children[1 - side] = Some(child);
        self.summarise();
    }

    fn rebalance(self: &mut Box<Self>) {
        let [low, high] = self.children.each_ref().map(height);
        if low.abs_diff(high) < 2 {
            return self.summarise();
        }
        let tall = usize::from(high > low);
        if let Some(child) = &mut self.children[tall]
            && height(&child.children[1 - tall]) > height(&child.children[tall])
        {
            child.raise(1 - tall);
        }
        self.raise(tall);
    }
}

fn insert<T>(tree: &mut Subtree<T>, new: Box<Node<T>>) {
    let Some(node) = tree else { return *tree = Some(new) };
    insert(&mut node.children[usize::from(new.range.start > node.range.start)], new);
    node.rebalance();
}

fn remove<T>(tree: &mut Subtree<T>, start: VirtAddr) -> Subtree<T> {
    let node = tree.as_mut()?;
    if start != node.range.start {
        let removed = remove(&mut node.children[usize::from(start > node.range.start)], start);
        node.rebalance();
        return removed;
    }
    let [low, mut high] = core::mem::take(&mut node.children);
    let successor = high.as_ref().map(|high| high.extent.start);
    let replacement = match successor.and_then(|start| remove(&mut high, start)) {
        Some(mut successor) => {
            successor.children = [low, high];
            successor.rebalance();
            Some(successor)
        }
        None => low,
    };
    core::mem::replace(tree, replacement)
}

fn resize<T>(tree: &mut Subtree<T>, start: VirtAddr, range: VirtRange) {
    let Some(node) = tree else { return };
    match start.cmp(&node.range.start) {
        Ordering::Less => resize(&mut node.children[LOW], start, range),
        Ordering::Greater => resize(&mut node.children[HIGH], start, range),
        Ordering::Equal => node.range = range,
    }
    node.summarise();
}

/// Nothing outside `tree` lies within `bounds`.
fn highest_gap<T>(tree: &Subtree<T>, bounds: VirtRange, len: usize) -> Option<VirtAddr> {
    if bounds.len() < len {
        return None;
    }
    let Some(node) = tree else { return Some(bounds.end - len) };
    let below = |end: VirtAddr| VirtRange { end: end.min(bounds.end), ..bounds };
    let above = |start: VirtAddr| VirtRange { start: start.max(bounds.start), ..bounds };
    if above(node.extent.end).len() >= len {
        return Some(bounds.end - len);
    }
    if node.widest_gap < len {
        return highest_gap::<T>(&None, below(node.extent.start), len);
    }
    highest_gap(&node.children[HIGH], above(node.range.end), len)
        .or_else(|| highest_gap(&node.children[LOW], below(node.range.start), len))
}

fn try_clone<T: Clone, E>(
    tree: &Subtree<T>,
    check: &mut impl FnMut() -> Result<(), E>,
) -> Result<Subtree<T>, E> {
    let Some(node) = tree else { return Ok(None) };
    let children =
        [try_clone(&node.children[LOW], check)?, try_clone(&node.children[HIGH], check)?];
    check()?;
    Ok(Some(Box::new(Node { value: node.value.clone(), children, ..**node })))
}

impl<T> RangeMap<T> {
    /// Returns a map with no entries.
    pub const fn new(limit: usize) -> Self {
        Self { root: None, len: 0, bytes: 0, limit }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The total length of the ranges.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The entry that holds `address`, or else the next one up.
    #[inline]
    pub fn at_or_above(&self, address: VirtAddr) -> Option<(VirtRange, &T)> {
        let (mut tree, mut found) = (&self.root, None);
        while let Some(node) = tree {
            if address >= node.range.end {
                tree = &node.children[HIGH];
                continue;
            }
            found = Some((node.range, &node.value));
            if address >= node.range.start {
                break;
            }
            tree = &node.children[LOW];
        }
        found
    }

    /// The last entry that starts below `address`.
    pub fn below(&self, address: VirtAddr) -> Option<(VirtRange, &T)> {
        let (mut tree, mut found) = (&self.root, None);
        while let Some(node) = tree {
            let is_below = node.range.start < address;
            if is_below {
                found = Some((node.range, &node.value));
            }
            tree = &node.children[usize::from(is_below)];
        }
        found
    }

    /// The entry that holds `address`.
    #[inline]
    pub fn get(&self, address: VirtAddr) -> Option<(VirtRange, &T)> {
        self.at_or_above(address).filter(|(range, _)| range.start <= address)
    }

    /// The entries inside `range`, in order, cut to fit it.
    pub fn within(&self, mut range: VirtRange) -> impl Iterator<Item = (VirtRange, &T)> {
        core::iter::from_fn(move || {
            let (found, value) = (!range.is_empty()).then(|| self.at_or_above(range.start))??;
            let part = found.intersection(range);
            range.start = found.end;
            (!part.is_empty()).then_some((part, value))
        })
    }

    /// The highest start for `len` free bytes within `bounds`.
    pub fn highest_gap(&self, bounds: VirtRange, len: usize) -> Option<VirtAddr> {
        highest_gap(&self.root, bounds, len)
    }

    /// Adds an entry for `range`, which overlaps no other.
    pub fn insert(&mut self, range: VirtRange, value: T) {
        let node =
            Node { range, value, children: [None, None], height: 1, extent: range, widest_gap: 0 };
        insert(&mut self.root, Box::new(node));
        self.len += 1;
        self.bytes += range.len();
    }

    /// Takes out the entry that begins at `start`, and returns its value.
    pub fn remove(&mut self, start: VirtAddr) -> Option<T> {
        let node = remove(&mut self.root, start)?;
        self.len -= 1;
        self.bytes -= node.range.len();
        Some(node.value)
    }

    /// Moves the ends of an entry, without overlapping or passing another.
    pub fn resize(&mut self, old: VirtRange, new: VirtRange) {
        resize(&mut self.root, old.start, new);
        self.bytes = self.bytes - old.len() + new.len();
    }

    /// Copies the map. It calls `check` before each allocation, and gives up if that fails.
    pub fn try_clone<E>(&self, mut check: impl FnMut() -> Result<(), E>) -> Result<Self, E>
    where
        T: Clone,
    {
        Ok(Self { root: try_clone(&self.root, &mut check)?, ..*self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_array_and_stays_balanced() {
        const CELLS: usize = 600;
        let (mut map, mut cells) = (RangeMap::new(CELLS), [None; CELLS]);
        let mut seed = 1u64;
        let mut random = |limit: usize| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) as usize % limit
        };
        for step in 0..20_000 {
            let (start, len) = (random(CELLS - 4), 1 + random(4));
            if let Some((range, &value)) = map.get(VirtAddr(start)) {
                assert_eq!(map.remove(range.start), Some(value));
                cells[range.start.0..range.end.0].fill(None);
            } else if cells[start..start + len].iter().all(Option::is_none) {
                map.insert(VirtRange::new(VirtAddr(start), len), step);
                cells[start..start + len].fill(Some(step));
            }

            let probe = random(CELLS);
            assert_eq!(map.get(VirtAddr(probe)).map(|(_, &value)| value), cells[probe]);
            let below = cells[..probe].iter().rev().flatten().next();
            assert_eq!(map.below(VirtAddr(probe)).map(|(_, value)| value), below);

            let (floor, len) = (random(probe + 1), 1 + random(12));
            let expected =
                cells[floor..probe].windows(len).rposition(|run| run.iter().all(Option::is_none));
            let bounds = VirtRange { start: VirtAddr(floor), end: VirtAddr(probe) };
            assert_eq!(map.highest_gap(bounds, len), expected.map(|at| VirtAddr(floor + at)));
            assert!(u32::from(height(&map.root)) <= 3 * (map.len() + 2).ilog2() / 2 + 1);
        }
    }
}
