//! What a destination held when the guest was given its copy of it. Comparing each side with this
//! baseline shows which of them changed a file.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pagoda_wire::digest::{Digest, Digester};

use crate::files::archive::{Archive, FOLDER_MODE, Given};

/// The bits of a mode that are copied. Set-user-ID and its like never cross.
pub const PERMISSIONS: u32 = 0o777;

/// What is at a path, in a form that can be compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Folder,
    File(Digest),
    Link(PathBuf),
    /// A socket, a FIFO or a device.
    Special,
}

impl Content {
    /// What the host has at `path`, where a link is not followed. `None` if it has nothing.
    pub fn at(path: &Path) -> io::Result<Option<(Self, Metadata)>> {
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        let content = match metadata.file_type() {
            kind if kind.is_dir() => Self::Folder,
            kind if kind.is_file() => Self::File(digest(path)?),
            kind if kind.is_symlink() => Self::Link(fs::read_link(path)?),
            _ => Self::Special,
        };
        Ok(Some((content, metadata)))
    }

    /// Its type, as a message names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Folder => "a folder",
            Self::File(_) => "a file",
            Self::Link(_) => "a link",
            Self::Special => "a special file",
        }
    }
}

fn digest(path: &Path) -> io::Result<Digest> {
    let (mut file, mut digester) = (File::open(path)?, Digester::default());
    let mut buffer = vec![0; 64 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(digester.finish()),
            count => digester.add(&buffer[..count]),
        }
    }
}

/// Something that the guest got from the very place that it will be copied back to.
#[derive(Clone)]
pub struct Original {
    pub content: Content,
    /// The permissions that it had in the guest at first.
    pub guest_mode: u32,
    /// Those that it had on the host. They differ for a folder, which every guest's user may enter.
    pub host_mode: u32,
}

/// Both maps go by the path below the top of one request.
#[derive(Default)]
pub struct Baseline {
    pub originals: BTreeMap<PathBuf, Original>,
    /// The host's permissions of every folder that the guest was given, wherever it came from.
    pub folder_modes: BTreeMap<PathBuf, u32>,
}

impl Baseline {
    /// Of what `archive` holds at or below `guest`. `place` says where each thing would be copied
    /// to, given its path below the top and whether it is a folder.
    pub fn take(
        archive: &Archive,
        guest: &Path,
        place: impl Fn(&Path, bool) -> PathBuf,
    ) -> Result<Self> {
        let mut baseline = Self::default();
        for (below, source, given) in archive.given_within(guest)? {
            let (below, source) = (below.as_path(), source.as_path());
            let look = |path: &Path| match given {
                Given::Link(_) => path.symlink_metadata(),
                _ => path.metadata(),
            };
            let cannot_read = || format!("cannot read {source:?}");
            let there = look(source).with_context(cannot_read)?;
            let (host_mode, is_folder) = (there.mode() & PERMISSIONS, there.is_dir());
            if is_folder {
                baseline.folder_modes.insert(below.into(), host_mode);
            }
            let is_source = |it: Metadata| (it.dev(), it.ino()) == (there.dev(), there.ino());
            if !look(&place(below, is_folder)).is_ok_and(is_source) {
                continue;
            }
            let (content, guest_mode) = match given {
                Given::Folder => (Content::Folder, FOLDER_MODE),
                Given::Link(target) => (Content::Link(target), PERMISSIONS),
                Given::File { permissions } => {
                    (Content::File(digest(source).with_context(cannot_read)?), permissions)
                }
            };
            baseline.originals.insert(below.into(), Original { content, guest_mode, host_mode });
        }
        Ok(baseline)
    }
}
