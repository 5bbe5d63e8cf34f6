//! The newest Linux kernel that the host's package lists offer, with its modules.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::debian::{self, Apt};
use crate::host::scratch::Scratch;
use crate::options::Arch;

pub const DESCRIPTION: &str = "a copy of the newest Linux kernel that apt offers";
/// A kernel's package is named this, then its release, such as `6.12.9+deb12-amd64`.
const PREFIX: &str = "linux-image-";
/// How a release's name ends, in order of preference: Debian's, then Ubuntu's. Debian's
/// flavour for clouds is smaller, but has no 9P.
const FLAVOURS: [&str; 2] = ["-amd64", "-generic"];
/// Names another kernel to use, which must have its drivers built in.
const OVERRIDE: &str = "PAGODA_LINUX";
/// In the order of loading.
const DISK_MODULES: [&str; 6] = [
    "virtio_ring",
    "virtio",
    "virtio_pci_modern_dev",
    "virtio_pci_legacy_dev",
    "virtio_pci",
    "virtio_blk",
];
/// In the order of loading.
const HOST_FOLDER_MODULES: [&str; 6] =
    ["netfs", "fscache", "9pnet", "9pnet_virtio", "9p", "overlay"];

/// Holds `vmlinuz`, a file `release` with its name, and every module side by side in `modules`.
fn folder() -> PathBuf {
    super::folder().join("amd64/linux")
}

/// The kernel that `--kernel linux` and `--kernel linux-stock` boot.
pub fn image() -> PathBuf {
    let chosen = env::var_os(OVERRIDE).and_then(|path| std::path::absolute(path).ok());
    chosen.unwrap_or_else(|| folder().join("vmlinuz"))
}

/// True if the user has named a kernel of their own.
pub fn is_overridden() -> bool {
    env::var_os(OVERRIDE).is_some()
}

/// True if there is a kernel to boot. One of the flavour for clouds is replaced.
pub fn is_installed() -> bool {
    image().is_file() && release().is_none_or(|it| !it.contains("-cloud-"))
}

/// What `uname -r` says on that kernel. `None` if it is the user's own, or is not installed.
pub fn release() -> Option<String> {
    fs::read_to_string(folder().join("release")).ok().filter(|_| !is_overridden())
}

/// The files of these modules, in the order given, and perhaps compressed. A name with no file is
/// left out, since one kernel builds in what another makes a module.
pub fn modules(names: &[&str]) -> Vec<PathBuf> {
    let file = |name| {
        let endings = ["ko", "ko.xz", "ko.zst"].into_iter();
        endings.map(|it| folder().join(format!("modules/{name}.{it}"))).find(|it| it.is_file())
    };
    if is_overridden() { vec![] } else { names.iter().filter_map(file).collect() }
}

/// The modules that Linux needs to swap to a virtio disk.
pub fn disk_modules() -> Vec<PathBuf> {
    modules(&DISK_MODULES)
}

/// The modules that Linux needs to mount the host's folders.
pub fn host_folder_modules() -> Vec<PathBuf> {
    let transport = DISK_MODULES.iter().filter(|name| **name != "virtio_blk");
    modules(&Vec::from_iter(transport.chain(&HOST_FOLDER_MODULES).copied()))
}

/// The highest release among these packages, of the first flavour that has any.
fn newest(packages: &[String]) -> Option<&str> {
    // A number must follow the prefix. That leaves out unsigned copies and most metapackages, and
    // the rest, such as `6.12-amd64`, sort below the releases that they stand for.
    let releases = packages.iter().filter_map(|name| name.strip_prefix(PREFIX));
    let releases = releases.filter(|it| it.starts_with(|first: char| first.is_ascii_digit()));
    let numbers = |release: &str| {
        let runs = release.split(|it: char| !it.is_ascii_digit());
        Vec::from_iter(runs.filter_map(|run| run.parse::<u32>().ok()))
    };
    FLAVOURS
        .iter()
        .find_map(|flavour| {
            // Any other flavour, such as `-rt-amd64`, has a word where the version ends in a number.
            let is_plain = |version: &&str| version.ends_with(|last: char| last.is_ascii_digit());
            let version =
                |release: &&str| release.strip_suffix(flavour).filter(is_plain).map(numbers);
            releases.clone().filter_map(|it| Some((version(&it)?, it))).max()
        })
        .map(|(_, release)| release)
}

