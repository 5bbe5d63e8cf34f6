//! `--gdb`: the command that attaches to a waiting machine.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::build::{guest, setup};
use crate::files::archive::Archive;
use crate::options::{Arch, Spec};
use crate::quote;

/// Where the kernel loads a position-independent program.
fn program_base(arch: Arch) -> u64 {
    match arch {
        Arch::X86_64 => 0x5555_5000_0000,
        Arch::Aarch64 => 0xaaaa_a000_0000,
        Arch::Armv7 => 0x5000_0000,
    }
}

/// The host's copy of the program, which still has its symbols.
fn program(spec: &Spec, archive: &Archive) -> Result<Option<PathBuf>> {
    let name = Path::new(&spec.command[0]);
    let bundled = guest::programs(spec.options.arch, spec.options.checked)?;
    let word = name.to_str().unwrap_or_default();
    let word = guest::tools().find(|tool| tool.0 == word).map_or(word, |tool| tool.1);
    let origin = |path: &Path| archive.origin(path);
    let is_bare = name.parent() == Some(Path::new(""));
    let brought = crate::files::program::brought(archive, name.as_ref()).filter(|_| is_bare);
    let path = brought.and_then(|path| origin(&path)).or_else(|| bundled.get(word).cloned());
    let path = path.or_else(|| origin(name)).or_else(|| setup::which(name));
    Ok(path.map(std::path::absolute).transpose()?)
}

/// What is added to the file's addresses. `None` for a script.
fn bias(file: &[u8], arch: Arch) -> Option<u64> {
    const TYPE: usize = 16;
    let kind = file.get(TYPE).filter(|_| file.starts_with(&object::elf::ELFMAG))?;
    Some(if u16::from(*kind) == object::elf::ET_DYN.0 { program_base(arch) } else { 0 })
}

/// The shell command that attaches gdb to the machine that listens on `socket`.
pub fn command(spec: &Spec, archive: &Archive, kernel: &Path, socket: &Path) -> Result<String> {
    let arch = spec.options.arch;
    // Debian's gdb knows only the host's architecture; most others know them all.
    let multiarch = "gdb-multiarch";
    let is_debian = Path::new("/etc/debian_version").exists();
    let gdb = if !arch.is_native() && is_debian { multiarch } else { "gdb" };

    // Breakpoints are set before any code is mapped, so it is read from the files.
    let mut steps = vec!["set trust-readonly-sections on".to_owned()];
    if let Some(path) = program(spec, archive)?
        && let Some(bias) = bias(&fs::read(&path)?, arch)
        && let Some(path) = path.to_str().filter(|path| !path.contains(char::is_control))
    {
        let path = path.replace('\\', r"\\").replace('"', r#"\""#);
        steps.push(format!("with confirm off -- add-symbol-file \"{path}\" -o {bias:#x}"));
    }
    // gdb takes a name with a colon for a host and a port.
    let socket = std::path::absolute(socket)?;
    let socket =
        socket.to_str().filter(|path| !path.contains(|it: char| it == ':' || it.is_control()));
    let socket = socket.context("--gdb needs a TMPDIR whose name is plain text with no colon")?;
    steps.push(format!("target remote {socket}"));
    let steps = steps.into_iter().flat_map(|step| ["-ex".into(), step.into()]);
    let words = [gdb.into(), "-q".into(), OsString::from(kernel)].into_iter().chain(steps);
    Ok(Vec::from_iter(words.map(quote)).join(" "))
}
