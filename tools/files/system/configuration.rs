//! The part of `/etc` that the system's folders link to, such as Debian's alternatives and Java's settings.
//!
//! `/etc` also holds the host's secrets, so nothing is taken that some user of the host may not read.
//! Finding the links means reading every folder of `/usr`, which takes seconds, so their targets are
//! kept in a file. What those hold, and who may read them, is looked at afresh for each run.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use pagoda_wire::digest::Digester;
use walkdir::WalkDir;

/// The index in which the dynamic linker looks libraries up. No link leads to it.
const LINKER_CACHE: &str = "ld.so.cache";

/// The files, folders and links in `etc` that the links in `folders` lead to, with all that those hold and
/// lead to there. `cache` is the file that keeps the search's result.
pub fn linked_from(folders: &[&Path], etc: &Path, cache: &Path) -> BTreeSet<PathBuf> {
    let (mut pending, mut found) = (targets(folders, etc, cache), BTreeSet::new());
    pending.push(etc.join(LINKER_CACHE));
    let mut open_folders = BTreeSet::from([etc.to_owned()]);
    while let Some(path) = pending.pop() {
        // A link to all of it would ask for much that no program needs.
        if path == etc || !path.starts_with(etc) || found.contains(&path) {
            continue;
        }
        let on_the_way = Vec::from_iter(
            path.ancestors().take_while(|it| !open_folders.contains(*it) || *it == path),
        );
        for step in on_the_way.into_iter().rev() {
            let Ok(metadata) = step.symlink_metadata() else { break };
            let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
            if metadata.is_symlink() {
                if found.insert(step.to_owned()) {
                    let rest = path.iter().skip(step.iter().count());
                    pending
                        .extend(target_of(step).map(|target| target.iter().chain(rest).collect()));
                }
                break;
            } else if metadata.mode() & needed != needed {
                break;
            } else if step != path {
                open_folders.insert(step.into());
            } else if metadata.is_dir() || metadata.is_file() {
                pending.extend(entries(step));
                found.insert(step.into());
            }
        }
    }
    found
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Where a link leads, if no other link is on the way.
fn target_of(link: &Path) -> Option<PathBuf> {
    let mut path = link.parent()?.to_owned();
    for step in fs::read_link(link).ok()?.components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir => drop(path.pop()),
            _ => path.push(step),
        }
    }
    Some(path)
}

/// The targets in `etc` of the links in `folders`. The search is made again whenever `etc`, one of
/// `folders` or a folder directly within those has changed, as it does when a package is installed.
fn targets(folders: &[&Path], etc: &Path, cache: &Path) -> Vec<PathBuf> {
    let tops = folders.iter().chain([&etc]);
    let watched = BTreeSet::from_iter(tops.flat_map(|top| entries(top).chain([top.into()])));
    let mut digester = Digester::default();
    for (path, metadata) in watched.iter().filter_map(|it| Some((it, it.symlink_metadata().ok()?)))
    {
        if metadata.is_dir() {
            digester
                .add(format!("{path:?} {} {}", metadata.ctime(), metadata.ctime_nsec()).as_bytes());
        }
    }
    let stamp = digester.finish().to_le_bytes();
    let list = fs::read(cache).ok().filter(|list| list.starts_with(&stamp)).unwrap_or_else(|| {
        let all = folders.iter().flat_map(WalkDir::new).flatten();
        let links = all.filter(|entry| entry.file_type().is_symlink());
        let targets =
            links.filter_map(|link| target_of(link.path())).filter(|it| it.starts_with(etc));
        let list = targets.flat_map(|it| [it.as_os_str().as_bytes(), b"\0"].concat());
        let list = Vec::from_iter(stamp.into_iter().chain(list));
        // Without the file, the next run is only slower.
        let _ = save(cache, &list);
        list
    });
    list[stamp.len()..].split(|&byte| byte == 0).map(|it| OsStr::from_bytes(it).into()).collect()
}

/// The file appears whole or not at all, so several commands can run at once.
fn save(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn only_what_is_linked_to_and_open_to_all_is_taken() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |path: &str| temporary.path().join(path);
        let allow =
            |path, mode| fs::set_permissions(at(path), fs::Permissions::from_mode(mode)).unwrap();
        for (folder, mode) in
            [("usr/lib", 0o755), ("etc/app", 0o755), ("etc/closed", 0o750), ("home", 0o755)]
        {
            fs::create_dir_all(at(folder)).unwrap();
            allow(folder, mode);
        }
        for file in
            ["app/open", "app/key", "closed/inner", "chosen", "unlinked", "late", "../home/own"]
        {
            fs::write(at("etc").join(file), "").unwrap();
            let mode = fs::Permissions::from_mode(if file == "app/key" { 0o640 } else { 0o644 });
            fs::set_permissions(at("etc").join(file), mode).unwrap();
        }
        let link = |path, target: &str| symlink(target, at(path)).unwrap();
        link("usr/lib/folder", "../../etc/app");
        link("usr/lib/inner", "../../etc/closed/inner");
        link("usr/lib/all", "../../etc");
        link("usr/lib/through", "../../etc/away/own");
        link("etc/away", "../home");
        link("etc/app/choice", "../chosen");
        link("etc/app/loop", "loop");
        let found = || {
            let found = linked_from(&[&at("usr")], &at("etc"), &at("cache"));
            let names =
                found.iter().map(|it| it.strip_prefix(at("etc")).unwrap().to_str().unwrap());
            Vec::from_iter(names).join(" ")
        };
        assert_eq!(found(), "app app/choice app/loop app/open away chosen");
        allow("etc/app/open", 0o600);
        assert_eq!(found(), "app app/choice app/loop away chosen");
        fs::create_dir(at("usr/new")).unwrap();
        link("usr/new/link", "../../etc/late");
        assert_eq!(found(), "app app/choice app/loop away chosen late");
    }
}
