//! Waiting for any of several files: `poll`, `select`, and their forms with a signal mask.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{POLLERR, POLLHUP, POLLNVAL, POLLPRI};
use pagoda_core::time::{MICROSECOND, MILLISECOND};
use pagoda_core::{WaitError, WaitQueue, time};
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::task::Task;
use crate::time::Time;
use crate::user::UserAccess;
use crate::vfs::open_file::{OpenFile, READY_TO_READ, READY_TO_WRITE, Stream};
use crate::vfs::table::paced;

/// The events that put a descriptor in each of `select`'s sets: readable, writable and exceptional.
const SET_EVENTS: [u32; 3] = [READY_TO_READ | POLLHUP | POLLERR, READY_TO_WRITE | POLLERR, POLLPRI];

/// The descriptors in a C library's `fd_set`.
const FD_SET_SIZE: usize = 1024;

/// The address and size of a signal mask to wait under.
type Mask = [usize; 2];
const NO_MASK: Mask = [0, 0];

struct Watch {
    /// Which of the program's requests this watch is for.
    index: usize,
    /// `None` if the descriptor is not open.
    file: Option<Arc<OpenFile>>,
    wanted: u32,
    found: u32,
}

impl Watch {
    fn stream(&self) -> Option<&dyn Stream> {
        self.file.as_ref()?.stream()
    }

    fn events(&self, task: &Task) -> u32 {
        let always = if self.file.is_some() { READY_TO_READ | READY_TO_WRITE } else { POLLNVAL };
        self.stream().map_or(always, |stream| stream.events(task)) & self.wanted
    }
}

/// Returns when some watch has found an event, or at the deadline.
fn wait(
    task: &mut Task,
    watches: &mut [Watch],
    deadline: Option<u64>,
    mask: Mask,
) -> Result<usize> {
    task.with_signal_mask(VirtAddr(mask[0]), mask[1], |task| {
        loop {
            watches.iter_mut().for_each(|watch| watch.found = watch.events(task));
            if watches.iter().any(|watch| watch.found != 0) {
                return Ok(0);
            }
            let mut queues = Vec::new();
            queues.try_reserve_exact(watches.len())?;
            queues.extend(watches.iter().filter_map(Watch::stream).map(Stream::queue));
            // A stream that is named many times must not get a waiter for each.
            queues.sort_unstable_by_key(|queue| core::ptr::from_ref(*queue));
            queues.dedup_by_key(|queue| core::ptr::from_ref(*queue));
            let ready = || watches.iter().any(|watch| watch.events(task) != 0).then_some(());
            match WaitQueue::wait_on_any(&queues, deadline, ready)? {
                Ok(()) => {}
                Err(WaitError::TimedOut) => return Ok(0),
                Err(WaitError::Interrupted) => return Err(Errno::ERESTARTNOHAND),
            }
        }
    })
}

/// Runs `call` with the deadline that the time at `address` sets, and stores the time left there.
fn timed<const UNIT: u64>(
    task: &mut Task,
    address: usize,
    call: impl FnOnce(&mut Task, Option<u64>) -> Result<usize>,
) -> Result<usize> {
    let timeout = task.read_nanoseconds::<UNIT>(VirtAddr(address))?;
    let deadline = timeout.map(|it| task.deadline_after(it));
    let result = call(task, deadline);
    if let Some(deadline) = deadline {
        let left = Time::<UNIT>::from_nanoseconds(deadline.saturating_sub(time::now()));
        // As on Linux, a timeout in read-only memory is no error.
        let _ = task.write_times(VirtAddr(address), [left]);
    }
    result
}

/// `struct pollfd`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Request {
    fd: i32,
    wanted: u16,
    found: u16,
}

fn poll_until(
    task: &mut Task,
    address: usize,
    count: u32,
    deadline: Option<u64>,
    mask: Mask,
) -> Result<usize> {
    if count as usize > task.allowed_fds().end {
        return Err(Errno::EINVAL);
    }
    let mut requests = zeroed::<Request>(count as usize)?;
    task.read_bytes(VirtAddr(address), requests.as_mut_bytes())?;
    let mut watches = Vec::new();
    watches.try_reserve_exact(requests.len())?;
    for (index, request) in paced(0..requests.len()).zip(&mut requests) {
        request.found = 0;
        if let Ok(fd) = usize::try_from(request.fd) {
            let wanted = u32::from(request.wanted) | POLLERR | POLLHUP | POLLNVAL;
            watches.push(Watch { index, file: task.files.get(fd).ok(), wanted, found: 0 });
        }
    }
    wait(task, &mut watches, deadline, mask)?;
    watches.iter().for_each(|watch| requests[watch.index].found = watch.found as u16);
    task.write_bytes(VirtAddr(address), requests.as_bytes())?;
    Ok(watches.iter().filter(|watch| watch.found != 0).count())
}

#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "a legacy call"))]
pub fn poll(task: &mut Task, address: usize, count: u32, millis: i32) -> Result<usize> {
    let deadline = u64::try_from(millis).ok().map(|it| task.deadline_after(it * MILLISECOND));
    poll_until(task, address, count, deadline, NO_MASK)
}

pub fn ppoll(
    task: &mut Task,
    address: usize,
    count: u32,
    time: usize,
    mask: Mask,
) -> Result<usize> {
    timed::<1>(task, time, |task, deadline| poll_until(task, address, count, deadline, mask))
}

fn select_until(
    task: &mut Task,
    count: i32,
    addresses: [usize; 3],
    deadline: Option<u64>,
    mask: Mask,
) -> Result<usize> {
    // Programs pass their limit on descriptors as the count, with sets that are far smaller. So as
    // on Linux, the sets are not read beyond the descriptors that the table has room for.
    let most = task.files.used().end.max(FD_SET_SIZE);
    let count = usize::try_from(count).or(Err(Errno::EINVAL))?.min(most);
    let set_len = count.next_multiple_of(usize::BITS as usize) / 8;
    let given = || addresses.into_iter().enumerate().filter(|&(_, address)| address != 0);
    let mut bits = zeroed::<u8>(set_len)?;
    let mut watches = Vec::new();
    for (set, address) in given() {
        task.read_bytes(VirtAddr(address), &mut bits)?;
        for fd in paced(0..count).filter(|fd| bits[fd / 8] & 1 << (fd % 8) != 0) {
            let (index, file) = (set * count + fd, Some(task.files.get(fd)?));
            watches.try_reserve(1)?;
            watches.push(Watch { index, file, wanted: SET_EVENTS[set], found: 0 });
        }
    }
    wait(task, &mut watches, deadline, mask)?;
    watches.retain(|watch| watch.found != 0);
    for (set, address) in given() {
        bits.fill(0);
        for fd in watches.iter().filter(|it| it.index / count == set).map(|it| it.index % count) {
            bits[fd / 8] |= 1 << (fd % 8);
        }
        task.write_bytes(VirtAddr(address), &bits)?;
    }
    Ok(watches.len())
}

#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "a legacy call"))]
pub fn select(task: &mut Task, count: i32, sets: [usize; 3], time: usize) -> Result<usize> {
    timed::<MICROSECOND>(task, time, |task, until| select_until(task, count, sets, until, NO_MASK))
}

pub fn pselect(
    task: &mut Task,
    count: i32,
    sets: [usize; 3],
    time: usize,
    mask: usize,
) -> Result<usize> {
    let mask = task.read_optional(VirtAddr(mask))?.unwrap_or(NO_MASK);
    timed::<1>(task, time, |task, deadline| select_until(task, count, sets, deadline, mask))
}
