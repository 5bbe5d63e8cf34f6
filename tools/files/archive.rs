//! The guest's first files, and their form as a `newc` cpio archive.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use pagoda_wire::channel::job;
use walkdir::WalkDir;

use crate::say;

const FOLDER: u32 = 0o040_000;
const REGULAR: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
/// The permissions of every folder. A program that drops its privileges must still reach its files.
pub const FOLDER_MODE: u32 = 0o755;
/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;
const PAGE: u64 = 4096;
/// What a kernel spends on a name and its inode, at the most.
const NAME_COST: u64 = 1024;

/// What the guest gets for something of the host's.
#[derive(Clone, Copy)]
pub enum Given<'a> {
    Folder,
    File { permissions: u32 },
    Link(&'a Path),
}

enum Node {
    Folder,
    Bytes(Vec<u8>),
    Link(PathBuf),
    Copy { host: PathBuf, size: u64, permissions: u32, modified: u32 },
}

impl Node {
    fn size(&self) -> u64 {
        match self {
            Self::Folder => 0,
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Link(target) => target.as_os_str().len() as u64,
            Self::Copy { size, .. } => *size,
        }
    }
}

pub struct Archive {
    /// By absolute path, an order that puts each folder before what it holds.
    nodes: BTreeMap<PathBuf, Node>,
    /// The host's path of each node that came from there.
    sources: BTreeMap<PathBuf, PathBuf>,
    /// Where relative paths start.
    directory: PathBuf,
}

impl Archive {
    pub fn new(directory: &Path) -> Result<Self> {
        let mut archive =
            Self { nodes: BTreeMap::new(), sources: BTreeMap::new(), directory: directory.into() };
        archive.add_folder(Path::new("."))?;
        Ok(archive)
    }

