//! Fetching and dropping the clean pages of a file that has a source, as the host's files do.

use pagoda_abi::counters::Counter::*;
use pagoda_model::op::FILE_PAGES;

use super::*;

const ALL: u64 = FILE_PAGES as u64;

/// Tells `story` on machines with no swap device, whose file 0 has a source. They are so small that the
/// evictor leaves only two clean pages alone.
fn with_source(mischief: u8, story: impl Fn(&mut Story)) {
    on_machines(|config| Config { has_source: true, frames: 160, mischief, ..config }, story);
}

#[test]
fn clean_pages_are_fetched_once_and_dropped_without_swap() {
    with_source(0, |s| {
        s.map(A, FILE_PAGES, PRIVATE, Rights::READ);
        s.read(0, A, FILE_PAGES);
        s.fork();
        s.read(2, A, FILE_PAGES);
        assert_eq!((s.counts([HostPagesFetched]), s.frame(2, A)), ([ALL], s.frame(0, A)));
        s.on(3, Op::EvictFiles);
        assert_eq!(s.counts([HostPagesDropped]), [0]);
        s.on(2, Op::Exit);
        s.on(0, Op::PageOut(At::Page(A), FILE_PAGES));
        assert_eq!(
            (s.counts([HostPagesDropped, SwapWrites]), s.world.gauges().clean),
            ([ALL, 0], 0)
        );
        s.read(0, A, FILE_PAGES);
        assert_eq!(s.counts([HostPagesFetched]), [2 * ALL]);
    });
}

#[test]
fn c7_a_page_that_has_been_written_is_never_dropped() {
    with_source(0, |s| {
        s.map(A, FILE_PAGES, SHARED, RW);
        // One store finds an empty entry, and the other a read-only one.
        s.write(0, A, 1);
        s.read(0, A + 1, 1);
        s.write(0, A + 1, 1);
        s.on(0, Op::WriteFile { file: 0, index: 2 });
        s.on(0, Op::PageOut(At::Page(A), FILE_PAGES));
        s.read(0, A, FILE_PAGES);
        assert_eq!(s.counts([HostPagesDropped]), [ALL - 3]);
    });
}

#[test]
fn c7_what_has_been_cut_off_is_never_fetched() {
    with_source(0, |s| {
        s.on(0, Op::Punch { file: 0, index: 1 });
        s.on(0, Op::Truncate { file: 0, pages: 4 });
        s.on(0, Op::Truncate { file: 0, pages: 8 });
        s.map(A, 8, SHARED, RW);
        s.read(0, A, 8);
        assert_eq!(s.counts([HostPagesFetched]), [3]);
    });
}

#[test]
fn c8_a_fetch_does_not_replace_a_page_that_is_written_meanwhile() {
    for seed in 0..10 {
        with_source(255, |s| {
            s.world.reseed(seed);
            (0..FILE_PAGES).for_each(|index| s.on(0, Op::ReadFile { file: 0, index }));
        });
    }
}

#[test]
fn c6_no_global_entry_outlives_a_dropped_library_page() {
    with_source(0, |s| {
        s.on(0, Op::BeginZygote);
        s.on(0, Op::Map(Place::Exactly(At::Area(0)), 2, PRIVATE, Rights::READ | Rights::EXECUTE));
        s.fork();
        s.on(2, Op::Touch(At::Area(0), 2, Access::Execute, Privilege::User));
        s.on(2, Op::PageOut(At::Area(0), 2));
        assert_eq!(s.counts([FilePagesUnmapped, HostPagesDropped]), [2, 2]);
        assert!(!s.world.reaches(2, At::Area(0)));
        s.on(2, Op::Touch(At::Area(0), 2, Access::Execute, Privilege::User));
    });
}
