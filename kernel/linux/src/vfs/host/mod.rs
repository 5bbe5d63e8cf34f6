//! The host's files, which appear in the tree as they are first used.
//!
//! The guarantee: once it has been looked up, a file of the host's is a file like any other. It can be
//! written, renamed and removed, and none of that reaches the host. So no overlay is needed.
//!
//! | what | is fetched | and then |
//! |---|---|---|
//! | a directory's names | at the first lookup or listing there | the host's later changes are not seen |
//! | a file's attributes, or a link's target | at the first lookup of its name | it is an ordinary inode |
//! | a file's pages | when they are read or touched | they can be dropped until they are written |
//!
//! A link is only text, which the guest follows in its own tree, and `..` is the guest's own parent.
//! So neither leads to anything on the host that has not been mounted.

mod entries;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use pagoda_abi::settings::choice::HostLog;
use pagoda_core::{Frame, Kernel, Object, settings, time};
use pagoda_drivers::host::{self, Folder, Version};
use pagoda_hal::PAGE_SIZE;
use pagoda_vm::{IoError, ObjectId, PageSource};
use pagoda_wire::mounts::{self, Mount, Use};

pub use self::entries::HostEntries;
use super::archive::MountError;
use super::inode::{Content, FileSystem, Inode, Timestamp};
use super::path::{LastLink, Location, walk};
use super::ram_file::{QUOTA, RamFile, number_for};
use crate::errno::{Errno, Result};
use crate::fallible::{concat, zeroed};

/// Where a file is on the host. It stays the same when the guest renames the file.
pub struct HostPath {
    folder: &'static Folder,
    /// The path from the top of that folder.
    below: Vec<u8>,
}

/// The source of a regular file's pages.
struct HostFile {
    path: HostPath,
    /// What the file was when the guest first looked at it.
    version: Version,
}

impl PageSource<Kernel> for HostFile {
    fn read(&self, first: u64, frames: &[Frame]) -> core::result::Result<(), IoError> {
        self.path.folder.read(&self.path.below, &self.version, first, frames).or(Err(IoError))
    }
}

fn errno(error: host::Error) -> Errno {
    match error {
        host::Error::NotFound => Errno::ENOENT,
        host::Error::Denied => Errno::EACCES,
        host::Error::OutOfMemory => Errno::ENOMEM,
        host::Error::Io => Errno::EIO,
    }
}

impl HostPath {
    /// The path of the entry `name` in this directory.
    fn join(&self, name: &[u8]) -> Result<Self> {
        let slash: &[u8] = if self.below.is_empty() { b"" } else { b"/" };
        Ok(Self { folder: self.folder, below: concat(&[&self.below, slash, name])? })
    }

    /// Makes the inode for the file, which is to be `name` in `directory`. Returns `None` if the file has
    /// gone, or is a socket, a FIFO or a device.
    fn fetch(
        self,
        id: ObjectId,
        directory: &Arc<Inode>,
        name: &[u8],
    ) -> Result<Option<Arc<Inode>>> {
        let attributes = match self.folder.attributes(&self.below) {
            Err(host::Error::NotFound) => return Ok(None),
            attributes => attributes.map_err(errno)?,
        };
        pagoda_core::headroom()?;
        if settings().is(HostLog::On) {
            log::info!(
                "{}",
                Use { tag: self.folder.tag().into(), below: self.below.as_slice().into() }
            );
        }
        let (mode, version) = (attributes.mode, attributes.version);
        let make = |content| Inode::numbered(number_for(id), FileSystem::Ram, mode, content);
        let inode = match mode & S_IFMT {
            S_IFDIR => make(Content::directory()).inspect(|it| it.overlay(self))?,
            S_IFLNK => make(Content::Symlink(self.folder.read_link(&self.below).map_err(errno)?))?,
            S_IFREG => {
                let directory = directory.path().unwrap_or_default();
                let label =
                    concat(&[directory.strip_suffix(b"/").unwrap_or(&directory), b"/", name])?;
                let (label, source) =
                    (String::from_utf8_lossy(&label), HostFile { path: self, version });
                let object = Object::with_source(
                    id,
                    &label,
                    &QUOTA,
                    time::unix_now,
                    version.len,
                    Box::new(source),
                )?;
                RamFile::of_object(object, mode)?
            }
            _ => return Ok(None),
        };
        let time = |(seconds, nanos)| Timestamp { seconds, nanos };
        let mut metadata = inode.metadata.lock();
        (metadata.user, metadata.group) = (attributes.user, attributes.group);
        (metadata.accessed, metadata.changed) =
            (time(attributes.accessed), time(attributes.changed));
        metadata.modified = time(version.modified);
        drop(metadata);
        Ok(Some(inode))
    }
}

/// Mounts what the archive's list of the host's folders names, if it has such a list.
pub fn mount_all(root: &Arc<Inode>) -> core::result::Result<(), MountError> {
    let locate = |path: &[u8]| walk(None, root, root.clone(), concat(&[path])?, LastLink::Follow);
    let blame = |path: &[u8]| {
        let name = path.into();
        move |error| MountError::HostFolder { name, error }
    };
    let path = mounts::PATH.to_bytes();
    let list = match locate(path).and_then(Location::existing) {
        Err(Errno::ENOENT) => return Ok(()),
        list => list.and_then(|list| read_whole(&list)).map_err(blame(path))?,
    };
    // Every place is found first, so that no walk leads through a folder that is mounted already.
    let places =
        mounts::parse(&list).map(|it| Ok((it, locate(it.guest).map_err(blame(it.guest))?)));
    let places = places.collect::<core::result::Result<Vec<_>, _>>()?;
    places.into_iter().try_for_each(|(it, place)| mount(it, place).map_err(blame(it.guest)))
}

/// Puts a folder of the host's beneath the directory at `place`, or one file in the place of another.
fn mount(mount: Mount, place: Location) -> Result<()> {
    let top =
        HostPath { folder: Folder::with_tag(mount.tag).ok_or(Errno::ENODEV)?, below: Vec::new() };
    let covered = place.inode.as_ref().ok_or(Errno::ENOENT)?;
    if covered.is_directory() != mount.file.is_empty() {
        return Err(Errno::ENOTDIR);
    }
    if mount.file.is_empty() {
        covered.overlay(top);
    } else {
        let file =
            top.join(mount.file)?.fetch(ObjectId::fresh(), &place.directory, place.name())?;
        place.directory.attach(place.name(), &file.ok_or(Errno::ENOENT)?)?;
    }
    Ok(())
}

/// The contents of a regular file.
fn read_whole(inode: &Inode) -> Result<Vec<u8>> {
    let Content::File(file) = &inode.content else { return Err(Errno::EINVAL) };
    let mut bytes = zeroed(file.object.len() as usize)?;
    for (index, part) in (0..).zip(bytes.chunks_mut(PAGE_SIZE)) {
        file.object.page(index)?.inspect(|page| page.read(0, part));
    }
    Ok(bytes)
}
