//! Sockets' addresses, and which socket has each.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::W_OK;
use linux_raw_sys::net::{AF_INET, AF_UNIX};
use pagoda_core::headroom;
use pagoda_core::sync::Lock;
use pagoda_hal::VirtAddr;

use super::SocketEnd;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::concat;
use crate::task::{Task, files};
use crate::user::UserAccess;
use crate::vfs::inode::{Content, FileSystem, Inode};
use crate::vfs::path::{CWD, LastLink};

const PATH_BYTES: usize = 108;
const INET_BYTES: usize = 16;
/// `struct sockaddr_storage`.
const MAX_BYTES: usize = 128;
const PRIVILEGED_PORTS: Range<u16> = 1..1024;
const EPHEMERAL_PORTS: Range<u16> = 32768..61000;

static OWNERS: Lock<BTreeMap<Key, Weak<SocketEnd>>> = Lock::new(BTreeMap::new());

/// The name of a socket.
#[derive(Clone, PartialEq, Eq)]
pub enum Address {
    Inet(SocketAddrV4),
    /// A path, or an abstract name, which starts with a zero.
    Unix(Arc<[u8]>),
}

// Gap in bind: a port has one socket, whatever its address, and a Unix socket must be given a name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    TcpPort(u16),
    UdpPort(u16),
    /// The flag is true for a datagram socket, since each type has abstract names of its own.
    Abstract(Arc<[u8]>, bool),
    Inode(u64),
}

/// A socket's hold on its address. Dropping it frees the address.
pub struct Binding(Key);

impl Binding {
    fn new(key: Key, end: &Arc<SocketEnd>) -> Result<Self> {
        let mut owners = OWNERS.lock();
        if owners.contains_key(&key) {
            return Err(Errno::EADDRINUSE);
        }
        owners.insert(key.clone(), Arc::downgrade(end));
        Ok(Self(key))
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        let mut owners = OWNERS.lock();
        owners.remove(&self.0);
        if owners.is_empty() {
            // An emptied map keeps its root node, which would count as a leak.
            owners.clear();
        }
    }
}

/// The UDP socket that has `port`, if there is one.
pub fn udp_port_owner(port: u16) -> Option<Arc<SocketEnd>> {
    OWNERS.lock().get(&Key::UdpPort(port)).and_then(Weak::upgrade)
}

/// True if `ip` stands for this machine, which is the only one that can be reached.
pub fn is_local(ip: &Ipv4Addr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}

