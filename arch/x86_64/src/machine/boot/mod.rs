//! Takes the first CPU from a loader to `kernel_main`.

mod limine;
mod loader;

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use pagoda_hal::{BootInfo, MAX_VIRTIO_DEVICES, Pfn, PhysAddr, Platform, VirtioDevice};
use pagoda_support::acpi::AcpiRoot;
use pagoda_support::frame_ranges::{FrameRanges, frames_touching};
use pagoda_support::limine::Answers;
use pagoda_support::topology::Topology;
use pagoda_support::{SetAtBoot, boot_log, options};

use super::features::{self, FEATURES};
use super::kernel_tables::{self, BOOT_MAPPED, Builder, DATA, DEVICE, FRAMEBUFFER};
use super::per_cpu::{self, CPU_COUNT, PerCpu};
use super::power::cannot_start;
use super::{
    apic, clock, console, cpu, descriptors, firmware, fpu, io_apic, pci, power, roll_call, rtc,
    smp, trap,
};
use crate::apic_mode::ApicMode;
use loader::Handover;

const PVH: u32 = 0;
const MULTIBOOT2: u32 = 1;
const LIMINE: u32 = 2;
const REAL_MODE_END: Pfn = PhysAddr(1 << 20).frame();

global_asm!(
    include_str!("start.s"),
    KERNEL_BASE = const kernel_tables::KERNEL_BASE as isize,
    KERNEL_CODE = const descriptors::KERNEL_CODE_SELECTOR,
    KERNEL_DATA = const descriptors::KERNEL_DATA_SELECTOR,
    PVH = const PVH,
    MULTIBOOT2 = const MULTIBOOT2,
    LIMINE = const LIMINE,
    CONSOLE_PORT = const console::PORTS[0].0,
    QEMU_EXIT_PORT = const power::QEMU_EXIT_PORT,
    AREAS = const per_cpu::AREAS as isize,
    AREA_SIZE = const per_cpu::AREA_SIZE,
    START_STACK_TOP = const per_cpu::START_STACK.end,
    APIC_ID = const offset_of!(PerCpu, shared.apic_id),
    CPU_COUNT = sym CPU_COUNT,
    ROOT = sym kernel_tables::ROOT,
    IMAGE_SHIFT = sym kernel_tables::IMAGE_SHIFT,
    prepare = sym prepare,
    enter_kernel = sym enter_kernel,
    begin_other_cpu = sym smp::begin,
    options(att_syntax),
);

unsafe extern "Rust" {
    safe fn kernel_main(boot: &'static BootInfo) -> !;
}

static mut HANDOVER: Handover = Handover::new();
static mut FREE: FrameRanges = FrameRanges::new();
static mut TOPOLOGY: Topology = Topology::new();
static BOOT_INFO: SetAtBoot<Option<BootInfo>> = SetAtBoot::new(None);

/// Runs on the first stack, and returns on the kernel's root.
///
/// # Safety
/// Called once, with what the loader passed.
unsafe extern "C" fn prepare(protocol: u32, information: u32) -> &'static BootInfo {
    let (handover, free, topology) = (&raw mut HANDOVER, &raw mut FREE, &raw mut TOPOLOGY);
    // SAFETY: this runs once and alone, so the statics are its own. Each step has what it needs
    // from the steps before it.
    unsafe {
        let (handover, free, topology) = (&mut *handover, &mut *free, &mut *topology);
        take_over(protocol, information as usize, handover)
            .and_then(|()| map_memory(handover, free))
            .unwrap_or_else(|reason| cannot_start(reason));

        descriptors::build_idt();
        io_apic::mask_legacy_controllers();
        cpu::init(0);
        fpu::MXCSR_MASK.set(fpu::snapshot().mxcsr_mask());
        let platform = start_platform(handover.acpi, topology, &mut Builder { free });

        BOOT_INFO.set(Some(BootInfo {
            free_memory: free.as_slice(),
            command_line: &handover.command_line,
            archive: handover.archive.clone(),
            cpu_count: *CPU_COUNT,
            cpus: &topology.places,
            node_memory: &topology.memory,
            loader: &handover.loader,
            messages: boot_log::text(),
            platform,
            unix_time: rtc::unix_time(),
            seed: features::seed(),
            virtio: VIRTIO.as_slice(),
        }));
    }
    BOOT_INFO.as_ref().expect("just set")
}

/// Runs on the first CPU's own stack, which has a guard page.
extern "C" fn enter_kernel(boot: &'static BootInfo) -> ! {
    kernel_main(boot)
}

