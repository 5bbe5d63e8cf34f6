//! ARMv7's domains, which keep a zygote's global entries from outsiders without a flush.

use pagoda_abi::counters::Counter::*;

use super::*;

/// In the zygote area.
const CODE: usize = 0x3_0000;
const RX: Rights = Rights::READ.union(Rights::EXECUTE);
const CHILD: Op = Op::Switch(0);
const OUTSIDER: Op = Op::Switch(1);
const ZYGOTE: Op = Op::Switch(2);

/// CPU 0 has cached two pages of a zygote's code, globally. An outsider has other code there.
fn beside_an_outsider() -> Story {
    let config = Config::new(Chip::Armv7, 2);
    let mut s = Story { world: boot(&config), config };
    for (file, index) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        s.on(0, Op::WriteFile { file, index });
    }
    s.on(0, FORK);
    s.on(0, Op::Switch(0));
    s.map(CODE, 2, Source::Private { file: 1, first: 0 }, RX);
    s.read(0, CODE, 2);
    s.on(0, Op::Switch(1));
    s.on(0, Op::BeginZygote);
    s.map(CODE, 2, PRIVATE, RX);
    s.on(0, FORK);
    s.read(0, CODE, 2);
    assert_eq!((s.counts([GroupsFounded]), s.world.domain_faults()), ([1], 0));
    s
}

#[test]
fn a_child_runs_on_its_zygotes_entries() {
    let mut s = beside_an_outsider();
    let before = s.counts([Faults]);
    s.on(0, OUTSIDER);
    s.on(0, CHILD);
    s.on(0, Op::Touch(At::Page(CODE), 2, Access::Execute, Privilege::User));
    assert_eq!((s.counts([Faults]), s.counts([GlobalFlushes])), (before, [0]));
    assert_eq!(s.world.domain_faults(), 0);
    s.world.finish().unwrap();
}

/// The checker holds each access to the contents of the caller's own file.
#[test]
fn s8_an_outsider_takes_one_domain_fault_a_page_and_sees_its_own_code() {
    use Privilege::{Kernel, User};
    for (access, by) in [(Access::Execute, User), (Access::Read, User), (Access::Read, Kernel)] {
        let mut s = beside_an_outsider();
        s.on(0, OUTSIDER);
        s.on(0, Op::Prefetch);
        for _ in 0..2 {
            s.on(0, Op::Touch(At::Page(CODE), 1, access, by));
            assert_eq!(s.world.domain_faults(), 1);
        }
        s.read(0, CODE + 1, 1);
        assert_eq!((s.world.domain_faults(), s.counts([GlobalFlushes])), (2, [0]));
        s.on(0, ZYGOTE);
        s.read(0, CODE, 2);
        s.on(0, OUTSIDER);
        s.read(0, CODE, 2);
        assert_eq!(s.world.domain_faults(), 4);
        s.world.finish().unwrap();
    }
}

/// While one group runs, the other's entry is barred and stops prefetches. Opening its domain with
/// the old tables still loaded would let one through. About one switch in four prefetches there.
#[test]
fn s8_no_prefetch_puts_one_groups_entry_beside_anothers() {
    let config = Config { mischief: u8::MAX, ..Config::new(Chip::Armv7, 1) };
    let mut s = Story { world: boot(&config), config };
    s.on(0, FORK);
    for (file, process) in [(0, 0), (1, 2)] {
        s.on(0, Op::WriteFile { file, index: 0 });
        s.on(0, Op::Switch(process));
        s.on(0, Op::BeginZygote);
        s.map(CODE, 1, Source::Private { file, first: 0 }, RX);
        s.on(0, FORK);
        s.on(0, CHILD);
        s.read(0, CODE, 1);
    }
    assert_eq!(s.counts([GroupsFounded]), [2]);
    for _ in 0..64 {
        s.on(0, Op::Switch(0));
        s.read(0, CODE, 1);
        s.on(0, Op::Switch(1));
    }
    s.world.finish().unwrap();
}
