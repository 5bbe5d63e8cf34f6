//! Each promise of the x86-64 manual, and each thing that it does not promise.

use pagoda_model::hardware::x86::{Cpu, Exception, Features};
use pagoda_model::hardware::{Access, Core, Fault, Privilege, Ram};

const GP: Result<(), Exception> = Err(Exception::GeneralProtection);
const KEEP: u64 = 1 << 63;
/// Present, writable and open to users.
const OPEN: u64 = 0b111;
const GLOBAL: u64 = 1 << 8;

const ROOT: u64 = 0x1000;
const DIRECTORY: u64 = 0x3000;
const LEAF: u64 = 0x4000;
const SPARE_LEAF: u64 = 0x5000;
/// Pages 0 and 1 are private, and page 2 is global. Page `n` maps to `FRAMES + n * 0x1000`.
const FRAMES: u64 = 0x10_0000;

struct Bench {
    ram: Ram,
    cpu: Cpu,
}

impl Bench {
    fn with(features: Features) -> Self {
        let ram = Ram::new(8, 0);
        for table in [ROOT, 0x2000, DIRECTORY] {
            ram.write(table, 8, (table + 0x1000) | OPEN);
        }
        for (page, flags) in [(0, OPEN), (1, OPEN), (2, OPEN | GLOBAL)] {
            ram.write(LEAF + 8 * page, 8, (FRAMES + page * 0x1000) | flags);
        }
        Self { ram, cpu: Cpu::new(features, ROOT) }
    }

    /// Running under PCID 1.
    fn new() -> Self {
        let mut bench = Self::with(Features { pcid: true, invpcid: true });
        bench.cpu.set_pcide(true).unwrap();
        bench.cpu.write_cr3(ROOT | 1).unwrap();
        bench
    }

    /// All is cached under PCIDs 2 and 1, and then the tables are cut off at the root.
    fn stale() -> Self {
        let mut bench = Self::new();
        for pcid in [2, 1] {
            bench.cpu.write_cr3(ROOT | pcid).unwrap();
            bench.cpu.speculate(&bench.ram, None);
        }
        bench.ram.write(ROOT, 8, 0);
        bench
    }

    fn access(&mut self, page: u64, access: Access) -> Result<u64, Fault> {
        self.cpu.access(&self.ram, page * 0x1000, access, Privilege::User)
    }

    /// Under PCIDs 1 and 2: the pages that hit, then `w` if a walk cache survives.
    fn survivors(&mut self) -> [String; 2] {
        [1, 2].map(|pcid| {
            self.cpu.write_cr3(ROOT | pcid | KEEP).unwrap();
            let (tlb, root) = (self.cpu.tlb(), self.cpu.root());
            let pages = (0..3).filter(|page| tlb.lookup(root, page * 0x1000).next().is_some());
            let walks = tlb.matching(root).any(|entry| !entry.is_page()).then_some("w".into());
            pages.map(|page| page.to_string()).chain(walks).collect()
        })
    }
}

fn survivors_of(operation: impl FnOnce(&mut Cpu) -> Result<(), Exception>) -> [String; 2] {
    let mut bench = Bench::stale();
    operation(&mut bench.cpu).unwrap();
    bench.survivors()
}

#[test]
fn a_cr3_write_flushes_only_the_pcid_that_it_loads_and_no_global() {
    assert_eq!(survivors_of(|cpu| cpu.write_cr3(ROOT | 2)), ["012w", "2"]);
    assert_eq!(survivors_of(|cpu| cpu.write_cr3(ROOT | 2 | KEEP)), ["012w", "012w"]);
}

#[test]
fn invlpg_drops_one_page_and_the_walk_caches_of_the_current_pcid() {
    let invlpg = |va| {
        survivors_of(|cpu| {
            cpu.invlpg(va);
            Ok(())
        })
    };
    assert_eq!(invlpg(0x1000), ["02", "012w"]);
    assert_eq!(invlpg(0x2000), ["01", "01w"]);
    assert_eq!(invlpg(1 << 46), ["012", "012w"]);
    assert_eq!(invlpg(1 << 50), ["012w", "012w"]);
}

#[test]
fn invpcid_spares_globals_but_for_type_2() {
    assert_eq!(survivors_of(|cpu| cpu.invpcid(0, 2, 0x1000)), ["012w", "02"]);
    assert_eq!(survivors_of(|cpu| cpu.invpcid(0, 2, 0x2000)), ["012w", "012"]);
    assert_eq!(survivors_of(|cpu| cpu.invpcid(0, 2, 1 << 46)), ["012w", "012w"]);
    assert_eq!(survivors_of(|cpu| cpu.invpcid(1, 2, 0)), ["012w", "2"]);
    assert_eq!(survivors_of(|cpu| cpu.invpcid(2, 0, 0)), ["", ""]);
    assert_eq!(survivors_of(|cpu| cpu.invpcid(3, 0, 0)), ["2", "2"]);
}

#[test]
fn clearing_pcide_flushes_everything() {
    let toggle = |cpu: &mut Cpu| {
        cpu.write_cr3(ROOT | KEEP)?;
        cpu.set_pcide(false)?;
        cpu.set_pcide(true)
    };
    assert_eq!(survivors_of(toggle), ["", ""]);
}

