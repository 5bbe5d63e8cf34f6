//! What `connect`, the sends and the receives do on a datagram socket.

use alloc::sync::Arc;

use linux_raw_sys::net::{AF_UNSPEC, MSG_TRUNC};
use pagoda_hal::VirtAddr;

use super::{SocketFile, name};
use crate::errno::{Errno, Result};
use crate::net::address::{Address, is_local};
use crate::net::datagram::{Datagram, Destination};
use crate::net::passing::Files;
use crate::task::Task;
use crate::user::UserAccess;
use crate::vfs::buffers::{Buffers, IoVec};

/// Reads an address to send to. It gives a UDP socket a port to send from, if that has none.
fn destination(task: &mut Task, socket: &SocketFile, from: usize, len: u32) -> Result<Destination> {
    let mut address = Address::read(task, socket.end().is_inet, from, len)?;
    address.choose_interface();
    match address {
        Address::Inet(it) if is_local(it.ip()) => {
            name(task, socket.end(), Address::ANY).and(Ok(Destination::Udp(it)))
        }
        Address::Inet(_) => Err(Errno::ENETUNREACH),
        Address::Unix(_) => {
            let receiver = address.owner(task, socket.end())?;
            let state = receiver.state.lock();
            let name = state.admits(socket.end()).map(|()| state.name.clone())?;
            drop(state);
            Ok(Destination::Unix(receiver, name))
        }
    }
}

/// Gives the socket a partner, or takes that away if the address has no family.
pub fn connect(task: &mut Task, socket: &SocketFile, from: usize, len: u32) -> Result<usize> {
    let dissolves =
        len as usize >= size_of::<u16>() && task.read::<u16>(VirtAddr(from))? == AF_UNSPEC as u16;
    let partner = (!dissolves).then(|| destination(task, socket, from, len)).transpose()?;
    let mut state = socket.end().state.lock();
    // Gap in connect: a UDP socket that is disconnected keeps the name that connecting gave it.
    if partner.is_some() {
        state.name.iter_mut().for_each(Address::choose_interface);
    }
    state.mailbox.partner = partner;
    Ok(0)
}

/// Sends `data` to the address of `len` bytes at `to`, or to the socket's partner if there is none.
pub fn send(
    task: &mut Task,
    socket: &SocketFile,
    data: &[IoVec],
    flags: u32,
    [to, len]: [usize; 2],
    files: Files,
) -> Result<usize> {
    let to = (to != 0 && len as u32 != 0)
        .then(|| destination(task, socket, to, len as u32))
        .transpose()?;
    if matches!(to, Some(Destination::Udp(address)) if address.port() == 0) {
        return Err(Errno::EINVAL);
    }
    let mut buffers = Buffers::new(task, data);
    let outcome = socket.end().send_datagram(&mut buffers, flags | socket.flags(), to, files);
    buffers.finish(outcome)
}

/// What a receive has taken from a datagram socket.
#[derive(Default)]
pub struct Received {
    /// The call's result.
    pub len: usize,
    /// True if the datagram did not fit.
    pub was_cut: bool,
    /// `None` if the socket's input has been shut down.
    datagram: Option<Arc<Datagram>>,
}

impl Received {
    /// The descriptors that came with the datagram.
    pub fn files(&self) -> Option<&Files> {
        self.datagram.as_ref().map(|datagram| &datagram.data.files)
    }
}

/// Receives one datagram into `data`, and stores its sender at `name_at` unless that is null.
pub fn receive(
    task: &mut Task,
    socket: &SocketFile,
    data: &[IoVec],
    flags: u32,
    name_at: [usize; 2],
) -> Result<Received> {
    let write_sender = |task: &mut Task, sender: Option<Address>| match sender {
        _ if name_at[0] == 0 => Ok(()),
        None => task.write(VirtAddr(name_at[1]), &0_u32),
        Some(_) => Address::write(sender, task, socket.end().is_inet, name_at).map(drop),
    };
    let Some(datagram) = socket.end().next_datagram(task, flags | socket.flags())? else {
        return write_sender(task, None).map(|()| Received::default());
    };
    let (mut buffers, bytes) = (Buffers::new(task, data), datagram.data.bytes());
    let copied = buffers.copy_to_user(bytes).map(|()| buffers.done());
    let copied = copied
        .and_then(|copied| write_sender(task, datagram.sender.clone()).and(Ok(copied)))
        .inspect_err(|_| socket.end().give_back(&datagram, flags))?;
    let len = if flags & MSG_TRUNC != 0 { bytes.len() } else { copied };
    Ok(Received { len, was_cut: copied < bytes.len(), datagram: Some(datagram) })
}
