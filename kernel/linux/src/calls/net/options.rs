//! `setsockopt` and `getsockopt`.

use linux_raw_sys::net::*;
use pagoda_core::time::{MICROSECOND, SECOND};
use pagoda_hal::VirtAddr;
use zerocopy::IntoBytes;

use super::SocketFile;
use crate::errno::{Errno, Result};
use crate::net::SocketEnd;
use crate::net::options::STORED_OPTIONS;
use crate::net::receive_queue::CAPACITY;
use crate::task::Task;
use crate::time::Timeval;
use crate::unsupported::unknown;
use crate::user::UserAccess;

fn stored_option(task: &Task, socket: &SocketFile, option: [u32; 2]) -> Result<usize> {
    if option[0] != SOL_SOCKET && !socket.end().is_inet {
        return Err(Errno::EOPNOTSUPP);
    } else if option[0] == SOL_TCP && socket.end().is_datagram {
        return Err(Errno::ENOPROTOOPT);
    }
    // Gap in setsockopt, getsockopt: only time-outs, `SO_LINGER`, `SO_ERROR`, the socket's kind and
    // hints such as `TCP_NODELAY`. Buffers stay at 256 KiB.
    let known = STORED_OPTIONS.iter().position(|stored_option| stored_option.option == option);
    known.ok_or_else(|| match option {
        [SOL_SOCKET, name] => unknown(task, "socket:option", name, Errno::ENOPROTOOPT),
        [SOL_TCP, name] => unknown(task, "socket:tcp-option", name, Errno::ENOPROTOOPT),
        [SOL_IP, name] => unknown(task, "socket:ip-option", name, Errno::ENOPROTOOPT),
        [level, _] => unknown(task, "socket:level", level, Errno::ENOPROTOOPT),
    })
}

pub fn set(task: &mut Task, fd: usize, option: [u32; 2], from: usize, len: i32) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    let state = &socket.end().state;
    let at = |size: usize| if len >= size as i32 { Ok(VirtAddr(from)) } else { Err(Errno::EINVAL) };
    let word: u32 = task.read(at(size_of::<u32>())?)?;
    match option {
        [SOL_SOCKET, SO_SNDBUF | SO_RCVBUF] => {}
        [SOL_SOCKET, SO_LINGER] => {
            let [on, seconds]: [u32; 2] = task.read(at(size_of::<linger>())?)?;
            state.lock().options.linger = [(on != 0).into(), seconds];
        }
        [SOL_SOCKET, name @ (SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD)] => {
            let [seconds, micros]: [isize; 2] = task.read(at(size_of::<[isize; 2]>())?)?;
            let nanos = (micros as u64).saturating_mul(MICROSECOND);
            let time = match u64::try_from(seconds) {
                _ if nanos >= SECOND => return Err(Errno::EDOM),
                Ok(seconds) => seconds.saturating_mul(SECOND).saturating_add(nanos),
                // As on Linux, a negative time is up at once.
                Err(_) => 1,
            };
            state.lock().options.timeouts[usize::from(name == SO_SNDTIMEO_OLD)] = time;
        }
        [SOL_TCP, TCP_DEFER_ACCEPT] if socket.end().is_inet && !socket.end().is_datagram => {
            state.lock().options.defer_accept = (word as i32).max(0) as u32;
        }
        _ => {
            let index = stored_option(task, &socket, option)?;
            let value = match STORED_OPTIONS[index].most {
                None => (word != 0).into(),
                Some(most) if (1..=most).contains(&word) => word as u16,
                Some(_) => return Err(Errno::EINVAL),
            };
            state.lock().options.stored[index] = Some(value);
        }
    }
    Ok(0)
}

pub fn get(
    task: &mut Task,
    fd: usize,
    option: [u32; 2],
    to: usize,
    len_at: usize,
) -> Result<usize> {
    let socket = SocketFile::new(task, fd)?;
    let SocketEnd { is_inet, is_datagram, ref state, .. } = **socket.end();
    let room = usize::try_from(task.read::<i32>(VirtAddr(len_at))?).or(Err(Errno::EINVAL))?;
    let answer = |task: &mut Task, bytes: &[u8]| {
        task.write_bytes(VirtAddr(to), &bytes[..room.min(bytes.len())])?;
        task.write(VirtAddr(len_at), &(room.min(bytes.len()) as u32)).and(Ok(0))
    };
    let options = state.lock().options;
    let word = match option {
        [SOL_SOCKET, SO_LINGER] => return answer(task, options.linger.as_bytes()),
        [SOL_SOCKET, name @ (SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD)] => {
            let time = options.timeout(name == SO_SNDTIMEO_OLD).unwrap_or(0);
            return answer(task, Timeval::from_nanoseconds(time).to_longs().as_bytes());
        }
        [SOL_SOCKET, SO_SNDBUF | SO_RCVBUF] => CAPACITY as u32,
        [SOL_SOCKET, SO_TYPE] => [SOCK_STREAM, SOCK_DGRAM][usize::from(is_datagram)],
        [SOL_SOCKET, SO_DOMAIN] => [AF_UNIX, AF_INET][usize::from(is_inet)],
        [SOL_SOCKET, SO_PROTOCOL] if is_inet && is_datagram => SOL_UDP,
        [SOL_SOCKET, SO_PROTOCOL] => [0, SOL_TCP][usize::from(is_inet)],
        [SOL_SOCKET, SO_ACCEPTCONN] => state.lock().backlog.is_some().into(),
        [SOL_SOCKET, SO_ERROR] => state.lock().error.take().map_or(0, Errno::number),
        [SOL_TCP, TCP_DEFER_ACCEPT] if is_inet && !is_datagram => options.defer_accept,
        _ => {
            let index = stored_option(task, &socket, option)?;
            options.stored[index].map_or(STORED_OPTIONS[index].default, u32::from)
        }
    };
    answer(task, word.as_bytes())
}
