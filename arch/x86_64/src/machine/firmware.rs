//! Reads the CPUs, the nodes, the devices' interrupt lines and the reference timer from ACPI.

use core::cell::RefCell;
use core::ops::Range;
use core::slice;

use acpi::address::AddressSpace;
use acpi::fadt::Fadt;
use pagoda_hal::PhysAddr;
use pagoda_support::acpi::{AcpiRoot, Firmware, Mapper};
use pagoda_support::boot_log;
use pagoda_support::frame_ranges::frames_touching;
use pagoda_support::options::OPTIONS;
use pagoda_support::table::Table;
use pagoda_support::topology::Topology;

use super::features::{self, FEATURES};
use super::kernel_tables::{Builder, DATA, DEVICE, direct_map};
use super::{apic, console, io_apic, power};
use crate::apic_mode::XAPIC_BROADCAST;
use crate::soft_off;

/// The kinds of the MADT's entries.
const LOCAL_APIC: u8 = 0;
const IO_APIC: u8 = 1;
const SOURCE_OVERRIDE: u8 = 2;
const LOCAL_X2APIC: u8 = 9;

pub struct Board {
    pub console_line: Option<io_apic::Line>,
    /// The line of each ISA interrupt. Firmware steers the PCI devices' pins to these.
    pub isa_lines: [Option<io_apic::Line>; 16],
    pub pm_timer_port: Option<u16>,
    pub is_an_emulators: bool,
}

/// Also maps and silences each I/O APIC, and tells `power` its registers.
///
/// # Safety
/// `root` is the loader's, the CPU is on the tables that `builder` edits, and no other has started.
pub unsafe fn read(
    root: AcpiRoot,
    topology: &mut Topology,
    builder: &mut Builder,
) -> Result<Board, &'static str> {
    let builder = RefCell::new(builder);
    let map = |bytes: Range<usize>| {
        builder.borrow_mut().map_direct(frames_touching(bytes.clone()), DATA);
        // SAFETY: the bytes are now mapped for good, and firmware's tables do not change.
        unsafe { slice::from_raw_parts(direct_map(PhysAddr(bytes.start)), bytes.len()) }
    };
    let firmware = Firmware::open(root, Mapper(&map)).ok_or("firmware gives no ACPI tables")?;
    if let Some(warning) = firmware.warning() {
        // SAFETY: the caller's promise.
        unsafe { boot_log::warn(warning) };
    }
    let fadt = typed_fadt(firmware.fadt());
    if let Some(fadt) = &fadt {
        let sleep_types = firmware.programs().find_map(soft_off::sleep_types);
        // SAFETY: the caller's promise.
        unsafe { power::init(fadt, sleep_types, &mut builder.borrow_mut()) };
    }

    let madt = Some(firmware.madt()).filter(|it| !it.0.is_empty()).ok_or("ACPI has no MADT")?;
    for (registers, _) in io_apics(madt) {
        builder.borrow_mut().map_direct(registers.frame()..registers.frame() + 1, DEVICE);
        // SAFETY: the table says that they are an I/O APIC's.
        unsafe { io_apic::mask_lines(registers) };
    }
    if let count @ 1.. = list_cpus(madt, topology) {
        // SAFETY: the caller's promise.
        unsafe { boot_log::warn(format_args!("{count} CPUs need x2APIC mode, and stay unused")) };
    }
    topology.read_srat(firmware.srat(), |_| None);
    topology.choose(apic::id().into(), OPTIONS.max_cpus, OPTIONS.smt);

    Ok(Board {
        console_line: console::isa_irq().and_then(|irq| isa_line(irq, madt)),
        isa_lines: core::array::from_fn(|irq| isa_line(irq as u8, madt)),
        pm_timer_port: fadt
            .and_then(|fadt| fadt.pm_timer_block().ok().flatten())
            .filter(|block| block.address_space == AddressSpace::SystemIo)
            .and_then(|block| block.address.try_into().ok()),
        is_an_emulators: firmware.fadt().is_an_emulators(),
    })
}

/// The FADT for the `acpi` crate's readers. The fields that an older table lacks are zero.
fn typed_fadt(table: Table) -> Option<Fadt> {
    let mut bytes = [0; size_of::<Fadt>()];
    bytes.iter_mut().zip(table.0).for_each(|(to, &from)| *to = from);
    // SAFETY: the structure is packed, and holds only integers.
    (!table.0.is_empty()).then(|| unsafe { bytes.as_ptr().cast::<Fadt>().read_unaligned() })
}

fn entries(madt: Table, kind: u8) -> impl Iterator<Item = Table> {
    madt.entries(44).filter(move |entry| entry.0 == kind).map(|entry| entry.1)
}

/// Each I/O APIC's registers, and the number of its first interrupt.
fn io_apics(madt: Table) -> impl Iterator<Item = (PhysAddr, u64)> {
    entries(madt, IO_APIC).map(|chip| (PhysAddr(chip.field(4, 4) as usize), chip.field(8, 4)))
}

/// Adds the enabled CPUs, and the calling one whatever the table says. Returns how many it had to
/// leave out, because their IDs are too high for the APIC's mode.
fn list_cpus(madt: Table, topology: &mut Topology) -> usize {
    const ENABLED: u64 = 1;
    let (core_bits, package_bits) = features::topology_bits();
    let mut add = |id: u32| topology.add_cpu(id.into(), id >> package_bits, id >> core_bits);
    add(apic::id());
    let mut unreachable = 0;
    for (kind, cpu) in madt.entries(44) {
        let (id, flags, no_cpu) = match kind {
            LOCAL_APIC => (cpu.field(3, 1) as u32, cpu.field(4, 4), XAPIC_BROADCAST),
            LOCAL_X2APIC => (cpu.field(4, 4) as u32, cpu.field(8, 4), u32::MAX),
            _ => continue,
        };
        if flags & ENABLED == 0 || id == no_cpu {
            continue;
        }
        if FEATURES.x2apic || id < XAPIC_BROADCAST { add(id) } else { unreachable += 1 }
    }
    unreachable
}

fn isa_line(irq: u8, madt: Table) -> Option<io_apic::Line> {
    let overridden = entries(madt, SOURCE_OVERRIDE).find(|it| it.field(3, 1) == u64::from(irq));
    let (interrupt, flags) =
        overridden.map_or((irq.into(), 0), |source| (source.field(4, 4), source.field(8, 2)));
    let candidates = io_apics(madt).filter_map(|(registers, first_interrupt)| {
        Some(io_apic::Line {
            registers,
            pin: interrupt.checked_sub(first_interrupt)? as u32,
            active_low: flags & 0b11 == 0b11,
            level_triggered: flags >> 2 & 0b11 == 0b11,
        })
    });
    candidates.min_by_key(|line| line.pin)
}
