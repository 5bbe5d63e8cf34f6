//! Each promise of the ARMv7-A manual, and each thing that it does not promise.

use pagoda_model::hardware::armv7::{CLIENT, Cpu, MANAGER};
use pagoda_model::hardware::{Access, Core, Fault, Privilege, Ram};

const ROOT: u64 = 0x2000;
const EMPTY_ROOT: u64 = 0x4000;
/// Aligned to 1 KiB only.
const LEAF: u64 = 0x400;
const DOMAIN: u32 = 3;
/// Pages 0 and 1 are private, and page 2 is global. Page `n` maps to `FRAMES + n * 0x1000`.
const FRAMES: u64 = 0x10_0000;

/// A small page, accessed and open to users.
const GLOBAL: u64 = 0b11_0010;
const PRIVATE: u64 = GLOBAL | 1 << 11;
const ACCESS_FLAG: u64 = 1 << 4;
const READ_ONLY: u64 = 1 << 9;

struct Bench {
    ram: Ram,
    cpu: Cpu,
}

impl Bench {
    fn new() -> Self {
        let ram = Ram::new(8, 0);
        ram.write(ROOT, 4, LEAF | u64::from(DOMAIN) << 5 | 0b01);
        for (page, flags) in [(0, PRIVATE), (1, PRIVATE), (2, GLOBAL)] {
            ram.write(LEAF + 4 * page, 4, (FRAMES + page * 0x1000) | flags);
        }
        let mut cpu = Cpu::new(ROOT, CLIENT << (2 * DOMAIN));
        cpu.asid = 1;
        Self { ram, cpu }
    }

    fn access(&mut self, page: u64, access: Access) -> Result<u64, Fault> {
        self.cpu.access(&self.ram, page * 0x1000, access, Privilege::User)
    }
}

/// Under ASIDs 1 and 2: the pages that still hit, then `w` if the walk cache survives.
fn survivors_of(operation: impl FnOnce(&mut Cpu)) -> [String; 2] {
    let Bench { ram, mut cpu } = Bench::new();
    for asid in [2, 1] {
        cpu.asid = asid;
        cpu.speculate(&ram, None);
    }
    operation(&mut cpu);
    [1, 2].map(|asid| {
        cpu.asid = asid;
        let (tlb, root) = (cpu.tlb(), cpu.root());
        let pages = (0..3).filter(|page| tlb.lookup(root, page * 0x1000).next().is_some());
        let walks = tlb.matching(root).any(|entry| !entry.is_page()).then_some("w".into());
        pages.map(|page| page.to_string()).chain(walks).collect()
    })
}

#[test]
fn each_invalidation_drops_only_what_it_names() {
    assert_eq!(survivors_of(|cpu| cpu.ttbr0 = EMPTY_ROOT), ["012w", "012w"]);
    assert_eq!(survivors_of(|cpu| cpu.tlbiall()), ["", ""]);
    assert_eq!(survivors_of(|cpu| cpu.tlbiasid(2)), ["012w", "2"]);
    assert_eq!(survivors_of(|cpu| cpu.tlbimva(0x1000, 2)), ["012w", "02"]);
    assert_eq!(survivors_of(|cpu| cpu.tlbimva(0x2000, 2)), ["01w", "01"]);
    assert_eq!(survivors_of(|cpu| cpu.tlbimva(0x10_0000, 2)), ["012w", "012w"]);
    assert_eq!(survivors_of(|cpu| cpu.tlbimvaa(0x1000)), ["02", "02"]);
}

#[test]
fn ttbr0_translates_the_lower_two_gibibytes() {
    let mut bench = Bench::new();
    bench.ram.write(ROOT + 4 * 2047, 4, bench.ram.read(ROOT, 4));
    assert_eq!(bench.access(0x7ff01, Access::Read), Ok(FRAMES + 0x1000));
    assert_eq!(bench.access(0x80000, Access::Read), Err(Fault::Translation));
}

#[test]
fn a_clear_access_flag_faults_and_is_neither_cached_nor_set() {
    let mut bench = Bench::new();
    bench.ram.write(LEAF, 4, FRAMES | PRIVATE & !ACCESS_FLAG);
    bench.cpu.speculate(&bench.ram, None);
    assert_eq!(bench.access(0, Access::Read), Err(Fault::Translation));
    bench.ram.write(LEAF, 4, FRAMES | PRIVATE);
    assert_eq!(bench.access(0, Access::Write), Ok(FRAMES));
    assert_eq!(bench.ram.read(LEAF, 4), FRAMES | PRIVATE);
}

#[test]
fn an_upgrade_keeps_faulting_until_it_is_invalidated() {
    let mut bench = Bench::new();
    bench.ram.write(LEAF, 4, FRAMES | PRIVATE | READ_ONLY | 1);
    assert_eq!(bench.access(0, Access::Write), Err(Fault::Permission));
    bench.ram.write(LEAF, 4, FRAMES | PRIVATE);
    assert_eq!(bench.access(0, Access::Write), Err(Fault::Permission));
    assert_eq!(bench.access(0, Access::Execute), Err(Fault::Permission));
    bench.cpu.tlbimva(0, 1);
    assert_eq!(bench.access(0, Access::Write), Ok(FRAMES));
}

#[test]
fn dacr_governs_cached_entries_and_the_kernel_too() {
    let mut bench = Bench::new();
    bench.ram.write(LEAF + 8, 4, FRAMES | GLOBAL | READ_ONLY);
    bench.access(2, Access::Read).unwrap();
    (bench.cpu.ttbr0, bench.cpu.asid) = (EMPTY_ROOT, 2);
    assert_eq!(bench.access(2, Access::Read), Ok(FRAMES));
    bench.cpu.write_dacr(!(0b11 << (2 * DOMAIN)));
    assert_eq!(bench.access(2, Access::Read), Err(Fault::Domain));
    let by_kernel = bench.cpu.access(&bench.ram, 0x2000, Access::Read, Privilege::Kernel);
    assert_eq!(by_kernel, Err(Fault::Domain));
    bench.cpu.write_dacr(MANAGER << (2 * DOMAIN));
    assert_eq!(bench.access(2, Access::Write), Ok(FRAMES));
}

#[test]
fn a_global_and_a_private_entry_conflict_before_any_domain_check() {
    let mut bench = Bench::new();
    bench.access(0, Access::Read).unwrap();
    bench.ram.write(LEAF, 4, FRAMES | GLOBAL);
    bench.cpu.asid = 2;
    bench.access(0, Access::Read).unwrap();
    bench.cpu.asid = 1;
    bench.cpu.write_dacr(0);
    assert_eq!(bench.access(0, Access::Read), Err(Fault::Conflict));
}

#[test]
fn a_walk_between_the_asid_and_ttbr_writes_pollutes_the_next_asid() {
    let mut bench = Bench::new();
    bench.cpu.asid = 2;
    bench.cpu.speculate(&bench.ram, Some(0));
    bench.cpu.ttbr0 = EMPTY_ROOT;
    assert_eq!(bench.access(0, Access::Read), Ok(FRAMES));
    assert_eq!(bench.access(1, Access::Read), Ok(FRAMES + 0x1000), "through the walk cache");
}
