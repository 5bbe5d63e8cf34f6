//! Turns what `--swap` names into the guest's disk.
//!
//! QEMU inherits a descriptor and never sees a path or a host. So no name can be taken for an
//! option or a protocol, it uses the very file that was checked, and it cannot reconnect to a
//! server that took the place of the one that was.

pub mod discard;
mod mark;
mod nbd;

use std::fs::{File, TryLockError};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::{Value, json};

use crate::options::Swap;
use discard::Discarder;

/// The disk's name among QEMU's options.
pub const NODE: &str = "swap";

/// A marked disk. It must last until QEMU has started.
pub struct Disk {
    /// The descriptors that QEMU inherits.
    inherited: Vec<OwnedFd>,
    /// The value of `-blockdev`.
    pub blockdev: String,
}

/// A disk, and what will clean it unless it is temporary. The disk must be dropped first.
type Opened = (Option<Disk>, Option<Discarder>);

/// Checks and marks the disk, if there is one. A temporary one has no name in `folder`.
pub fn open(swap: &Swap, overwrite: bool, folder: &Path) -> Result<Opened> {
    match swap {
        Swap::Ram(_) => Ok((None, None)),
        Swap::Temporary(bytes) => temporary(*bytes, folder).context("cannot make a swap file"),
        Swap::File(path) => {
            existing(path, overwrite).with_context(|| format!("cannot swap to {path:?}"))
        }
        Swap::Nbd { host, port, export } => remote(host, *port, export, overwrite)
            .with_context(|| format!("cannot swap to the NBD server {host:?}, port {port}")),
    }
}

fn temporary(bytes: u64, folder: &Path) -> Result<Opened> {
    let mut file = tempfile::tempfile_in(folder)?;
    file.set_len(bytes)?;
    mark::claim(&mut file, true)?;
    Ok((Some(Disk::of_file(file)?), None))
}

fn existing(path: &Path, overwrite: bool) -> Result<Opened> {
    ensure!(path.try_exists()?, "it is neither a size, such as 512M, nor an existing file");
    ensure!(path.is_file(), "it is not a regular file");
    let mut file = File::options().read(true).write(true).open(path)?;
    // QEMU inherits the lock with the descriptor.
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("it is in use"),
        locked => locked?,
    }
    mark::claim(&mut file, overwrite)?;
    let discarder = Discarder::start(file.try_clone()?.into(), None)?;
    Disk::of_file(file)?.cleaned_by(discarder)
}

fn remote(host: &str, port: u16, export: &str, overwrite: bool) -> Result<Opened> {
    let socket = nbd::connect((host, port))?;
    let address = socket.peer_addr()?;
    mark::claim(&mut nbd::Export::open(socket, export)?, overwrite)?;
    let socket = nbd::connect(address)?;
    let server = json!({ "type": "fd", "str": socket.as_raw_fd().to_string() });
    let discarder = Discarder::start(socket.try_clone()?.into(), Some((address, export)))?;
    let blockdev = json!({ "driver": "nbd", "server": server, "export": export });
    Disk::new(socket.into(), blockdev)?.cleaned_by(discarder)
}

impl Disk {
    fn of_file(file: File) -> Result<Self> {
        let name = format!("/dev/fd/{}", file.as_raw_fd());
        Self::new(file.into(), json!({ "driver": "file", "filename": name, "locking": "off" }))
    }

    fn new(descriptor: OwnedFd, mut blockdev: Value) -> Result<Self> {
        fcntl_setfd(&descriptor, FdFlags::empty())?;
        blockdev["node-name"] = NODE.into();
        blockdev["cache"] = json!({ "no-flush": true });
        Ok(Self { inherited: vec![descriptor], blockdev: blockdev.to_string() })
    }

    /// Hands QEMU the discarder's lifeline, so that the discarder waits for QEMU's end.
    fn cleaned_by(mut self, discarder: Discarder) -> Result<Opened> {
        let lifeline = discarder.lifeline()?;
        fcntl_setfd(&lifeline, FdFlags::empty())?;
        self.inherited.push(lifeline);
        Ok((Some(self), Some(discarder)))
    }
}
