//! Builds the tree of files at boot, and frees it at power-off.

use alloc::sync::Arc;

use pagoda_core::Kernel;
use pagoda_core::boot_archive::BootArchive;
use pagoda_core::sync::Lock;
use pagoda_wire::channel::PORT_NAME;

use super::archive;
use super::archive::MountError;
use super::devices::Device;
use super::inode::{Content, FileSystem, Inode};
use super::ram_file::QUOTA;
use crate::errno::{Errno, Result};
use crate::fallible::concat;

static ROOT: Lock<Option<Arc<Inode>>> = Lock::new(None);
static TERMINALS: Lock<Option<Arc<Inode>>> = Lock::new(None);

/// The mode of a directory in which anyone may make files, and remove only their own.
const SCRATCH: u32 = 0o1777;

/// Adds `/proc` and `/sys` to the root directory.
type MountProc<'a> = &'a dyn Fn(&Arc<Inode>) -> Result<()>;

impl Inode {
    /// Adds an entry to a directory that no program can reach.
    pub fn add(
        self: &Arc<Self>,
        name: &str,
        file_system: FileSystem,
        permissions: u32,
        content: Content,
    ) -> Result<Arc<Self>> {
        let child = Self::new(file_system, permissions, content)?;
        self.attach(name.as_bytes(), &child)?;
        Ok(child)
    }
}

fn skeleton(mount_proc: MountProc) -> Result<Arc<Inode>> {
    let root = Inode::new_root()?;
    root.add("tmp", FileSystem::Ram, SCRATCH, Content::directory())?;
    let devices = root.add("dev", FileSystem::Ram, 0o755, Content::directory())?;
    devices.add("shm", FileSystem::Ram, SCRATCH, Content::directory())?;
    for (name, device) in Device::ALL {
        devices.add(name, FileSystem::Ram, 0o666, Content::Device(device))?;
    }
    if pagoda_drivers::port::is_present() {
        devices.add(PORT_NAME, FileSystem::Ram, 0o600, Content::Device(Device::Port))?;
    }
    *TERMINALS.lock() =
        Some(devices.add("pts", FileSystem::Kernel, 0o755, Content::directory())?);
    for (name, end) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        let target = concat(&[b"/proc/self/fd", end.as_bytes()])?;
        devices.add(name, FileSystem::Ram, 0o777, Content::Symlink(target))?;
    }
    mount_proc(&root)?;
    Ok(root)
}

/// Makes `/dev`, `/proc`, `/sys` and `/tmp`, unpacks `archive` around them, and mounts the
/// host's folders that it lists.
pub fn mount_root(
    archive: BootArchive,
    mount_proc: MountProc,
) -> core::result::Result<(), MountError> {
    let root = skeleton(mount_proc).or(Err(MountError::OutOfMemory))?;
    *ROOT.lock() = Some(root.clone());
    QUOTA.preload::<Kernel, _>(|| archive::unpack(&root, archive))?;
    super::host::mount_all(&root)
}

/// Removes every name. No process is left to use one.
pub fn unmount_root() {
    *TERMINALS.lock() = None;
    let root = ROOT.lock().take();
    if let Some(root) = root {
        root.remove_tree();
    }
}

/// The root directory.
pub fn root() -> Result<Arc<Inode>> {
    ROOT.lock().clone().ok_or(Errno::ENOENT)
}

/// The inode of `/dev/console`.
pub fn console() -> Result<Arc<Inode>> {
    let find = |directory: Arc<Inode>, name| directory.lookup(name)?.ok_or(Errno::ENOENT);
    find(find(root()?, b"dev")?, b"console")
}

/// `/dev/pts`, wherever a program has moved `/dev`.
pub fn terminals() -> Result<Arc<Inode>> {
    TERMINALS.lock().clone().ok_or(Errno::ENODEV)
}
