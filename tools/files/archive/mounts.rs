//! The host's folders that lie beneath an archive's own files, and that the guest fetches from.
//!
//! Where a guest cannot fetch, [`Archive::carry`] turns them into copies. Neither way is a link on the
//! host ever followed below the top of a mount: it is only text, which the guest follows in its own tree.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pagoda_wire::mounts;
use walkdir::WalkDir;

use super::{Archive, Given, Node};

/// Each mount takes a device, and either board has room for 32 with its others.
const MAX_MOUNTS: usize = 24;

/// A folder or a file of the host's, which the guest fetches from.
#[derive(Clone)]
pub(super) struct Mount {
    /// Its canonical path.
    host: PathBuf,
    is_file: bool,
    /// True if the user named it with `--share`.
    is_named: bool,
}

/// A folder that QEMU is to serve.
pub struct Export {
    pub tag: String,
    pub folder: PathBuf,
}

/// Something that a guest has looked up: the tag of an [`Export`], and the path below its folder.
pub type Used = (String, PathBuf);

impl Archive {
    /// Lets the guest find the host's folder or file at `guest`, in place of any earlier mount there. The
    /// archive's own files hide those of a folder. Mount a folder before any that lies within it.
    pub fn mount(&mut self, host: &Path, guest: &Path, is_named: bool) -> Result<()> {
        let host = host.canonicalize()?;
        let is_file = host.is_file();
        ensure!(is_file || host.is_dir(), "{host:?} is neither a regular file nor a folder");
        if is_file { File::open(&host).map(drop) } else { fs::read_dir(&host).map(drop) }?;
        let place = self.insert(guest, if is_file { Node::MountPoint } else { Node::Folder })?;
        let is_kernels = ["/dev", "/proc", "/sys"].iter().any(|it| place.starts_with(it));
        ensure!(
            place.parent().is_some() && !is_kernels,
            "the guest provides {place:?}; see --share HOST:GUEST"
        );
        self.mounts.insert(place, Mount { host, is_file, is_named });
        ensure!(
            self.mounts.len() <= MAX_MOUNTS,
            "a guest can have {MAX_MOUNTS} of the host's folders, with the system's"
        );
        Ok(())
    }

    /// The host's path for what a mount has at `path`, which is absolute and has no link on its way. It
    /// need not exist. `None` if no mount covers `path`, or if the archive has a file or link there.
    pub(super) fn beneath(&self, path: &Path) -> Option<PathBuf> {
        let (top, mount) = self.mount_over(path)?;
        let is_hidden =
            !matches!(self.nodes.get(path), None | Some(Node::Folder | Node::MountPoint));
        (!is_hidden)
            .then(|| mount.host.iter().chain(path.iter().skip(top.iter().count())).collect())
    }

    /// The innermost mount that covers `path`, and where it is.
    fn mount_over(&self, path: &Path) -> Option<(&PathBuf, &Mount)> {
        let starts_with =
            |top: &Path| match path.as_os_str().as_bytes().strip_prefix(top.as_os_str().as_bytes())
            {
                Some(rest) => matches!(rest, [] | [b'/', ..]),
                None => false,
            };
        self.mounts.iter().rfind(|(top, _)| starts_with(top))
    }

    /// True if some mount covers `path`, which is absolute.
    pub fn is_mounted(&self, path: &Path) -> bool {
        self.mount_over(path).is_some()
    }

    /// True if the guest has folders of the host's that the user did not name.
    pub fn has_system_folders(&self) -> bool {
        self.mounts.values().any(|mount| !mount.is_named)
    }

    fn tagged_mounts(&self) -> impl Iterator<Item = (String, &PathBuf, &Mount)> {
        (0..).zip(&self.mounts).map(|(number, (top, mount))| (format!("host{number}"), top, mount))
    }

    /// Adds the list of mounts, for a guest that is to fetch from them. Returns what QEMU must serve.
    ///
    /// QEMU serves only folders. So for a single file it serves the folder that holds it, and the
    /// guest's kernel keeps the rest of that from its programs.
    pub fn export(&mut self) -> Result<Vec<Export>> {
        let (mut list, mut exports) = (Vec::new(), Vec::new());
        for (tag, top, Mount { host, is_file, .. }) in self.tagged_mounts() {
            let (folder, file) = match host.parent().zip(host.file_name()) {
                Some(parts) if *is_file => parts,
                _ => (host.as_path(), OsStr::new("")),
            };
            // A file that was added later has taken the place of the mount.
            if *is_file && !matches!(self.nodes[top], Node::MountPoint) {
                continue;
            }
            let (guest, file) = (top.as_os_str().as_bytes(), file.as_bytes());
            mounts::Mount { tag: tag.as_bytes(), guest, file }.encode(&mut list);
            exports.push(Export { tag, folder: folder.into() });
        }
        if !exports.is_empty() {
            self.add_bytes(OsStr::from_bytes(mounts::PATH.to_bytes()).as_ref(), list)?;
        }
        Ok(exports)
    }

