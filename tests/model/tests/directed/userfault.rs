//! Faults that are left to a userfaultfd.

use pagoda_abi::counters::Counter::*;
use pagoda_vm::mechanisms::{Policy, WatchModes};

use super::*;

const AT: At = At::Page(A);

#[test]
fn a_missing_page_waits_until_it_is_supplied() {
    everywhere(&[], |s| {
        s.map(A, 2, Source::Anonymous, RW);
        s.on(0, Op::Watch(AT, 2, WatchModes::MISSING));
        s.read(0, A, 1);
        s.write(0, A + 1, 1);
        assert!(!s.reaches(0, A) && !s.reaches(0, A + 1));
        s.on(1, Op::Supply { at: AT, zeros: false, protect: false });
        s.on(1, Op::Supply { at: At::Page(A + 1), zeros: true, protect: false });
        s.write(0, A, 2);
        assert_eq!(s.counts([UserfaultsMissing, UserfaultPagesFilled]), [2, 2]);
    });
}

#[test]
fn u1_a_child_fills_none_of_its_parents_missing_pages() {
    for watches_first in [true, false] {
        everywhere(&[], |s| {
            s.cached_by_both(2);
            if !watches_first {
                s.fork();
            }
            s.on(0, Op::Watch(AT, 2, WatchModes::MISSING));
            s.on(0, Op::Discard(AT, 1));
            if watches_first {
                s.fork();
            }
            s.read(2, A, 1);
            assert!(s.reaches(2, A) && !s.reaches(0, A));
        });
    }
}

#[test]
fn u1_a_watched_page_leaves_every_tlb_at_once() {
    let (watch, discard) = (Op::Watch(AT, 1, WatchModes::MISSING), Op::Discard(AT, 1));
    for ops in [[watch, discard], [discard, watch]] {
        everywhere(&[], |s| {
            s.on(0, Op::SetPolicy(Policy::LAZY_DISCARD));
            s.cached_by_both(2);
            ops.into_iter().for_each(|op| s.on(0, op));
            assert!(!s.reaches(1, A));
        });
    }
}

#[test]
fn u1_a_watched_mapping_gets_no_huge_page() {
    on_machines(
        |config| Config { frames: 4 * TABLE, ..config }.with("huge=always"),
        |s| {
            s.map(A, TABLE, Source::Anonymous, RW);
            s.on(0, Op::Watch(AT, TABLE, WatchModes::MISSING));
            s.write(0, A, 1);
            assert_eq!(s.counts([HugeFaults, UserfaultsMissing]), [0, 1]);
        },
    );
}

#[test]
fn u2_nothing_but_the_watcher_ends_a_pages_protection() {
    for ops in [
        [Op::Protect(AT, 2, Rights::READ), Op::Protect(AT, 2, RW)],
        [Op::PageOut(AT, 2), Op::Touch(AT, 2, Access::Read, Privilege::User)],
        [FORK, Op::Poke(AT)],
        [Op::Watch(AT, 2, WatchModes::all()), Op::Watch(AT, 2, WatchModes::MISSING)],
    ] {
        everywhere(&["swap_ram_mib=1"], |s| {
            // With most slots taken, a page that comes back gives up its own, and could be writable.
            s.cached_by_both(20);
            s.on(0, Op::PageOut(At::Page(A + 2), 18));
            s.on(0, Op::Watch(AT, 2, WatchModes::WRITE_PROTECT));
            s.on(0, Op::ProtectWatched(AT, 2, true));
            ops.into_iter().for_each(|op| s.on(0, op));
            let [before] = s.counts([UserfaultsProtected]);
            s.write(0, A, 2);
            s.on(0, Op::ProtectWatched(AT, 2, false));
            s.write(0, A, 2);
            assert_eq!(s.counts([UserfaultsProtected]), [before + 2], "{ops:?}");
        });
    }
}

#[test]
fn closing_the_watcher_makes_its_memory_ordinary() {
    everywhere(&[], |s| {
        s.cached_by_both(2);
        s.on(0, Op::Watch(AT, 2, WatchModes::all()));
        s.on(0, Op::ProtectWatched(AT, 2, true));
        s.on(0, Op::Discard(AT, 1));
        s.on(0, Op::EndWatches);
        s.write(0, A, 2);
        assert_eq!(s.counts([UserfaultsMissing, UserfaultsProtected]), [0, 0]);
    });
}
