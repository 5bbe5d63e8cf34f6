//! `send`, `recv` and their longer forms, which can pass descriptors.

use core::mem::offset_of;

use linux_raw_sys::general::O_CLOEXEC;
use linux_raw_sys::net::*;
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Socket;
use super::calls::Held;
use super::inbox::Files;
use crate::Task;
use crate::errno::{Errno, Result};
use crate::fs::bits_if;
use crate::fs::buffers::{Buffers, Segment, read_segments};
use crate::unsupported::unsupported;

/// Linux's limit for one message.
const MAX_FILES: usize = 253;
const MAX_CONTROL_BYTES: usize = 20 << 10;

/// `struct msghdr`. The first length and the flags are `int`s with their padding.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    name: usize,
    name_len: usize,
    segments: Segment,
    control: Segment,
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

// Gap in sendto, recvfrom, sendmsg, recvmsg: no `MSG_OOB`, `MSG_TRUNC` or `MSG_ERRQUEUE`, and the
// sender's address is left empty.
fn hold(task: &Task, fd: usize, flags: u32) -> Result<Held> {
    let socket = Held::new(task, fd)?;
    if flags & (MSG_OOB | MSG_TRUNC | MSG_ERRQUEUE) != 0 {
        return Err(unsupported(task, "socket:message-flags", Errno::EOPNOTSUPP));
    }
    Ok(socket)
}

fn send(
    task: &mut Task,
    socket: &Held,
    data: &[Segment],
    flags: u32,
    files: Files,
) -> Result<usize> {
    let mut buffers = Buffers::new(task, data);
    let outcome = socket.end().send(&mut buffers, flags | socket.flags(), files);
    buffers.finish(outcome)
}

fn receive(task: &mut Task, socket: &Held, data: &[Segment], flags: u32) -> Result<(usize, Files)> {
    let (mut buffers, mut files) = (Buffers::new(task, data), Files::new());
    let outcome = socket.end().receive(&mut buffers, flags | socket.flags(), &mut files);
    Ok((buffers.finish(outcome)?, files))
}

/// A connection has its address already, so one that is given is ignored.
pub fn sendto(task: &mut Task, [fd, address, len]: [usize; 3], flags: u32) -> Result<usize> {
    let socket = hold(task, fd, flags)?;
    send(task, &socket, &[Segment { address, len }], flags, Files::new())
}

pub fn recvfrom(
    task: &mut Task,
    [fd, address, len, flags, name, name_len]: [usize; 6],
) -> Result<usize> {
    let socket = hold(task, fd, flags as u32)?;
    if name != 0 {
        task.write(VirtAddr(name_len), &0_u32)?;
    }
    Ok(receive(task, &socket, &[Segment { address, len }], flags as u32)?.0)
}

pub fn sendmsg(task: &mut Task, fd: usize, at: usize, flags: u32) -> Result<usize> {
    let socket = hold(task, fd, flags)?;
    let Header { segments, control, .. } = task.read(VirtAddr(at))?;
    let data = read_segments(task, segments.address, segments.len)?;
    let files = read_files(task, control)?;
    if socket.end().is_tcp && !files.is_empty() {
        return Err(Errno::EINVAL);
    }
    send(task, &socket, &data, flags, files)
}

fn read_files(task: &mut Task, control: Segment) -> Result<Files> {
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
        // Gap in sendmsg: only `SCM_RIGHTS`, and not for Unix sockets, which could hold each other open.
        let refusal = |task: &Task| unsupported(task, "sendmsg:control", Errno::EINVAL);
        if kind != RIGHTS {
            return Err(refusal(task));
        }
        for index in 0..(len - HEAD) / size_of::<u32>() {
            let fd: u32 = task.read(at + HEAD + index * size_of::<u32>())?;
            let file = task.files.descriptor(fd as usize)?.file;
            // Frames in flight would count for no process when one must be killed.
            if file.stream_as::<Socket>().is_some_and(|socket| !socket.0.is_tcp)
                || file.handle().is_some_and(|handle| crate::native::holds_frames(&handle))
            {
                return Err(refusal(task));
            } else if files.len() == MAX_FILES {
                return Err(Errno::EINVAL);
            }
            files.try_reserve(1)?;
            files.push(file);
        }
        offset += len.next_multiple_of(size_of::<usize>());
    }
    Ok(files)
}

pub fn recvmsg(task: &mut Task, fd: usize, at: usize, flags: u32) -> Result<usize> {
    let (socket, at) = (hold(task, fd, flags)?, VirtAddr(at));
    let Header { segments, control, .. } = task.read(at)?;
    let data = read_segments(task, segments.address, segments.len)?;
    task.write(at + offset_of!(Header, name_len), &0_u32)?;
    let (count, files) = receive(task, &socket, &data, flags)?;

    let (to, room) =
        (VirtAddr(control.address), control.len.saturating_sub(HEAD) / size_of::<u32>());
    let mut len = HEAD;
    let delivered = files.iter().take(room).map_while(|file| {
        // The place is tried first, so that no descriptor is opened that the program never learns of.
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
    task.write(at + offset_of!(Header, control.len), &used.min(control.len))?;
    task.write(at + offset_of!(Header, flags), &bits_if(delivered < files.len(), MSG_CTRUNC))?;
    Ok(count)
}
