//! Locking by range.

use pagoda_abi::counters::Counter::*;
use pagoda_model::op::Move;

use super::*;

/// Maps pages wherever the kernel likes, and returns the first.
#[track_caller]
fn map_on(s: &mut Story, cpu: usize, pages: usize) -> usize {
    s.on(cpu, Op::Map(Place::Anywhere, pages, Source::Anonymous, RW));
    s.world.locate(At::Latest(0))
}

/// Opens the arenas, and returns a written mapping of two pages in that of each of CPUs 0 and 1.
fn open(s: &mut Story) -> [usize; 2] {
    map_on(s, 0, 1);
    assert_eq!(s.counts([ArenasOpened]), [1]);
    [0, 1].map(|cpu| {
        let first = map_on(s, cpu, 2);
        s.write(cpu, first, 2);
        first
    })
}

#[test]
fn arenas_open_once_mappings_keep_being_made_beside_another_cpu() {
    for (setting, is_beside, opened) in
        [("arenas=auto", true, 1), ("arenas=auto", false, 0), ("arenas=off", true, 0)]
    {
        everywhere(&[setting], |s| {
            s.on(usize::from(is_beside), Op::Prefetch);
            (0..20).for_each(|_| _ = map_on(s, 0, 1));
            assert_eq!(s.counts([ArenasOpened]), [opened]);
        });
    }
}

#[test]
fn each_cpu_maps_under_tables_of_its_own_and_any_cpu_can_use_them() {
    everywhere(&["arenas=always"], |s| {
        let [first, second] = open(s);
        assert!(first.abs_diff(second) >= 8 * TABLE);
        s.write(0, second, 2);
        s.on(0, Op::Protect(At::Page(second), 1, Rights::READ));
        s.on(1, Op::Remap { at: At::Page(first), pages: 2, new_pages: 9, to: Move::IfNeeded });
        s.unmap(second, 2);
        assert_eq!(s.counts([ArenasClosed]), [0]);
    });
}

#[test]
fn k1_a_fork_has_every_arenas_mappings() {
    everywhere(&["arenas=always"], |s| {
        let mappings = open(s);
        s.fork();
        assert_eq!(s.counts([ArenasClosed]), [1]);
        mappings.into_iter().for_each(|first| s.read(2, first, 2));
        // They open in the same place again, and take their mappings back.
        map_on(s, 0, 1);
        assert_eq!(map_on(s, 1, 1), mappings[1] - 1);
        mappings.into_iter().for_each(|first| s.write(1, first, 2));
        assert_eq!(s.counts([ArenasOpened, ArenasClosed]), [2, 1]);
    });
}

#[test]
fn k1_a_move_between_arenas_is_one_edit() {
    everywhere(&["arenas=always"], |s| {
        let [first, second] = open(s);
        let to = Move::To(At::Page(second));
        s.on(0, Op::Remap { at: At::Page(first), pages: 2, new_pages: 2, to });
        assert_eq!((s.world.locate(At::Latest(0)), s.counts([ArenasClosed])), (second, [1]));
        s.read(1, second, 2);
    });
}

/// On the chip with the smallest arenas, since the reference follows each page.
#[test]
fn k1_the_main_layout_places_nothing_in_the_band() {
    let config = Config::new(Chip::Armv7, 4).with("arenas=always");
    let s = &mut Story { world: boot(&config), config };
    let [first, second] = open(s);
    // This is too large for an arena, and for the gap above the band.
    let pages = second - first;
    assert!(map_on(s, 0, pages) + pages <= first);
    assert_eq!(s.counts([ArenasClosed]), [0]);
}

#[test]
fn a_mapping_across_a_border_sends_the_band_elsewhere() {
    everywhere(&["arenas=always"], |s| {
        let [first, _] = open(s);
        s.on(0, Op::Map(Place::Replace(At::Page(first)), 4, Source::Anonymous, RW));
        s.write(0, first, 4);
        map_on(s, 0, 1);
        assert!(map_on(s, 0, 1) < first - TABLE);
        s.on(1, Op::Protect(At::Page(first), 4, Rights::READ));
        assert_eq!(s.counts([ArenasOpened, ArenasClosed]), [2, 1]);
    });
}

#[test]
fn k2_emptying_one_layout_leaves_the_others_tables() {
    everywhere(&["arenas=always"], |s| {
        let [first, second] = open(s);
        // Nothing is left in the first arena, so to that one every directory looks vacant.
        s.unmap(first + 2 - TABLE, TABLE);
        s.read(1, second, 2);
        assert_eq!(s.counts([ArenasClosed]), [0]);
    });
}

#[test]
fn k3_addresses_stay_quarantined_when_the_arenas_close() {
    everywhere(&["arenas=always"], |s| {
        let [first, _] = open(s);
        s.on(1, Op::Prefetch);
        s.unmap(first, 1);
        assert!(s.reaches(1, first));
        // This reaches across the border, and so closes them, but changes no entry.
        s.on(0, Op::SetOnFork(At::Page(first + 1), 2, pagoda_vm::OnFork::Inherit));
        assert_eq!(s.counts([ArenasClosed]), [1]);
        s.map(first, 1, Source::Anonymous, RW);
        s.read(1, first, 1);
    });
}

#[test]
fn k3_and_when_they_open() {
    everywhere(&["arenas=always"], |s| {
        let [first, _] = open(s);
        s.on(0, FORK);
        s.write(0, first, 2);
        s.on(1, Op::Prefetch);
        s.unmap(first, 1);
        assert!(s.reaches(1, first));
        map_on(s, 0, TABLE + 1);
        assert_eq!(s.counts([ArenasOpened]), [2]);
        s.map(first, 1, Source::Anonymous, RW);
        s.read(1, first, 1);
    });
}
