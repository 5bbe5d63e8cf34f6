//! The kernel binary: from the port's boot description to power-off.
//!
//! It joins the crates together. [`kernel_main`] sets up the log, the settings, memory and the
//! scheduler, and [`supervise`], the first thread, runs the first program and checks for leaks.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

mod banner;
mod panic;
mod self_test;

use core::fmt::Display;

use pagoda_abi::settings;
use pagoda_abi::settings::choice::{Kpti, Tags};
use pagoda_base::Settings;
use pagoda_core::boot_archive::BootArchive;
use pagoda_core::machine::{self, BootMemory, MemoryUse, NO_MEMORY};
use pagoda_core::thread::{NewThread, Start};
use pagoda_core::{Kernel, Native, frames, reclaim, sched};
use pagoda_drivers::console;
use pagoda_drivers::swap::RamSwap;
use pagoda_hal::{BootInfo, CpuSet, Halt, MmuOptions, PAGE_SIZE, Port};
use pagoda_vm::Evictor;

/// Starts the kernel. The port calls it on the first CPU, which ends as that CPU's idle thread.
#[unsafe(no_mangle)]
fn kernel_main(boot: &'static BootInfo) -> ! {
    console::start_log();
    banner::print(boot);
    let settings = Settings::default();
    for assignment in boot.command_line.split_ascii_whitespace() {
        let (setting, value) = or_refuse(settings::parse_assignment(assignment));
        settings.set(setting, value);
    }
    let options = MmuOptions { tags: settings.is(Tags::On), kpti: settings.is(Kpti::On) };
    or_refuse(Native::configure_mmu(options));
    // SAFETY: `boot` is the port's description.
    let (evictor, archive) = or_refuse(unsafe { set_up_memory(boot, settings) });

    sched::init(pagoda_drivers::on_interrupt);
    let first = or_refuse(NewThread::new(CpuSet::from_iter([0]), None).or(Err(NO_MEMORY)));
    first.start(Start::Here, move || supervise(boot, evictor, archive));
    sched::run()
}

/// Sets up the memory system and the devices. The error is a message for the user.
///
/// It is never inlined, since its lists of ranges are large and its caller's frame stays on the
/// first CPU's stack for good.
///
/// # Safety
/// `boot` is the port's own description, and this is called only once.
#[inline(never)]
unsafe fn set_up_memory(
    boot: &BootInfo,
    settings: Settings,
) -> Result<(Option<Evictor<Kernel>>, BootArchive), &'static str> {
    let mut memory = BootMemory::new(boot, &settings)?;
    // SAFETY: the port's free memory belongs to nobody yet.
    let ram = unsafe { RamSwap::set_aside(&mut memory.free, &settings) }?;
    // SAFETY: `memory` comes from `boot`, and no longer has what was set aside.
    let archive = unsafe { machine::init(boot, memory, settings) }?;
    // SAFETY: the caller's promise.
    let evictor = unsafe { pagoda_drivers::attach(ram, boot.virtio) }?;
    Ok((evictor, archive))
}

/// The first thread to start and the last to end. It starts the other CPUs and runs init, and
/// compares the memory in use before and after that.
fn supervise(boot: &'static BootInfo, evictor: Option<Evictor<Kernel>>, archive: BootArchive) -> ! {
    let mut before = MemoryUse::measure();
    before.free_frames += archive.lent_frames();
    Native::start_cpus(sched::run);
    let mebibytes = (frames().total() * PAGE_SIZE) >> 20;
    log::info!("started with {} CPUs and {mebibytes} MiB", boot.cpu_count);
    self_test::run();
    or_refuse(reclaim::start(evictor).or(Err(NO_MEMORY)));
    or_refuse(pagoda_linux::run_init(boot, archive));

    // SAFETY: every other thread has ended, and counting allocates nothing.
    unsafe { pagoda_drivers::shut_down() };
    let after = MemoryUse::measure();
    if after == before {
        log::info!("leak check passed");
    } else {
        let frames = before.free_frames.wrapping_sub(after.free_frames) as isize;
        let blocks = after.heap_blocks.wrapping_sub(before.heap_blocks) as isize;
        log::error!("leak check failed: {frames} frames and {blocks} heap blocks");
    }
    Native::halt(Halt::PowerOff)
}

/// Returns the value, or tells the user why the kernel cannot start and halts.
fn or_refuse<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|reason| {
        log::error!("cannot start: {reason}");
        Native::halt(Halt::Panic)
    })
}
