//! The guest's first files, and their form as a `newc` cpio archive.

mod mounts;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use pagoda_wire::channel::job;
use walkdir::WalkDir;

use crate::host::progress::{Counted, Progress};
use crate::say;
use mounts::Mount;

pub use mounts::{Export, Used};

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
pub enum Given {
    Folder,
    File { permissions: u32 },
    Link(PathBuf),
}

enum Node {
    Folder,
    Bytes(Vec<u8>),
    Link(PathBuf),
    Copy {
        host: PathBuf,
        size: u64,
        permissions: u32,
        modified: u32,
    },
    /// An empty file, on which one of the host's is mounted.
    MountPoint,
}

impl Node {
    /// A copy of the host's regular file.
    fn copy(host: &Path, metadata: &Metadata) -> Self {
        let permissions = metadata.permissions().mode() & 0o777;
        // `make` and Python's caches go by it.
        let modified = metadata.mtime().clamp(0, u32::MAX.into()) as u32;
        Self::Copy { host: host.into(), size: metadata.len(), permissions, modified }
    }

    /// `None` unless it can have come from the host.
    fn given(&self) -> Option<Given> {
        match self {
            Self::Folder => Some(Given::Folder),
            Self::Link(target) => Some(Given::Link(target.clone())),
            &Self::Copy { permissions, .. } => Some(Given::File { permissions }),
            Self::Bytes(_) | Self::MountPoint => None,
        }
    }

