//! Images that boot through Limine, from a release's files or a distribution's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use super::{ARCHIVE, Contents, IMAGE, KERNEL, MENU_SECONDS};
use crate::build::setup::{self, share_folders};
use crate::options::{Arch, Kernel};
use crate::{machine, output_of};

/// Stands in for `--limine`.
pub const VARIABLE: &str = "PAGODA_LIMINE";

const UEFI_CD: &str = "limine-uefi-cd.bin";
const BIOS_CD: &str = "limine-bios-cd.bin";
const BIOS_PXE: &str = "limine-bios-pxe.bin";
const BIOS_STAGE: &str = "limine-bios.sys";

fn uefi_program(arch: Arch) -> &'static str {
    if arch == Arch::X86_64 { "BOOTX64.EFI" } else { "BOOTAA64.EFI" }
}

fn disc_files(arch: Arch) -> &'static [&'static str] {
    if arch == Arch::X86_64 { &[UEFI_CD, BIOS_CD, BIOS_STAGE] } else { &[UEFI_CD] }
}

/// Limine's folder. One that the user names must be complete.
pub fn find(given: Option<&Path>, arch: Arch) -> Result<Option<PathBuf>> {
    let lacks = |folder: &Path| {
        let mut files = disc_files(arch).iter().copied().chain([uefi_program(arch)]);
        files.find(|file| !folder.join(file).is_file())
    };
    let variable = env::var_os(VARIABLE).filter(|it| !it.is_empty());
    let Some(named) = given.map(PathBuf::from).or(variable.map(PathBuf::from)) else {
        let mut usual = share_folders("limine").into_iter().map(|share| share.join("limine"));
        return Ok(usual.find(|folder| lacks(folder).is_none()));
    };
    if let Some(file) = lacks(&named) {
        bail!("{named:?} is not a folder of Limine 5 or later: it has no {file}");
    }
    Ok(Some(named.canonicalize()?))
}

/// The program that writes a boot sector. It must be of the same release as the files.
fn installer(folder: &Path) -> Option<PathBuf> {
    let installed = share_folders("limine").into_iter().next().map(|share| share.join("limine"));
    let is_installed =
        installed.and_then(|it| it.canonicalize().ok()) == folder.canonicalize().ok();
    let own = Some(folder.join("limine")).filter(|program| program.is_file());
    own.or_else(|| setup::which("limine").filter(|_| is_installed))
}

pub fn shortcoming(folder: &Path, arch: Arch) -> Option<&'static str> {
    (arch == Arch::X86_64 && installer(folder).is_none()).then_some(
        "that folder has no `limine` program, so under BIOS the image will boot only from a CD; \
         see --grub",
    )
}

/// Writes the menu twice, since release 8 changed its name and its syntax.
fn write_menus(contents: &Contents, root: &Path) -> Result<()> {
    let protocol = if contents.options.kernel == Kernel::Pagoda { "limine" } else { "linux" };
    let console = machine::console(contents.options);
    let waits = contents.entries.len() > 1;
    for (file, is_old) in [("limine.conf", false), ("limine.cfg", true)] {
        let (opening, drive) = if is_old { (":", "boot://") } else { ("/", "boot():") };
        let option = |key: &str, value: &str| match is_old {
            true => format!("{}={value}\n", key.to_uppercase()),
            false => format!("{key}: {value}\n"),
        };
        let mut menu = option("timeout", &(if waits { MENU_SECONDS } else { 0 }).to_string());
        // Under BIOS it knows only the first port.
        if waits && console.port == 0 {
            menu +=
                &(option("serial", "yes") + &option("serial_baudrate", &console.baud.to_string()));
        }
        for entry in contents.entries {
            menu += &format!("\n{opening}{}\n", entry.title);
            menu += &option("protocol", protocol);
            // Release 8.6 renamed this key to `path`, but every release still takes the old name.
            menu += &option("kernel_path", &format!("{drive}{KERNEL}"));
            menu += &option("module_path", &format!("{drive}{ARCHIVE}"));
            if !entry.command_line.is_empty() {
                menu += &option("cmdline", &entry.command_line);
            }
        }
        fs::write(root.join(file), menu)?;
    }
    Ok(())
}

/// The copies are writable, whatever the originals are: xorriso patches one.
fn copy(folder: &Path, files: &[&str], to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    files.iter().try_for_each(|file| {
        let bytes =
            fs::read(folder.join(file)).with_context(|| format!("cannot read Limine's {file}"))?;
        Ok(fs::write(to.join(file), bytes)?)
    })
}

pub fn write_image(folder: &Path, contents: &Contents, root: &Path) -> Result<()> {
    let (arch, scratch) = (contents.options.arch, root.parent().context("no scratch folder")?);
    write_menus(contents, root)?;
    copy(folder, disc_files(arch), root)?;
    copy(folder, &[uefi_program(arch)], &root.join("EFI/BOOT"))?;
    let mut xorriso = Command::new("xorriso");
    xorriso.current_dir(scratch).args(["-as", "mkisofs", "-r", "-J", "-V", "PAGODA", "-o", IMAGE]);
    if arch == Arch::X86_64 {
        xorriso.args(["-b", BIOS_CD, "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]);
        xorriso.args(["-hfsplus", "-apm-block-size", "2048"]);
    }
    xorriso.args(["--efi-boot", UEFI_CD, "-efi-boot-part", "--efi-boot-image"]);
    output_of(xorriso.arg("--protective-msdos-label").args(root.file_name()))?;
    if let Some(installer) = installer(folder).filter(|_| arch == Arch::X86_64) {
        output_of(Command::new(installer).args(["bios-install", IMAGE]).current_dir(scratch))?;
    }
    Ok(())
}

pub fn write_pxe(folder: &Path, contents: &Contents, root: &Path) -> Result<&'static str> {
    let arch = contents.options.arch;
    write_menus(contents, root)?;
    copy(folder, &[uefi_program(arch)], root)?;
    if arch != Arch::X86_64 {
        return Ok(uefi_program(arch));
    }
    copy(folder, &[BIOS_PXE, BIOS_STAGE], root)?;
    Ok("limine-bios-pxe.bin for BIOS, or BOOTX64.EFI for UEFI")
}
