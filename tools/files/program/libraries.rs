//! Finds a program's libraries on the host, and gives them to the guest.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Result;

use super::Programs;
use crate::files::elf;
use crate::options::Arch;

/// Where a loader looks unaided, on Debian and on others.
fn system_folders(arch: Arch) -> Vec<PathBuf> {
    let own = ["/lib", "/usr/lib"].map(|folder| Path::new(folder).join(arch.facts().gnu_triple));
    own.into_iter().chain(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(PathBuf::from)).collect()
}

/// The host's file for the guest's `path`: a cross compiler's, if the host has none of its own.
pub fn on_host(path: &Path, arch: Arch) -> PathBuf {
    let cross = path.strip_prefix("/").map(|path| arch.cross_root().join(path));
    cross.ok().filter(|cross| !path.exists() && cross.exists()).unwrap_or_else(|| path.into())
}

impl Programs<'_> {
    /// Searches as a loader would. `ldd` is no help: it may run the program, and knows one libc.
    pub(super) fn add_libraries(&mut self, program: &Path, needs: elf::Needs) -> Result<()> {
        let (archive, arch, library_path) =
            (&mut *self.archive, self.arch, &mut self.needs.library_path);
        let mut seen = BTreeSet::new();
        let loader = needs.interpreter.as_deref().and_then(Path::file_name).unwrap_or_default();
        if let Some(suffix) = loader.to_str().and_then(|name| name.strip_prefix("ld-musl")) {
            // That loader is its own libc.
            seen.extend(["libc.so".into(), format!("libc.musl{suffix}").into()]);
        }
        let mut folders = Vec::new();
        let system_folders = system_folders(arch);
        let last_resort = system_folders.iter().cloned().chain(["/usr/local/lib".into()]);
        let last_resort = Vec::from_iter(self.search_path.iter().cloned().chain(last_resort));

        let mut pending = VecDeque::from([(fs::canonicalize(program)?, needs)]);
        while let Some((user, needs)) = pending.pop_front() {
            let origin = user.parent().unwrap_or(&user).to_string_lossy();
            let expand = |it: &String| it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
            folders.extend(needs.run_path.iter().map(expand).map(PathBuf::from));
            for name in needs.libraries.into_iter().filter(|name| seen.insert(name.clone())) {
                let mut candidates = folders.iter().chain(&last_resort).filter_map(|folder| {
                    let library = std::path::absolute(folder.join(&name)).ok()?;
                    let host = archive.origin(&library).unwrap_or_else(|| on_host(&library, arch));
                    let needs = elf::needs(&fs::read(&host).ok()?, arch).ok()?;
                    Some((library, host, needs))
                });
                let missing =
                    || io::Error::new(io::ErrorKind::NotFound, format!("no library {name:?}"));
                let (library, host, needs) = candidates.next().ok_or_else(missing)?;
                archive.add_program(&host, &library)?;
                let folder = library.parent().unwrap_or(&library).to_owned();
                if !system_folders.contains(&folder) && !library_path.contains(&folder) {
                    library_path.push(folder);
                }
                pending.push_back((library, needs));
            }
        }
        Ok(())
    }
}
