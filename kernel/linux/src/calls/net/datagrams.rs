//! What `connect`, the sends and the receives do on a UDP socket.

use core::net::SocketAddrV4;

use linux_raw_sys::net::{AF_UNSPEC, MSG_TRUNC};
use pagoda_hal::VirtAddr;

use super::{SocketFile, name};
use crate::errno::{Errno, Result};
use crate::net::address::{Address, is_local};
use crate::net::datagram::Datagram;
use crate::task::Task;
use crate::user::UserAccess;
use crate::vfs::buffers::{Buffers, IoVec};

/// Reads an address to send to, and gives the socket a port to send from if it has none.
fn destination(
    task: &mut Task,
    socket: &SocketFile,
    from: usize,
    len: u32,
) -> Result<SocketAddrV4> {
    let mut address = Address::read(task, true, from, len)?;
    address.choose_interface();
    match address {
        Address::Inet(it) if is_local(it.ip()) => {
            name(task, socket.end(), Address::ANY).and(Ok(it))
        }
        _ => Err(Errno::ENETUNREACH),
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
    [to, len]: [usize; 2],
) -> Result<usize> {
    let to = (to != 0 && len as u32 != 0)
        .then(|| destination(task, socket, to, len as u32))
        .transpose()?;
    if to.is_some_and(|to| to.port() == 0) {
        return Err(Errno::EINVAL);
    }
    let mut buffers = Buffers::new(task, data);
    let outcome = socket.end().send_datagram(&mut buffers, to);
    buffers.finish(outcome)
}

/// Receives one datagram into `data`, and stores its sender at `name_at` unless that is null.
/// Returns the call's result, and true if the datagram was cut short.
pub fn receive(
    task: &mut Task,
    socket: &SocketFile,
    data: &[IoVec],
    flags: u32,
    name_at: [usize; 2],
) -> Result<(usize, bool)> {
    let copy_out = |task: &mut Task, datagram: &Datagram| {
        let (mut buffers, bytes) = (Buffers::new(task, data), datagram.data.bytes());
        buffers.copy_to_user(bytes)?;
        let copied = buffers.done();
        if name_at[0] != 0 {
            Address::write(Some(Address::Inet(datagram.sender)), task, true, name_at)?;
        }
        Ok((if flags & MSG_TRUNC != 0 { bytes.len() } else { copied }, copied < bytes.len()))
    };
    let Some(datagram) = socket.end().next_datagram(task, flags | socket.flags())? else {
        if name_at[0] != 0 {
            task.write(VirtAddr(name_at[1]), &0_u32)?;
        }
        return Ok((0, false));
    };
    copy_out(task, &datagram).inspect_err(|_| socket.end().give_back(datagram, flags))
}