/// Reads what the loader left, starts the console and checks the CPU. It ends on the first tables.
///
/// # Safety
/// As for [`prepare`].
unsafe fn take_over(
    protocol: u32,
    information: usize,
    handover: &mut Handover,
) -> Result<(), &'static str> {
    let limine = Answers::get().filter(|_| protocol == LIMINE);
    // SAFETY: the caller's promise. The first tables map all below `BOOT_MAPPED`.
    unsafe {
        let read = match (protocol, &limine) {
            (PVH, _) => handover.read_pvh(information),
            (MULTIBOOT2, _) => handover.read_multiboot2(information),
            (_, Some(limine)) => handover.read_limine(limine),
            (_, None) => Err("the loader does not speak the Limine protocol"),
        };
        options::read(&handover.command_line);
        console::init();
        let reachable = handover.framebuffer.filter(|it| it.bytes().end <= BOOT_MAPPED.0);
        if let Some(framebuffer) = reachable.filter(|_| limine.is_none()) {
            console::show_on(framebuffer);
        }
        read?;
        FEATURES.set(features::detect());
        if let Some(limine) = limine {
            kernel_tables::place_image(limine.image);
            limine::load_first_tables(limine);
        }
    }
    Ok(())
}

/// Loads the kernel's root, and leaves in `free` what nothing uses. Firmware is known to write
/// below 1 MiB, so that serves only to start other CPUs from.
///
/// # Safety
/// The CPU is on the first tables, and no other has started.
unsafe fn map_memory(handover: &Handover, free: &mut FrameRanges) -> Result<(), &'static str> {
    free.clone_from(&handover.ram);
    for used in [Pfn(0)..Pfn(1), kernel_tables::image(), frames_touching(handover.archive.clone())]
    {
        free.remove(used)?;
    }
    let startup_code = free.take_lowest(REAL_MODE_END);
    let loaders = || handover.loaders_tables.as_slice().iter().cloned();
    let mut withheld = loaders().chain([Pfn(0)..REAL_MODE_END]);
    withheld.try_for_each(|frames| free.remove(frames))?;

    let mut builder = Builder { free };
    // SAFETY: the caller's promise. The root maps the framebuffer.
    unsafe {
        load_kernel_root(handover, &mut builder);
        smp::STARTUP.set(startup_code.map(|code| (code, builder.startup_root(code))));
        handover.framebuffer.into_iter().for_each(|framebuffer| console::show_on(framebuffer));
    }
    let mut returned = loaders().map(|frames| frames.start.max(REAL_MODE_END)..frames.end);
    Ok(returned.try_for_each(|frames| free.insert(frames))?)
}

/// # Safety
/// No other CPU has started.
unsafe fn load_kernel_root(handover: &Handover, builder: &mut Builder) {
    let local_apic = apic::locate();
    builder.map_image();
    builder.map_direct(local_apic..local_apic + 1, DEVICE);
    for frames in handover.ram.as_slice() {
        builder.map_direct(frames.clone(), DATA);
    }
    builder.map_direct(frames_touching(handover.archive.clone()), DATA);
    if let Some(framebuffer) = handover.framebuffer {
        builder.map_direct(frames_touching(framebuffer.bytes()), FRAMEBUFFER);
    }
    builder.map_cpu_area(0);
    // SAFETY: the caller's promise. The root maps the running code and stack where they were.
    unsafe {
        apic::REGISTERS.set(local_apic);
        CPU_COUNT.set(1);
        asm!("mov cr3, {}", in(reg) kernel_tables::root().address().0, options(nostack));
    }
}

static VIRTIO: SetAtBoot<heapless::Vec<VirtioDevice, MAX_VIRTIO_DEVICES>> =
    SetAtBoot::new(heapless::Vec::new());

/// Starts the clock, finds out which CPUs work, and routes the devices' interrupts.
///
/// # Safety
/// `acpi` is the loader's, the first CPU is set up, and no other has started.
unsafe fn start_platform(
    acpi: AcpiRoot,
    topology: &mut Topology,
    builder: &mut Builder,
) -> Platform {
    // SAFETY: the caller's promise, and reading the tables maps each I/O APIC.
    unsafe {
        let board =
            firmware::read(acpi, topology, builder).unwrap_or_else(|reason| cannot_start(reason));
        boot_log::note(if FEATURES.x2apic { "using x2APIC" } else { "using xAPIC" });
        if features::apic_mode() == ApicMode::ForcedX2apic {
            boot_log::warn(
                "firmware forces x2APIC mode, in which the devices' interrupts may not arrive",
            );
        }
        let platform = features::platform(board.is_an_emulators);
        clock::calibrate(board.pm_timer_port);
        (1..topology.ids.len()).for_each(|cpu| builder.map_cpu_area(cpu));
        roll_call::run(topology, platform);

        // Without a line there is still output.
        if let Some(line) = board.console_line {
            line.route(trap::CONSOLE);
            console::unmute();
        }
        let devices = pci::find_virtio().filter_map(|function| {
            let line = (*board.isa_lines.get(usize::from(function.irq()))?)?;
            // The driver lowers the line after the end of the interrupt, so a level would fire twice.
            io_apic::Line { level_triggered: false, ..line }.route(trap::VIRTIO);
            Some(function.enable(builder))
        });
        VIRTIO.set(devices.collect());
        platform
    }
}
