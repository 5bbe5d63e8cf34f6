//! The calls that make, name and connect sockets.

mod datagrams;
pub mod interfaces;
pub mod messages;
pub mod options;

use alloc::sync::{Arc, Weak};

use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, O_RDWR};
use linux_raw_sys::net::*;

use crate::errno::{Errno, Result};
use crate::flags::{bits_if, check_flags};
use crate::net::address::Address;
use crate::net::datagram::Destination;
use crate::net::{Socket, SocketEnd, State};
use crate::task::Task;
use crate::unsupported::{unknown, unsupported};
use crate::vfs::inode::Content;
use crate::vfs::open_file::{OpenFile, READY_TO_READ};

/// The bits of `socket`'s type that are not flags.
const TYPE_MASK: u32 = 0xf;

/// A socket's file, which keeps it open for the length of a call.
pub struct SocketFile(Arc<OpenFile>);

impl SocketFile {
    pub fn new(task: &Task, fd: usize) -> Result<Self> {
        let file = task.files.get(fd)?;
        file.as_socket().ok_or(Errno::ENOTSOCK)?;
        Ok(Self(file))
    }

    pub fn end(&self) -> &Arc<SocketEnd> {
        &self.0.as_socket().expect("checked when it was made").0
    }

    /// The `MSG_*` flags that the file's own flags add to every call on it.
    pub fn flags(&self) -> u32 {
        bits_if(self.0.flags() & O_NONBLOCK != 0, MSG_DONTWAIT)
    }
}

fn open(task: &Task, socket: Socket, flags: u32) -> Result<Arc<OpenFile>> {
    OpenFile::nameless(task, Content::Socket, O_RDWR | flags & O_NONBLOCK, socket)
}

fn new_socket(task: &Task, [family, kind, protocol]: [u32; 3]) -> Result<Socket> {
    check_flags(kind, TYPE_MASK | O_CLOEXEC | O_NONBLOCK)?;
    // Gap in socket, socketpair: only Unix stream and datagram sockets, and TCP and UDP on
    // `AF_INET`'s loopback addresses.
    let own_protocol = match (family, kind & TYPE_MASK) {
        (AF_UNIX, SOCK_STREAM | SOCK_DGRAM) => AF_UNIX,
        (AF_INET, SOCK_STREAM) => IPPROTO_TCP as u32,
        (AF_INET, SOCK_DGRAM) => IPPROTO_UDP as u32,
        (AF_UNIX | AF_INET, _) => {
            return Err(unsupported(task, "socket:type", Errno::ESOCKTNOSUPPORT));
        }
        _ => return Err(unknown(task, "socket:family", family, Errno::EAFNOSUPPORT)),
    };
    if protocol != 0 && protocol != own_protocol {
        return Err(Errno::EPROTONOSUPPORT);
    }
    SocketEnd::new(family == AF_INET, kind & TYPE_MASK == SOCK_DGRAM, State::default()).map(Socket)
}

pub fn socket(task: &mut Task, request @ [_, flags, _]: [u32; 3]) -> Result<usize> {
    task.install(&open(task, new_socket(task, request)?, flags)?, flags)
}

pub fn socketpair(task: &mut Task, request @ [_, flags, _]: [u32; 3], to: usize) -> Result<usize> {
    let (one, other) = (new_socket(task, request)?, new_socket(task, request)?);
    if one.0.is_inet {
        return Err(Errno::EOPNOTSUPP);
    }
    for (Socket(end), Socket(far_end)) in [(&one, &other), (&other, &one)] {
        let mut state = end.state.lock();
        if end.is_datagram {
            state.mailbox.partner = Some(Destination::Unix(far_end.clone(), None));
        } else {
            state.peer = Some((far_end.clone(), None));
        }
    }
    let files = [open(task, one, flags)?, open(task, other, flags)?];
    task.install_pair(&files, flags, to)
}

