//! The exact instructions that each mode runs. `tests/model` shows that they are enough.

use pagoda_hal::{MmuOptions, PAGE_SIZE, Pfn, Tag, VirtAddr, VirtRange};
use pagoda_x86_64::tlb::{
    Crossing, Instructions, KEEP, Mode, Tagging, Tlb, TlbFeatures, invlpg_misses_globals,
};

use Ran::{Cr3, Invlpg, InvpcidAddress, InvpcidContext};

const KERNEL_ROOT: Pfn = Pfn(0x10);
const ROOT: Pfn = Pfn(0x20);
const OTHER_ROOT: Pfn = Pfn(0x30);
/// `ROOT` under tag 2, as the kernel and as the user see it.
const KERNEL_VIEW: u64 = 0x20_003;
const USER_VIEW: u64 = 0x21_803;

#[derive(Debug, PartialEq, Eq)]
enum Ran {
    Cr3(u64),
    Invlpg(usize),
    InvpcidAddress(u16, usize),
    InvpcidContext(u16),
    ToggleGlobalPages,
}

#[derive(Default)]
struct Recorder(Vec<Ran>);

impl Instructions for Recorder {
    fn write_cr3(&mut self, value: u64) {
        self.0.push(Cr3(value));
    }
    fn invlpg(&mut self, address: VirtAddr) {
        self.0.push(Invlpg(address.0));
    }
    fn invpcid_address(&mut self, pcid: u16, address: VirtAddr) {
        self.0.push(InvpcidAddress(pcid, address.0));
    }
    fn invpcid_context(&mut self, pcid: u16) {
        self.0.push(InvpcidContext(pcid));
    }
    fn toggle_global_pages(&mut self) {
        self.0.push(Ran::ToggleGlobalPages);
    }
}

struct Cpu(Tlb);

impl Cpu {
    /// Has run user code on `ROOT`, so nothing is owed.
    fn new(tagging: Tagging, kpti: bool) -> Self {
        let mut cpu = Self(Tlb::new(Mode { tagging, kpti }, KERNEL_ROOT));
        cpu.activate(ROOT, if tagging == Tagging::None { 0 } else { 2 }, false);
        cpu.return_to_user();
        cpu
    }

    fn record(&mut self, operation: impl FnOnce(&mut Tlb, &mut Recorder)) -> Vec<Ran> {
        let mut recorder = Recorder::default();
        operation(&mut self.0, &mut recorder);
        recorder.0
    }

    fn activate(&mut self, root: Pfn, tag: usize, keep: bool) -> Vec<Ran> {
        self.record(|tlb, cpu| tlb.activate(cpu, root, Tag(tag), keep))
    }

    fn activate_kernel(&mut self) -> Vec<Ran> {
        self.record(|tlb, cpu| tlb.activate_kernel(cpu))
    }

    fn invalidate_pages(&mut self, start: usize, pages: usize) -> Vec<Ran> {
        let range = VirtRange::new(VirtAddr(start), pages * PAGE_SIZE);
        self.record(|tlb, cpu| tlb.invalidate_pages(cpu, range))
    }

    fn invalidate_space(&mut self) -> Vec<Ran> {
        self.record(|tlb, cpu| tlb.invalidate_space(cpu))
    }

    /// Includes the trampolines' two writes.
    fn return_to_user(&mut self) -> Vec<Ran> {
        self.record(|tlb, cpu| {
            if let Some(Crossing { user, kernel }) = tlb.return_to_user(cpu) {
                cpu.write_cr3(user);
                cpu.write_cr3(kernel);
            }
        })
    }
}

const KEEPING_RETURN: [Ran; 2] = [Cr3(USER_VIEW | KEEP), Cr3(KERNEL_VIEW | KEEP)];
const FLUSHING_RETURN: [Ran; 2] = [Cr3(USER_VIEW), Cr3(KERNEL_VIEW | KEEP)];

fn as_user(pages: impl IntoIterator<Item = usize>) -> Vec<Ran> {
    let [there, back] = KEEPING_RETURN;
    [there].into_iter().chain(pages.into_iter().map(Invlpg)).chain([back]).collect()
}

#[test]
fn the_mode_follows_the_cpu_and_the_options() {
    let choose = |pcid, invpcid, invlpg_misses_globals, tags| {
        let features = TlbFeatures { pcid, invpcid, invlpg_misses_globals };
        Mode::choose(features, MmuOptions { tags, kpti: false }).tagging
    };
    assert_eq!(choose(true, true, false, true), Tagging::PcidAndInvpcid);
    assert_eq!(choose(true, false, false, true), Tagging::Pcid);
    assert_eq!(choose(false, true, false, true), Tagging::None);
    assert_eq!(choose(true, true, false, false), Tagging::None);
    assert_eq!(choose(true, true, true, true), Tagging::None);
}

#[test]
fn the_invlpg_erratum_ends_with_its_microcode_fix() {
    assert!(invlpg_misses_globals(0x97, || 0x2d));
    assert!(!invlpg_misses_globals(0x97, || 0x2e));
    assert!(!invlpg_misses_globals(0x3c, || panic!("Haswell's microcode does not matter")));
}

#[test]
fn without_pcids_cr3_never_has_a_pcid_or_the_keep_bit() {
    for kpti in [false, true] {
        let mut cpu = Cpu::new(Tagging::None, kpti);
        assert_eq!(cpu.invalidate_pages(0x5000, 1), [Invlpg(0x5000)]);
        assert_eq!(cpu.invalidate_space(), [Cr3(0x20_000)]);
        let crossing = if kpti { vec![Cr3(0x21_000), Cr3(0x20_000)] } else { vec![] };
        assert_eq!(cpu.return_to_user(), crossing);
        assert_eq!(cpu.activate(OTHER_ROOT, 0, false), [Cr3(0x30_000)]);
        assert_eq!(cpu.activate_kernel(), [Cr3(0x10_000)]);
    }
}

