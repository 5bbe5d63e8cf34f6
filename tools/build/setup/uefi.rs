//! Finds the host's UEFI firmware for QEMU.

use std::env;
use std::path::PathBuf;

use super::share_folders;
use crate::options::Arch;

/// Names another firmware's code, for a flash device.
const OVERRIDE: &str = "PAGODA_UEFI";

/// Debian's package, and the file under a `share` folder on Debian, Fedora, Arch and Homebrew.
fn known(arch: Arch) -> (&'static str, &'static [&'static str]) {
    match arch {
        Arch::X86_64 => (
            "ovmf",
            &[
                "OVMF/OVMF_CODE_4M.fd",
                "OVMF/OVMF_CODE.fd",
                "edk2/x64/OVMF_CODE.4m.fd",
                "qemu/edk2-x86_64-code.fd",
            ],
        ),
        _ => (
            "qemu-efi-aarch64",
            &["AAVMF/AAVMF_CODE.fd", "edk2/aarch64/QEMU_CODE.fd", "qemu/edk2-aarch64-code.fd"],
        ),
    }
}

/// The code of this host's UEFI firmware for QEMU.
pub fn uefi_firmware(arch: Arch) -> Option<PathBuf> {
    let shares = share_folders(arch.facts().qemu.1);
    let mut files = shares.iter().flat_map(|share| known(arch).1.iter().map(|it| share.join(it)));
    env::var_os(OVERRIDE).map(PathBuf::from).or_else(|| files.find(|file| file.is_file()))
}

/// The package to install, if there is no UEFI firmware.
pub fn missing_firmware(arch: Arch) -> Option<&'static str> {
    uefi_firmware(arch).is_none().then_some(known(arch).0)
}
