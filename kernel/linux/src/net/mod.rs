//! Sockets within the machine: Unix sockets, and TCP and UDP on the loopback addresses.
//!
//! There are no packets. A connection is two [`SocketEnd`]s, each of which puts data straight into
//! the other's receive queue. An end has one lock, and nobody holds two. Ends refer to each other
//! strongly; closing one lets go of its peer, which breaks the cycle. A datagram socket has no
//! peer: see [`datagram`].

pub mod address;
pub mod datagram;
pub mod loopback;
pub mod options;
pub mod passing;
pub mod receive_queue;
mod transfer;

use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicIsize, AtomicUsize};

use linux_raw_sys::general::{POLLERR, POLLHUP, POLLRDHUP};
use pagoda_core::sync::Lock;

use self::address::{Address, Binding};
use self::datagram::Mailbox;
use self::options::Options;
use self::receive_queue::ReceiveQueue;
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::flags::bits_if;
use crate::vfs::open_file::{ANY_EVENT, READY_TO_READ, READY_TO_WRITE};
use crate::vfs::poll_waker::PollWaker;

/// Connections that may wait for `accept`.
pub const MAX_BACKLOG: usize = 4096;

/// The stream that an open socket's file holds. Dropping it closes the end.
pub struct Socket(pub Arc<SocketEnd>);

/// One socket: an end of a connection, a listener, neither yet, or a datagram socket.
pub struct SocketEnd {
    /// True for TCP and UDP, and false for a Unix socket.
    pub is_inet: bool,
    /// True for UDP and for a Unix datagram socket.
    pub is_datagram: bool,
    pub state: Lock<State>,
    /// Wakes those who wait for data, room, connections and hang-ups.
    waker: PollWaker,
    /// The cost of the Unix datagrams that this socket has sent, and that are still to be read.
    outstanding: AtomicUsize,
    /// How often this socket is in flight, or minus how many that it holds are: see [`passing`].
    passings: AtomicIsize,
}

/// The part of a socket that its lock covers.
#[derive(Default)]
pub struct State {
    pub name: Option<Address>,
    pub binding: Option<Binding>,
    pub peer: Option<(Arc<SocketEnd>, Option<Address>)>,
    /// True while `accept` is finding this end a descriptor. If it cannot, it puts the end back in
    /// the backlog, so dropping the file must not close it.
    pub is_being_accepted: bool,
    /// The listener whose connection this is, until `accept` has handed it over.
    pub listener: Weak<SocketEnd>,
    /// The connections that wait for `accept`. It is `Some` while the socket listens.
    pub backlog: Option<VecDeque<Arc<SocketEnd>>>,
    receive_queue: ReceiveQueue,
    /// What a datagram socket has in place of `peer` and `receive_queue`.
    pub mailbox: Mailbox,
    input_ended: bool,
    output_ended: bool,
    closed: bool,
    /// An error that the next call reports, and thereby clears.
    pub error: Option<Errno>,
    pub options: Options,
}

impl SocketEnd {
    /// Makes a TCP, UDP or Unix socket.
    pub fn new(is_inet: bool, is_datagram: bool, state: State) -> Result<Arc<Self>> {
        let (state, (waker, outstanding, passings)) = (Lock::new(state), Default::default());
        try_arc(Self { is_inet, is_datagram, state, waker, outstanding, passings })
    }

    /// The other end of the connection, if there is one.
    pub fn peer(&self) -> Option<Arc<Self>> {
        self.state.lock().peer.as_ref().map(|(end, _)| end.clone())
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.waker.wake(ANY_EVENT);
    }

    fn events(&self) -> u32 {
        if self.is_datagram {
            return self.datagram_events();
        }
        let has_room = self.peer().is_none_or(|peer| peer.state.lock().receive_queue.has_room());
        let state = self.state.lock();
        if let Some(backlog) = &state.backlog {
            return bits_if(!backlog.is_empty(), READY_TO_READ);
        }
        bits_if(state.receive_queue.unread() > 0, READY_TO_READ)
            | bits_if(state.input_ended, READY_TO_READ | POLLRDHUP)
            | bits_if(has_room || state.output_ended, READY_TO_WRITE)
            | bits_if(state.peer.is_none() || state.input_ended && state.output_ended, POLLHUP)
            | bits_if(state.error.is_some(), POLLERR)
    }

