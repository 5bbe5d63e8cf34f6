//! Chooses a boot loader, and lays out the files that either of them boots.

mod grub;
mod limine;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::build::setup::{self, Need};
use crate::files::elf;
use crate::host::scratch::Scratch;
use crate::options::{Arch, Kernel, LoaderOptions, Options};
use crate::quote;

pub use limine::{VARIABLE as LIMINE_VARIABLE, find as find_limine};

/// Paths inside an image, and the image's own inside the scratch folder.
pub const KERNEL: &str = "/pagoda/kernel";
pub const ARCHIVE: &str = "/pagoda/files.cpio";
pub const IMAGE: &str = "boot.iso";
/// How long a menu of several entries waits.
pub const MENU_SECONDS: u32 = 3;

/// Both hold only settings and the command's own words, so neither needs quoting.
pub struct Entry {
    pub title: String,
    pub command_line: String,
}

pub struct Contents<'a> {
    pub options: &'a Options,
    pub kernel: &'a Path,
    pub archive: &'a Path,
    /// The first boots unless a key is pressed.
    pub entries: &'a [Entry],
}

impl Contents<'_> {
    /// Makes a folder of that name in `scratch`, with the kernel and the archive in it.
    fn lay_out(&self, name: &str, scratch: &Scratch) -> Result<PathBuf> {
        let (root, kernel) = (scratch.path().join(name), fs::read(self.kernel)?);
        fs::create_dir_all(root.join("pagoda"))?;
        let kernel = match self.options.kernel {
            Kernel::Pagoda => elf::strip(kernel, self.options.arch)?,
            Kernel::Linux | Kernel::LinuxStock => kernel,
        };
        fs::write(root.join(&KERNEL[1..]), kernel)?;
        fs::hard_link(self.archive, root.join(&ARCHIVE[1..]))
            .or_else(|_| fs::copy(self.archive, root.join(&ARCHIVE[1..])).map(drop))?;
        Ok(root)
    }
}

pub enum Loader {
    Limine(PathBuf),
    Grub,
}

impl Loader {
    /// Also installs what it takes.
    pub fn choose(options: &Options) -> Result<Self> {
        let LoaderOptions { limine, grub } = &options.loader;
        let found = if *grub { None } else { limine::find(limine.as_deref(), options.arch)? };
        ensure!(
            found.is_some() || options.arch == Arch::X86_64,
            "GRUB has no Multiboot2 on AArch64, so this needs Limine: see --limine DIR"
        );
        setup::ensure(&[if found.is_some() { Need::Xorriso } else { Need::Grub }])?;
        Ok(found.map_or(Self::Grub, Self::Limine))
    }

    pub fn describe(&self, options: &Options) -> String {
        let protocol = if options.kernel == Kernel::Pagoda { " and Multiboot2" } else { "" };
        match self {
            Self::Limine(folder) => format!("using Limine, from {}", quote(folder)),
            Self::Grub if options.loader.grub => format!("using the system's GRUB{protocol}"),
            Self::Grub => format!("found no Limine, so using the system's GRUB{protocol}"),
        }
    }

    /// How its images fall short of booting every way.
    pub fn shortcoming(&self, arch: Arch) -> Option<&'static str> {
        match self {
            Self::Limine(folder) => limine::shortcoming(folder, arch),
            Self::Grub => grub::shortcoming(),
        }
    }

    /// Returns the image's name in `scratch`.
    pub fn write_image(&self, contents: &Contents, scratch: &Scratch) -> Result<&'static str> {
        let root = contents.lay_out("disc", scratch)?;
        match self {
            Self::Limine(folder) => limine::write_image(folder, contents, &root),
            Self::Grub => grub::write_image(contents, &root),
        }
        .context("cannot make the image")
        .map(|()| IMAGE)
    }

    /// Returns a folder in `scratch`, and the files in it that firmware must ask for.
    pub fn write_pxe(
        &self,
        contents: &Contents,
        scratch: &Scratch,
    ) -> Result<(PathBuf, &'static str)> {
        let root = contents.lay_out("pxe", scratch)?;
        match self {
            Self::Limine(folder) => limine::write_pxe(folder, contents, &root),
            Self::Grub => grub::write_pxe(contents, &root),
        }
        .context("cannot make the PXE folder")
        .map(|boot_files| (root, boot_files))
    }
}
