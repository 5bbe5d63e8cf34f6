//! Huge pages, and how they meet the other mechanisms.

use pagoda_abi::counters::Counter::*;
use pagoda_model::op::Move;
use pagoda_vm::OnFork;
use pagoda_vm::mechanisms::{HugeAdvice, Policy};

use super::*;

/// Tells `story` on machines with room for a few huge pages.
fn roomy(settings: &[&'static str], story: impl Fn(&mut Story)) {
    mischievous(0, settings, story);
}

fn mischievous(mischief: u8, settings: &[&'static str], story: impl Fn(&mut Story)) {
    let adjust = |config| Config { frames: 4 * TABLE, mischief, ..config };
    on_machines(|config| settings.iter().fold(adjust(config), |config, it| config.with(it)), story);
}

impl Story {
    fn is_huge(&self, cpu: usize, page: usize) -> bool {
        self.world.reaches_huge(cpu, At::Page(page))
    }

    /// Maps a huge page at `A`, of which CPU 0 writes two pages, and which CPU 1 caches.
    #[track_caller]
    fn huge_page(&mut self) {
        self.map(A, TABLE, Source::Anonymous, RW);
        self.write(0, A, 2);
        self.on(1, Op::Prefetch);
        assert!(self.is_huge(1, A));
    }
}

#[test]
fn the_setting_and_the_advice_decide_who_gets_one() {
    use HugeAdvice::*;
    for (setting, expected) in [
        ("huge=never", [false; 3]),
        ("huge=madvise", [false, true, false]),
        ("huge=promote", [false, true, false]),
        ("huge=always", [true, true, false]),
    ] {
        for (advice, expected) in [None, Wanted, Unwanted].into_iter().zip(expected) {
            roomy(&[setting], |s| {
                s.map(A, TABLE + 1, Source::Anonymous, RW);
                s.on(0, Op::Advise(At::Page(A), TABLE + 1, advice));
                s.write(0, A + TABLE - 1, 2);
                assert_eq!((s.is_huge(0, A), s.is_huge(0, A + TABLE)), (expected, false));
                assert_eq!(s.world.gauges().huge, usize::from(expected) * TABLE);
            });
        }
    }
}

#[test]
fn a_huge_fault_interrupts_nobody() {
    roomy(&["huge=always"], |s| {
        s.on(0, Op::Crowd);
        s.map(A, TABLE, Source::Anonymous, RW);
        s.write(0, A, TABLE);
        assert_eq!((s.counts([Faults, HugeFaults]), s.interrupts()), ([1, 1], 0));
    });
}

#[test]
fn h1_a_huge_page_takes_the_place_of_pages_that_were_only_read() {
    mischievous(u8::MAX, &["huge=always"], |s| {
        s.map(A, TABLE, Source::Anonymous, RW);
        s.read(0, A, 2);
        s.on(0, Op::Crowd);
        s.write(0, A + 5, 1);
        assert!(s.is_huge(1, A));
    });
}

#[test]
fn h1_no_cpu_sees_both_sizes_during_a_split() {
    mischievous(u8::MAX, &["huge=always"], |s| {
        s.huge_page();
        for _ in 0..4 {
            s.on(0, Op::Crowd);
            s.on(0, Op::Protect(At::Page(A), 1, Rights::READ));
            s.on(0, Op::Protect(At::Page(A), 1, RW));
        }
        assert_eq!(s.counts([HugeSplits, HugePromotions]), [4, 4]);
    });
}

#[test]
fn h2_every_change_to_a_part_splits_first() {
    let at = At::Page(A + 1);
    for op in [
        Op::Unmap(at, 1),
        Op::Discard(at, 1),
        Op::Protect(at, 1, Rights::READ),
        Op::Map(Place::Replace(at), 1, SHARED, RW),
        Op::Remap { at, pages: 1, new_pages: 1, to: Move::To(At::Page(A + TABLE)) },
        Op::PageOut(at, 1),
        Op::Age(at, 1),
    ] {
        roomy(&["huge=always", "swap_ram_mib=1"], |s| {
            s.on(0, Op::SetPolicy(Policy::LAZY_DISCARD));
            s.huge_page();
            s.on(0, op);
            assert!(!s.is_huge(1, A) && s.counts([HugeSplits]) == [1], "{op:?}");
        });
    }
}

#[test]
fn h2_the_evictor_splits_a_huge_page_for_every_sharer() {
    roomy(&["huge=always", "swap_ram_mib=1"], |s| {
        s.huge_page();
        s.fork();
        s.on(2, Op::Prefetch);
        s.on(3, Op::Evict { urgent: true });
        assert_eq!(s.counts([HugeSplits, PagesEvicted]), [2, 24]);
    });
}

#[test]
fn h2_a_fork_that_copies_the_entries_protects_the_huge_entry_too() {
    for on_fork in [OnFork::Omit, OnFork::Wipe] {
        roomy(&["huge=always"], |s| {
            s.huge_page();
            s.on(0, Op::SetOnFork(At::Page(A + 9), 1, on_fork));
            s.fork();
            s.write(0, A, 1);
            assert_ne!(s.frame(0, A), s.frame(2, A));
        });
    }
}

#[test]
fn a_whole_one_is_unmapped_lazily_and_freed_as_one_block() {
    roomy(&["huge=always"], |s| {
        for _ in 0..4 {
            s.huge_page();
            s.unmap(A, TABLE);
            assert!(s.is_huge(1, A) && s.world.gauges().held.quarantined > TABLE);
            s.on(0, Op::TickAll);
        }
        assert_eq!((s.counts([HugeFaults, HugeSplits]), s.interrupts()), ([4, 0], 0));
    });
}

#[test]
fn a_write_after_fork_copies_one_page_and_leaves_the_other_process_its_huge_one() {
    for mode in ["fork=share", "fork=stock", "fork=copy"] {
        roomy(&["huge=always", mode], |s| {
            s.huge_page();
            s.fork();
            assert!(s.is_huge(0, A) && s.is_huge(2, A));
            s.write(2, A, 1);
            assert!(s.is_huge(0, A) && !s.is_huge(2, A));
            assert_eq!(s.counts([CowCopies, ForkPtesCopied]), [1, 0]);
        });
    }
}

#[test]
fn a_parent_keeps_its_huge_page_once_the_child_has_gone() {
    roomy(&["huge=always"], |s| {
        s.huge_page();
        s.fork();
        s.write(2, A, 1);
        s.on(2, Op::Exit);
        s.write(0, A, TABLE);
        assert!(s.is_huge(0, A) && s.counts([CowCopies]) == [1]);
    });
}

#[test]
fn h3_pages_that_a_child_still_has_are_not_promoted() {
    roomy(&["huge=always"], |s| {
        s.huge_page();
        s.fork();
        s.write(2, A + 100, 1);
        s.on(0, Op::Protect(At::Page(A), TABLE, Rights::READ));
        s.on(0, Op::Protect(At::Page(A), TABLE, RW));
        assert_eq!(s.counts([HugePromotions]), [0]);
    });
}

#[test]
fn it_survives_being_protected_or_moved_whole() {
    roomy(&["huge=always"], |s| {
        s.huge_page();
        let (at, to) = (At::Page(A), Move::To(At::Page(A + 2 * TABLE)));
        s.on(0, Op::Protect(at, TABLE, Rights::READ | Rights::EXECUTE));
        assert!(s.is_huge(1, A));
        s.on(0, Op::Remap { at, pages: TABLE, new_pages: TABLE, to });
        assert!(s.is_huge(1, A + 2 * TABLE));
    });
}

#[test]
fn reservations_become_a_huge_page_in_place() {
    roomy(&["huge=promote"], |s| {
        s.map(A, TABLE, Source::Anonymous, RW);
        s.write(0, A + 100, TABLE - 100);
        s.write(0, A, 99);
        let before = s.frame(0, A);
        assert!(!s.is_huge(0, A));
        s.write(0, A + 99, 1);
        assert!(s.is_huge(0, A) && s.frame(0, A) == before);
        assert_eq!(s.counts([HugeFaults, HugePromotions, CowCopies]), [0, 1, 0]);
    });
}

#[test]
fn an_earmark_holds_no_memory_and_gives_way_to_anyone() {
    let free = ["huge=never", "huge=promote"].map(|setting| {
        let free = std::cell::RefCell::new(Vec::new());
        roomy(&[setting], |s| {
            s.map(A, 8 * TABLE, Source::Anonymous, RW);
            (0..8).for_each(|table| s.write(0, A + table * TABLE + 17, 1));
            free.borrow_mut().push(s.world.gauges().free);
            s.write(0, A + 5 * TABLE, 3 * TABLE);
            assert!(s.reaches(0, A + 8 * TABLE - 1));
        });
        free.into_inner()
    });
    assert_eq!(free[0], free[1]);
}

#[test]
fn h4_untouched_parts_are_freed_before_memory_is_refused() {
    roomy(&["huge=always"], |s| {
        s.map(A, 8 * TABLE, Source::Anonymous, RW);
        for table in 0..8 {
            s.write(0, A + table * TABLE, 200);
            assert!(s.reaches(0, A + table * TABLE + 199));
        }
        let [huge, fallbacks, freed] = s.counts([HugeFaults, HugeFallbacks, HugeZerosFreed]);
        assert!(huge > 0 && fallbacks > 0 && freed > 0, "{huge} {fallbacks} {freed}");
    });
}

#[test]
fn h4_untouched_parts_are_still_found_after_a_move_or_a_copy() {
    let to = Move::To(At::Page(A + 2 * TABLE + 7));
    roomy(&["huge=always"], |s| {
        s.huge_page();
        s.on(0, Op::Remap { at: At::Page(A), pages: TABLE, new_pages: TABLE, to });
        s.fork();
        s.write(2, A + 2 * TABLE + 7, 1);
        let before = s.world.gauges().free;
        (0..3).for_each(|_| s.on(0, Op::Reclaim));
        assert!(s.world.gauges().free - before >= TABLE - 2);
    });
}

#[test]
fn h4_a_page_that_is_written_during_the_search_stays() {
    mischievous(u8::MAX, &["huge=always"], |s| {
        s.huge_page();
        s.on(0, Op::Crowd);
        s.on(0, Op::Reclaim);
        assert!((1..TABLE as u64 - 2).contains(&s.counts([HugeZerosFreed])[0]));
    });
}

#[test]
fn a_grant_can_have_the_frames_of_an_earmark() {
    roomy(&["huge=promote"], |s| {
        s.map(A, 4 * TABLE, Source::Anonymous, RW);
        (0..4).for_each(|table| s.write(0, A + table * TABLE, 1));
        let before = s.world.gauges().free;
        (0..3).for_each(|_| s.on(0, Op::Grant { token: 0, pages: TABLE / 2 }));
        assert!(before - s.world.gauges().free >= 3 * TABLE / 2);
    });
}
