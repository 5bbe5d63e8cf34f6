//! Datagrams: between Unix sockets, and by UDP on the loopback addresses.
//!
//! A send puts the datagram straight into the receiver's mailbox. The two kinds differ in what they
//! do about a slow receiver. UDP never waits, and loses a datagram for which the mailbox has no
//! room. A Unix datagram is never lost: as on Linux, it counts against its sender until it has been
//! read, and a sender with too much outstanding waits.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::net::SocketAddrV4;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{POLLERR, POLLHUP, POLLRDHUP};
use linux_raw_sys::net::{MSG_DONTWAIT, MSG_PEEK};
use pagoda_core::headroom;

use super::address::{Address, udp_port_owner};
use super::passing::{self, Files};
use super::receive_queue::{CAPACITY, CHUNK_COST, Chunk};
use super::{SocketEnd, State};
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::{try_arc, zeroed};
use crate::flags::bits_if;
use crate::memory::shortage::retry_allocation;
use crate::vfs::buffers::Buffers;
use crate::vfs::open_file::{READY_TO_READ, READY_TO_WRITE};

/// The most that fits an IPv4 packet beside the headers.
const MAX_UDP_LEN: usize = 65_507;

/// Where datagrams are sent.
#[derive(Clone)]
pub enum Destination {
    /// Whichever socket has this address at the time.
    Udp(SocketAddrV4),
    /// One socket, and the name that it was found by.
    Unix(Arc<SocketEnd>, Option<Address>),
}

impl Destination {
    fn is(&self, socket: &SocketEnd) -> bool {
        matches!(self, Self::Unix(end, _) if core::ptr::eq(&**end, socket))
    }

    /// What `getpeername` says of it.
    pub fn name(&self) -> Option<Address> {
        match self {
            Self::Udp(address) => Some(Address::Inet(*address)),
            Self::Unix(_, name) => name.clone(),
        }
    }
}

/// One message, and who sent it.
pub struct Datagram {
    /// The sender's name. A Unix socket may have none.
    pub sender: Option<Address>,
    pub data: Chunk,
    /// The Unix socket that this counts against. Dropping the datagram wakes that socket's writers.
    charged_to: Option<Arc<SocketEnd>>,
}

impl Datagram {
    /// What the datagram takes of a socket's capacity.
    fn cost(&self) -> usize {
        self.data.bytes().len() + CHUNK_COST
    }
}

impl Drop for Datagram {
    fn drop(&mut self) {
        if let Some(sender) = &self.charged_to
            && sender.outstanding.fetch_sub(self.cost(), SeqCst) >= CAPACITY
        {
            sender.waker.wake(READY_TO_WRITE);
        }
    }
}

/// The datagrams that a socket has been sent and has not read, oldest first.
#[derive(Default)]
pub struct Mailbox {
    /// What `connect` chose. Sends go there by default, and nobody else is heard.
    pub partner: Option<Destination>,
    datagrams: VecDeque<Arc<Datagram>>,
    used: usize,
}

impl Mailbox {
    /// The length of the next datagram, or 0 if there is none.
    pub fn next_len(&self) -> usize {
        self.datagrams.front().map_or(0, |datagram| datagram.data.bytes().len())
    }

    /// Adds a datagram at the end, or gives one back to the front. The caller keeps a reference, so
    /// that a failure does not close the datagram's files under the socket's lock.
    fn put(&mut self, datagram: &Arc<Datagram>, at_front: bool) -> Result<()> {
        self.datagrams.try_reserve(1)?;
        self.used += datagram.cost();
        self.datagrams.insert(if at_front { 0 } else { self.datagrams.len() }, datagram.clone());
        Ok(())
    }

    fn take(&mut self) -> Option<Arc<Datagram>> {
        self.datagrams.pop_front().inspect(|datagram| self.used -= datagram.cost())
    }
}

impl State {
    /// True if this socket is the one for UDP's datagrams from `sender` to `destination`.
    fn hears(&self, sender: &Option<Address>, destination: SocketAddrV4) -> bool {
        self.name.as_ref().is_some_and(|name| name.answers_to(&Address::Inet(destination)))
            && self.mailbox.partner.as_ref().is_none_or(|partner| partner.name() == *sender)
    }

    /// Succeeds if this Unix socket takes datagrams from `sender`.
    pub fn admits(&self, sender: &SocketEnd) -> Result<()> {
        match &self.mailbox.partner {
            _ if self.closed => Err(Errno::ECONNREFUSED),
            Some(partner) if !partner.is(sender) => Err(Errno::EPERM),
            _ => Ok(()),
        }
    }
}

