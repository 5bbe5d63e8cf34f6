//! The calls that report what processes have used: `getrusage` and `times`.

use linux_raw_sys::general::{RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD};
use pagoda_hal::{PAGE_SIZE, VirtAddr};
use zerocopy::{Immutable, IntoBytes};

use crate::errno::{Errno, Result};
use crate::process::Usage;
use crate::process::table::TABLE;
use crate::task::Task;
use crate::time::{Timeval, clock_ticks, uptime};
use crate::user::UserAccess;

/// The unit of `ru_inblock`, in bytes.
const BLOCK: usize = 512;

/// `struct rusage`. The fields that stay zero are those that Linux does not keep either.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct ResourceUsage {
    user_time: [isize; 2],
    system_time: [isize; 2],
    peak_resident_kib: usize,
    integral_sizes: [usize; 3],
    minor_faults: usize,
    major_faults: usize,
    swaps: usize,
    blocks_in: usize,
    /// Files are in RAM, and it is the kernel's own thread that writes to swap.
    blocks_out: usize,
    messages_and_signals: [usize; 3],
    voluntary_switches: usize,
    involuntary_switches: usize,
}

impl From<Usage> for ResourceUsage {
    fn from(Usage { threads, peak_resident }: Usage) -> Self {
        Self {
            user_time: Timeval::from_nanoseconds(threads.time.user).to_longs(),
            system_time: Timeval::from_nanoseconds(threads.time.system).to_longs(),
            peak_resident_kib: peak_resident * (PAGE_SIZE / 1024),
            minor_faults: threads.minor_faults as usize,
            major_faults: threads.major_faults as usize,
            blocks_in: (threads.pages_swapped_in * (PAGE_SIZE / BLOCK) as u64) as usize,
            voluntary_switches: threads.voluntary_switches as usize,
            involuntary_switches: threads.involuntary_switches as usize,
            ..Self::default()
        }
    }
}

fn children_usage(task: &Task) -> Usage {
    TABLE.lock().entry(task.process.pid).children_usage
}

pub fn getrusage(task: &mut Task, who: i32, to: VirtAddr) -> Result<usize> {
    let usage = match who {
        RUSAGE_CHILDREN => children_usage(task),
        _ if who as u32 == RUSAGE_SELF => task.process.usage(),
        _ if who as u32 == RUSAGE_THREAD => {
            Usage { threads: task.thread.usage(), peak_resident: task.process.peak_resident() }
        }
        _ => return Err(Errno::EINVAL),
    };
    task.write(to, &ResourceUsage::from(usage)).map(|()| 0)
}

pub fn times(task: &mut Task, to: VirtAddr) -> Result<usize> {
    let (own, children) = (task.process.thread_usage().time, children_usage(task).threads.time);
    let times = [own.user, own.system, children.user, children.system];
    task.write_optional(to, &times.map(|time| clock_ticks(time) as usize))?;
    Ok(clock_ticks(uptime()) as usize)
}