    /// Replaces the mounts with copies: of all that the user named, of the programs and the libraries
    /// that they name, and of what a rehearsal has `used`.
    pub fn carry(&mut self, used: &BTreeSet<Used>) -> Result<()> {
        let mut wanted = std::mem::take(&mut self.programs);
        for (tag, top, mount) in self.tagged_mounts() {
            if mount.is_named {
                wanted.extend(self.shared_within(top, mount, top)?.into_iter().map(|it| it.0));
            } else {
                wanted.extend(used.iter().filter(|it| it.0 == tag).map(|it| top.join(&it.1)));
            }
        }
        // The order puts each folder before what it holds.
        for path in wanted {
            // A program can write to the kernel's log, so a path from there may hold a link or `..`.
            let is_direct = |host: &PathBuf| {
                host.ancestors().nth(1).is_some_and(|folder| {
                    host.file_name().is_some()
                        && folder.canonicalize().is_ok_and(|real| real == folder)
                })
            };
            let Some(host) = self.beneath(&path).filter(is_direct) else { continue };
            let is_named = self.mount_over(&path).is_some_and(|it| it.1.is_named);
            let node = match host.symlink_metadata() {
                Ok(it) if it.is_dir() => Node::Folder,
                Ok(it) if it.is_symlink() => Node::Link(fs::read_link(&host)?),
                // The rehearsal may only have looked at a file that the user cannot read.
                Ok(it) if it.is_file() && (is_named || File::open(&host).is_ok()) => {
                    Node::copy(&host, &it)
                }
                _ => continue,
            };
            // A folder of the archive's hides a file or a link of the host's.
            if !matches!(self.nodes.get(&path), Some(Node::Folder)) {
                let path = self.insert(&path, node)?;
                self.sources.extend(is_named.then_some((path, host)));
            }
        }
        self.mounts.clear();
        Ok(())
    }

    /// What the guest finds at or below `within` of the mount at `top`: its path there, and the host's.
    fn shared_within(
        &self,
        top: &Path,
        mount: &Mount,
        within: &Path,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let start = if within.starts_with(top) { within } else { top };
        let is_shown = |path: &Path, host: &Path| self.beneath(path).is_some_and(|it| it == host);
        let first = self
            .beneath(start)
            .filter(|it| it.starts_with(&mount.host) && it.symlink_metadata().is_ok());
        let Some(first) = first.filter(|_| start.starts_with(within)) else {
            return Ok(Vec::new());
        };
        let (mut entries, mut found) = (WalkDir::new(&first).into_iter(), Vec::new());
        while let Some(entry) = entries.next() {
            let entry = entry.with_context(|| format!("cannot read all of {first:?}"))?;
            let path = PathBuf::from_iter(start.iter().chain(entry.path().strip_prefix(&first)?));
            if is_shown(&path, entry.path()) {
                found.push((path, entry.into_path()));
            } else if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        }
        Ok(found)
    }

    /// What the user has shared at or below `within`: its path in the guest and on the host, and what it is.
    pub(super) fn named_within(&self, within: &Path) -> Result<Vec<(PathBuf, PathBuf, Given)>> {
        let mut given = Vec::new();
        for (top, mount) in self.mounts.iter().filter(|it| it.1.is_named) {
            for (path, host) in self.shared_within(top, mount, within)? {
                let node = match host.symlink_metadata()? {
                    it if it.is_dir() => Node::Folder,
                    it if it.is_symlink() => Node::Link(fs::read_link(&host)?),
                    it if it.is_file() => Node::copy(&host, &it),
                    _ => continue,
                };
                given.extend(node.given().map(|it| (path, host, it)));
            }
        }
        Ok(given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_used_within_a_mount_is_carried() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |path: &str| temporary.path().join(path);
        fs::create_dir(at("system")).unwrap();
        ["system/used", "system/unused", "secret"]
            .iter()
            .for_each(|it| fs::write(at(it), "").unwrap());
        std::os::unix::fs::symlink(temporary.path(), at("system/link")).unwrap();
        let mut archive = Archive::new(Path::new("/")).unwrap();
        archive.mount(&at("system"), Path::new("/usr"), false).unwrap();
        let used =
            ["used".into(), "link".into(), "link/secret".into(), "../secret".into(), at("secret")];
        archive.carry(&BTreeSet::from(used.map(|path| ("host0".into(), path)))).unwrap();
        let carried = ["system/used", "system/unused", "secret"]
            .map(|it| archive.copies(&at(it).canonicalize().unwrap()));
        assert_eq!(carried, [true, false, false]);
    }
}