#[test]
fn without_kpti_each_operation_is_one_kind_of_instruction() {
    let flushes = [(Tagging::Pcid, Cr3(KERNEL_VIEW)), (Tagging::PcidAndInvpcid, InvpcidContext(3))];
    for (tagging, flush) in flushes {
        let mut cpu = Cpu::new(tagging, false);
        assert_eq!(cpu.invalidate_pages(0x5000, 2), [Invlpg(0x5000), Invlpg(0x6000)]);
        assert_eq!(cpu.invalidate_space(), [flush]);
        assert_eq!(cpu.return_to_user(), []);
        assert_eq!(cpu.activate_kernel(), [Cr3(0x10_000 | KEEP)]);
        assert_eq!(cpu.activate(ROOT, 2, true), [Cr3(KERNEL_VIEW | KEEP)]);
        assert_eq!(cpu.activate(OTHER_ROOT, 0, false), [Cr3(0x30_001)]);
    }
}

#[test]
fn invpcid_reaches_the_user_pcid_at_once() {
    let mut cpu = Cpu::new(Tagging::PcidAndInvpcid, true);
    assert_eq!(cpu.invalidate_pages(0x5000, 1), [Invlpg(0x5000), InvpcidAddress(0x803, 0x5000)]);
    assert_eq!(cpu.invalidate_space(), [InvpcidContext(3), InvpcidContext(0x803)]);
    assert_eq!(cpu.activate(ROOT, 2, false), [Cr3(KERNEL_VIEW), InvpcidContext(0x803)]);
    assert_eq!(cpu.return_to_user(), KEEPING_RETURN);
}

#[test]
fn without_invpcid_pages_wait_for_the_return_and_need_no_flush() {
    let mut cpu = Cpu::new(Tagging::Pcid, true);
    assert_eq!(cpu.invalidate_pages(0, 2), [Invlpg(0), Invlpg(0x1000)]);
    cpu.invalidate_pages(0x9000, 0);
    cpu.invalidate_pages(0x7000, 1);
    cpu.invalidate_pages(0x7000, 1);
    let mut expected = as_user([0, 0x1000, 0x7000]);
    expected.extend(KEEPING_RETURN);
    assert_eq!(cpu.return_to_user(), expected);
    assert_eq!(cpu.return_to_user(), KEEPING_RETURN);
}

#[test]
fn a_full_list_is_applied_and_not_traded_for_a_flush() {
    let mut cpu = Cpu::new(Tagging::Pcid, true);
    let pages = (1..=8).map(|page| page * PAGE_SIZE);
    pages.clone().for_each(|page| assert_eq!(cpu.invalidate_pages(page, 1), [Invlpg(page)]));
    assert_eq!(cpu.invalidate_pages(0x9000, 1)[1..], as_user(pages));
    assert_eq!(cpu.return_to_user()[..3], as_user([0x9000]));
}

#[test]
fn pending_pages_are_applied_before_their_tag_is_left() {
    let mut cpu = Cpu::new(Tagging::Pcid, true);
    cpu.invalidate_pages(0x5000, 1);
    assert_eq!(cpu.activate_kernel()[..3], as_user([0x5000]));
    cpu.activate(ROOT, 2, true);
    cpu.invalidate_pages(0x6000, 1);
    assert_eq!(cpu.activate(OTHER_ROOT, 0, true)[..3], as_user([0x6000]));
    assert_eq!(cpu.return_to_user(), [Cr3(0x31_801 | KEEP), Cr3(0x30_001 | KEEP)]);
}

#[test]
fn an_owed_flush_replaces_pending_pages_and_outlives_a_switch() {
    let mut cpu = Cpu::new(Tagging::Pcid, true);
    cpu.invalidate_pages(0x5000, 1);
    assert_eq!(cpu.invalidate_space(), [Cr3(KERNEL_VIEW)]);
    cpu.invalidate_pages(0x6000, 1);
    assert_eq!(cpu.activate(OTHER_ROOT, 63, false), [Cr3(0x30_040)]);
    assert_eq!(cpu.return_to_user(), [Cr3(0x31_840), Cr3(0x30_040 | KEEP)]);
    cpu.activate(ROOT, 2, true);
    assert_eq!(cpu.return_to_user(), FLUSHING_RETURN);
    assert_eq!(cpu.return_to_user(), KEEPING_RETURN);
}

#[test]
fn a_range_too_long_for_a_record_is_flushed() {
    let mut cpu = Cpu::new(Tagging::Pcid, true);
    cpu.invalidate_pages(0x5000, 4096);
    assert_eq!(cpu.return_to_user(), FLUSHING_RETURN);
}

#[test]
fn flushing_everything_settles_pages_and_owed_flushes() {
    let mut cpu = Cpu::new(Tagging::Pcid, true);
    cpu.invalidate_space();
    cpu.activate(OTHER_ROOT, 0, true);
    cpu.invalidate_pages(0x5000, 1);
    assert_eq!(cpu.record(|tlb, cpu| tlb.invalidate_all(cpu)), [Ran::ToggleGlobalPages]);
    assert_eq!(cpu.activate(ROOT, 2, true), [Cr3(KERNEL_VIEW | KEEP)]);
    assert_eq!(cpu.return_to_user(), KEEPING_RETURN);
}
