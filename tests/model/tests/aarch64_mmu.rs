//! Each promise of the ARMv8-A manual, and each thing that it does not promise.

use pagoda_model::hardware::aarch64::{Cpu, Tlbi};
use pagoda_model::hardware::{Access, Core, Fault, Privilege, Ram};

/// Four tables in a row, of which the last maps pages 0 and 1 privately and page 2 globally.
const ROOT: u64 = 0x1000;
const LAST_LINK: u64 = 0x3000;
const LEAF: u64 = 0x4000;
const FRAMES: u64 = 0x10_0000;

const ACCESS_FLAG: u64 = 1 << 10;
const EL0: u64 = 1 << 6;
const GLOBAL: u64 = ACCESS_FLAG | EL0 | 0b11;
const PRIVATE: u64 = GLOBAL | 1 << 11;

struct Bench {
    ram: Ram,
    cpu: Cpu,
}

impl Bench {
    fn new() -> Self {
        let ram = Ram::new(8, 0);
        (ROOT..LEAF).step_by(0x1000).for_each(|table| ram.write(table, 8, (table + 0x1000) | 0b11));
        for (page, flags) in [(0, PRIVATE), (1, PRIVATE), (2, GLOBAL)] {
            ram.write(LEAF + 8 * page, 8, (FRAMES + page * 0x1000) | flags);
        }
        Self { ram, cpu: Cpu::new(1 << 48 | ROOT) }
    }

    fn flip(&self, descriptor: u64, bits: u64) {
        self.ram.write(descriptor, 8, self.ram.read(descriptor, 8) ^ bits);
    }

    fn access(&mut self, page: u64, access: Access) -> Result<u64, Fault> {
        self.cpu.access(&self.ram, page * 0x1000, access, Privilege::User)
    }
}

/// Under two ASIDs whose low bytes are equal: the pages that still hit, then `w` if a link does.
fn survivors_of(tlbi: Tlbi) -> [String; 2] {
    let Bench { ram, mut cpu } = Bench::new();
    let roots = [1, 0x101].map(|asid| asid << 48 | ROOT);
    for root in roots {
        cpu.ttbr0 = root;
        cpu.speculate(&ram, None);
    }
    tlbi.apply(cpu.tlb_mut());
    roots.map(|root| {
        cpu.ttbr0 = root;
        let (tlb, root) = (cpu.tlb(), cpu.root());
        let pages = (0..3).filter(|page| tlb.lookup(root, page * 0x1000).next().is_some());
        let walks = tlb.matching(root).any(|entry| !entry.is_page()).then_some("w".into());
        pages.map(|page| page.to_string()).chain(walks).collect()
    })
}

#[test]
fn each_invalidation_drops_only_what_it_names() {
    assert_eq!(survivors_of(Tlbi::Vae1(1 << 48 | 1)), ["02", "012w"]);
    assert_eq!(survivors_of(Tlbi::Vae1(7 << 48 | 2)), ["01w", "01w"]);
    assert_eq!(survivors_of(Tlbi::Vae1(1 << 48 | 1 << 27)), ["012w", "012w"]);
    assert_eq!(survivors_of(Tlbi::Aside1(0x101 << 48)), ["012w", "2"]);
    assert_eq!(survivors_of(Tlbi::Vmalle1), ["", ""]);
}

#[test]
fn each_bit_takes_its_right_away() {
    let all = [Access::Read, Access::Write, Access::Execute];
    for (descriptor, bit, denied) in [
        (LEAF, 1 << 7, &all[1..2]),
        (LEAF, 1 << 54, &all[2..]),
        (LEAF, EL0, &all[..2]),
        (LAST_LINK, 1 << 62, &all[1..2]),
        (ROOT, 1 << 62, &all[1..2]),
        (ROOT, 1 << 60, &all[2..]),
    ] {
        for &access in denied {
            let mut bench = Bench::new();
            assert_eq!(Bench::new().access(0, access), Ok(FRAMES));
            bench.flip(descriptor, bit);
            assert_eq!(bench.access(0, access), Err(Fault::Permission), "{bit:#x}");
        }
    }
}

#[test]
fn a_page_without_the_access_flag_faults_and_is_neither_marked_nor_cached() {
    let mut bench = Bench::new();
    bench.flip(LEAF, ACCESS_FLAG);
    for _ in 0..2 {
        assert_eq!(bench.access(0, Access::Read), Err(Fault::Translation));
    }
    bench.flip(LEAF, ACCESS_FLAG);
    assert_eq!(bench.access(0, Access::Read), Ok(FRAMES));
}

#[test]
fn a_cached_link_keeps_denying_writes_to_pages_that_were_never_cached() {
    let mut bench = Bench::new();
    bench.flip(LAST_LINK, 1 << 62);
    assert_eq!(bench.access(0, Access::Read), Ok(FRAMES));
    bench.flip(LAST_LINK, 1 << 62);
    assert_eq!(bench.access(1, Access::Write), Err(Fault::Permission));
    Tlbi::Vae1(1 << 48 | 1).apply(bench.cpu.tlb_mut());
    assert_eq!(bench.access(1, Access::Write), Ok(FRAMES + 0x1000));
}

#[test]
fn changing_the_frame_or_the_global_bit_without_a_break_conflicts() {
    for change in [0x8000, PRIVATE ^ GLOBAL] {
        let mut bench = Bench::new();
        assert_eq!(bench.access(0, Access::Read), Ok(FRAMES));
        bench.flip(LEAF, change);
        bench.cpu.speculate(&bench.ram, None);
        assert_eq!(bench.access(0, Access::Read), Err(Fault::Conflict));
    }
}
