//! Images that boot through the system's GRUB, and Multiboot2.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{ARCHIVE, Contents, IMAGE, KERNEL, MENU_SECONDS};
use crate::build::setup::{self, share_folders};
use crate::options::Kernel;
use crate::{machine, output_of};

const NO_DECORATION: [&str; 3] = ["--fonts=", "--locales=", "--themes="];

/// GRUB's tools leave out, without a word, a platform that is not installed.
pub fn shortcoming() -> Option<&'static str> {
    let folders = share_folders("grub-mkrescue");
    let places = ["../lib/grub", "../lib/x86_64-elf/grub", "grub2"];
    let folders = Vec::from_iter(folders.iter().flat_map(|share| places.map(|it| share.join(it))));
    let lacks = |platform| !folders.iter().any(|folder| folder.join(platform).is_dir());
    let warnings = [
        ("i386-pc", "GRUB's i386-pc files are missing, so the image will not boot under BIOS"),
        (
            "x86_64-efi",
            "GRUB's x86_64-efi files are missing, so the image will not boot under UEFI",
        ),
    ];
    warnings.into_iter().find(|it| lacks(it.0)).map(|it| it.1)
}

fn write_menu(contents: &Contents, root: &Path) -> Result<()> {
    let mut menu = String::from("insmod all_video\nset timeout=0\n");
    if contents.entries.len() > 1 {
        let console = machine::console(contents.options);
        menu += &format!("set timeout={MENU_SECONDS}\n");
        menu += &format!("serial --unit={} --speed={}\n", console.port, console.baud);
        menu += "terminal_input --append serial\nterminal_output --append serial\n";
    }
    let (kernel, archive) = match contents.options.kernel {
        Kernel::Pagoda => ("multiboot2", "module2 --nounzip"),
        Kernel::Linux | Kernel::LinuxStock => ("linux", "initrd"),
    };
    for entry in contents.entries {
        let (title, line) = (&entry.title, &entry.command_line);
        menu += &format!(
            "menuentry '{title}' {{\n  {kernel} {KERNEL} {line}\n  {archive} {ARCHIVE}\n}}\n"
        );
    }
    fs::create_dir_all(root.join("boot/grub"))?;
    Ok(fs::write(root.join("boot/grub/grub.cfg"), menu)?)
}

/// Its temporary files go beside `root`, where they cannot be left behind.
fn tool(name: &str, root: &Path) -> Result<Command> {
    let scratch = root.parent().context("no scratch folder")?;
    let mut command = Command::new(setup::program(name).with_context(|| format!("no {name}"))?);
    command.args(NO_DECORATION).env("TMPDIR", scratch).current_dir(scratch);
    Ok(command)
}

pub fn write_image(contents: &Contents, root: &Path) -> Result<()> {
    write_menu(contents, root)?;
    output_of(tool("grub-mkrescue", root)?.args(["-o", IMAGE]).args(root.file_name())).map(drop)
}

pub fn write_pxe(contents: &Contents, root: &Path) -> Result<&'static str> {
    // Left to itself, Fedora's would use boot/grub2.
    let folders = ["--subdir=/boot/grub", "--net-directory"];
    output_of(tool("grub-mknetdir", root)?.args(folders).args(root.file_name()))?;
    write_menu(contents, root)?;
    Ok("boot/grub/i386-pc/core.0 for BIOS, or boot/grub/x86_64-efi/core.efi for UEFI")
}