#[test]
fn without_pcide_every_cr3_write_flushes_all_but_globals() {
    let mut bench = Bench::with(Features { pcid: false, invpcid: false });
    bench.cpu.speculate(&bench.ram, None);
    bench.ram.write(ROOT, 8, 0);
    bench.cpu.write_cr3(ROOT | 8).unwrap();
    assert_eq!(bench.access(0, Access::Read), Err(Fault::Translation));
    assert_eq!(bench.access(2, Access::Read), Ok(FRAMES + 0x2000));
}

#[test]
fn illegal_uses_of_pcids_raise_exceptions() {
    let mut old = Bench::with(Features { pcid: false, invpcid: false }).cpu;
    assert_eq!(old.set_pcide(true), GP);
    assert_eq!(old.write_cr3(ROOT | KEEP), GP);
    assert_eq!(old.invpcid(2, 0, 0), Err(Exception::InvalidOpcode));

    let mut off = Bench::with(Features { pcid: true, invpcid: true }).cpu;
    assert_eq!([off.invpcid(0, 1, 0), off.invpcid(1, 1, 0)], [GP; 2]);
    assert_eq!(off.invpcid(1, 0, 0), Ok(()));
    off.write_cr3(ROOT | 8).unwrap();
    assert_eq!(off.set_pcide(true), GP);

    let mut on = Bench::new().cpu;
    assert_eq!([on.invpcid(4, 0, 0), on.invpcid(1, 4096, 0), on.invpcid(0, 1, 1 << 47)], [GP; 3]);
    assert_eq!(on.write_cr3(ROOT | 1 << 60), GP);
}

#[test]
fn a_walk_resumes_from_a_cached_link_into_an_unlinked_table() {
    let mut bench = Bench::new();
    bench.access(0, Access::Read).unwrap();
    bench.ram.write(DIRECTORY, 8, SPARE_LEAF | OPEN);
    assert_eq!(bench.access(1, Access::Read), Ok(FRAMES + 0x1000));
}

#[test]
fn every_level_limits_rights_in_kernel_mode_too() {
    let mut bench = Bench::new();
    bench.ram.write(DIRECTORY, 8, LEAF | 0b101 | 1 << 63);
    assert_eq!(bench.access(0, Access::Write), Err(Fault::Permission));
    assert_eq!(bench.access(0, Access::Execute), Err(Fault::Permission));
    let by_kernel = bench.cpu.access(&bench.ram, 0, Access::Write, Privilege::Kernel);
    assert_eq!(by_kernel, Err(Fault::Permission));
    bench.ram.write(DIRECTORY, 8, LEAF | 0b011);
    assert_eq!(bench.access(0, Access::Read), Err(Fault::Permission));
    assert_eq!(bench.cpu.access(&bench.ram, 0, Access::Read, Privilege::Kernel), Ok(FRAMES));
}

#[test]
fn an_upgrade_faults_once_and_an_absent_page_is_not_cached() {
    let mut bench = Bench::new();
    bench.ram.write(LEAF, 8, 0);
    assert_eq!(bench.access(0, Access::Read), Err(Fault::Translation));
    bench.ram.write(LEAF, 8, FRAMES | 0b101);
    assert_eq!(bench.access(0, Access::Read), Ok(FRAMES));
    bench.ram.write(LEAF, 8, FRAMES | OPEN);
    assert_eq!(bench.access(0, Access::Write), Err(Fault::Permission));
    assert_eq!(bench.access(0, Access::Write), Ok(FRAMES));
}

#[test]
fn a_fill_sets_accessed_and_only_a_write_sets_dirty() {
    let mut bench = Bench::new();
    let bits = |bench: &Bench| bench.ram.read(LEAF, 8) >> 5 & 0b11;
    bench.cpu.speculate(&bench.ram, Some(0x1000));
    assert_eq!(bits(&bench), 0b00);
    bench.cpu.speculate(&bench.ram, Some(0));
    assert_eq!(bits(&bench), 0b01);
    bench.access(0, Access::Write).unwrap();
    assert_eq!(bits(&bench), 0b11);
    bench.ram.write(LEAF, 8, FRAMES | OPEN);
    bench.access(0, Access::Write).unwrap();
    assert_eq!(bits(&bench), 0b00, "a hit sets neither again");
}

#[test]
fn a_stale_entry_takes_writes_only_if_it_is_dirty() {
    let mut bench = Bench::new();
    bench.access(0, Access::Write).unwrap();
    bench.access(1, Access::Read).unwrap();
    bench.ram.write(LEAF, 8, 0);
    bench.ram.write(LEAF + 8, 8, 0);
    assert_eq!(bench.access(0, Access::Write), Ok(FRAMES));
    assert_eq!(bench.access(1, Access::Write), Err(Fault::Translation));
}

#[test]
fn replacing_a_frame_without_a_flush_can_leave_two_entries() {
    let mut bench = Bench::new();
    bench.access(0, Access::Read).unwrap();
    bench.ram.write(LEAF, 8, (FRAMES + 0x9000) | OPEN);
    assert_eq!(bench.access(0, Access::Read), Ok(FRAMES));
    bench.cpu.speculate(&bench.ram, Some(0));
    let cached = bench.cpu.tlb().lookup(bench.cpu.root(), 0).map(|entry| entry.target);
    assert_eq!(cached.collect::<Vec<_>>(), [FRAMES, FRAMES + 0x9000]);
}
