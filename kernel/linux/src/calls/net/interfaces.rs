//! The `ioctl` requests that describe network interfaces. There is only `lo`, and it cannot change.

use core::net::Ipv4Addr;

use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::AF_INET;
use linux_raw_sys::net::net_device_flags::{IFF_LOOPBACK, IFF_RUNNING, IFF_UP};
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::errno::{Errno, Result};
use crate::net::loopback::{HARDWARE_TYPE, INDEX, MTU, NAME};
use crate::task::Task;
use crate::user::UserAccess;

const FLAGS: u16 = IFF_UP as u16 | IFF_LOOPBACK as u16 | IFF_RUNNING as u16;
const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 0, 0, 0);

/// `struct ifreq`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Request {
    name: [u8; 16],
    /// A union, whose largest member is two words and eight bytes.
    value: [u8; 2 * size_of::<usize>() + 8],
}

impl Request {
    fn answer(value: &[u8]) -> Self {
        let mut answer = Self::new_zeroed();
        answer.name[..NAME.len()].copy_from_slice(NAME.as_bytes());
        answer.value[..value.len()].copy_from_slice(value);
        answer
    }

    /// An answer that holds a `sockaddr_in`.
    fn address(ip: Ipv4Addr) -> Self {
        let family_and_port = [AF_INET as u16, 0];
        Self::answer([zerocopy::transmute!(family_and_port), ip.octets()].as_flattened())
    }
}

/// Serves a request that any socket answers. `None` if it is not one of these.
pub fn ioctl(task: &mut Task, request: u32, at: VirtAddr) -> Option<Result<usize>> {
    let answer = match request {
        SIOCGIFCONF => return Some(list(task, at)),
        SIOCGIFNAME | SIOCGIFINDEX => Request::answer(INDEX.as_bytes()),
        SIOCGIFFLAGS => Request::answer(FLAGS.as_bytes()),
        SIOCGIFADDR => Request::address(Ipv4Addr::LOCALHOST),
        SIOCGIFNETMASK => Request::address(NETMASK),
        SIOCGIFMTU => Request::answer(MTU.as_bytes()),
        SIOCGIFHWADDR => Request::answer(HARDWARE_TYPE.as_bytes()),
        _ => return None,
    };
    Some(task.read(at).and_then(|Request { name, value }| {
        let is_loopback = match request {
            SIOCGIFNAME => value.starts_with(INDEX.as_bytes()),
            _ => name.starts_with(&answer.name[..=NAME.len()]),
        };
        if is_loopback { task.write(at, &answer).and(Ok(0)) } else { Err(Errno::ENODEV) }
    }))
}

/// Fills in a `struct ifconf`: an `int` with its padding, and an array of that many bytes. With no
/// array, it says only how many bytes there would be.
fn list(task: &mut Task, at: VirtAddr) -> Result<usize> {
    let [room, array]: [usize; 2] = task.read(at)?;
    let fits = array == 0 || room as i32 >= size_of::<Request>() as i32;
    if fits {
        task.write_optional(VirtAddr(array), &Request::address(Ipv4Addr::LOCALHOST))?;
    }
    task.write(at, &if fits { size_of::<Request>() as u32 } else { 0 }).and(Ok(0))
}