    fn size(&self) -> u64 {
        match self {
            Self::Folder | Self::MountPoint => 0,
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
    /// The host's folders beneath the nodes, by their place in the guest.
    mounts: BTreeMap<PathBuf, Mount>,
    /// The programs and libraries that the guest needs, and is to find in those.
    programs: BTreeSet<PathBuf>,
    /// The user and the group that own some of the nodes, and the paths at or below which they do.
    owner: ([u32; 2], Vec<PathBuf>),
}

/// Where a path leads.
struct Walk {
    /// The absolute path at which it ends.
    end: PathBuf,
    /// The folders and the links on its way that the archive does not have. The links are a mount's.
    missing: Vec<(PathBuf, Node)>,
}

impl Archive {
    pub fn new(directory: &Path) -> Result<Self> {
        let (nodes, sources, mounts, programs, owner) = Default::default();
        let mut archive =
            Self { nodes, sources, directory: directory.into(), mounts, programs, owner };
        archive.add_folder(Path::new("."))?;
        Ok(archive)
    }

    /// Follows `path` as the guest would. A link at the very end is followed only with `follow_last`.
    fn walk(&self, path: &Path, follow_last: bool) -> Result<Walk> {
        let steps = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut at, mut missing) = (PathBuf::from("/"), Vec::new());
        let (mut pending, mut links) = (steps(&self.directory.join(path)), 0);
        while let Some(step) = pending.pop() {
            match self.nodes.get(&at) {
                None => missing.push((at.clone(), Node::Folder)),
                Some(Node::Folder) => {}
                Some(_) => bail!("{at:?} is a file in the guest, not a folder"),
            }
            match step.as_bytes() {
                b"." => {}
                b".." => drop(at.pop()),
                // The root replaces the whole path.
                _ => at.push(step),
            }
            let target = match self.nodes.get(&at) {
                _ if !follow_last && pending.is_empty() => None,
                Some(Node::Link(target)) => Some(target.clone()),
                Some(_) => None,
                None => {
                    let target = self.beneath(&at).and_then(|host| fs::read_link(host).ok());
                    target.inspect(|target| missing.push((at.clone(), Node::Link(target.clone()))))
                }
            };
            if let Some(target) = target {
                links += 1;
                ensure!(links <= MAX_LINKS, "{path:?} leads through a loop of links");
                pending.extend(steps(&target));
                at.pop();
            }
        }
        Ok(Walk { end: at, missing })
    }

    /// A later file replaces an earlier one. Returns its absolute path, with no link on the way.
    fn insert(&mut self, guest: &Path, node: Node) -> Result<PathBuf> {
        let Walk { end: path, missing } = self.walk(guest, matches!(node, Node::Folder))?;
        self.nodes.extend(missing);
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
        if self.copied_from(guest).is_some_and(|origin| is_same_file(origin, host)) {
            return Ok(());
        }
        self.add_tree(host, guest, &[])
    }

    /// Lets the guest find a program or a library at `guest`. It is copied only if no mount has it.
    pub fn add_program(&mut self, host: &Path, guest: &Path) -> Result<()> {
        let (real, has_it) = (host.canonicalize()?, |it: &Self, path: &Path| {
            it.origin(path).is_some_and(|it| is_same_file(&it, host))
        });
        if !has_it(self, guest) {
            // A program finds the rest of its installation by its real path.
            match self.is_mounted(&real) && has_it(self, &real) {
                true => self.add_link(guest, real)?,
                false => self.add_copy(host, guest)?,
            }
        }
        let Walk { end, missing } = self.walk(guest, true)?;
        self.nodes.extend(missing);
        self.programs.insert(end);
        Ok(())
    }

    /// Gives the guest the host's file, link or empty folder at the same absolute path, unless the archive
    /// has something there or in the way. No link is on the way to it on the host.
    pub fn add_if_absent(&mut self, path: &Path) -> Result<()> {
        let node = match path.symlink_metadata() {
            _ if self.nodes.contains_key(path) => return Ok(()),
            Ok(it) if it.is_symlink() => Node::Link(fs::read_link(path)?),
            Ok(it) if it.is_dir() => Node::Folder,
            Ok(it) if it.is_file() => Node::copy(path, &it),
            _ => return Ok(()),
        };
        match path.parent().and_then(|folder| self.nodes.get(folder)) {
            Some(Node::Folder) => drop(self.nodes.insert(path.into(), node)),
            Some(_) => {}
            None => self.add(path, node)?,
        }
        Ok(())
    }

    /// Adds a link to a folder that the archive has, unless it has that name already.
    pub fn link_if_absent(&mut self, path: PathBuf, target: PathBuf) {
        self.nodes.entry(path).or_insert(Node::Link(target));
    }

    /// Takes a link out of the archive, if that is what it has at this absolute path.
    pub fn remove_link_to(&mut self, path: &Path, target: &Path) {
        if matches!(self.nodes.get(path), Some(Node::Link(it)) if it == target) {
            self.nodes.remove(path);
        }
    }

    /// Gives a user and a group the working directory, and all that the archive has at or below `paths`.
    pub fn give_to<'a>(
        &mut self,
        ids: [u32; 2],
        paths: impl Iterator<Item = &'a Path>,
    ) -> Result<()> {
        self.owner =
            (ids, paths.map(|path| Ok(self.walk(path, true)?.end)).collect::<Result<_>>()?);
        Ok(())
    }

