//! `send`, `recv` and their longer forms, which can pass descriptors.

use alloc::vec::Vec;
use core::mem::offset_of;

use linux_raw_sys::general::{O_CLOEXEC, UIO_MAXIOV};
use linux_raw_sys::net::*;
use pagoda_core::handle::Handle;
use pagoda_core::sched;
use pagoda_core::time::now;
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{SocketFile, datagrams};
use crate::errno::{Errno, Result};
use crate::flags::bits_if;
use crate::net::address::Address;
use crate::net::passing::{Files, PassedFile};
use crate::task::Task;
use crate::time::Timespec;
use crate::unsupported::unsupported;
use crate::user::UserAccess;
use crate::vfs::buffers::{Buffers, IoVec, read_iovecs};

/// Linux's limit on the descriptors that one message carries.
const MAX_FILES: usize = 253;
const MAX_CONTROL_BYTES: usize = 20 << 10;

/// `struct msghdr`. The first length and the flags are `int`s with their padding.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    name: usize,
    name_len: usize,
    segments: IoVec,
    control: IoVec,
    flags: usize,
}

/// `struct cmsghdr`. `len` includes it.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Control {
    len: usize,
    kind: [u32; 2],
}

const RIGHTS: [u32; 2] = [SOL_SOCKET, SCM_RIGHTS];
const HEAD: usize = size_of::<Control>();
/// The size of `struct mmsghdr`, which is a header and a place for its result.
const STRIDE: usize = size_of::<Header>() + size_of::<usize>();
/// The flag of `recvmmsg` that makes it wait for the first message only.
const MSG_WAITFORONE: u32 = 0x1_0000;

// Gap in sendto, recvfrom, sendmsg, sendmmsg, recvmsg, recvmmsg: no `MSG_OOB` or `MSG_ERRQUEUE`.
// `MSG_TRUNC` is only for datagrams, and `MSG_MORE` only for streams.
fn hold(task: &Task, fd: usize, flags: u32) -> Result<SocketFile> {
    let socket = SocketFile::new(task, fd)?;
    let for_the_other_kind = if socket.end().is_datagram { MSG_MORE } else { MSG_TRUNC };
    if flags & (MSG_OOB | MSG_ERRQUEUE | for_the_other_kind) != 0 {
        return Err(unsupported(task, "socket:message-flags", Errno::EOPNOTSUPP));
    }
    Ok(socket)
}

fn send(
    task: &mut Task,
    socket: &SocketFile,
    data: &[IoVec],
    flags: u32,
    to @ [name, name_len]: [usize; 2],
    files: Files,
) -> Result<usize> {
    if socket.end().is_datagram {
        return datagrams::send(task, socket, data, flags, to, files);
    }
    check_destination(socket, name, name_len)?;
    let mut buffers = Buffers::new(task, data);
    let outcome = socket.end().send(&mut buffers, flags | socket.flags(), files);
    buffers.finish(outcome)
}

fn receive(
    task: &mut Task,
    socket: &SocketFile,
    data: &[IoVec],
    flags: u32,
) -> Result<(usize, Files)> {
    let (mut buffers, mut files) = (Buffers::new(task, data), Files::new());
    let outcome = socket.end().receive(&mut buffers, flags | socket.flags(), &mut files);
    Ok((buffers.finish(outcome)?, files))
}

/// Checks an address given to a send. A connection has its address already: TCP ignores another,
/// and a Unix socket refuses it.
fn check_destination(socket: &SocketFile, name: usize, name_len: usize) -> Result<()> {
    match socket.end() {
        end if end.is_inet || name == 0 || name_len as u32 == 0 => Ok(()),
        end if end.peer().is_some() => Err(Errno::EISCONN),
        _ => Err(Errno::EOPNOTSUPP),
    }
}

/// Runs `receive`, and stores the sender's address if the caller wants it. As on Linux, only a Unix
/// socket that was bound has one. The address is stored first, so that a bad pointer loses no data,
/// and its length is put back if nothing is received, since the call may be made again.
fn with_sender<T>(
    task: &mut Task,
    socket: &SocketFile,
    at @ [name, len_at]: [usize; 2],
    receive: impl FnOnce(&mut Task) -> Result<T>,
) -> Result<T> {
    if name == 0 {
        return receive(task);
    }
    let room: u32 = task.read(VirtAddr(len_at))?;
    let sender = socket.end().state.lock().peer.as_ref().and_then(|(_, name)| name.clone());
    match sender {
        Some(Address::Unix(_)) => Address::write(sender, task, false, at).map(drop),
        _ => task.write(VirtAddr(len_at), &0_u32),
    }?;
    receive(task).inspect_err(|_| _ = task.write(VirtAddr(len_at), &room))
}

