//! The calls that only AArch64 has, or whose arguments it orders in its own way.

use linux_raw_sys::general::__NR_clone;
use pagoda_hal::VirtAddr;

use crate::calls::process::clone;
use crate::errno::Result;
use crate::task::Task;

/// Serves `clone`, the one call whose arguments each architecture orders in its own way.
pub fn dispatch(task: &mut Task, number: u32, arguments: [usize; 6]) -> Option<Result<usize>> {
    let [flags, stack, parent_tid, tls, child_tid, _] = arguments.map(VirtAddr);
    let request = clone::Request { flags: flags.0 as u32, stack, parent_tid, child_tid, tls };
    (number == __NR_clone).then(|| clone::clone(task, request))
}

/// AArch64 has no file calls of its own.
pub fn file_call(_task: &mut Task, _number: u32, _args: [usize; 6]) -> Option<Result<usize>> {
    None
}
