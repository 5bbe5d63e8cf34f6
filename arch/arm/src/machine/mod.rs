//! The board's devices. A port's start-up goes:
//!
//! 1. Turn the MMU on, and call [`read_board`], or fill in [`board`] from a loader's answers.
//! 2. Map `board.ram`, and take stacks and tables from `board.free`.
//! 3. Call [`start`], and pass its result to `kernel_main`.
//!
//! The CPU's number lives in TPIDR_EL1 (TPIDRPRW on ARMv7), which a port must leave alone.
#![allow(unsafe_code)]

pub mod cache;
pub mod clock;
pub mod console;
pub mod counters;
mod gic;
pub mod instructions;
pub mod interrupts;
pub mod power;
mod registers;
pub mod smp;
mod virtio;

use core::ops::Range;
use core::slice;

use fdt::Fdt;
use pagoda_hal::{BootInfo, Halt, PhysAddr, Platform, VirtioDevice};
use pagoda_support::frame_ranges::FrameRanges;
use pagoda_support::options::{self, OPTIONS};
use pagoda_support::topology::roll_call_limit;
use pagoda_support::{SetAtBoot, boot_log};

use crate::{Board, remove_nops};
use power::cannot_start;
use registers::Registers;

static mut BOARD: Board = Board::EMPTY;
static VIRTIO: SetAtBoot<virtio::PerDevice<VirtioDevice>> = SetAtBoot::new(heapless::Vec::new());
static BOOT_INFO: SetAtBoot<Option<BootInfo>> = SetAtBoot::new(None);

/// # Safety
/// No other CPU has started, and the last reference that this gave is no longer in use.
pub unsafe fn board() -> &'static mut Board {
    let board = &raw mut BOARD;
    // SAFETY: the caller's promise.
    unsafe { &mut *board }
}

/// Opens the device tree that a loader passed, unless it is not one.
///
/// # Safety
/// The tree is mapped writable for as long as the result is used, and nothing else refers to it.
pub unsafe fn open_tree<'a>(tree: *mut u8) -> Option<Fdt<'a>> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { slice::from_raw_parts_mut(tree, Fdt::from_ptr(tree).ok()?.total_size()) };
    remove_nops(bytes)?;
    Fdt::new(bytes).ok()
}

/// See [`Board::read`]. Without a tree there is no console to complain on, so the CPU just stops.
///
/// # Safety
/// Called once. `tree` is what the loader passed, and is mapped writable.
pub unsafe fn read_board(
    tree: *mut u8,
    image: Range<usize>,
    ram_end: PhysAddr,
) -> &'static mut Board {
    // SAFETY: the caller's promise.
    let (board, tree) = unsafe { (board(), open_tree(tree)) };
    board.read(&tree.unwrap_or_else(|| power::halt(Halt::Panic)), image, ram_end);
    board
}

/// Starts the devices, and finds out which CPUs work. `map_device` makes physical addresses
/// reachable as device memory, with tables from the frames that it is given, and returns where the
/// first of them is.
///
/// # Safety
/// Called once, on the first CPU, when the direct map covers `board.ram`. The code at
/// `other_cpu_entry` gives a CPU its tables and a stack, and calls [`smp::answer`].
pub unsafe fn start(
    board: &'static mut Board,
    other_cpu_entry: PhysAddr,
    mut map_device: impl FnMut(Range<usize>, &mut FrameRanges) -> *mut u8,
) -> &'static BootInfo {
    // SAFETY: the tree says that these are a device's registers, and mappings are for good.
    let mut map = |block| unsafe { Registers::new(map_device(block, &mut board.free)) };
    let lacks = |what| -> ! { cannot_start(format_args!("firmware lists no {what}")) };
    // SAFETY: no other CPU has started.
    unsafe {
        instructions::set_cpu_number(0);
        options::read(&board.command_line);
        power::CONDUIT.set(board.psci);
        if let Some(uart) = &board.uart {
            console::init(map(uart.registers.clone()), uart.hertz);
        }
        if board.lacks_chosen_uart {
            console::write(options::NO_SUCH_CONSOLE);
        }
        if let Some(defect) = board.defect {
            cannot_start(defect);
        }
        let timer = board.timer.unwrap_or_else(|| lacks("generic timer"));
        clock::init(timer.hertz);
        let topology = &mut board.topology;
        if !topology.choose(instructions::affinity(), OPTIONS.max_cpus, OPTIONS.smt) {
            cannot_start("firmware does not list the running CPU");
        }
        let gic = board.gic.as_ref().unwrap_or_else(|| lacks("GICv2 or GICv3"));
        gic::init(gic, topology.ids.len(), &mut map);
        interrupts::init(timer.line);
        let platform = if board.is_virtual { Platform::Virtual } else { Platform::Unknown };
        smp::call_roll(topology, other_cpu_entry, roll_call_limit(platform));
        let (devices, lines) = virtio::find(&board.virtio, &mut map);
        VIRTIO.set(devices);
        interrupts::route_devices(board.uart.as_ref().map(|uart| uart.line), lines);

        // A PL031's first register counts seconds.
        let unix_time = board.rtc.clone().map_or(board.unix_time, |rtc| map(rtc).read(0).into());
        BOOT_INFO.set(Some(BootInfo {
            free_memory: board.free.as_slice(),
            command_line: &board.command_line,
            archive: board.archive.clone(),
            cpu_count: smp::cpu_count(),
            cpus: &topology.places,
            node_memory: &topology.memory,
            loader: &board.loader,
            messages: boot_log::text(),
            platform,
            unix_time,
            seed: board.seed,
            virtio: VIRTIO.as_slice(),
        }));
    }
    BOOT_INFO.as_ref().expect("just set")
}
