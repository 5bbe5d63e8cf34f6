//! Finds the program to run, and gives the guest a host's program with its interpreter and libraries.

mod libraries;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result, ensure};

use crate::build::setup;
use crate::files::archive::Archive;
use crate::files::{elf, system};
use crate::options::Arch;
use libraries::on_host;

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

/// Adds programs to an archive, and notes what they need.
pub struct Programs<'a> {
    archive: &'a mut Archive,
    arch: Arch,
    /// The names of the bundled programs.
    bundled: &'a BTreeSet<&'a str>,
    /// Where to look for a library before the system's folders.
    search_path: Vec<PathBuf>,
    pub needs: Needs,
}

/// What the programs that have been added need, beside the files that they name.
#[derive(Default)]
pub struct Needs {
    /// The folders of libraries that the guest's loader would not find by itself.
    pub library_path: Vec<PathBuf>,
    /// True if some program is dynamic, is a script or is installed, and so may open any of the system's files.
    pub system: bool,
    /// The programs and interpreters that the guest finds at the host's own paths.
    pub in_place: Vec<PathBuf>,
}

/// Where the guest's `PATH` finds a program of the host's under this bare name, if it has one.
pub fn brought(archive: &Archive, name: &OsStr) -> Option<PathBuf> {
    let mut paths = GUEST_PATH.iter().map(|folder| Path::new(folder).join(name));
    paths.find(|path| archive.was_given(path))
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

impl<'a> Programs<'a> {
    pub fn new(
        archive: &'a mut Archive,
        arch: Arch,
        bundled: &'a BTreeSet<&'a str>,
        search_path: Vec<PathBuf>,
    ) -> Self {
        Self { archive, arch, bundled, search_path, needs: Needs::default() }
    }

    /// Adds the main program. Returns its path in the guest, or `None` for a bundled one.
    ///
    /// A bare name is that of a program that the user has brought already, or else a bundled program's,
    /// or else is looked up in the host's `PATH`.
    pub fn add(&mut self, name: &OsStr) -> Result<Option<PathBuf>, Unrunnable> {
        self.add_among(name, self.bundled)
    }

    fn add_among(
        &mut self,
        name: &OsStr,
        bundled: &BTreeSet<&str>,
    ) -> Result<Option<PathBuf>, Unrunnable> {
        let refuse = |not_found, reason| Unrunnable { program: name.into(), not_found, reason };
        let path = if name.as_bytes().contains(&b'/') {
            name.into()
        } else if let Some(path) = brought(self.archive, name) {
            path
        } else if name.to_str().is_some_and(|name| bundled.contains(name)) {
            return Ok(None);
        } else {
            setup::which(name).ok_or_else(|| {
                let names = Vec::from_iter(bundled.iter().copied()).join(", ");
                refuse(true, format!("not found in PATH or among the bundled programs ({names})"))
            })?
        };
        self.add_executable(&path, 0).map_err(|error| {
            let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
            refuse(kind == Some(io::ErrorKind::NotFound), format!("{error:#}"))
        })?;
        Ok(Some(path))
    }

    /// Adds a program that the main one will start, where the guest's `PATH` finds it too.
    pub fn add_other(&mut self, name: &OsStr) -> Result<()> {
        // The bundled programs are there anyway, so a bare name asks for the host's, if that can run.
        let (is_hosts, none) =
            (self.arch.is_native() && setup::which(name).is_some(), BTreeSet::new());
        let Some(path) = self.add_among(name, if is_hosts { &none } else { self.bundled })? else {
            return Ok(());
        };
        let in_path = GUEST_PATH.iter().any(|folder| path.with_file_name("") == Path::new(folder));
        if !in_path && let Some(name) = path.file_name() {
            let (link, target) = (Path::new("/usr/bin").join(name), std::path::absolute(&path)?);
            // The program may be a link to that very name.
            if self.archive.origin(&link) != self.archive.origin(&target) {
                self.archive.add_link(&link, target)?;
            }
        }
        Ok(())
    }

    fn add_executable(&mut self, path: &Path, depth: u32) -> Result<()> {
        ensure!(depth <= MAX_NESTING, "too many nested interpreters");
        // `--add` or `--share` may have put it there.
        let origin = self.archive.origin(path);
        let is_in_place = origin.is_none();
        let host = origin.unwrap_or_else(|| on_host(path, self.arch));
        let metadata = fs::metadata(&host)?;
        ensure!(metadata.is_file(), "not a regular file");
        ensure!(metadata.permissions().mode() & 0o111 != 0, "no permission to execute");
        let file = fs::read(&host)?;
        self.archive.add_program(&host, path)?;
        let interpreter = match file.strip_prefix(b"#!") {
            Some(script) => {
                let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
                let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty());
                Some(OsStr::from_bytes(word.context("#! names no interpreter")?).into())
            }
            None => {
                let needs = elf::needs(&file, self.arch)?;
                let interpreter = needs.interpreter.clone();
                if interpreter.is_some() {
                    self.add_libraries(&host, needs)?;
                }
                interpreter
            }
        };
        self.needs.system |= interpreter.is_some() || is_in_place && system::is_installed(&host);
        self.needs.in_place.extend(is_in_place.then_some(host));
        interpreter.map_or(Ok(()), |interpreter: PathBuf| {
            self.add_executable(&interpreter, depth + 1)
                .with_context(|| format!("its interpreter {interpreter:?}"))
        })
    }
}
