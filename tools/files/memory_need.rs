//! How much RAM a guest needs for its first files, so that too little is refused before the boot.

use anyhow::{Result, ensure};

use crate::files::archive::Archive;
use crate::options::{Arch, Boot, Emulator, MIB, Options, Swap};

/// The kernel's image, its heap's reserve and init.
const PAGODA: u64 = 8 * MIB;
/// What Linux keeps from the start, at the least.
const LINUX: u64 = 32 * MIB;
/// On ARM, QEMU puts the archive halfway up RAM, but no higher than this.
const ARM_ARCHIVE_START: u64 = 128 * MIB;

/// Refuses a `--mem` that cannot hold the files, and names one that leaves room to run a program.
pub fn check(options: &Options, archive: &Archive) -> Result<()> {
    let files = archive.footprint();
    let least = least(options, files);
    let advice = (least + headroom(options, files)).div_ceil(MIB);
    ensure!(
        least <= options.mem,
        "the guest's files need --mem {advice}M, and a large program more"
    );
    Ok(())
}

/// With less, the files cannot be unpacked.
fn least(options: &Options, files: u64) -> u64 {
    if options.kernel.is_linux() {
        // Linux frees the archive only afterwards, and gives files half of what is left beside it.
        return 3 * files + LINUX;
    }
    // Frames' descriptors, files' page lists and the lowest watermark each take about 1%.
    let unpacked = files + files / 32;
    let loaded = match (options.arch, options.boot) {
        (Arch::Aarch64 | Arch::Armv7, Boot::Direct) => {
            (files + files.min(ARM_ARCHIVE_START)).saturating_sub(options.swap_ram())
        }
        _ => 0,
    };
    unpacked.max(loaded) + PAGODA
}

/// What the options take beyond [`least`], rounded up, and a little for the program.
fn headroom(options: &Options, files: u64) -> u64 {
    let kernel =
        if options.kernel.is_linux() { 96 * MIB + files / 4 } else { 12 * MIB + files / 16 };
    // Firmware keeps RAM for itself and cuts up the rest, and a loader may move the archive once.
    let has_loader = options.boot != Boot::Direct || options.machine == Emulator::Bochs;
    let loader = if has_loader { files + 128 * MIB } else { 0 };
    let swap = match &options.swap {
        Some(Swap::Ram(bytes)) => bytes / 32,
        Some(Swap::Temporary(bytes)) => bytes / 256,
        Some(Swap::File(path)) => path.metadata().map_or(0, |it| it.len() / 256),
        // An export's size is not known yet, so this is for the largest.
        Some(Swap::Nbd { .. }) => 128 * MIB,
        None => 0,
    };
    let trace = if options.trace.is_empty() { 0 } else { files / 8 + 4 * MIB };
    kernel + loader + swap + trace + u64::from(options.smp) * MIB / 2
}
