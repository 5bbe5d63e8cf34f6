//! User-level translation.

use pagoda_abi::counters::Counter::*;
use pagoda_model::op::{NOTICE_PATIENCE, TOKENS};
use pagoda_vm::mechanisms::{FrameMarks, Policy};

use super::*;

const GRANT: Op = Op::Grant { token: 0, pages: 2 };
const REVOKE: Op = Op::Revoke { grant: 0, first: 0, pages: 2 };

const SWAP: &[&str] = &["swap_ram_mib=1"];
const SWAP_OUT: Op = Op::SwapOut { grant: 0, first: 0, pages: 2 };

fn insert(page: usize, grant: usize, frame: usize) -> Op {
    Op::Insert { region: 0, page, pages: 1, grant, frame, rights: RW }
}

fn inspect(clear: FrameMarks) -> Op {
    Op::Inspect { grant: 0, first: 0, pages: 2, clear }
}

/// A region whose first page CPU 1 has written. Returns that page.
fn region(s: &mut Story) -> usize {
    s.on(0, GRANT);
    s.on(0, Op::CreateRegion { token: 0, pages: 16 });
    s.on(0, insert(0, 0, 0));
    let start = s.world.locate(At::Region(0));
    s.write(1, start, 1);
    assert!(s.reaches(1, start));
    start
}

#[test]
fn an_insert_needs_the_token_to_hold_the_frame_and_the_rights() {
    everywhere(&[], |s| {
        region(s);
        s.on(0, insert(1, 0, 2));
        s.on(0, Op::Grant { token: 1, pages: 1 });
        s.on(0, insert(1, 0, 0));
        s.on(0, Op::CreateRegion { token: 1, pages: 1 });
        s.on(0, insert(0, 0, 0));
        assert_eq!(s.counts([DvmtInserts, DvmtRefused]), [1, 3]);
    });
}

#[test]
fn a_full_region_evicts_its_oldest_translation() {
    everywhere(&["dvmt_tlb=8"], |s| {
        let start = region(s);
        (1..10).for_each(|page| s.on(0, insert(page, 0, 1)));
        assert_eq!(s.counts([DvmtInserts, DvmtEvictions]), [10, 2]);
        assert_eq!((s.reaches(1, start + 1), s.reaches(1, start + 2)), (false, true));
    });
}

#[test]
fn d1_a_frame_that_comes_back_has_another_name() {
    everywhere(&[], |s| {
        s.on(0, Op::CreateRegion { token: 0, pages: 2 });
        let start = s.world.locate(At::Region(0));
        let mut frames = Vec::new();
        for _ in 0..3 {
            s.on(0, GRANT);
            s.on(0, insert(0, 0, 0));
            frames.push(s.frame(0, start));
            if frames.len() == 3 {
                s.on(0, insert(1, 1, 0));
            }
            s.on(0, REVOKE);
            s.on(0, Op::Reclaim);
        }
        assert_eq!(frames[1], frames[2]);
        assert_eq!(s.counts([DvmtRefused]), [1]);
    });
}

#[test]
fn d3_every_way_to_drop_a_translation_is_synchronous() {
    let flush = Op::Flush { region: 0, page: 0, pages: 1 };
    let narrow = Op::Narrow { token: 0, rights: Rights::READ };
    let (unmap, age) = (Op::Unmap(At::Region(0), 1), inspect(FrameMarks::ACCESSED));
    for op in [REVOKE, flush, insert(0, 0, 1), unmap, narrow, age, SWAP_OUT] {
        everywhere(SWAP, |s| {
            region(s);
            s.on(0, op);
            assert_eq!(s.interrupts(), 1, "{op:?}");
        });
    }
}

#[test]
fn d4_a_miss_leaves_no_lock_held() {
    everywhere(&[], |s| {
        let start = region(s);
        s.read(1, start + 1, 1);
        s.map(A, 1, Source::Anonymous, RW);
        s.on(0, insert(1, 0, 1));
        assert!(s.reaches(1, start + 1));
    });
}

#[test]
fn d5_a_hint_is_never_walked() {
    everywhere(&[], |s| {
        let start = region(s);
        s.on(0, Op::Disguise(At::Region(0)));
        (1..=3).for_each(|level| s.on(0, Op::Hint { page: 1, level, grant: 0, frame: 0 }));
        s.on(1, Op::Prefetch);
        assert!(!s.reaches(1, start + 1));
    });
}

#[test]
fn d3_a_discard_in_a_region_is_never_lazy() {
    everywhere(&[], |s| {
        s.on(0, Op::SetPolicy(Policy::LAZY_DISCARD));
        let start = region(s);
        s.on(0, Op::Discard(At::Region(0), 1));
        s.on(0, REVOKE);
        assert!(!s.reaches(1, start));
    });
}

#[test]
fn d6_a_child_inherits_no_translation() {
    everywhere(&[], |s| {
        let start = region(s);
        s.fork();
        assert_eq!((s.reaches(1, start), s.reaches(2, start)), (true, false));
    });
}