impl SocketEnd {
    pub(super) fn datagram_events(&self) -> u32 {
        let state = self.state.lock();
        bits_if(self.may_send() || state.output_ended, READY_TO_WRITE)
            | bits_if(!state.mailbox.datagrams.is_empty(), READY_TO_READ)
            | bits_if(state.input_ended, READY_TO_READ | POLLRDHUP)
            | bits_if(state.input_ended && state.output_ended, POLLHUP)
            | bits_if(state.error.is_some(), POLLERR)
    }

    /// True if there is room for another datagram, so each sending thread can exceed the capacity by
    /// one.
    fn may_send(&self) -> bool {
        self.outstanding.load(SeqCst) < CAPACITY
    }

    /// Sends all of `buffers` as one datagram with `files`: `to` a socket of this machine, or else
    /// to the partner. A UDP socket with either has been given a name.
    pub fn send_datagram(
        self: &Arc<Self>,
        buffers: &mut Buffers,
        flags: u32,
        to: Option<Destination>,
        mut files: Files,
    ) -> Result<()> {
        let state = self.state.lock();
        let (partner, mut sender) = (state.mailbox.partner.clone(), state.name.clone());
        drop(state);
        sender.iter_mut().for_each(Address::choose_interface);
        let (nowhere, longest) = match self.is_inet {
            true => (Errno::EDESTADDRREQ, MAX_UDP_LEN),
            false => (Errno::ENOTCONN, CAPACITY),
        };
        let to = to.as_ref().or(partner.as_ref()).ok_or(nowhere)?;
        if buffers.remaining() > longest {
            return Err(Errno::EMSGSIZE);
        }
        self.wait_to_send(buffers.task, flags)?;
        if let Destination::Unix(receiver, _) = to {
            passing::admit(buffers.task, &mut files, receiver)?;
        }
        retry_allocation(buffers.task, headroom)?;
        let mut data = zeroed(buffers.remaining())?;
        buffers.all_or_nothing(|buffers| {
            buffers.copy_from_user(&mut data)?;
            let (data, charged_to) =
                (Chunk::new(data, &mut files)?, (!self.is_inet).then(|| self.clone()));
            let datagram = Datagram { sender, data, charged_to };
            if !self.is_inet {
                self.outstanding.fetch_add(datagram.cost(), SeqCst);
            }
            let datagram = try_arc(datagram)?;
            match to {
                Destination::Udp(address) => self.send_by_udp(&datagram, *address),
                Destination::Unix(receiver, _) => self.send_to_socket(&datagram, receiver),
            }
        })
    }

    /// Waits until [`SocketEnd::may_send`], unless the socket has an error to report.
    fn wait_to_send(&self, task: &mut dyn Caller, flags: u32) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            state
                .error
                .take()
                .or(state.output_ended.then_some(Errno::EPIPE))
                .map_or(Ok(()), Err)?;
            drop(state);
            if self.may_send() {
                return Ok(());
            }
            self.wait(task, READY_TO_WRITE, flags)?;
        }
    }

    fn send_by_udp(&self, datagram: &Arc<Datagram>, to: SocketAddrV4) -> Result<()> {
        if let Some(receiver) = udp_port_owner(to.port()) {
            let mut state = receiver.state.lock();
            if state.hears(&datagram.sender, to) {
                if state.mailbox.used < CAPACITY {
                    state.mailbox.put(datagram, false)?;
                    drop(state);
                    receiver.waker.wake(READY_TO_READ);
                }
                return Ok(());
            }
        }
        // Linux learns of a closed port from an ICMP message, and tells only a connected socket.
        let mut state = self.state.lock();
        if matches!(state.mailbox.partner, Some(Destination::Udp(partner)) if partner == to) {
            state.error = Some(Errno::ECONNREFUSED);
            drop(state);
            self.waker.wake(POLLERR);
        }
        Ok(())
    }

    fn send_to_socket(&self, datagram: &Arc<Datagram>, receiver: &Self) -> Result<()> {
        let mut state = receiver.state.lock();
        let outcome = state.admits(self).and_then(|()| match state.input_ended {
            true => Err(Errno::EPIPE),
            false => state.mailbox.put(datagram, false),
        });
        drop(state);
        match outcome {
            Ok(()) => receiver.waker.wake(READY_TO_READ),
            // As on Linux, a partner that has closed is reported once, and is then forgotten.
            Err(Errno::ECONNREFUSED) => {
                self.state.lock().mailbox.partner.take_if(|partner| partner.is(receiver));
            }
            Err(_) => {}
        }
        outcome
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
    pub fn give_back(&self, datagram: &Arc<Datagram>, flags: u32) {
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
        copied.inspect_err(|_| self.give_back(&datagram, flags))
    }
}
