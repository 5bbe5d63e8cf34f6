//! Chooses the RAM that one array of descriptors can cover. The array spans holes too, and some
//! servers put a little RAM low down and the rest terabytes above it.

use core::ops::Range;

use pagoda_hal::Pfn;

/// With holes this many times the RAM, descriptors take about 3% of it.
const SPARSEST: usize = 5;

/// Returns `free` without the ranges that lie far from the rest, or too high for a list's 32-bit
/// links.
pub fn describable(free: &[Range<Pfn>]) -> &[Range<Pfn>] {
    let frames = |ranges: &[Range<Pfn>]| ranges.iter().map(|it| it.end - it.start).sum::<usize>();
    let mut kept = &free[..free.partition_point(|range| u32::try_from(range.end.0).is_ok())];
    while let [first, .., last] = kept
        && (last.end - first.start) / SPARSEST > frames(kept)
    {
        let widest = (1..kept.len()).max_by_key(|&at| kept[at].start - kept[at - 1].end);
        let (below, above) = kept.split_at(widest.unwrap_or(1));
        kept = if frames(below) >= frames(above) { below } else { above };
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_outliers_are_left_out() {
        let gib = |start: usize, end: usize| Pfn(start << 18)..Pfn(end << 18);
        let pc = [gib(0, 2), gib(4, 18)];
        assert_eq!(describable(&pc), pc);
        let server = [gib(2, 4), gib(8192, 8222), gib(16_384, 16_500)];
        assert_eq!(describable(&server), &server[1..2]);
    }
}
