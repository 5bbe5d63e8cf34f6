//! The calls that end a thread or a process. They only mark it: `crate::exit` does the work.

use pagoda_hal::VirtAddr;

use crate::errno::Result;
use crate::process::Status;
use crate::task::Task;

pub fn exit(task: &mut Task, code: u8) -> Result<usize> {
    let mut group = task.process.thread_group.lock();
    group.exit_code = code;
    group.member(task.tid).kill();
    Ok(0)
}

pub fn exit_group(task: &mut Task, code: u8) -> Result<usize> {
    task.process.thread_group.lock().end(Status::Exited(code));
    Ok(0)
}

pub fn set_tid_address(task: &mut Task, address: VirtAddr) -> Result<usize> {
    task.clear_tid = address;
    Ok(task.tid as usize)
}
