//! Sending and receiving on a connection.

use linux_raw_sys::general::{POLLERR, POLLHUP};
use linux_raw_sys::net::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_WAITALL};
use pagoda_core::{WaitError, headroom, sched};
use pagoda_hal::PAGE_SIZE;

use super::passing::{self, Files};
use super::receive_queue::Chunk;
use super::{Socket, SocketEnd};
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::flags::bits_if;
use crate::memory::shortage::retry_allocation;
use crate::signal::Signal;
use crate::vfs::buffers::Buffers;
use crate::vfs::open_file::{ANY_EVENT, READY_TO_READ, READY_TO_WRITE, Stream};
use crate::vfs::poll_waker::PollWaker;

impl SocketEnd {
    /// Waits for `READY_TO_READ` or `READY_TO_WRITE`, for an error, or for there to be no connection.
    pub fn wait(&self, task: &mut dyn Caller, wanted: u32, flags: u32) -> Result<()> {
        let sending = wanted == READY_TO_WRITE;
        let line = if sending { &self.waker.writers } else { &self.waker.readers };
        let ready = || (self.events() & (wanted | POLLHUP | POLLERR) != 0).then_some(());
        self.wait_with(task, sending, flags, |deadline| line.wait_in_line(deadline, ready))
    }

    /// Waits until there is more to peek at than `seen` bytes, or there never will be.
    fn wait_for_more(&self, task: &mut dyn Caller, seen: usize, flags: u32) -> Result<()> {
        let ready = || {
            let state = self.state.lock();
            (state.receive_queue.unread() > seen || state.input_ended || state.peer.is_none())
                .then_some(())
        };
        self.wait_with(task, false, flags, |deadline| self.waker.queue.wait_until(deadline, ready))
    }

    /// Runs `wait` with the deadline that the socket's time-out sets, if `flags` allow waiting.
    fn wait_with(
        &self,
        task: &mut dyn Caller,
        sending: bool,
        flags: u32,
        wait: impl FnOnce(Option<u64>) -> core::result::Result<(), WaitError>,
    ) -> Result<()> {
        if flags & MSG_DONTWAIT != 0 {
            return Err(Errno::EAGAIN);
        }
        let timeout = self.state.lock().options.timeout(sending);
        let deadline = timeout.map(|timeout| task.deadline_after(timeout));
        wait(deadline).map_err(|error| match error {
            WaitError::TimedOut => Errno::EAGAIN,
            WaitError::Interrupted if deadline.is_some() => Errno::ERESTARTNOHAND,
            WaitError::Interrupted => Errno::ERESTARTSYS,
        })
    }

    /// Moves queued data to `buffers`. It stops after a chunk that came with descriptors, and
    /// leaves those in `files`.
    pub fn receive(&self, buffers: &mut Buffers, flags: u32, files: &mut Files) -> Result<()> {
        while buffers.remaining() > 0 && files.is_empty() {
            let mut state = self.state.lock();
            let was_full = !state.receive_queue.has_room();
            let chunk = match flags & MSG_PEEK {
                0 => state.receive_queue.take(buffers.remaining()),
                _ => state.receive_queue.peek(buffers.done(), buffers.remaining())?,
            };
            let Some(mut chunk) = chunk else {
                // As on Linux, only TCP waits for all of a peek.
                let insists = flags & MSG_WAITALL != 0 && (flags & MSG_PEEK == 0 || self.is_inet);
                if buffers.done() > 0 && (!insists || state.input_ended) {
                    break;
                } else if let Some(error) = state.error.take() {
                    return Err(error);
                } else if state.input_ended {
                    break;
                } else if state.peer.is_none() {
                    return Err(if self.is_inet { Errno::ENOTCONN } else { Errno::EINVAL });
                }
                drop(state);
                match buffers.done() {
                    seen @ 1.. if flags & MSG_PEEK != 0 => {
                        self.wait_for_more(buffers.task, seen, flags)?;
                    }
                    _ => self.wait(buffers.task, READY_TO_READ, flags)?,
                }
                continue;
            };
            drop(state);
            if was_full && let Some(peer) = self.peer() {
                peer.waker.wake(READY_TO_WRITE);
            }
            if let Err(error) =
                buffers.all_or_nothing(|buffers| buffers.copy_to_user(chunk.bytes()))
            {
                if flags & MSG_PEEK == 0 {
                    self.state.lock().receive_queue.put(&mut chunk, true)?;
                    self.waker.wake(READY_TO_READ);
                }
                return Err(error);
            }
            *files = chunk.files;
            sched::preempt();
        }
        Ok(())
    }

    /// Moves `buffers` to the peer's queue. `files` travel with the first byte.
    pub fn send(&self, buffers: &mut Buffers, flags: u32, mut files: Files) -> Result<()> {
        let outcome = match self.peer() {
            Some(peer) => {
                passing::admit(buffers.task, &mut files, &peer)?;
                let outcome = self.fill(&peer, buffers, flags, files);
                peer.waker.wake(READY_TO_READ);
                outcome
            }
            None => Err(if self.is_inet { Errno::EPIPE } else { Errno::ENOTCONN }),
        };
        if outcome == Err(Errno::EPIPE) && buffers.done() == 0 && flags & MSG_NOSIGNAL == 0 {
            buffers.task.raise(Signal::PIPE);
        }
        outcome
    }

    fn fill(&self, peer: &Self, buffers: &mut Buffers, flags: u32, mut files: Files) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            if state.output_ended {
                let error = state.error.take_if(|_| self.is_inet && buffers.done() == 0);
                return Err(error.unwrap_or(Errno::EPIPE));
            }
            drop(state);
            if buffers.remaining() == 0 {
                return Ok(());
            }
            if !peer.state.lock().receive_queue.has_room() {
                peer.waker.wake(READY_TO_READ);
                self.wait(buffers.task, READY_TO_WRITE, flags)?;
                continue;
            }
            retry_allocation(buffers.task, headroom)?;
            let mut data = zeroed(buffers.remaining().min(PAGE_SIZE))?;
            buffers.all_or_nothing(|buffers| {
                buffers.copy_from_user(&mut data)?;
                let mut chunk = Chunk::new(data, &mut files)?;
                let mut state = peer.state.lock();
                if !state.closed {
                    return state.receive_queue.put(&mut chunk, false);
                }
                drop(state);
                // As in TCP, the first data sent to a closed peer is silently lost, and only the
                // next send fails.
                self.change(|state| state.output_ended = true);
                if self.is_inet { Ok(()) } else { Err(Errno::EPIPE) }
            })?;
            if buffers.remaining() == 0 {
                return Ok(());
            }
            sched::preempt();
        }
    }
}

impl Stream for Socket {
    fn as_socket(&self) -> Option<&Socket> {
        Some(self)
    }

    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let flags = bits_if(!may_block, MSG_DONTWAIT);
        if self.0.is_datagram {
            return self.0.read_datagram(buffers, flags);
        }
        self.0.receive(buffers, flags, &mut Files::new())
    }

    fn write(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let flags = bits_if(!may_block, MSG_DONTWAIT);
        if self.0.is_datagram {
            return self.0.send_datagram(buffers, flags, None, Files::new());
        }
        self.0.send(buffers, flags, Files::new())
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        self.0.events()
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.0.waker)
    }

    fn signalled_events(&self) -> u32 {
        ANY_EVENT
    }

    fn unread(&self) -> Option<usize> {
        let state = self.0.state.lock();
        Some(if self.0.is_datagram {
            state.mailbox.next_len()
        } else {
            state.receive_queue.unread()
        })
    }
}
