//! A set of frames that needs no heap, for the firmware's memory map.

use core::ops::Range;

use pagoda_hal::{PAGE_SIZE, Pfn};

/// The set has more pieces than it can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooFragmented;

/// As a reason not to start.
impl From<TooFragmented> for &'static str {
    fn from(_: TooFragmented) -> Self {
        "the memory map has too many pieces"
    }
}

/// Ascending ranges that neither touch nor are empty.
#[derive(Clone, Debug, Default)]
pub struct FrameRanges(heapless::Vec<Range<Pfn>, 256>);

/// The frames that lie wholly inside a range of bytes.
pub fn frames_inside(bytes: Range<usize>) -> Range<Pfn> {
    Pfn(bytes.start.div_ceil(PAGE_SIZE))..Pfn(bytes.end / PAGE_SIZE)
}

/// The frames that hold any of a range of bytes.
pub fn frames_touching(bytes: Range<usize>) -> Range<Pfn> {
    let start = Pfn(bytes.start / PAGE_SIZE);
    start..if bytes.is_empty() { start } else { Pfn(bytes.end.div_ceil(PAGE_SIZE)) }
}

impl FrameRanges {
    pub const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    pub fn as_slice(&self) -> &[Range<Pfn>] {
        &self.0
    }

    pub fn insert(&mut self, mut frames: Range<Pfn>) -> Result<(), TooFragmented> {
        if frames.is_empty() {
            return Ok(());
        }
        let index = self.0.partition_point(|range| range.end < frames.start);
        while self.0.get(index).is_some_and(|range| range.start <= frames.end) {
            let absorbed = self.0.remove(index);
            frames = frames.start.min(absorbed.start)..frames.end.max(absorbed.end);
        }
        self.0.insert(index, frames).map_err(|_| TooFragmented)
    }

    pub fn remove(&mut self, frames: Range<Pfn>) -> Result<(), TooFragmented> {
        let overlaps =
            |range: &Range<Pfn>| range.start.max(frames.start) < range.end.min(frames.end);
        while let Some(index) = self.0.iter().position(overlaps) {
            let cut = self.0.remove(index);
            self.insert(cut.start..frames.start)?;
            self.insert(frames.end..cut.end)?;
        }
        Ok(())
    }

    /// Removes the lowest frame, if it is below `limit`.
    pub fn take_lowest(&mut self, limit: Pfn) -> Option<Pfn> {
        let range = self.0.first_mut().filter(|range| range.start < limit)?;
        let frame = range.start;
        range.start = frame + 1;
        if range.start == range.end {
            self.0.remove(0);
        }
        Some(frame)
    }
}
