//! The log's first lines: which kernel this is, and on what machine.

use core::fmt::{self, Display};

use pagoda_hal::{BootInfo, CpuPlace, MAX_NODES, PAGE_SHIFT, Platform};

unsafe extern "C" {
    /// The linker's note: a header and a name, then a hash of the kernel.
    safe static build_id_note: [[u8; 8]; 3];
}

/// Returns a hash of this kernel, by which `pagoda report` finds the file with its symbols.
pub fn build_id() -> impl Display {
    fmt::from_fn(|f| write!(f, "{:016x}", u64::from_be_bytes(build_id_note[2])))
}

/// Logs the kernel's version, and the machine's CPUs and memory nodes.
pub fn print(boot: &BootInfo) {
    // Firmware may have left a line unfinished.
    pagoda_drivers::console::write(b"\r\n");
    log::info!("version {}, loaded by {}", env!("CARGO_PKG_VERSION"), boot.loader);
    let platform = match boot.platform {
        Platform::Emulator => "an emulator",
        Platform::Hypervisor => "a hypervisor",
        Platform::Virtual => "an emulator or a hypervisor",
        Platform::Unknown => "an unidentified machine",
        Platform::Hardware => "bare hardware",
    };
    let distinct = |key: fn(&CpuPlace) -> u32| {
        let is_new = |&at: &usize| boot.cpus[..at].iter().all(|it| key(it) != key(&boot.cpus[at]));
        (0..boot.cpus.len()).filter(is_new).count()
    };
    let (packages, cores) = (distinct(|cpu| cpu.package), distinct(|cpu| cpu.core));
    log::info!(
        "running on {platform}: packages {packages}, cores {cores}, threads {}",
        boot.cpu_count
    );
    boot.messages.lines().for_each(|line| log::info!("{line}"));
    for node in 0..MAX_NODES as u8 {
        let runs = boot.node_memory.iter().filter(|run| run.node == node);
        let frames: usize = runs.map(|run| run.frames.end - run.frames.start).sum();
        let cpus = boot.cpus.iter().filter(|cpu| cpu.node == node).count();
        if !boot.node_memory.is_empty() && frames + cpus > 0 {
            log::info!("node {node}: {cpus} CPUs, {} MiB", frames.div_ceil(1 << (20 - PAGE_SHIFT)));
        }
    }
}