    /// Follows `path` as the guest would, and returns where it ends and the folders on its way,
    /// which need not exist. A link at the very end is followed only with `follow_last`.
    fn walk(&self, path: &Path, follow_last: bool) -> Result<(PathBuf, Vec<PathBuf>)> {
        let steps = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut at, mut folders) = (PathBuf::from("/"), Vec::new());
        let (mut pending, mut links) = (steps(&self.directory.join(path)), 0);
        while let Some(step) = pending.pop() {
            match self.nodes.get(&at) {
                None => folders.push(at.clone()),
                Some(Node::Folder) => {}
                Some(_) => bail!("{at:?} is a file in the guest, not a folder"),
            }
            match step.as_bytes() {
                b"." => {}
                b".." => drop(at.pop()),
                // The root replaces the whole path.
                _ => at.push(step),
            }
            if let Some(Node::Link(target)) = self.nodes.get(&at)
                && (follow_last || !pending.is_empty())
            {
                links += 1;
                ensure!(links <= MAX_LINKS, "{path:?} leads through a loop of links");
                pending.extend(steps(target));
                at.pop();
            }
        }
        Ok((at, folders))
    }

    /// A later file replaces an earlier one. Returns its absolute path, with no link on the way.
    fn insert(&mut self, guest: &Path, node: Node) -> Result<PathBuf> {
        let (path, folders) = self.walk(guest, matches!(node, Node::Folder))?;
        self.nodes.extend(folders.into_iter().map(|folder| (folder, Node::Folder)));
        match (self.nodes.get(&path), &node) {
            (None, _) | (Some(Node::Folder), Node::Folder) => {}
            (Some(Node::Folder), _) => bail!("{path:?} is a folder in the guest, not a file"),
            (_, Node::Folder) => bail!("{path:?} is a file in the guest, not a folder"),
            _ => drop(self.sources.remove(&path)),
        }
        ensure!(u32::try_from(node.size()).is_ok(), "{path:?} is 4 GiB or more");
        self.nodes.insert(path.clone(), node);
        Ok(path)
    }

    fn add(&mut self, guest: &Path, node: Node) -> Result<()> {
        self.insert(guest, node).map(drop)
    }

    pub fn add_folder(&mut self, guest: &Path) -> Result<()> {
        self.add(guest, Node::Folder)
    }

    /// Adds an executable file.
    pub fn add_bytes(&mut self, guest: &Path, bytes: Vec<u8>) -> Result<()> {
        self.add(guest, Node::Bytes(bytes))
    }

    /// Puts `bytes` before those that [`Self::add_bytes`] gave a file.
    pub fn prepend(&mut self, guest: &Path, bytes: &[u8]) -> Result<()> {
        let Some(Node::Bytes(rest)) = self.nodes.get(guest) else { bail!("no file {guest:?}") };
        self.add_bytes(guest, [bytes, rest].concat())
    }

    pub fn add_link(&mut self, guest: &Path, target: impl Into<PathBuf>) -> Result<()> {
        self.add(guest, Node::Link(target.into()))
    }

    /// Adds a file, or a folder with all that it holds. A link at `host` itself is followed.
    pub fn add_copy(&mut self, host: &Path, guest: &Path) -> Result<()> {
        let metadata = fs::metadata(host)?;
        let is_plain = metadata.is_file() || metadata.is_dir();
        ensure!(is_plain, "{host:?} is neither a regular file nor a folder");
        // The guest may reach it through a link already, and that should stay one.
        let real = |path: &Path| path.canonicalize().ok();
        if self.origin(guest).is_some_and(|origin| real(origin) == real(host)) {
            return Ok(());
        }
        self.add_tree(host, guest, &[])
    }

    /// A link within the tree stays a link, unless it leads to a file or folder outside, which the
    /// guest would lack: that is copied in its place. `followed` has the real folder of each link
    /// that was followed to get here, so that no copy comes to hold itself.
    fn add_tree(&mut self, host: &Path, guest: &Path, followed: &[PathBuf]) -> Result<()> {
        for entry in WalkDir::new(host) {
            let entry = entry.map_err(|error| anyhow!("{error}"))?;
            let (source, depth) = (entry.path(), entry.depth());
            let place = guest.join(source.strip_prefix(host)?);
            let metadata = if depth == 0 { source.metadata() } else { source.symlink_metadata() }?;
            let node = if metadata.is_dir() {
                Node::Folder
            } else if metadata.is_file() {
                let permissions = metadata.permissions().mode() & 0o777;
                // `make` and Python's caches go by it.
                let modified = metadata.mtime().clamp(0, u32::MAX.into()) as u32;
                Node::Copy { host: source.into(), size: metadata.len(), permissions, modified }
            } else if metadata.is_symlink() {
                let target = fs::read_link(source)?;
                let followed = [followed, &[source.with_file_name("").canonicalize()?]].concat();
                let can_be_copied = source.canonicalize().is_ok_and(|real| {
                    real.is_file()
                        || real.is_dir() && !followed.iter().any(|it| it.starts_with(&real))
                });
                let top = self.walk(guest, true)?.0;
                let is_at_home = host.canonicalize()? == top;
                let resolves = stays_within(&target, depth, is_at_home.then_some(&top));
                let is_taken =
                    matches!(self.nodes.get(&self.walk(&place, false)?.0), Some(Node::Folder));
                if can_be_copied && (is_taken || !resolves) {
                    self.add_tree(source, &place, &followed)?;
                    continue;
                }
                Node::Link(target)
            } else {
                say!("--add: left out {source:?}, which is a socket, a FIFO or a device");
                continue;
            };
            let path = self.insert(&place, node)?;
            self.sources.insert(path, source.into());
        }
        Ok(())
    }

    /// The host's file that the guest finds at `guest`, if it finds one.
    pub fn origin(&self, guest: &Path) -> Option<&Path> {
        match self.nodes.get(&self.walk(guest, true).ok()?.0)? {
            Node::Copy { host, .. } => Some(host),
            _ => None,
        }
    }

    /// What came from the host at or below `guest`: its path below `guest`, and its path there.
    pub fn copied_within(&self, guest: &Path) -> Vec<(&Path, &Path, Given<'_>)> {
        let Ok((top, _)) = self.walk(guest, true) else { return Vec::new() };
        Vec::from_iter(self.sources.iter().filter_map(|(path, source)| {
            let given = match &self.nodes[path] {
                Node::Folder => Given::Folder,
                Node::Link(target) => Given::Link(target),
                &Node::Copy { permissions, .. } => Given::File { permissions },
                Node::Bytes(_) => return None,
            };
            Some((path.strip_prefix(&top).ok()?, source.as_path(), given))
        }))
    }

    /// Whether it holds a copy of the host's file at this canonical path.
    pub fn copies(&self, file: &Path) -> bool {
        let is_it = |host: &PathBuf| host.canonicalize().is_ok_and(|it| it == file);
        self.nodes.values().any(|node| matches!(node, Node::Copy { host, .. } if is_it(host)))
    }

    /// The first path at or below `guest`.
    pub fn first_within(&self, guest: &Path) -> Option<&Path> {
        self.nodes.keys().find(|path| path.starts_with(guest)).map(PathBuf::as_path)
    }

    /// The bytes of RAM that the files take once they are unpacked.
    pub fn footprint(&self) -> u64 {
        let cost = |node: &Node| match node {
            Node::Link(_) => node.size(),
            _ => node.size().next_multiple_of(PAGE),
        };
        self.nodes.values().map(|node| cost(node) + NAME_COST).sum()
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut out = BufWriter::new(File::create(path)?);
        // Linux carries on when it runs out of room. With the job last, it then runs nothing.
        let mut nodes = Vec::from_iter(self.nodes.iter());
        nodes.sort_by_key(|(path, _)| path.as_os_str().as_bytes() == job::PATH.to_bytes());
        for (inode, (path, node)) in nodes.into_iter().enumerate().skip(1) {
            let (name, size) = (&path.as_os_str().as_bytes()[1..], node.size());
            let modified = if let Node::Copy { modified, .. } = node { *modified } else { 0 };
            let mut entry = |mode, content: &mut dyn Read| {
                write_entry(&mut out, name, [inode as u32, mode, modified, size as u32], content)
            };
            match node {
                Node::Folder => entry(FOLDER | FOLDER_MODE, &mut io::empty())?,
                Node::Bytes(bytes) => entry(REGULAR | 0o755, &mut &bytes[..])?,
                Node::Link(target) => entry(LINK | 0o777, &mut target.as_os_str().as_bytes())?,
                Node::Copy { host, permissions, .. } => File::open(host)
                    .and_then(|mut file| entry(REGULAR | permissions, &mut file))
                    .with_context(|| format!("cannot copy {host:?}"))?,
            }
        }
        write_entry(&mut out, b"TRAILER!!!", [0; 4], &mut io::empty())?;
        Ok(out.flush()?)
    }
}

