//! Unpacks the `newc` cpio archive that the kernel boots with.
//!
//! ```text
//! member:  "070701"  13 fields of 8 hex digits  name NUL  pad to 4  data  pad to 4
//! ```
//! A member named `TRAILER!!!` ends it. Hard links share an inode number, and one has the data.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use linux_raw_sys::general::{PATH_MAX, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use pagoda_core::boot_archive::BootArchive;
use pagoda_hal::PAGE_SIZE;

use super::inode::{Content, FileSystem, Inode, PERMISSIONS, Timestamp};
use super::path::{LastLink, Location, walk};
use crate::errno::{Errno, Result};
use crate::fallible::concat;

const MAGIC: &[u8] = b"070701";
const FIELDS: usize = 13;
const HEADER_LEN: usize = MAGIC.len() + 8 * FIELDS;

/// Why the file system could not be set up.
pub enum MountError {
    Damaged { offset: usize, fault: &'static str },
    ArchiveEntry { name: Vec<u8>, error: Errno },
    HostFolder { name: Vec<u8>, error: Errno },
    OutOfMemory,
}

impl fmt::Display for MountError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Damaged { offset, fault } => {
                write!(f, "the cpio archive is damaged: the member at byte {offset} {fault}")
            }
            Self::ArchiveEntry { ref name, error } => {
                let reason = match error {
                    Errno::ENOMEM | Errno::ENOSPC => "there is not enough memory",
                    Errno::EOPNOTSUPP => "it is not a file, a directory or a link",
                    _ => error.name(),
                };
                write!(f, "cannot unpack \"{}\": {reason}", name.escape_ascii())
            }
            Self::HostFolder { ref name, error } => {
                write!(f, "cannot mount \"{}\": {}", name.escape_ascii(), error.name())
            }
            Self::OutOfMemory => f.write_str("there is not enough memory for the file system"),
        }
    }
}

struct ArchiveEntry<'a> {
    number: u32,
    mode: u32,
    user: u32,
    group: u32,
    links: u32,
    modified: u32,
    name: &'a [u8],
    data: &'a [u8],
    /// Where `data` starts, from the start of the member.
    data_start: usize,
}

/// Parses the member at the start of `bytes`, and gives its padded length too.
fn parse(bytes: &[u8]) -> core::result::Result<(ArchiveEntry<'_>, usize), &'static str> {
    let part = |start: usize, len: usize| {
        bytes.get(start..).and_then(|rest| rest.get(..len)).ok_or("is cut short")
    };
    let digits = part(0, HEADER_LEN)?.strip_prefix(MAGIC).ok_or("is not in the newc format")?;
    let mut fields = [0; FIELDS];
    for (at, &digit) in digits.iter().enumerate() {
        let digit = char::from(digit).to_digit(16).ok_or("has a field that is not hexadecimal")?;
        fields[at / 8] = fields[at / 8] << 4 | digit;
    }
    let [number, mode, user, group, links, modified, data_len, _, _, _, _, name_len, _] = fields;

    let name = part(HEADER_LEN, name_len as usize)?.strip_suffix(b"\0");
    let name = name.filter(|name| is_path(name)).ok_or("has a bad name")?;
    let data_start = (HEADER_LEN + name.len() + 1).next_multiple_of(4);
    let data = if data_len == 0 { &[] } else { part(data_start, data_len as usize)? };
    if mode & S_IFMT == S_IFLNK && !is_path(data) {
        return Err("has a bad link target");
    }
    let len = (data_start + data.len()).next_multiple_of(4);
    Ok((ArchiveEntry { number, mode, user, group, links, modified, name, data, data_start }, len))
}

fn is_path(bytes: &[u8]) -> bool {
    (1..PATH_MAX as usize).contains(&bytes.len()) && !bytes.contains(&0)
}

/// Makes the archive's files below `root`. Their pages take the place of the archive's own.
pub fn unpack(root: &Arc<Inode>, mut archive: BootArchive) -> core::result::Result<(), MountError> {
    if archive.unread().is_empty() {
        return Ok(());
    }
    let (mut offset, mut linked) = (0, BTreeMap::new());
    loop {
        let (member, len) =
            parse(archive.unread()).map_err(|fault| MountError::Damaged { offset, fault })?;
        if member.name == b"TRAILER!!!" {
            return Ok(());
        }
        // The member's own copy of its name is gone by the time that its data is unpacked.
        let name = concat(&[member.name]).or(Err(MountError::OutOfMemory))?;
        let (data_start, data_len) = (member.data_start, member.data.len());
        let added = add(root, &member, &mut linked);
        archive.consume(data_start);
        added
            .and_then(|inode| move_data(&inode, &mut archive, data_len))
            .map_err(|error| MountError::ArchiveEntry { name, error })?;
        archive.consume(len - data_start - data_len);
        offset += len;
    }
}

/// Consumes `len` bytes of the archive a page at a time, and keeps them if `inode` is a file.
fn move_data(inode: &Inode, archive: &mut BootArchive, len: usize) -> Result<()> {
    for (index, start) in (0..).zip((0..len).step_by(PAGE_SIZE)) {
        let count = PAGE_SIZE.min(len - start);
        if let Content::File(file) = &inode.content {
            file.fill_page(index, &archive.unread()[..count])?;
        }
        archive.consume(count);
    }
    Ok(())
}

fn make_directory(place: &Location) -> Result<Arc<Inode>> {
    place.create(|| Inode::new(FileSystem::Ram, 0o755, Content::directory()))
}

/// Finds the place for `path`, and makes the directories that the archive left out.
fn make_way(root: &Arc<Inode>, path: &[u8]) -> Result<Location> {
    let locate = |path| walk(None, root, root.clone(), concat(&[path])?, LastLink::Keep);
    if let Ok(place) = locate(path) {
        return Ok(place);
    }
    for slash in (1..path.len()).filter(|&at| path[at] == b'/') {
        let place = locate(&path[..slash])?;
        if place.inode.is_none() {
            make_directory(&place)?;
        }
    }
    locate(path)
}

/// Gives the member its name and attributes. A regular file has no contents yet.
fn add(
    root: &Arc<Inode>,
    member: &ArchiveEntry,
    linked: &mut BTreeMap<u32, Arc<Inode>>,
) -> Result<Arc<Inode>> {
    let place = make_way(root, member.name)?;
    let inode = match (member.mode & S_IFMT, &place.inode) {
        (S_IFDIR, Some(directory)) if directory.is_directory() => return Ok(directory.clone()),
        (S_IFDIR, _) => make_directory(&place)?,
        (S_IFLNK, _) => place.create(|| {
            Inode::new(FileSystem::Ram, 0o777, Content::Symlink(concat(&[member.data])?))
        })?,
        (S_IFREG, _) if member.links < 2 => place.create_file(0)?,
        (S_IFREG, _) => match linked.get(&member.number) {
            Some(file) => place.create(|| Ok(file.clone()))?,
            None => linked.entry(member.number).or_insert(place.create_file(0)?).clone(),
        },
        _ => return Err(Errno::EOPNOTSUPP),
    };
    let mut metadata = inode.metadata.lock();
    metadata.permissions = member.mode & PERMISSIONS;
    (metadata.user, metadata.group) = (member.user, member.group);
    metadata.modified = Timestamp { seconds: member.modified.into(), nanos: 0 };
    drop(metadata);
    Ok(inode)
}