fn read_message_segments(task: &mut Task, list: IoVec) -> Result<Vec<IoVec>> {
    if list.len > UIO_MAXIOV as usize {
        return Err(Errno::EMSGSIZE);
    }
    read_iovecs(task, list.address, list.len)
}

pub fn sendto(
    task: &mut Task,
    [fd, address, len, flags, name, name_len]: [usize; 6],
) -> Result<usize> {
    let socket = hold(task, fd, flags as u32)?;
    send(task, &socket, &[IoVec { address, len }], flags as u32, [name, name_len], Files::new())
}

pub fn recvfrom(
    task: &mut Task,
    [fd, address, len, flags, name, name_len]: [usize; 6],
) -> Result<usize> {
    let socket = hold(task, fd, flags as u32)?;
    let data = [IoVec { address, len }];
    if socket.end().is_datagram {
        return Ok(datagrams::receive(task, &socket, &data, flags as u32, [name, name_len])?.len);
    }
    with_sender(task, &socket, [name, name_len], |task| {
        Ok(receive(task, &socket, &data, flags as u32)?.0)
    })
}

pub fn sendmsg(task: &mut Task, fd: usize, at: usize, flags: u32) -> Result<usize> {
    let socket = hold(task, fd, flags)?;
    Ok(send_message(task, &socket, VirtAddr(at), flags)?.0)
}

/// Sends the message whose header is `at`. Returns how many bytes went, and true if that was all.
fn send_message(
    task: &mut Task,
    socket: &SocketFile,
    at: VirtAddr,
    flags: u32,
) -> Result<(usize, bool)> {
    let Header { name, name_len, segments, control, .. } = task.read(at)?;
    let data = read_message_segments(task, segments)?;
    let files = read_files(task, control)?;
    if socket.end().is_inet && !files.is_empty() {
        return Err(Errno::EINVAL);
    }
    let len = send(task, socket, &data, flags, [name, name_len], files)?;
    Ok((len, data.iter().try_fold(len, |left, segment| left.checked_sub(segment.len)).is_some()))
}

/// Sends each of an array of `struct mmsghdr`. Returns how many were sent, or the error if none was.
pub fn sendmmsg(task: &mut Task, fd: usize, at: usize, count: u32, flags: u32) -> Result<usize> {
    let (socket, count) = (hold(task, fd, flags)?, count.min(UIO_MAXIOV) as usize);
    for sent in 0..count {
        let header = VirtAddr(at) + sent * STRIDE;
        // A stream that took only part of a message must not be given the next.
        let outcome = send_message(task, &socket, header, flags).and_then(|(len, is_whole)| {
            task.write(header + size_of::<Header>(), &(len as u32)).and(Ok(is_whole))
        });
        match outcome {
            Ok(true) => sched::preempt(),
            Ok(false) => return Ok(sent + 1),
            Err(error) if sent == 0 => return Err(error),
            Err(_) => return Ok(sent),
        }
    }
    Ok(count)
}

fn read_files(task: &mut Task, control: IoVec) -> Result<Files> {
    if control.len > MAX_CONTROL_BYTES {
        return Err(Errno::ENOBUFS);
    }
    let (mut files, mut offset) = (Files::new(), 0);
    while offset + HEAD <= control.len {
        let at = VirtAddr(control.address) + offset;
        let Control { len, kind } = task.read(at)?;
        if !(HEAD..=control.len - offset).contains(&len) {
            return Err(Errno::EINVAL);
        }
        // Gap in sendmsg: only `SCM_RIGHTS`.
        let refusal = |task: &Task| unsupported(task, "sendmsg:control", Errno::EINVAL);
        if kind != RIGHTS {
            return Err(refusal(task));
        }
        for index in 0..(len - HEAD) / size_of::<u32>() {
            let fd: u32 = task.read(at + HEAD + index * size_of::<u32>())?;
            let file = task.files.descriptor(fd as usize)?.file;
            // A token or region in flight would hold frames that count for no process when one must
            // be killed.
            if file.handle().is_some_and(Handle::holds_frames) {
                return Err(refusal(task));
            } else if files.len() == MAX_FILES {
                return Err(Errno::EINVAL);
            }
            files.try_reserve(1)?;
            files.push(file.into());
        }
        offset += len.next_multiple_of(size_of::<usize>());
    }
    Ok(files)
}

pub fn recvmsg(task: &mut Task, fd: usize, at: usize, flags: u32) -> Result<usize> {
    let socket = hold(task, fd, flags)?;
    receive_message(task, &socket, VirtAddr(at), flags)
}