/// CPU 2 runs a second process, which has written the same frame as CPU 1 through token
/// `TOKENS + 1`. That is derived from token `TOKENS`, and that from token 0. Returns both pages.
fn shared(s: &mut Story) -> [usize; 2] {
    let first = region(s);
    s.fork();
    [0, TOKENS].into_iter().for_each(|token| s.on(0, Op::Derive { token, rights: RW }));
    s.on(2, Op::CreateRegion { token: TOKENS + 1, pages: 16 });
    s.on(2, insert(0, 0, 0));
    let second = s.world.locate(At::Region(0));
    s.write(2, second, 1);
    assert_eq!(s.frame(1, first), s.frame(2, second));
    [first, second]
}

#[test]
fn d3_a_shared_frame_leaves_every_process() {
    for op in [REVOKE, SWAP_OUT] {
        everywhere(SWAP, |s| {
            let [first, second] = shared(s);
            s.on(0, op);
            assert_eq!((s.reaches(1, first), s.reaches(2, second)), (false, false));
        });
    }
}

#[test]
fn d7_a_swapped_frame_keeps_its_name_and_its_contents() {
    everywhere(SWAP, |s| {
        let [_, second] = shared(s);
        for round in 1..=2 {
            s.on(0, SWAP_OUT);
            // Other data takes the frames, so the contents must come back elsewhere.
            s.on(0, Op::Reclaim);
            s.on(0, Op::Grant { token: 1, pages: 2 });
            s.on(2, insert(0, round, 0));
            s.write(2, second, 1);
            s.on(0, Op::Load { token: 0, grant: round, frame: 0 });
            s.on(0, Op::SwapOut { grant: round, first: 0, pages: 1 });
        }
        s.on(0, Op::Revoke { grant: 2, first: 0, pages: 2 });
        s.on(2, insert(0, 2, 0));
        assert_eq!(s.counts([DvmtSwapIns, DvmtRefused]), [2, 1]);
    });
}

#[test]
fn d8_narrowing_a_token_narrows_its_line_and_no_other() {
    for rights in [Rights::READ, Rights::empty()] {
        everywhere(&[], |s| {
            let [first, second] = shared(s);
            s.on(0, Op::Narrow { token: TOKENS, rights });
            assert_eq!((s.reaches(1, first), s.reaches(2, second)), (true, false));
            s.on(2, insert(0, 0, 0));
            s.on(2, Op::Insert { region: 0, page: 0, pages: 1, grant: 0, frame: 0, rights });
            s.on(2, Op::Grant { token: TOKENS + 1, pages: 1 });
            assert_eq!(s.reaches(2, second), !rights.is_empty());
        });
    }
}

#[test]
fn d8_a_clean_entry_loses_its_promise_of_writing() {
    everywhere(&[], |s| {
        let start = region(s);
        s.on(0, insert(1, 0, 1));
        s.on(0, Op::Narrow { token: 0, rights: Rights::READ });
        s.write(1, start + 1, 1);
        assert_eq!(s.counts([DvmtFirstWrites]), [1]);
    });
}

#[test]
fn d9_the_owner_chooses_until_the_deadline() {
    everywhere(SWAP, |s| {
        region(s);
        let counts = |s: &Story| s.counts([DvmtNotices, DvmtVictimsChosen, DvmtVictimsTaken]);
        let evict_at = |s: &mut Story, times: &[u64]| {
            times.iter().for_each(|&now| s.on(0, Op::EvictGranted { now }));
        };
        s.on(0, Op::Listen { token: 0, now: 0 });
        evict_at(s, &[0, NOTICE_PATIENCE - 1]);
        s.on(0, SWAP_OUT);
        s.on(0, GRANT);
        evict_at(s, &[100, 100, 100 + NOTICE_PATIENCE - 1]);
        assert_eq!(counts(s), [2, 2, 0]);
        evict_at(s, &[100 + NOTICE_PATIENCE]);
        assert_eq!(counts(s), [2, 2, 2]);
        // An owner that has been late cannot make the kernel wait again at once.
        for (now, expected) in [(120, [2, 2, 4]), (1000, [3, 2, 4])] {
            s.on(0, GRANT);
            s.on(0, Op::Listen { token: 0, now });
            evict_at(s, &[now]);
            assert_eq!(counts(s), expected);
        }
    });
}

#[test]
fn d10_a_write_after_the_dirty_bit_was_cleared_sets_it_again() {
    everywhere(&[], |s| {
        let start = region(s);
        s.on(0, inspect(FrameMarks::DIRTY));
        s.write(1, start, 1);
        s.on(0, inspect(FrameMarks::DIRTY));
        s.on(0, insert(0, 0, 0));
        s.write(1, start, 1);
        s.on(0, inspect(FrameMarks::empty()));
        assert_eq!(s.counts([DvmtFirstWrites]), [2]);
    });
}

#[test]
fn a_long_grant_pauses_and_can_be_given_up() {
    everywhere(&[], |s| {
        let free = s.world.gauges().free;
        s.on(0, Op::AbandonGrant { pages: 128 });
        assert_eq!(s.world.gauges().free, free);
        s.on(0, Op::AbandonGrant { pages: 127 });
        assert_eq!(s.world.gauges().free, free - 127);
    });
}
