//! Swapping the pages of files and of shared memory.

use pagoda_abi::counters::Counter::*;

use super::*;

const SWAP: &str = "swap_ram_mib=1";

fn write_file(s: &mut Story, pages: usize) {
    (0..pages).for_each(|index| s.on(0, Op::WriteFile { file: 0, index }));
}

#[test]
fn a_file_goes_to_swap_and_comes_back_through_a_mapping() {
    everywhere(&[SWAP], |s| {
        write_file(s, 4);
        let free = s.world.gauges().free;
        s.on(3, Op::EvictFiles);
        assert_eq!((s.counts([FilePagesEvicted]), s.world.gauges().free), ([4], free + 4));
        s.map(A, 4, SHARED, RW);
        s.read(0, A, 4);
        assert_eq!((s.counts([PagesSwappedIn]), s.world.gauges().swap_free), ([4], 24));
    });
}

#[test]
fn the_setting_keeps_files_in_memory() {
    everywhere(&[SWAP, "swap_files=off"], |s| {
        write_file(s, 4);
        s.on(3, Op::EvictFiles);
        assert_eq!(s.counts([PagesSwappedOut]), [0]);
    });
}

#[test]
fn c3_a_page_stays_until_every_table_has_let_go_of_it() {
    everywhere(&[SWAP, "fork=stock"], |s| {
        s.map(A, 2, SHARED, RW);
        s.write(0, A, 2);
        s.fork();
        s.write(2, A, 2);
        s.on(0, Op::PageOut(At::Page(A), 2));
        s.on(3, Op::EvictFiles);
        assert_eq!(s.counts([FilePagesUnmapped, FilePagesEvicted]), [2, 0]);
        s.write(2, A, 2);
        s.on(2, Op::PageOut(At::Page(A), 2));
        assert_eq!(s.counts([FilePagesUnmapped, FilePagesEvicted]), [4, 2]);
        s.read(0, A, 2);
    });
}

#[test]
fn c3_a_page_stays_while_a_lazy_unmap_can_reach_it() {
    everywhere(&[SWAP], |s| {
        write_file(s, 1);
        s.map(A, 1, PRIVATE, Rights::READ);
        s.read(0, A, 1);
        s.read(1, A, 1);
        s.unmap(A, 1);
        s.on(3, Op::EvictFiles);
        assert_eq!((s.counts([FilePagesEvicted]), s.reaches(1, A)), ([0], true));
    });
}

#[test]
fn c4_a_page_that_is_written_during_its_own_write_stays() {
    on_machines(
        |config| Config { mischief: 255, ..config.with(SWAP) },
        |s| {
            s.map(A, 4, SHARED, Rights::READ);
            for seed in 0..20 {
                s.world.reseed(seed);
                write_file(s, 4);
                s.on(1, Op::Switch(0));
                s.on(3, Op::EvictFiles);
                s.read(0, A, 4);
                s.on(0, Op::Discard(At::Page(A), 4));
            }
            assert!(s.counts([PagesRescued]) > [0]);
        },
    );
}

#[test]
fn c5_truncation_and_holes_reach_the_pages_in_swap() {
    everywhere(&[SWAP], |s| {
        write_file(s, 4);
        s.on(3, Op::EvictFiles);
        s.on(0, Op::Punch { file: 0, index: 0 });
        s.on(0, Op::Truncate { file: 0, pages: 2 });
        s.on(0, Op::Truncate { file: 0, pages: 4 });
        assert_eq!(s.world.gauges().swap_free, 23);
        s.map(A, 4, SHARED, RW);
        s.read(0, A, 4);
    });
}

#[test]
fn c6_no_global_entry_outlives_a_swapped_library_page() {
    everywhere(&[SWAP], |s| {
        write_file(s, 2);
        s.on(0, Op::BeginZygote);
        s.on(0, Op::Map(Place::Exactly(At::Area(0)), 2, PRIVATE, Rights::READ | Rights::EXECUTE));
        s.fork();
        s.on(2, Op::Touch(At::Area(0), 2, Access::Execute, Privilege::User));
        s.on(2, Op::PageOut(At::Area(0), 2));
        assert_eq!(s.counts([FilePagesUnmapped, FilePagesEvicted]), [2, 2]);
        assert!(!s.world.reaches(2, At::Area(0)));
        s.on(2, Op::Touch(At::Area(0), 2, Access::Execute, Privilege::User));
    });
}
