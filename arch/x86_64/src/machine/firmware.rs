//! Reads the CPUs, the nodes, the devices' interrupt lines and the reference timer from ACPI.

use core::cell::RefCell;
use core::ops::Range;

use acpi::AcpiResult;
use acpi::address::AddressSpace;
use acpi::fadt::Fadt;
use acpi::madt::{Madt, MadtEntry};
use pagoda_hal::PhysAddr;
use pagoda_support::acpi::{AcpiRoot, Firmware, Mapper};
use pagoda_support::frame_ranges::frames_touching;
use pagoda_support::options::OPTIONS;
use pagoda_support::topology::Topology;

use super::features::{self, FEATURES};
use super::kernel_tables::{Builder, DATA, DEVICE, direct_map};
use super::{apic, console, io_apic, power};
use crate::soft_off;

pub struct Board {
    pub console_line: Option<io_apic::Line>,
    pub disk_line: Option<io_apic::Line>,
    pub pm_timer_port: Option<u16>,
    pub is_an_emulators: bool,
}

/// Also maps and silences each I/O APIC, and tells `power` its registers.
///
/// # Safety
/// `root` is the loader's, the CPU is on the tables that `builder` edits, and no other has started.
pub unsafe fn read(
    root: AcpiRoot,
    disk_irq: Option<u8>,
    topology: &mut Topology,
    builder: &mut Builder,
) -> AcpiResult<Board> {
    let builder = RefCell::new(builder);
    let map = |bytes: Range<usize>| {
        builder.borrow_mut().map_direct(frames_touching(bytes.clone()), DATA);
        direct_map(PhysAddr(bytes.start))
    };
    // SAFETY: the caller's promise.
    let firmware = unsafe { Firmware::open(root, Mapper(&map)) }?;
    let fadt = firmware.tables.find_table::<Fadt>().ok();
    if let Some(fadt) = &fadt {
        let sleep_types = firmware.programs().find_map(soft_off::sleep_types);
        // SAFETY: the caller's promise.
        unsafe { power::init(fadt, sleep_types, &mut builder.borrow_mut()) };
    }

    let madt = firmware.tables.find_table::<Madt>()?;
    let entries = || madt.get().entries();
    for entry in entries() {
        if let MadtEntry::IoApic(chip) = entry {
            let registers = PhysAddr(chip.io_apic_address as usize);
            builder.borrow_mut().map_direct(registers.frame()..registers.frame() + 1, DEVICE);
            // SAFETY: the table says that they are an I/O APIC's.
            unsafe { io_apic::mask_lines(registers) };
        }
    }
    list_cpus(entries(), topology);
    topology.read_srat(firmware.srat(), |_| None);
    topology.choose(apic::id().into(), OPTIONS.max_cpus, OPTIONS.smt);

    Ok(Board {
        console_line: console::isa_irq().and_then(|irq| isa_line(irq, entries)),
        disk_line: disk_irq.and_then(|irq| isa_line(irq, entries)),
        pm_timer_port: fadt
            .and_then(|fadt| fadt.pm_timer_block().ok().flatten())
            .filter(|block| block.address_space == AddressSpace::SystemIo)
            .and_then(|block| block.address.try_into().ok()),
        is_an_emulators: firmware.fadt().is_an_emulators(),
    })
}

/// The calling CPU is among them, whatever the table says.
fn list_cpus<'a>(entries: impl Iterator<Item = MadtEntry<'a>>, topology: &mut Topology) {
    const ENABLED: u32 = 1;
    let broadcast = if FEATURES.x2apic { u32::MAX } else { 0xff };
    let (core_bits, package_bits) = features::topology_bits();
    let mut add = |id: u32| topology.add_cpu(id.into(), id >> package_bits, id >> core_bits);
    add(apic::id());
    for entry in entries {
        let (id, flags) = match entry {
            MadtEntry::LocalApic(cpu) if cpu.apic_id != 0xff => (cpu.apic_id.into(), cpu.flags),
            MadtEntry::LocalX2Apic(cpu) => (cpu.x2apic_id, cpu.flags),
            _ => continue,
        };
        if flags & ENABLED != 0 && id < broadcast {
            add(id);
        }
    }
}

fn isa_line<'a, I>(irq: u8, entries: impl Fn() -> I) -> Option<io_apic::Line>
where
    I: Iterator<Item = MadtEntry<'a>>,
{
    let overridden = entries().find_map(|entry| match entry {
        MadtEntry::InterruptSourceOverride(source) if source.irq == irq => {
            Some((source.global_system_interrupt, source.flags))
        }
        _ => None,
    });
    let (interrupt, flags) = overridden.unwrap_or((irq.into(), 0));
    let candidates = entries().filter_map(|entry| match entry {
        MadtEntry::IoApic(chip) => Some(io_apic::Line {
            registers: PhysAddr(chip.io_apic_address as usize),
            pin: interrupt.checked_sub(chip.global_system_interrupt_base)?,
            active_low: flags & 0b11 == 0b11,
            level_triggered: flags >> 2 & 0b11 == 0b11,
        }),
        _ => None,
    });
    candidates.min_by_key(|line| line.pin)
}
