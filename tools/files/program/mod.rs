//! Finds the program to run, and copies a host's program in with its interpreter and libraries.

mod companions;
mod libraries;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::build::setup;
use crate::files::archive::Archive;
use crate::files::elf;
use crate::options::Arch;
use companions::Companion;
use libraries::{add_libraries, on_host};

/// Scripts whose interpreter is a script, as on Linux.
const MAX_NESTING: u32 = 4;
/// The folders of the guest's `PATH`. The bundled programs are in the first.
const GUEST_PATH: [&str; 2] = ["/bin", "/usr/bin"];

/// A program that cannot start: the two errors that have an exit status of their own.
#[derive(Debug)]
pub struct Unrunnable {
    pub program: OsString,
    pub not_found: bool,
    pub reason: String,
}

impl fmt::Display for Unrunnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {:?}: {}", self.program, self.reason)
    }
}

impl std::error::Error for Unrunnable {}

pub struct Program {
    /// In the guest.
    pub path: PathBuf,
    /// The folders of libraries that the guest's loader would not find by itself.
    pub library_path: Vec<PathBuf>,
}

/// Where the guest's `PATH` finds a program of the host's under this bare name, if it has one.
pub fn brought(archive: &Archive, name: &OsStr) -> Option<PathBuf> {
    let mut paths = GUEST_PATH.iter().map(|folder| Path::new(folder).join(name));
    paths.find(|path| archive.origin(path).is_some())
}

/// Makes each bundled name in `/bin` lead to the user's program of that name, if there is one.
pub fn let_users_programs_win(archive: &mut Archive, bundled: &BTreeSet<&str>) -> Result<()> {
    for name in bundled {
        let first = Path::new(GUEST_PATH[0]).join(name);
        if let Some(users) = brought(archive, name.as_ref()).filter(|path| *path != first) {
            archive.add_link(&first, users)?;
        }
    }
    Ok(())
}

/// A bare name is that of a program that the user has brought already, or else a bundled program's,
/// or else is looked up in the host's `PATH`.
pub fn add(
    archive: &mut Archive,
    arch: Arch,
    name: &OsStr,
    bundled: &BTreeSet<&str>,
) -> Result<Program, Unrunnable> {
    let refuse = |not_found, reason| Unrunnable { program: name.into(), not_found, reason };
    let path = if name.as_bytes().contains(&b'/') {
        name.into()
    } else if let Some(path) = brought(archive, name) {
        path
    } else if name.to_str().is_some_and(|name| bundled.contains(name)) {
        return Ok(Program { path: Path::new("/bin").join(name), library_path: Vec::new() });
    } else {
        setup::which(name).ok_or_else(|| {
            let names = Vec::from_iter(bundled.iter().copied()).join(", ");
            refuse(true, format!("not found in PATH or among the bundled programs ({names})"))
        })?
    };
    let mut library_path = Vec::new();
    add_executable(archive, arch, &path, &mut library_path, 0).map_err(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        refuse(kind == Some(io::ErrorKind::NotFound), format!("{error:#}"))
    })?;
    Ok(Program { path, library_path })
}

/// Adds a program that the main one will start, where the guest's `PATH` finds it too. Returns its
/// library path.
pub fn add_other(
    archive: &mut Archive,
    arch: Arch,
    name: &OsStr,
    bundled: &BTreeSet<&str>,
) -> Result<Vec<PathBuf>> {
    // The bundled programs are there anyway, so a bare name asks for the host's, if that can run.
    let is_native = std::env::consts::ARCH == crate::options::word(arch);
    let is_hosts = is_native && setup::which(name).is_some();
    let none = BTreeSet::new();
    let Program { path, library_path } =
        add(archive, arch, name, if is_hosts { &none } else { bundled })?;
    let in_path = GUEST_PATH.iter().any(|folder| path.with_file_name("") == Path::new(folder));
    if !in_path && let Some(name) = path.file_name() {
        let target = std::path::absolute(&path)?;
        archive.add_link(&Path::new("/usr/bin").join(name), target)?;
    }
    Ok(library_path)
}

/// Adds those that exist, and the libraries of each ELF file among them. What is missing shows, if
/// at all, when the program asks for it, as it would on the host.
fn add_companions(archive: &mut Archive, arch: Arch, of: &Path, library_path: &mut Vec<PathBuf>) {
    for Companion { path, without } in companions::of(of, arch) {
        let is_wanted = |entry: &DirEntry| {
            !without.iter().any(|start| entry.file_name().as_bytes().starts_with(start.as_bytes()))
        };
        let entries = WalkDir::new(path).follow_links(true).into_iter().filter_entry(is_wanted);
        for entry in entries.flatten().filter(|entry| entry.file_type().is_file()) {
            let path = entry.into_path();
            if archive.origin(&path).is_none() && archive.add_copy(&path, &path).is_ok() {
                let needs = read_if_elf(&path).and_then(|file| elf::needs(&file, arch).ok());
                needs.map(|needs| add_libraries(archive, arch, path, needs, library_path));
            }
        }
    }
}

fn read_if_elf(path: &Path) -> Option<Vec<u8>> {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).ok()?;
    (magic == object::elf::ELFMAG).then(|| fs::read(path).ok())?
}

fn add_executable(
    archive: &mut Archive,
    arch: Arch,
    path: &Path,
    library_path: &mut Vec<PathBuf>,
    depth: u32,
) -> Result<()> {
    ensure!(depth <= MAX_NESTING, "too many nested interpreters");
    // `--add` may have put it there.
    let host = archive.origin(path).map_or_else(|| on_host(path, arch), Path::to_owned);
    let metadata = fs::metadata(&host)?;
    ensure!(metadata.is_file(), "not a regular file");
    ensure!(metadata.permissions().mode() & 0o111 != 0, "no permission to execute");
    let file = fs::read(&host)?;
    archive.add_copy(&host, path)?;
    let interpreter = match file.strip_prefix(b"#!") {
        Some(script) => {
            let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty());
            Some(OsStr::from_bytes(word.context("#! names no interpreter")?).into())
        }
        None => {
            let needs = elf::needs(&file, arch)?;
            let interpreter = needs.interpreter.clone();
            if interpreter.is_some() {
                add_libraries(archive, arch, host.clone(), needs, library_path)?;
                add_companions(archive, arch, &host, library_path);
            }
            interpreter
        }
    };
    interpreter.map_or(Ok(()), |interpreter| {
        add_executable(archive, arch, &interpreter, library_path, depth + 1)
            .with_context(|| format!("its interpreter {interpreter:?}"))
    })
}