/// Whether a link, `depth` names below the top of a tree, leads to a place within that tree without
/// leaving it. An absolute one can only if the tree has the same path on both sides, `top`.
fn stays_within(target: &Path, depth: usize, top: Option<&PathBuf>) -> bool {
    let steps = Vec::from_iter(target.components().filter(|it| *it != Component::CurDir));
    let climbed = steps.iter().take_while(|it| **it == Component::ParentDir).count();
    // After a name, where `..` leads depends on whether that name is a link.
    let is_direct = !steps[climbed..].contains(&Component::ParentDir);
    match target.is_absolute() {
        true => is_direct && top.is_some_and(|top| target.starts_with(top)),
        false => is_direct && climbed < depth,
    }
}

/// The `cpio` crate would do, but it takes only names in UTF-8.
fn write_entry(
    out: &mut impl Write,
    name: &[u8],
    [inode, mode, modified, size]: [u32; 4],
    content: &mut dyn Read,
) -> io::Result<()> {
    let padding = |length: usize| &[0; 3][..length.wrapping_neg() % 4];
    let fields = [inode, mode, 0, 0, 1, modified, size, 0, 0, 0, 0, name.len() as u32 + 1, 0];
    let fields: String = fields.iter().map(|field| format!("{field:08x}")).collect();
    let header = [b"070701", fields.as_bytes(), name, b"\0"].concat();
    out.write_all(&header)?;
    out.write_all(padding(header.len()))?;
    if io::copy(&mut content.take(size.into()), out)? < size.into() {
        return Err(io::Error::other("it is shorter than its stated size"));
    }
    out.write_all(padding(size as usize))
}