/// Receives into each of an array of `struct mmsghdr`. Returns how many were filled, or the error if
/// none was. As on Linux, the time-out is looked at only after each message.
pub fn recvmmsg(task: &mut Task, [fd, at, count, flags, timeout, _]: [usize; 6]) -> Result<usize> {
    let (mut flags, count) = (flags as u32, (count as u32).min(UIO_MAXIOV) as usize);
    let deadline =
        task.read_nanoseconds::<1>(VirtAddr(timeout))?.map(|it| it.saturating_add(now()));
    let socket = hold(task, fd, flags)?;
    let mut received = 0;
    while received < count {
        let header = VirtAddr(at) + received * STRIDE;
        let result = header + size_of::<Header>();
        // A result that cannot be written must fail the call before any data is taken.
        let outcome = task.read::<u32>(result).and_then(|old| task.write(result, &old));
        match outcome.and_then(|()| receive_message(task, &socket, header, flags)) {
            Ok(len) => _ = task.write(result, &(len as u32)),
            Err(error) if received == 0 => return Err(error),
            // Reporting one of these has cleared it, so it is put back for the next call.
            Err(error @ (Errno::ECONNREFUSED | Errno::ECONNRESET)) => {
                socket.end().state.lock().error = Some(error);
                break;
            }
            Err(_) => break,
        }
        received += 1;
        flags |= bits_if(flags & MSG_WAITFORONE != 0, MSG_DONTWAIT);
        if deadline.is_some_and(|deadline| now() >= deadline) {
            break;
        }
        sched::preempt();
    }
    if let Some(deadline) = deadline {
        let left = Timespec::from_nanoseconds(deadline.saturating_sub(now()));
        // The messages have been delivered, so the call succeeds even if this fails.
        let _ = task.write_times(VirtAddr(timeout), [left]);
    }
    Ok(received)
}

/// Receives into the message whose header is `at`, and returns how many bytes came.
fn receive_message(
    task: &mut Task,
    socket: &SocketFile,
    at: VirtAddr,
    flags: u32,
) -> Result<usize> {
    let Header { name, segments, control, .. } = task.read(at)?;
    let data = read_message_segments(task, segments)?;
    let report = |task: &mut Task, control_len: usize, flags: u32| {
        task.write(at + offset_of!(Header, control.len), &control_len)?;
        task.write(at + offset_of!(Header, flags), &flags)
    };
    // A header that cannot be written must fail the call before any data is taken.
    report(task, control.len, 0)?;
    let finish = |task: &mut Task, files: &[PassedFile], was_cut: bool| {
        let (delivered, control_len) = deliver_files(task, files, control, flags);
        let cuts = bits_if(was_cut, MSG_TRUNC) | bits_if(delivered < files.len(), MSG_CTRUNC);
        // The data has been delivered, so the call succeeds even if the header has gone meanwhile.
        let _ = report(task, control_len, cuts);
    };
    let name_at = [name, at.0 + offset_of!(Header, name_len)];
    if socket.end().is_datagram {
        let received = datagrams::receive(task, socket, &data, flags, name_at)?;
        finish(task, received.files().map_or(&[], Vec::as_slice), received.was_cut);
        return Ok(received.len);
    }
    let (count, files) =
        with_sender(task, socket, name_at, |task| receive(task, socket, &data, flags))?;
    finish(task, &files, false);
    Ok(count)
}

/// Gives descriptors to as many of `files` as `control` has room to name. Returns how many that was,
/// and how much of `control` it used.
fn deliver_files(
    task: &mut Task,
    files: &[PassedFile],
    control: IoVec,
    flags: u32,
) -> (usize, usize) {
    let (to, room) =
        (VirtAddr(control.address), control.len.saturating_sub(HEAD) / size_of::<u32>());
    let mut len = HEAD;
    let delivered = files.iter().take(room).map_while(|PassedFile { file, .. }| {
        // The control buffer is written first, so that no descriptor is opened that the program
        // never learns of.
        task.write(to, &Control { len, kind: RIGHTS })
            .and_then(|()| task.write(to + len, &-1))
            .ok()?;
        let fd = task.install(file, bits_if(flags & MSG_CMSG_CLOEXEC != 0, O_CLOEXEC)).ok()?;
        task.write(to + len, &(fd as u32)).ok()?;
        len += size_of::<u32>();
        task.write(to, &len).ok()
    });
    let delivered = delivered.count();
    let used = if delivered == 0 { 0 } else { len.next_multiple_of(size_of::<usize>()) };
    (delivered, used.min(control.len))
}
