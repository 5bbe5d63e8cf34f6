//! Global entries, on every chip. The checker holds each CPU to its own process's code.

use pagoda_abi::counters::Counter::*;

use super::*;

const CODE: At = At::Area(0);
const RX: Rights = Rights::READ.union(Rights::EXECUTE);
const RUN: Op = Op::Touch(CODE, 2, Access::Execute, Privilege::User);
const OTHER_CODE: Op = Op::Map(Place::Replace(CODE), 2, Source::Private { file: 1, first: 0 }, RX);

/// CPU 0 runs a zygote with code from file 0. The latest process is its child, and the one before
/// that an outsider.
fn in_a_group(story: impl Fn(&mut Story)) {
    everywhere(&[], |s| {
        for (file, index) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            s.on(0, Op::WriteFile { file, index });
        }
        s.on(0, FORK);
        s.on(0, Op::BeginZygote);
        s.on(0, Op::Map(Place::Exactly(CODE), 2, PRIVATE, RX));
        s.on(0, RUN);
        s.on(0, FORK);
        s.on(0, RUN);
        story(s);
    });
}

const CHILD: Op = Op::Switch(0);
const OUTSIDER: Op = Op::Switch(1);
const ZYGOTE: Op = Op::Switch(2);

#[test]
fn s6_a_member_that_changes_global_code_leaves_first() {
    let changes =
        [OTHER_CODE, Op::Unmap(CODE, 1), Op::Protect(CODE, 1, Rights::READ), Op::Discard(CODE, 1)];
    for change in changes {
        in_a_group(|s| {
            for op in [CHILD, RUN, change, RUN, ZYGOTE, RUN, CHILD, RUN] {
                s.on(0, op);
            }
            assert_eq!(s.counts([GroupsFounded, GroupsLeft]), [1, 1]);
        });
    }
}

#[test]
fn s6_leaving_reaches_the_members_other_cpus() {
    in_a_group(|s| {
        [CHILD, RUN].into_iter().for_each(|op| s.on(1, op));
        [CHILD, OTHER_CODE].into_iter().for_each(|op| s.on(0, op));
        s.on(1, RUN);
    });
}

#[test]
fn s7_code_mapped_after_the_first_fork_is_not_global() {
    in_a_group(|s| {
        let later = At::Area(2);
        s.on(0, Op::Map(Place::Exactly(later), 1, PRIVATE, RX));
        s.on(0, FORK);
        s.on(0, Op::Touch(later, 1, Access::Execute, Privilege::User));
        s.on(0, Op::Switch(1));
        assert!(!s.world.reaches(0, later));
    });
}

#[test]
fn s8_an_outsider_that_cached_the_address_first_meets_no_conflict() {
    in_a_group(|s| {
        for op in [OUTSIDER, OTHER_CODE, RUN, ZYGOTE, RUN, OUTSIDER, RUN] {
            s.on(0, op);
        }
    });
}

#[test]
fn s9_no_outsider_reaches_global_code_even_after_idle() {
    for between in [Op::Tick, Op::Idle] {
        in_a_group(|s| {
            [between, OUTSIDER].into_iter().for_each(|op| s.on(0, op));
            assert!(!s.world.reaches(0, CODE));
            assert_eq!(s.counts([GlobalFlushes]), [(s.config.chip != Chip::Armv7).into()]);
        });
    }
}

#[test]
fn s4_truncation_drops_global_entries_that_no_table_maps() {
    in_a_group(|s| {
        [CHILD, RUN, ZYGOTE].into_iter().for_each(|op| s.on(1, op));
        s.on(2, Op::Truncate { file: 0, pages: 0 });
        assert!(!s.world.reaches(0, CODE) && !s.world.reaches(1, CODE));
    });
}

#[test]
fn s4_a_punched_page_is_not_freed_before_its_global_entries_go() {
    in_a_group(|s| {
        [CHILD, RUN, ZYGOTE].into_iter().for_each(|op| s.on(1, op));
        s.on(2, Op::Punch { file: 0, index: 0 });
        assert!(!s.world.reaches(0, CODE) && !s.world.reaches(1, CODE));
    });
}

#[test]
fn s8_two_groups_at_one_address_never_hold_entries_side_by_side() {
    let prefetching = |config| Config { mischief: 255, ..config };
    on_machines(prefetching, |s| {
        s.on(0, FORK);
        for file in 0..2 {
            let code = Source::Private { file, first: 0 };
            let load = Op::Map(Place::Exactly(CODE), 2, code, RX);
            for op in [Op::Switch(1), Op::BeginZygote, load, RUN, FORK] {
                s.on(0, op);
            }
        }
        assert_eq!(s.counts([GroupsFounded]), [2]);
        for turn in 0..40 {
            [Op::Switch(turn % 2), RUN].into_iter().for_each(|op| s.on(0, op));
        }
    });
}
