//! Tags and versions: what a switch keeps, and how a CPU catches up.

use pagoda_abi::counters::Counter::*;

use super::*;

fn tagged(s: &Story) -> bool {
    s.config.chip != Chip::Untagged
}

#[test]
fn pcid_a_switch_back_keeps_the_entries() {
    for (setting, keeps) in [("tags=on", true), ("tags=off", false), ("tag_pool=1", false)] {
        everywhere(&[setting], |s| {
            s.on(0, FORK);
            s.on(0, Op::Switch(0));
            s.on(0, Op::Switch(1));
            s.on(0, Op::Switch(0));
            let kept = match s.config.chip.broadcasts() {
                // Machine-wide tags have no pool, and are clean when they are handed out.
                true if setting != "tags=off" => 4,
                _ if keeps && tagged(s) => 2,
                _ => 0,
            };
            assert_eq!(s.counts([SwitchesKept, SwitchesFlushed]), [kept, 4 - kept]);
        });
    }
}

#[test]
fn pcid_a_recycled_tag_shows_nothing_of_its_last_holder() {
    everywhere(&["tag_pool=1"], |s| {
        s.map(A, 1, Source::Anonymous, RW);
        s.fork();
        s.write(0, A, 1);
        s.on(0, Op::Switch(0));
        assert!(!s.reaches(0, A));
    });
}

#[test]
fn a_cpu_that_is_a_little_behind_invalidates_page_by_page() {
    everywhere(&[], |s| {
        s.cached_by_both(4);
        s.unmap(A, 2);
        s.on(1, Op::Tick);
        assert_eq!(s.counts([Sweeps, PagesInvalidated, TagFlushes]), [2, 4, 0]);
    });
}

#[test]
fn l6_a_cpu_that_was_away_catches_up_as_it_switches_in() {
    everywhere(&[], |s| {
        s.cached_by_both(2);
        s.on(1, Op::Idle);
        s.unmap(A, 1);
        let [kept] = s.counts([SwitchesKept]);
        s.on(1, Op::Switch(0));
        assert_eq!(s.counts([SwitchesKept]), [kept + u64::from(tagged(s))]);
        assert!(!s.reaches(1, A));
    });
}

#[test]
fn l6_a_gap_in_the_versions_flushes_the_tag() {
    everywhere(&[], |s| {
        s.cached_by_both(64);
        (0..33).for_each(|page| s.unmap(A + page, 1));
        s.on(1, Op::Tick);
        assert_eq!(s.counts([TagFlushes]), [1]);
    });
}

/// With KPTI and no INVPCID, what the user's PCID is owed waits for the way out of the kernel.
#[test]
fn kpti_work_for_the_way_out_survives_switches_and_a_full_list() {
    on_machines(
        |config| Config { mischief: u8::MAX, ..config },
        |s| {
            s.on(0, FORK);
            s.map(A, 400, Source::Anonymous, RW);
            for round in 0..20 {
                let first = A + 20 * round;
                s.on(1, Op::Switch(1));
                s.write(1, first, 20);
                // Mischief may have switched CPU 0 to the child meanwhile.
                s.on(0, Op::Switch(1));
                (0..round % 10 + 1).for_each(|page| s.unmap(first + 2 * page, 1));
                s.on(1, Op::Tick);
                s.on(1, if round % 2 == 0 { Op::Switch(0) } else { Op::Idle });
                s.on(1, Op::Switch(1));
                s.on(1, Op::Prefetch);
                assert!(!s.reaches(1, first));
            }
        },
    );
}

#[test]
fn kpti_the_kernels_own_copies_see_each_change() {
    everywhere(&[], |s| {
        let copy_out = Op::Touch(At::Page(A), 2, Access::Write, Privilege::Kernel);
        s.map(A, 2, Source::Anonymous, RW);
        s.on(1, copy_out);
        s.on(0, Op::Protect(At::Page(A), 1, Rights::READ));
        let [faults] = s.counts([Faults]);
        s.on(1, copy_out);
        assert_eq!(s.counts([Faults]), [faults + 1]);
    });
}

/// Four CPUs leave five ASIDs for eight processes, each with its own data at one address.
#[test]
fn asid_rollover_mixes_no_two_processes_and_spares_the_running_ones() {
    everywhere(&["asids=1", "fork=copy"], |s| {
        s.map(A, 1, Source::Anonymous, RW);
        s.write(0, A, 1);
        (0..7).for_each(|_| s.on(0, FORK));
        for turn in 0..48 {
            let cpu = 1 + turn / 8 % 2;
            s.on(cpu, Op::Switch(turn * 3 % 8));
            s.write(cpu, A, 1);
            s.read(0, A, 1);
        }
        assert_eq!(s.counts([TagRollovers])[0] >= 8, s.config.chip.broadcasts());
    });
}

#[test]
fn kpti_a_removed_link_leaves_the_users_view_and_the_users_pcid() {
    everywhere(&["shootdown=sync"], |s| {
        s.cached_by_both(1);
        s.unmap(A, 2 * TABLE);
        s.on(1, Op::Prefetch);
        assert!(!s.reaches(1, A));
    });
}

#[test]
fn asid_without_tags_nothing_of_the_old_process_is_fetched_during_a_switch() {
    on_machines(
        |config| Config { mischief: u8::MAX, ..config }.with("tags=off").with("fork=copy"),
        |s| {
            s.map(A, 1, Source::Anonymous, RW);
            s.on(0, FORK);
            for turn in 0..40 {
                s.on(1, Op::Switch(turn % 2));
                s.write(1, A, 1);
            }
        },
    );
}
