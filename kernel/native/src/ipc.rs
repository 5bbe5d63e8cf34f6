//! The calls on IPC endpoints.

use alloc::sync::Arc;
use core::mem::offset_of;

use pagoda_abi::calls::Message;
use pagoda_core::headroom;
use pagoda_core::ipc::{Endpoint, Reply};
use pagoda_hal::VirtAddr;
use zerocopy::IntoBytes;

use super::deadline_after_ms;
use crate::Task;
use crate::errno::{Errno, Result};

pub fn create(task: &Task) -> Result<usize> {
    headroom()?;
    task.insert_handle(Arc::new(Endpoint::default()))
}

/// A handle that cannot receive.
struct ForCallers(Arc<Endpoint>);

pub fn for_callers(task: &Task, endpoint: usize) -> Result<usize> {
    let endpoint = to_call(task, endpoint)?;
    headroom()?;
    task.insert_handle(Arc::new(ForCallers(endpoint)))
}

#[inline]
pub fn to_call(task: &Task, endpoint: usize) -> Result<Arc<Endpoint>> {
    let restricted = |_| task.files.handle::<ForCallers>(endpoint).map(|it| it.0.clone());
    task.files.handle(endpoint).or_else(restricted)
}

/// Signed by the kernel, so that no program can pose as another, or as a miss.
#[inline]
fn read_signed(task: &mut Task, from: VirtAddr, message: &mut Message) -> Result<()> {
    message.sender = task.process.pid.into();
    let words = VirtAddr(from.0.saturating_add(offset_of!(Message, words)));
    task.read_bytes(words, message.words.as_mut_bytes())
}

/// If the message cannot be stored, the dropped reply fails the caller.
#[inline]
fn accept(task: &mut Task, message: &Message, reply: Reply, to: VirtAddr) -> Result<usize> {
    task.write(to, message)?;
    task.reply = Some(reply);
    Ok(0)
}

pub fn call(task: &mut Task, endpoint: usize, message: VirtAddr, timeout_ms: u64) -> Result<usize> {
    let endpoint = to_call(task, endpoint)?;
    let mut buffer = Message::default();
    read_signed(task, message, &mut buffer)?;
    endpoint.call(&mut buffer, deadline_after_ms(timeout_ms))?;
    task.write(message, &buffer).map(|()| 0)
}

pub fn fetch(
    task: &mut Task,
    endpoint: usize,
    message: VirtAddr,
    timeout_ms: u64,
) -> Result<usize> {
    let endpoint = to_call(task, endpoint)?;
    let mut buffer = Message::default();
    read_signed(task, message, &mut buffer)?;
    let handle = endpoint.fetch(&mut buffer, deadline_after_ms(timeout_ms))?;
    task.write(message, &buffer)?;
    // The receiver has acted, so a shortage must not have the call made again.
    task.insert_handle(handle.ok_or(Errno::EPERM)?).or(Err(Errno::EMFILE))
}

pub fn give(task: &Task, handle: usize) -> Result<usize> {
    let handle = task.files.any_handle(handle).ok_or(Errno::EBADF)?;
    task.reply.as_ref().is_some_and(|reply| reply.give(&handle)).then_some(0).ok_or(Errno::EINVAL)
}

pub fn receive(task: &mut Task, endpoint: usize, message: VirtAddr) -> Result<usize> {
    let endpoint = task.files.handle::<Endpoint>(endpoint)?;
    task.reply = None;
    let mut buffer = Message::default();
    let reply = endpoint.receive(&mut buffer)?;
    accept(task, &buffer, reply, message)
}

pub fn reply(task: &mut Task, message: VirtAddr) -> Result<usize> {
    let mut buffer = Message::default();
    read_signed(task, message, &mut buffer)?;
    task.reply.take().ok_or(Errno::EINVAL)?.send(&buffer);
    Ok(0)
}

pub fn reply_and_receive(task: &mut Task, endpoint: usize, message: VirtAddr) -> Result<usize> {
    let endpoint = task.files.handle::<Endpoint>(endpoint)?;
    let mut buffer = Message::default();
    read_signed(task, message, &mut buffer)?;
    let reply = task.reply.take().ok_or(Errno::EINVAL)?;
    // The reply has been sent, so the call cannot be made again.
    let reply = endpoint.reply_and_receive(reply, &mut buffer).map_err(|_| Errno::EINTR)?;
    accept(task, &buffer, reply, message)
}