    fn owner_of(&self, path: &Path) -> [u32; 2] {
        let (ids, paths) = &self.owner;
        let is_theirs = path == self.directory || paths.iter().any(|it| path.starts_with(it));
        if is_theirs { *ids } else { [0; 2] }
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
                Node::copy(source, &metadata)
            } else if metadata.is_symlink() {
                let target = fs::read_link(source)?;
                let followed = [followed, &[source.with_file_name("").canonicalize()?]].concat();
                let can_be_copied = source.canonicalize().is_ok_and(|real| {
                    real.is_file()
                        || real.is_dir() && !followed.iter().any(|it| it.starts_with(&real))
                });
                let top = self.walk(guest, true)?.end;
                let is_at_home = host.canonicalize()? == top;
                let resolves = stays_within(&target, depth, is_at_home.then_some(&top));
                let is_taken =
                    matches!(self.nodes.get(&self.walk(&place, false)?.end), Some(Node::Folder));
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

    /// The host's file of which the guest finds a copy at `guest`, if it does.
    fn copied_from(&self, guest: &Path) -> Option<&Path> {
        match self.nodes.get(&self.walk(guest, true).ok()?.end)? {
            Node::Copy { host, .. } => Some(host),
            _ => None,
        }
    }

    /// The host's file that the guest finds at `guest`, as a copy or in a mount, if it finds one.
    pub fn origin(&self, guest: &Path) -> Option<PathBuf> {
        let mounted = || self.beneath(&self.walk(guest, true).ok()?.end).filter(|it| it.is_file());
        self.copied_from(guest).map(Path::to_owned).or_else(mounted)
    }

    /// True if the guest finds a file at `guest` that was added for it, and is not just in a mount.
    pub fn was_given(&self, guest: &Path) -> bool {
        self.walk(guest, true).is_ok_and(|Walk { end, .. }| {
            self.programs.contains(&end)
                || matches!(self.nodes.get(&end), Some(Node::Copy { .. } | Node::MountPoint))
        })
    }

    /// What the user has added or shared at or below `guest`: its path below `guest`, and the host's path.
    pub fn given_within(&self, guest: &Path) -> Result<Vec<(PathBuf, PathBuf, Given)>> {
        let Ok(Walk { end: top, .. }) = self.walk(guest, true) else { return Ok(Vec::new()) };
        let added = self.sources.iter().filter_map(|(path, source)| {
            Some((path.clone(), source.clone(), self.nodes[path].given()?))
        });
        let all = self.named_within(&top)?.into_iter().chain(added);
        Ok(all
            .filter_map(|(path, source, given)| {
                Some((path.strip_prefix(&top).ok()?.into(), source, given))
            })
            .collect())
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
        let mut out = BufWriter::with_capacity(
            1 << 16,
            Counted(File::create(path)?, Progress::new("copying in")),
        );
        // Linux carries on when it runs out of room. With the job last, it then runs nothing.
        let mut nodes = Vec::from_iter(self.nodes.iter());
        nodes.sort_by_key(|(path, _)| path.as_os_str().as_bytes() == job::PATH.to_bytes());
        for (inode, (path, node)) in nodes.into_iter().enumerate().skip(1) {
            let (name, size) = (&path.as_os_str().as_bytes()[1..], node.size());
            let modified = if let Node::Copy { modified, .. } = node { *modified } else { 0 };
            let [user, group] = self.owner_of(path);
            let mut entry = |mode, content: &mut dyn Read| {
                write_entry(
                    &mut out,
                    name,
                    [inode as u32, mode, user, group, modified, size as u32],
                    content,
                )
            };
            match node {
                Node::Folder => entry(FOLDER | FOLDER_MODE, &mut io::empty())?,
                Node::MountPoint => entry(REGULAR, &mut io::empty())?,
                Node::Bytes(bytes) => entry(REGULAR | 0o755, &mut &bytes[..])?,
                Node::Link(target) => entry(LINK | 0o777, &mut target.as_os_str().as_bytes())?,
                Node::Copy { host, permissions, .. } => File::open(host)
                    .and_then(|mut file| entry(REGULAR | permissions, &mut file))
                    .with_context(|| format!("cannot copy {host:?}"))?,
            }
        }
        write_entry(&mut out, b"TRAILER!!!", [0; 6], &mut io::empty())?;
        Ok(out.flush()?)
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().ok() == other.canonicalize().ok()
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
    [inode, mode, user, group, modified, size]: [u32; 6],
    content: &mut dyn Read,
) -> io::Result<()> {
    let padding = |length: usize| &[0; 3][..length.wrapping_neg() % 4];
    let fields =
        [inode, mode, user, group, 1, modified, size, 0, 0, 0, 0, name.len() as u32 + 1, 0];
    let fields: String = fields.iter().map(|field| format!("{field:08x}")).collect();
    let header = [b"070701", fields.as_bytes(), name, b"\0"].concat();
    out.write_all(&header)?;
    out.write_all(padding(header.len()))?;
    if io::copy(&mut content.take(size.into()), out)? < size.into() {
        return Err(io::Error::other("it is shorter than its stated size"));
    }
    out.write_all(padding(size as usize))
}
