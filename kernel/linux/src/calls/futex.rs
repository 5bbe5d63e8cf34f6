//! `futex`, and the calls that register a thread's list of robust futexes.

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;

use crate::caller::Caller;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::futex::robust::Head;
use crate::futex::{Key, operate, requeue, wait, wake_waiters};
use crate::process::clock::Clock;
use crate::task::Task;
use crate::unsupported::{unknown, unsupported};
use crate::user::UserAccess;

/// As on Linux, a relative wait may last this many nanoseconds longer. Without that, a very short
/// one is over before the thread has left its CPU.
const SLACK: u64 = 50_000;

pub fn futex(task: &mut Task, arguments: [usize; 6]) -> Result<usize> {
    let [address, operation, value, timeout, second_address, third_value] = arguments;
    let (address, operation) = (VirtAddr(address), operation as u32);
    let (value, third_value) = (value as u32, third_value as u32);
    let private = operation & FUTEX_PRIVATE_FLAG != 0;
    let realtime = operation & FUTEX_CLOCK_REALTIME != 0;
    let command = operation & FUTEX_CMD_MASK as u32;
    let bitset = match command {
        _ if realtime && command != FUTEX_WAIT_BITSET => return Err(Errno::ENOSYS),
        FUTEX_WAIT | FUTEX_WAKE | FUTEX_WAKE_OP | FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            FUTEX_BITSET_MATCH_ANY
        }
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if third_value == 0 => return Err(Errno::EINVAL),
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET => third_value,
        // Gap in futex: no priority inheritance.
        _ => return Err(unknown(task, "futex:operation", command, Errno::ENOSYS)),
    };
    let key = Key::of(task, address, private)?;
    // Linux wakes one waiter when asked for none.
    let wake_some =
        |key: Key, count: u32| wake_waiters(key, (count as i32).max(1) as usize, bitset);
    match command {
        FUTEX_WAIT | FUTEX_WAIT_BITSET => {
            let time = task.read_nanoseconds::<1>(VirtAddr(timeout))?;
            let deadline = time.map(|time| match command {
                FUTEX_WAIT if time == 0 => task.deadline_after(0),
                FUTEX_WAIT => task.deadline_after(time.saturating_add(SLACK)),
                _ if realtime => Clock::Realtime.deadline(time),
                _ => Clock::Monotonic.deadline(time),
            });
            wait(task, (address, key), value, bitset, deadline)
        }
        FUTEX_WAKE | FUTEX_WAKE_BITSET => Ok(wake_some(key, value)),
        // No lock covers both the change and the waking. That is safe, because a thread that starts
        // to wait between them has seen the change.
        FUTEX_WAKE_OP => {
            let second = Key::of(task, VirtAddr(second_address), private)?;
            let both = operate(task, VirtAddr(second_address), third_value)?;
            Ok(wake_some(key, value) + if both { wake_some(second, timeout as u32) } else { 0 })
        }
        _ => {
            let count = |count: i32| usize::try_from(count).or(Err(Errno::EINVAL));
            let counts = [count(value as i32)?, count(timeout as i32)?];
            let to = Key::of(task, VirtAddr(second_address), private)?;
            let expected = (command == FUTEX_CMP_REQUEUE).then_some(third_value);
            requeue(task, (address, key), to, counts, expected)
        }
    }
}

pub fn set_robust_list(task: &mut Task, head: VirtAddr, size: usize) -> Result<usize> {
    if size != size_of::<Head>() {
        return Err(Errno::EINVAL);
    }
    task.robust_list = head;
    Ok(0)
}

pub fn get_robust_list(task: &mut Task, tid: Pid, head: VirtAddr, size: VirtAddr) -> Result<usize> {
    if tid != 0 && tid != task.tid {
        // Gap in get_robust_list: only the caller's own.
        return Err(unsupported(task, "get_robust_list:other-thread", Errno::EPERM));
    }
    task.write(size, &size_of::<Head>())?;
    task.write(head, &{ task.robust_list.0 }).map(|()| 0)
}
