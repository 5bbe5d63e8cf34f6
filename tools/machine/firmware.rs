//! `--boot bios|uefi`: QEMU starts its firmware, which finds an image in a CD drive.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::ARCHIVE;
use super::loader::{Contents, Entry, Loader};
use crate::build::setup::{self, Need, uefi_firmware};
use crate::host::scratch::Scratch;
use crate::options::{Arch, Boot, Options};

/// Writes the image from the scratch folder's archive, and adds its drive and the firmware.
pub fn boot(
    qemu: &mut Command,
    options: &Options,
    kernel: &Path,
    command_line: String,
    scratch: &Scratch,
) -> Result<()> {
    let loader = Loader::choose(options)?;
    let entries = [Entry { title: "Pagoda".into(), command_line }];
    let contents =
        Contents { options, kernel, archive: &scratch.path().join(ARCHIVE), entries: &entries };
    let image = loader.write_image(&contents, scratch)?;
    qemu.args(["-drive", &format!("if=none,id=image,format=raw,media=cdrom,file={image}")]);
    if options.arch == Arch::X86_64 {
        qemu.args([
            "-device",
            "ahci,id=sata",
            "-device",
            "ide-cd,bus=sata.0,drive=image,bootindex=0",
        ]);
    } else {
        qemu.args(["-device", "virtio-scsi-pci", "-device", "scsi-cd,drive=image,bootindex=0"]);
        qemu.args(["-boot", "menu=on,splash-time=0"]);
        // ACPI describes the swap disk only in bytecode. Without ACPI, firmware passes the tree on.
        qemu.args(options.swaps_to_disk().then_some(["-M", "acpi=off"]).iter().flatten());
    }
    if options.boot == Boot::Uefi {
        setup::ensure(&[Need::Uefi(options.arch)])?;
        let code = uefi_firmware(options.arch).context("no UEFI firmware")?;
        // QEMU would split a path at its commas.
        let code = fs::canonicalize(&code).with_context(|| format!("cannot find {code:?}"))?;
        std::os::unix::fs::symlink(code, scratch.path().join("uefi.fd"))?;
        qemu.args(["-drive", "if=pflash,format=raw,readonly=on,file=uefi.fd"]);
    }
    Ok(())
}
