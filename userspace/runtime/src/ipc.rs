//! Synchronous calls on endpoints.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use pagoda_abi::calls::*;
pub use pagoda_abi::calls::{FROM_KERNEL, Message, ShortWords};

use crate::io::{Fd, OwnedFd};
use crate::{Errno, Result, arch, syscall};

#[derive(Debug)]
pub struct Endpoint(OwnedFd);

impl Endpoint {
    pub fn new() -> Result<Self> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(ENDPOINT_CREATE) }.map(|fd| Self(OwnedFd::adopt(fd)))
    }

    pub fn fd(&self) -> Fd {
        *self.0
    }

    /// A handle that can call, and be a region's, but not receive.
    pub fn for_callers(&self) -> Result<Self> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(ENDPOINT_FOR_CALLERS, self.fd().0) }.map(|fd| Self(OwnedFd::adopt(fd)))
    }

    /// Sends `message` and waits for the reply in its place, for ever if `timeout_ms` is 0.
    pub fn call(&self, message: &mut Message, timeout_ms: usize) -> Result<()> {
        // SAFETY: the kernel reads and writes one message.
        unsafe { syscall!(IPC_CALL, self.fd().0, &raw mut *message, timeout_ms) }.map(drop)
    }

    /// [`Endpoint::call`], for the handle that the receiver [`give`]s.
    pub fn fetch(&self, message: &mut Message, timeout_ms: usize) -> Result<OwnedFd> {
        // SAFETY: the kernel reads and writes one message.
        unsafe { syscall!(IPC_FETCH, self.fd().0, &raw mut *message, timeout_ms) }
            .map(OwnedFd::adopt)
    }

    /// Waits for a call, which this thread then owes a reply.
    pub fn receive(&self, message: &mut Message) -> Result<()> {
        // SAFETY: the kernel writes one message.
        unsafe { syscall!(IPC_RECEIVE, self.fd().0, &raw mut *message) }.map(drop)
    }

    /// [`reply`] with `message`, then [`Endpoint::receive`] into it.
    pub fn reply_and_receive(&self, message: &mut Message) -> Result<()> {
        // SAFETY: the kernel reads and writes one message.
        unsafe { syscall!(IPC_REPLY_RECEIVE, self.fd().0, &raw mut *message) }.map(drop)
    }

    /// [`Endpoint::call`] with no timeout, by the fast path. Returns the reply.
    #[inline(always)]
    pub fn call_short(&self, words: ShortWords) -> Result<Message> {
        self.exchange_short(IPC_CALL_SHORT, words)
    }

    /// [`Endpoint::reply_and_receive`] by the fast path. Returns the next call.
    #[inline(always)]
    pub fn reply_and_receive_short(&self, words: ShortWords) -> Result<Message> {
        self.exchange_short(IPC_REPLY_RECEIVE_SHORT, words)
    }

    #[inline(always)]
    fn exchange_short(&self, call: usize, mut words: ShortWords) -> Result<Message> {
        let (fd, mut long) = (self.fd().0 as usize, MaybeUninit::<Message>::uninit());
        let buffer = long.as_mut_ptr().expose_provenance();
        // SAFETY: the kernel writes at most one message, and returns 0 only if it has.
        unsafe {
            Ok(match Errno::check(arch::short_ipc(call, fd, buffer, &mut words))? {
                0 => long.assume_init(),
                result => Message::from_short(result as u64 - 1, words),
            })
        }
    }
}

/// Answers the last call that this thread received.
pub fn reply(message: &Message) -> Result<()> {
    // SAFETY: the kernel only reads the message.
    unsafe { syscall!(IPC_REPLY, &raw const *message) }.map(drop)
}

/// Sends a handle with the reply that this thread owes.
pub fn give(handle: Fd) -> Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(IPC_GIVE, handle.0) }.map(drop)
}