/// Binds `end` to `address` unless it has a name already. Returns true if it did.
fn name(task: &Task, end: &Arc<SocketEnd>, mut address: Address) -> Result<bool> {
    if end.state.lock().name.is_some() {
        return Ok(false);
    }
    let binding = address.bind(task, end)?;
    let mut state = end.state.lock();
    if state.name.is_some() {
        return Ok(false);
    }
    (state.name, state.binding) = (Some(address.clone()), Some(binding));
    drop(state);
    // A Unix socket can be given its name after it has connected.
    if let Some(peer) = end.peer()
        && let Some((_, known_as)) = &mut peer.state.lock().peer
    {
        known_as.get_or_insert(address);
    }
    Ok(true)
}

pub fn bind(task: &mut Task, fd: usize, from: usize, len: u32) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    let address = Address::read(task, socket.end().is_inet, from, len)?;
    if name(task, socket.end(), address)? { Ok(0) } else { Err(Errno::EINVAL) }
}

pub fn listen(task: &mut Task, fd: usize) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    if socket.end().is_datagram {
        return Err(Errno::EOPNOTSUPP);
    } else if socket.end().is_inet {
        name(task, socket.end(), Address::ANY)?;
    }
    let mut state = socket.end().state.lock();
    if state.name.is_none() || state.peer.is_some() {
        return Err(Errno::EINVAL);
    }
    state.backlog.get_or_insert_default();
    Ok(0)
}

// Gap in connect: a connection is made or refused at once, so there is no `EINPROGRESS`.
pub fn connect(task: &mut Task, fd: usize, from: usize, len: u32) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    let end = socket.end();
    if end.is_datagram {
        return datagrams::connect(task, &socket, from, len);
    }
    let mut address = Address::read(task, end.is_inet, from, len)?;
    if end.peer().is_some() {
        return Err(Errno::EISCONN);
    }
    address.choose_interface();
    let listener = address.owner(task, end)?;
    if end.is_inet {
        name(task, end, Address::ANY)?;
    }
    end.connect(&listener, address).and(Ok(0))
}

pub fn accept(task: &mut Task, fd: usize, name_at: [usize; 2], flags: u32) -> Result<usize> {
    check_flags(flags, O_CLOEXEC | O_NONBLOCK)?;
    let listener = SocketFile::new(task, fd)?;
    if listener.end().is_datagram {
        return Err(Errno::EOPNOTSUPP);
    }
    let end = loop {
        // A call that is bound to fail does not wait first.
        task.files.ensure_free_slot(task.allowed_fds())?;
        let next = listener.end().state.lock().backlog.as_mut().ok_or(Errno::EINVAL)?.pop_front();
        match next {
            Some(end) => break end,
            None => listener.end().wait(task, READY_TO_READ, listener.flags())?,
        }
    };
    hand_over(task, &end, name_at, flags).inspect_err(|_| listener.end().requeue(&end))
}

/// Gives a connection its descriptor. If that fails, the connection is as it was.
fn hand_over(
    task: &mut Task,
    end: &Arc<SocketEnd>,
    name_at: [usize; 2],
    flags: u32,
) -> Result<usize> {
    if name_at[0] != 0 {
        write_peer_name(task, end, name_at)?;
    }
    end.state.lock().is_being_accepted = true;
    let file = open(task, Socket(end.clone()), flags)?;
    let fd = task.install(&file, flags)?;
    let mut state = end.state.lock();
    (state.is_being_accepted, state.listener) = (false, Weak::new());
    drop(state);
    Ok(fd)
}

fn write_peer_name(task: &mut Task, end: &SocketEnd, at: [usize; 2]) -> Result<usize> {
    let name = match &*end.state.lock() {
        State { peer: Some((_, name)), .. } => name.clone(),
        state => state.mailbox.partner.as_ref().ok_or(Errno::ENOTCONN)?.name(),
    };
    Address::write(name, task, end.is_inet, at)
}

pub fn getpeername(task: &mut Task, fd: usize, at: [usize; 2]) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    write_peer_name(task, socket.end(), at)
}

pub fn getsockname(task: &mut Task, fd: usize, at: [usize; 2]) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    let name = socket.end().state.lock().name.clone();
    Address::write(name, task, socket.end().is_inet, at)
}

pub fn shutdown(task: &mut Task, fd: usize, how: u32) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    if how > SHUT_RDWR {
        return Err(Errno::EINVAL);
    }
    socket.end().shut_down(how != SHUT_WR, how != SHUT_RD).and(Ok(0))
}
