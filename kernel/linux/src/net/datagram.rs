//! UDP: datagrams between sockets on the loopback addresses.
//!
//! A send looks its destination up by port, and puts the datagram straight into that socket's
//! mailbox. It never waits: as in UDP, a datagram for which there is no room is lost.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::net::SocketAddrV4;

use linux_raw_sys::general::{POLLERR, POLLHUP, POLLRDHUP};
use linux_raw_sys::net::{MSG_DONTWAIT, MSG_PEEK};
use pagoda_core::headroom;

use super::address::{Address, udp_port_owner};
use super::receive_queue::{CAPACITY, CHUNK_COST, Chunk, Files};
use super::{SocketEnd, State};
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::{try_arc, zeroed};
use crate::flags::bits_if;
use crate::memory::shortage::retry_allocation;
use crate::vfs::buffers::Buffers;
use crate::vfs::open_file::{READY_TO_READ, READY_TO_WRITE};

/// The most that fits an IPv4 packet beside the headers.
const MAX_LEN: usize = 65_507;

/// One message, and who sent it.
pub struct Datagram {
    pub sender: SocketAddrV4,
    pub data: Chunk,
}

impl Datagram {
    /// What the datagram takes of a mailbox's capacity.
    fn cost(&self) -> usize {
        self.data.bytes().len() + CHUNK_COST
    }
}

/// The datagrams that a socket has been sent and has not read, oldest first.
#[derive(Default)]
pub struct Mailbox {
    /// The address that `connect` gave. Sends go there by default, and nobody else is heard.
    pub partner: Option<SocketAddrV4>,
    datagrams: VecDeque<Arc<Datagram>>,
    used: usize,
}

impl Mailbox {
    /// The length of the next datagram, or 0 if there is none.
    pub fn next_len(&self) -> usize {
        self.datagrams.front().map_or(0, |datagram| datagram.data.bytes().len())
    }

    /// Adds a datagram at the end, or gives one back to the front.
    fn put(&mut self, datagram: Arc<Datagram>, at_front: bool) -> Result<()> {
        self.datagrams.try_reserve(1)?;
        self.used += datagram.cost();
        self.datagrams.insert(if at_front { 0 } else { self.datagrams.len() }, datagram);
        Ok(())
    }

    fn take(&mut self) -> Option<Arc<Datagram>> {
        self.datagrams.pop_front().inspect(|datagram| self.used -= datagram.cost())
    }
}

impl State {
    /// True if this socket is the one for datagrams from `sender` to `destination`.
    fn hears(&self, sender: SocketAddrV4, destination: SocketAddrV4) -> bool {
        self.name.as_ref().is_some_and(|name| name.answers_to(&Address::Inet(destination)))
            && self.mailbox.partner.is_none_or(|partner| partner == sender)
    }
}

impl SocketEnd {
    pub(super) fn datagram_events(&self) -> u32 {
        let state = self.state.lock();
        READY_TO_WRITE
            | bits_if(!state.mailbox.datagrams.is_empty(), READY_TO_READ)
            | bits_if(state.input_ended, READY_TO_READ | POLLRDHUP)
            | bits_if(state.input_ended && state.output_ended, POLLHUP)
            | bits_if(state.error.is_some(), POLLERR)
    }

    /// Sends all of `buffers` as one datagram: `to` an address of this machine, or else to the
    /// socket's partner. A socket with either has been given a name.
    pub fn send_datagram(&self, buffers: &mut Buffers, to: Option<SocketAddrV4>) -> Result<()> {
        let mut state = self.state.lock();
        let (partner, mut name) = (state.mailbox.partner, state.name.clone());
        name.iter_mut().for_each(Address::choose_interface);
        let (Some(to), Some(Address::Inet(sender))) = (to.or(partner), name) else {
            return Err(Errno::EDESTADDRREQ);
        };
        if buffers.remaining() > MAX_LEN {
            return Err(Errno::EMSGSIZE);
        } else if let Some(error) =
            state.error.take().or(state.output_ended.then_some(Errno::EPIPE))
        {
            return Err(error);
        }
        drop(state);
        retry_allocation(buffers.task, headroom)?;
        let mut data = zeroed(buffers.remaining())?;
        buffers.all_or_nothing(|buffers| {
            buffers.copy_from_user(&mut data)?;
            let datagram =
                try_arc(Datagram { sender, data: Chunk::new(data, &mut Files::new())? })?;
            let is_heard =
                udp_port_owner(to.port()).map_or(Ok(false), |it| it.deliver(datagram, to))?;
            // Linux learns of a closed port from an ICMP message, and tells only a connected socket.
            if !is_heard && partner == Some(to) {
                self.state.lock().error = Some(Errno::ECONNREFUSED);
                self.waker.wake(POLLERR);
            }
            Ok(())
        })
    }

    /// Queues a datagram if there is room. Returns false if it is not for this socket.
    fn deliver(&self, datagram: Arc<Datagram>, to: SocketAddrV4) -> Result<bool> {
        let mut state = self.state.lock();
        let is_heard = state.hears(datagram.sender, to);
        if is_heard && state.mailbox.used < CAPACITY {
            state.mailbox.put(datagram, false)?;
            drop(state);
            self.waker.wake(READY_TO_READ);
        }
        Ok(is_heard)
    }

    /// Waits for the next datagram, and takes it unless `flags` only peek. `None` if the socket's
    /// input has been shut down.
    pub fn next_datagram(
        &self,
        task: &mut dyn Caller,
        flags: u32,
    ) -> Result<Option<Arc<Datagram>>> {
        loop {
            let mut state = self.state.lock();
            state.error.take().map_or(Ok(()), Err)?;
            let next = match flags & MSG_PEEK {
                0 => state.mailbox.take(),
                _ => state.mailbox.datagrams.front().cloned(),
            };
            if next.is_some() || state.input_ended && flags & MSG_DONTWAIT == 0 {
                return Ok(next);
            }
            drop(state);
            self.wait(task, READY_TO_READ, flags)?;
        }
    }

    /// Undoes [`SocketEnd::next_datagram`], because the datagram could not be copied out.
    pub fn give_back(&self, datagram: Arc<Datagram>, flags: u32) {
        if flags & MSG_PEEK == 0 && self.state.lock().mailbox.put(datagram, true).is_ok() {
            self.waker.wake(READY_TO_READ);
        }
    }

    /// Moves as much of the next datagram to `buffers` as fits, and drops the rest.
    pub(super) fn read_datagram(&self, buffers: &mut Buffers, flags: u32) -> Result<()> {
        if buffers.remaining() == 0 {
            return Ok(());
        }
        let Some(datagram) = self.next_datagram(buffers.task, flags)? else { return Ok(()) };
        let copied = buffers.all_or_nothing(|buffers| buffers.copy_to_user(datagram.data.bytes()));
        copied.inspect_err(|_| self.give_back(datagram, flags))
    }
}
