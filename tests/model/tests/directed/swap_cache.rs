//! The swap cache, and reading ahead.

use pagoda_abi::counters::Counter::*;

use super::*;

/// Each process has a table of its own, so only the cache can keep a page shared.
const SETTINGS: &[&str] = &["swap_ram_mib=1", "fork=stock"];

/// A parent on CPU 0 and its child on CPU 2 both name the slots of that many pages from `A` on.
fn swapped_in_both(s: &mut Story, pages: usize) {
    s.map(A, pages, Source::Anonymous, RW);
    s.write(0, A, pages);
    s.on(0, Op::PageOut(At::Page(A), pages));
    s.fork();
}

#[test]
fn a_shared_page_is_read_once_stays_shared_and_keeps_one_slot() {
    everywhere(SETTINGS, |s| {
        // More than half of the slots, so that none is kept just to save a write.
        swapped_in_both(s, 20);
        s.read(0, A, 20);
        s.read(2, A, 20);
        assert_eq!(s.counts([PagesSwappedIn, SwapCacheHits]), [20, 20]);
        assert_eq!(s.frame(0, A + 19), s.frame(2, A + 19));
        s.on(0, Op::PageOut(At::Page(A), 20));
        s.on(2, Op::PageOut(At::Page(A), 20));
        assert_eq!(
            (s.counts([PagesEvicted, PagesSwappedOut]), s.world.gauges().swap_free),
            ([60, 20], 4)
        );
    });
}

#[test]
fn without_the_cache_each_process_reads_a_copy() {
    everywhere(&[SETTINGS, &["swap_cache=off"]].concat(), |s| {
        swapped_in_both(s, 3);
        s.read(0, A, 3);
        s.read(2, A, 3);
        assert_eq!(s.counts([PagesSwappedIn, SwapCacheHits]), [6, 0]);
    });
}

#[test]
fn c1_a_write_to_a_cached_page_that_another_maps_copies_it() {
    everywhere(SETTINGS, |s| {
        swapped_in_both(s, 1);
        s.read(0, A, 1);
        s.write(2, A, 1);
        s.read(0, A, 1);
        assert_eq!(s.counts([PagesSwappedIn, CowCopies]), [1, 1]);
    });
}

#[test]
fn c2_a_page_that_is_written_in_place_leaves_the_cache() {
    everywhere(SETTINGS, |s| {
        swapped_in_both(s, 1);
        s.read(0, A, 1);
        s.write(0, A, 1);
        s.read(2, A, 1);
        assert_eq!(s.counts([PagesSwappedIn, CowReuses, SwapCacheHits]), [2, 1, 0]);
    });
}

#[test]
fn reading_ahead_follows_a_stride() {
    everywhere(&["swap_ram_mib=8"], |s| {
        s.map(A, 128, Source::Anonymous, RW);
        s.write(0, A, 128);
        s.on(0, Op::PageOut(At::Page(A), 128));
        (0..64).for_each(|step| s.read(0, A + 2 * step, 1));
        // Four faults find the pattern, the fifth reads 8 pages, and each of the rest reads 16.
        assert_eq!(s.counts([MajorFaults]), [12]);
    });
}

#[test]
fn scattered_faults_read_nothing_ahead() {
    everywhere(&["swap_ram_mib=8"], |s| {
        s.map(A, 128, Source::Anonymous, RW);
        s.write(0, A, 128);
        s.on(0, Op::PageOut(At::Page(A), 128));
        [90, 3, 57, 60, 21, 110, 64, 8].into_iter().for_each(|page| s.read(0, A + page, 1));
        assert_eq!(s.counts([PagesSwappedIn]), [8]);
    });
}

#[test]
fn a_page_that_nobody_shares_gives_up_its_slot_when_slots_are_scarce() {
    everywhere(&["swap_ram_mib=1"], |s| {
        s.cached_by_both(20);
        s.on(0, Op::PageOut(At::Page(A), 20));
        let before = s.world.gauges().swap_free;
        s.read(0, A, 1);
        assert_eq!(s.world.gauges().swap_free, before + 1);
    });
}