impl Address {
    pub const ANY: Self = Self::Inet(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));

    /// Reads a `sockaddr` of `len` bytes from user memory.
    pub fn read(task: &mut Task, is_inet: bool, from: usize, len: u32) -> Result<Self> {
        let mut bytes = [0; MAX_BYTES];
        let bytes = bytes.get_mut(..len as usize).ok_or(Errno::EINVAL)?;
        task.read_bytes(VirtAddr(from), bytes)?;
        headroom()?;
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::EINVAL)?;
        match (is_inet, u32::from(u16::from_ne_bytes(*family)), rest) {
            (true, ..) if bytes.len() < INET_BYTES => Err(Errno::EINVAL),
            (true, AF_INET, &[high, low, a, b, c, d, ..]) => {
                let port = u16::from_be_bytes([high, low]);
                Ok(Self::Inet(SocketAddrV4::new(Ipv4Addr::new(a, b, c, d), port)))
            }
            (true, ..) => Err(Errno::EAFNOSUPPORT),
            _ if rest.len() > PATH_BYTES => Err(Errno::EINVAL),
            (_, AF_UNIX, [0, ..]) => Ok(Self::Unix(rest.into())),
            (_, AF_UNIX, [_, ..]) => {
                Ok(Self::Unix(rest.split(|&byte| byte == 0).next().unwrap_or_default().into()))
            }
            _ => Err(Errno::EINVAL),
        }
    }

    /// Stores a socket's address as far as the length at `len_at` allows, and then its true length.
    pub fn write(
        name: Option<Self>,
        task: &mut Task,
        is_inet: bool,
        [to, len_at]: [usize; 2],
    ) -> Result<usize> {
        let family = (if is_inet { AF_INET } else { AF_UNIX } as u16).to_ne_bytes();
        let bytes = match name.or(is_inet.then_some(Self::ANY)) {
            Some(Self::Inet(it)) => {
                concat(&[&family, &it.port().to_be_bytes(), &it.ip().octets(), &[0; 8]])
            }
            Some(Self::Unix(name)) if name[0] == 0 => concat(&[&family, &name]),
            Some(Self::Unix(path)) => concat(&[&family, &path, &[0]]),
            None => concat(&[&family]),
        }?;
        let room = usize::try_from(task.read::<i32>(VirtAddr(len_at))?).or(Err(Errno::EINVAL))?;
        task.write_bytes(VirtAddr(to), &bytes[..room.min(bytes.len())])?;
        task.write(VirtAddr(len_at), &(bytes.len() as u32)).and(Ok(0))
    }

    /// Turns "any address" into the one that a connection uses.
    pub fn choose_interface(&mut self) {
        if let Self::Inet(address) = self
            && address.ip().is_unspecified()
        {
            address.set_ip(Ipv4Addr::LOCALHOST);
        }
    }

    /// True if a socket that listens on this address accepts connections to `called`.
    pub fn answers_to(&self, called: &Self) -> bool {
        let (Self::Inet(own), Self::Inet(called)) = (self, called) else { return true };
        own.ip().is_unspecified() || own.ip() == called.ip()
    }

    /// The socket that `caller`, a TCP or Unix socket, reaches at this address.
    pub fn owner(&self, task: &Task, caller: &SocketEnd) -> Result<Arc<SocketEnd>> {
        let key = match self {
            Self::Inet(address) if is_local(address.ip()) => Key::TcpPort(address.port()),
            Self::Inet(_) => return Err(Errno::ENETUNREACH),
            Self::Unix(name) if name[0] == 0 => Key::Abstract(name.clone(), caller.is_datagram),
            Self::Unix(path) => {
                let inode =
                    files::locate(task, CWD, concat(&[path])?, LastLink::Follow)?.existing()?;
                inode.check_permission(&task.credentials(), W_OK)?;
                Key::Inode(inode.number)
            }
        };
        let owner = OWNERS.lock().get(&key).and_then(Weak::upgrade).ok_or(Errno::ECONNREFUSED)?;
        if owner.is_datagram == caller.is_datagram { Ok(owner) } else { Err(Errno::EPROTOTYPE) }
    }

    /// Takes the address for `end`. Port 0 becomes a free one.
    pub fn bind(&mut self, task: &Task, end: &Arc<SocketEnd>) -> Result<Binding> {
        static NEXT_PORT: AtomicUsize = AtomicUsize::new(0);
        let port_key = if end.is_datagram { Key::UdpPort } else { Key::TcpPort };
        headroom()?;
        match self {
            Self::Inet(address) if !is_local(address.ip()) => Err(Errno::EADDRNOTAVAIL),
            Self::Inet(address) if address.port() == 0 => {
                let mut bindings = EPHEMERAL_PORTS.filter_map(|_| {
                    let offset = NEXT_PORT.fetch_add(1, Relaxed) % EPHEMERAL_PORTS.len();
                    address.set_port(EPHEMERAL_PORTS.start + offset as u16);
                    Binding::new(port_key(address.port()), end).ok()
                });
                bindings.next().ok_or(Errno::EADDRINUSE)
            }
            Self::Inet(it)
                if PRIVILEGED_PORTS.contains(&it.port()) && !task.credentials().is_root() =>
            {
                Err(Errno::EACCES)
            }
            Self::Inet(address) => Binding::new(port_key(address.port()), end),
            Self::Unix(name) if name[0] == 0 => {
                Binding::new(Key::Abstract(name.clone(), end.is_datagram), end)
            }
            Self::Unix(path) => {
                let place = files::locate(task, CWD, concat(&[path])?, LastLink::Keep)?;
                let mode = task.fs.apply_umask(0o777);
                match place.create(|| Inode::new(FileSystem::Ram, mode, Content::Socket)) {
                    Err(Errno::EEXIST) => Err(Errno::EADDRINUSE),
                    inode => Binding::new(Key::Inode(inode?.number), end),
                }
            }
        }
    }
}