/// The packages that make up the newest kernel. Ubuntu, and Debian after 13, keep the modules or
/// the kernel itself in further packages, whose names end with the same release.
fn packages(apt: &Apt) -> Result<Vec<String>> {
    let offered = apt.names_starting(PREFIX)?;
    let release = newest(&offered)
        .with_context(|| format!("apt offers no x86-64 kernel; set {OVERRIDE} to one"))?;
    let main = format!("{PREFIX}{release}");
    let parts = apt.dependencies(&main)?.into_iter().filter(|name| name.ends_with(release));
    Ok(parts.chain([main]).collect())
}

/// Moves the kernel and the modules out of the unpacked packages, into the layout of [`folder`].
fn arrange(unpacked: &Path, kept: &Path) -> Result<()> {
    fs::create_dir_all(kept.join("modules"))?;
    let entries = WalkDir::new(unpacked).into_iter().collect::<Result<Vec<_>, _>>()?;
    for entry in entries {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
        if entry.file_type().is_dir() && path.with_file_name("").ends_with("lib/modules") {
            fs::write(kept.join("release"), &*name)?;
        } else if entry.file_type().is_file() && name.starts_with("vmlinuz") {
            fs::rename(path, kept.join("vmlinuz"))?;
        } else if entry.file_type().is_file() && name.split('.').nth(1) == Some("ko") {
            fs::rename(path, kept.join("modules").join(&*name))?;
        }
    }
    ensure!(kept.join("vmlinuz").is_file(), "the packages hold no kernel; set {OVERRIDE} to one");
    Ok(())
}

/// Downloads the kernel. Its folder appears whole or not at all, so the modules always match it.
pub fn install() -> Result<()> {
    ensure!(!is_overridden(), "{OVERRIDE} names no file: {:?}", image());
    ensure!(
        super::has_apt(),
        "set {OVERRIDE} to a kernel image, such as that of Debian's linux-image-amd64"
    );
    let parent = folder().with_file_name("");
    fs::create_dir_all(&parent)?;
    let scratch = Scratch::within(&parent)?;
    let kept = scratch.path().join("kept");
    arrange(&debian::unpack(Arch::X86_64, &scratch, packages)?, &kept)?;
    if folder().exists() {
        fs::remove_dir_all(folder())?;
    }
    Ok(fs::rename(kept, folder())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_release_is_chosen_by_its_numbers() {
        let newest = |releases: &str| {
            let names = releases.split(' ').map(|it| format!("{PREFIX}{it}"));
            newest(&Vec::from_iter(names)).map(String::from)
        };
        let debian = "amd64 6.1.0-59-amd64 6.12-amd64 6.12.99+deb12-amd64 6.12.100+deb12-amd64 \
            6.12.101+deb12-amd64-dbg 6.13.1+deb12-cloud-amd64 6.13.1+deb12-rt-amd64";
        assert_eq!(newest(debian).unwrap(), "6.12.100+deb12-amd64");
        let ubuntu = "generic 6.8.0-90-generic 6.14.0-9-generic unsigned-6.15.0-1-generic";
        assert_eq!(newest(ubuntu).unwrap(), "6.14.0-9-generic");
        assert_eq!(newest("amd64 6.12.9+deb12-arm64"), None);
    }

    #[test]
    fn a_kernel_is_gathered_from_several_packages() {
        let top = tempfile::tempdir().unwrap();
        let (unpacked, kept) = (top.path().join("files"), top.path().join("kept"));
        let add = |name: &str| {
            let path = unpacked.join(name);
            fs::create_dir_all(path.with_file_name("")).unwrap();
            fs::write(path, name).unwrap();
        };
        add("usr/lib/modules/7.0-amd64/kernel/arch/x86/kvm/kvm.ko.xz");
        assert!(arrange(&unpacked, &kept).is_err());
        add("boot/vmlinuz-7.0-amd64");
        arrange(&unpacked, &kept).unwrap();
        let read = |name| fs::read_to_string(kept.join(name)).unwrap();
        assert_eq!([read("release"), read("vmlinuz")], ["7.0-amd64", "boot/vmlinuz-7.0-amd64"]);
        assert!(read("modules/kvm.ko.xz").ends_with("kvm.ko.xz"));
    }
}