    /// Makes the other end, which `listener` then offers to `accept`.
    pub fn connect(self: &Arc<Self>, listener: &Arc<Self>, to: Address) -> Result<()> {
        let (name, options) = match &*listener.state.lock() {
            State { backlog: Some(_), name: Some(name), options, .. } if name.answers_to(&to) => {
                (Some(if self.is_inet { to } else { name.clone() }), *options)
            }
            _ => return Err(Errno::ECONNREFUSED),
        };
        let served = State {
            name: name.clone(),
            options,
            listener: Arc::downgrade(listener),
            ..State::default()
        };
        let served = Self::new(self.is_inet, false, served)?;
        let mut state = self.state.lock();
        if state.peer.is_some() || state.backlog.is_some() {
            return Err(Errno::EISCONN);
        }
        state.name.iter_mut().for_each(Address::choose_interface);
        state.peer = Some((served.clone(), name));
        let own_name = state.name.clone();
        drop(state);

        served.state.lock().peer = Some((self.clone(), own_name));
        let queued = listener.enqueue(&served);
        if queued.is_err() {
            // Another thread may be sending to the refused end already, so it is marked as closed.
            // What it has sent is dropped with no lock held, since that can close other sockets.
            let closed = State { closed: true, ..State::default() };
            let refused = core::mem::replace(&mut *served.state.lock(), closed);
            drop(refused);
            self.change(|state| state.peer = None);
        }
        queued
    }

    // Gap in listen: the backlog is always 4,096. Beyond it, a connection is refused.
    fn enqueue(&self, connection: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        let backlog = state.backlog.as_mut().filter(|backlog| backlog.len() < MAX_BACKLOG);
        let backlog = backlog.ok_or(Errno::ECONNREFUSED)?;
        backlog.try_reserve(1)?;
        backlog.push_back(connection.clone());
        drop(state);
        self.waker.wake(READY_TO_READ);
        Ok(())
    }

    /// Takes back a connection that `accept` could not hand over, or resets it if that fails too.
    pub fn requeue(&self, connection: &Arc<Self>) {
        let returned = self.state.lock().backlog.as_mut().is_some_and(|backlog| {
            backlog.try_reserve(1).map(|()| backlog.push_front(connection.clone())).is_ok()
        });
        if returned { self.waker.wake(READY_TO_READ) } else { connection.close(true) }
    }

    fn stop_listening(&self) -> bool {
        let Some(backlog) = self.state.lock().backlog.take() else { return false };
        backlog.iter().for_each(|waiting| waiting.close(true));
        self.waker.wake(ANY_EVENT);
        true
    }

    /// Ends the socket's input, its output or both, as `shutdown` does.
    pub fn shut_down(&self, input: bool, output: bool) -> Result<()> {
        if input && self.stop_listening() {
            return Ok(());
        }
        let peer = self.peer();
        if peer.is_none() && self.is_inet && !self.is_datagram {
            return self.state.lock().backlog.as_ref().map(drop).ok_or(Errno::ENOTCONN);
        }
        self.change(|state| {
            state.input_ended |= input;
            state.output_ended |= output;
        });
        // TCP has no way to tell a sender that nobody reads.
        peer.inspect(|peer| {
            peer.change(|state| {
                state.input_ended |= output;
                state.output_ended |= input && !self.is_inet;
            })
        });
        // As on Linux, a UDP socket that is not connected reports an error, but is shut down too.
        let is_unconnected =
            self.is_inet && self.is_datagram && self.state.lock().mailbox.partner.is_none();
        if is_unconnected { Err(Errno::ENOTCONN) } else { Ok(()) }
    }

    /// Closes this end. The peer sees a reset if that is `abrupt`, or if what it sent was not all
    /// read.
    fn close(&self, abrupt: bool) {
        self.stop_listening();
        let closed = State { closed: true, ..State::default() };
        let old = core::mem::replace(&mut *self.state.lock(), closed);
        let reset =
            abrupt || old.receive_queue.unread() > 0 || self.is_inet && old.options.resets();
        old.peer.inspect(|(peer, _)| {
            peer.change(|state| {
                state.input_ended = true;
                state.output_ended |= reset || !self.is_inet;
                state.error = reset.then_some(Errno::ECONNRESET);
            })
        });
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let is_being_accepted = self.0.state.lock().is_being_accepted;
        if !is_being_accepted {
            self.0.close(false);
        }
    }
}
