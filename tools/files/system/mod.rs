//! The parts of the host's system that a program of the host's finds without being told of.
//!
//! | what | how |
//! |---|---|
//! | `/usr`, `/lib` and their like | mounted, or links as on the host |
//! | the program's own `installation` | mounted |
//! | what those link to in `/etc` | copied, if every user may read it: see `configuration` |
//! | `/bin` | a link to each of the host's programs, beside the bundled ones |

mod configuration;
mod installation;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files::archive::Archive;
use crate::options::Arch;

const USR: &str = "/usr";
/// Most systems have made these links into [`USR`].
const OTHER_FOLDERS: [&str; 4] = ["/lib", "/lib32", "/lib64", "/sbin"];
const BIN: &str = "/bin";

/// True if the program at this path of the host's is part of something larger than itself.
pub fn is_installed(program: &Path) -> bool {
    program.canonicalize().is_ok_and(|it| it.starts_with(USR))
        || !installation::of(program).is_empty()
}

/// Mounts the system's folders, and the installations of `programs`, which are paths of the host's.
pub fn mount(archive: &mut Archive, arch: Arch, programs: &[PathBuf]) -> Result<()> {
    // Debian's cross compilers keep the guest's C library in a folder of their own.
    let cross = Some(arch.cross_root().join("lib")).filter(|it| !arch.is_native() && it.is_dir());
    let system = [USR].into_iter().chain(OTHER_FOLDERS).map(PathBuf::from);
    let installed = programs.iter().flat_map(|program| installation::of(program));
    for path in system.chain(installed) {
        let added = match (&cross, fs::read_link(&path)) {
            (Some(cross), _) if path == Path::new("/lib") => archive.mount(cross, &path, false),
            _ if archive.is_mounted(&path) => Ok(()),
            (_, Ok(target)) => archive.add_link(&path, target),
            _ if path.is_dir() => archive.mount(&path, &path, false),
            _ if path.is_file() => archive.add_copy(&path, &path),
            _ => Ok(()),
        };
        added.with_context(|| format!("cannot give the guest {path:?}"))?;
    }
    Ok(())
}

/// Copies in the part of `/etc` that the system's folders need, but for what a mount covers.
pub fn add_configuration(archive: &mut Archive) -> Result<()> {
    let real = |path: &&str| Path::new(path).symlink_metadata().is_ok_and(|it| it.is_dir());
    let folders =
        Vec::from_iter([USR].into_iter().chain(OTHER_FOLDERS).filter(real).map(Path::new));
    let linked = configuration::linked_from(
        &folders,
        Path::new("/etc"),
        &crate::root().join("target/etc-links"),
    );
    for path in linked {
        if !archive.is_mounted(&path) {
            archive.add_if_absent(&path)?;
        }
    }
    Ok(())
}

/// Gives the guest's `/bin` each of the host's programs there whose name it does not have yet.
pub fn add_programs(archive: &mut Archive) -> Result<()> {
    let (bin, real) = (Path::new(BIN), Path::new(BIN).canonicalize()?);
    if archive.is_mounted(bin) {
        return Ok(());
    } else if real == bin {
        return archive.mount(bin, bin, false);
    }
    // Mounting the folder a second time would misdirect its links to `../lib` and the like.
    for entry in fs::read_dir(&real)? {
        let name = entry?.file_name();
        archive.link_if_absent(bin.join(&name), real.join(&name));
    }
    Ok(())
}

/// True if [`add_programs`] would give the guest a program of this name.
pub fn has_program(name: &str) -> bool {
    Path::new(BIN).join(name).is_file()
}
