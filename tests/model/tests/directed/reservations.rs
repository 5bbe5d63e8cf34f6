//! Reservations.

use pagoda_abi::counters::Counter::*;
use pagoda_model::op::Move;

use super::*;

/// A group of eight pages, of which CPU 0 has written the first.
fn reserve(s: &mut Story) {
    s.map(A, 8, Source::Anonymous, RW);
    s.write(0, A, 1);
    assert_eq!(s.world.gauges().held.reserved, 7);
}

/// The same, with a child on CPU 2 that has touched nothing.
fn reserve_after_fork(s: &mut Story) {
    s.map(A, 8, Source::Anonymous, RW);
    s.fork();
    s.write(0, A, 1);
}

#[test]
fn a_group_is_contiguous_however_faults_take_turns() {
    for (setting, counts) in [("reserve=on", [2, 14]), ("reserve=off", [0, 0])] {
        everywhere(&[setting], |s| {
            s.map(A, 16, Source::Anonymous, RW);
            (0..16).for_each(|turn| s.write(0, A + turn % 2 * 8 + turn / 2, 1));
            let first = s.frame(0, A);
            let in_line = first % 8 == 0 && (0..8).all(|at| s.frame(0, A + at) == first + at);
            assert_eq!(in_line, setting == "reserve=on");
            assert_eq!(s.counts([ReservationsMade, ReservationHits]), counts);
        });
    }
}

#[test]
fn r1_a_slot_goes_to_one_claimant() {
    everywhere(&[], |s| {
        reserve_after_fork(s);
        s.write(2, A + 1, 1);
        s.write(0, A + 1, 1);
        assert_eq!(s.frame(2, A + 1), s.frame(0, A) + 1);
        assert_ne!(s.frame(0, A + 1), s.frame(2, A + 1));
    });
}

#[test]
fn r2_reclaim_takes_only_unclaimed_slots() {
    everywhere(&[], |s| {
        reserve_after_fork(s);
        s.write(0, A + 1, 1);
        s.write(2, A + 2, 1);
        s.on(0, Op::Reclaim);
        assert_eq!((s.counts([ReservedPagesReturned]), s.world.gauges().held.reserved), ([5], 0));
    });
}

#[test]
fn r2_a_quarantined_slot_outlives_its_reservation() {
    everywhere(&[], |s| {
        reserve(s);
        s.read(1, A, 1);
        s.unmap(A, 8);
        assert_eq!((s.world.gauges().held.reserved, s.world.gauges().held.quarantined), (0, 1));
    });
}

#[test]
fn r3_a_slot_is_zeroed_when_it_is_claimed() {
    everywhere(&[], |s| {
        reserve(s);
        s.read(0, A + 1, 1);
        s.write(0, A + 1, 2);
        assert_eq!(s.counts([ReservationHits]), [2]);
    });
}

#[test]
fn r3_a_move_dissolves_the_reservation() {
    everywhere(&[], |s| {
        reserve(s);
        let to = Move::To(At::Page(A + 19));
        s.on(0, Op::Remap { at: At::Page(A), pages: 8, new_pages: 8, to });
        assert_eq!(s.world.gauges().held.reserved, 0);
    });
}

#[test]
fn a_call_that_lacks_addresses_ends_no_reservation_and_no_epoch() {
    everywhere(&[], |s| {
        reserve(s);
        s.map(A + TABLE, 2, Source::Anonymous, Rights::READ);
        s.read(0, A + TABLE, 2);
        s.on(1, Op::Prefetch);
        s.unmap(A + TABLE + 1, 1);
        let before = s.world.gauges();
        assert_eq!((before.held.reserved, before.held.quarantined), (7, 1));
        // It can neither grow over its own tail, nor find a place for all of memory.
        for (new_pages, to) in [(2, Move::Never), (1 << 36, Move::IfNeeded)] {
            s.on(0, Op::Remap { at: At::Page(A), pages: 1, new_pages, to });
            let after = s.world.gauges();
            assert_eq!((after.held.reserved, after.held.quarantined), (7, 1));
        }
    });
}

#[test]
fn a_sparse_program_gets_as_far_as_a_dense_one() {
    on_machines(
        |config| Config { frames: 128, ..config },
        |s| {
            s.map(A, TABLE, Source::Anonymous, RW);
            (0..64).for_each(|group| s.write(0, A + 8 * group, 1));
            assert!((0..64).all(|group| s.reaches(0, A + 8 * group)));
            assert!(s.counts([ReservationFallbacks]) > [0]);
        },
    );
}

#[test]
fn a_group_that_is_reserved_and_unmapped_in_turn_stays_on_its_cpu() {
    everywhere(&[], |s| {
        s.map(A + 1, 7, Source::Anonymous, RW);
        let frames = Vec::from_iter((0..100).map(|_| {
            s.map(A, 1, Source::Anonymous, RW);
            s.write(0, A, 1);
            let frame = s.frame(0, A);
            s.unmap(A, 1);
            frame
        }));
        assert_eq!(s.counts([ReservationsMade]), [100]);
        assert_eq!(frames, [frames[0]; 100]);
    });
}

#[test]
fn a_parent_keeps_its_reservations_when_it_unshares_and_loses_them_when_it_exits() {
    everywhere(&[], |s| {
        reserve(s);
        s.fork();
        s.write(0, A + 1, 1);
        s.on(2, Op::Exit);
        s.write(0, A + 2, 1);
        assert_eq!(s.frame(0, A + 2), s.frame(0, A) + 2);
        s.fork();
        s.on(0, Op::Exit);
        assert_eq!(s.world.gauges().held.reserved, 0);
    });
}
