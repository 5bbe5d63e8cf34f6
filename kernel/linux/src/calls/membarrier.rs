//! `membarrier`, with which one thread orders the memory accesses of others.

use core::sync::atomic::Ordering::Relaxed;

use pagoda_core::barrier;

use crate::caller::Killable;
use crate::errno::{Errno, Result};
use crate::task::Task;
use crate::unsupported::unsupported;

const QUERY: u32 = 0;
const GLOBAL: u32 = 1;
const GLOBAL_EXPEDITED: u32 = 2;
const REGISTER_GLOBAL_EXPEDITED: u32 = 4;
const PRIVATE_EXPEDITED: u32 = 8;
const REGISTER_PRIVATE_EXPEDITED: u32 = 16;
/// Each command is one bit, and those that are served are the lowest.
const SERVED: u32 = 2 * REGISTER_PRIVATE_EXPEDITED - 1;

pub fn membarrier(task: &mut Task, command: u32, flags: u32) -> Result<usize> {
    match command {
        QUERY..=REGISTER_PRIVATE_EXPEDITED if flags != 0 => return Err(Errno::EINVAL),
        QUERY => return Ok(SERVED as usize),
        // Every barrier reaches every process, so none has to ask for that.
        REGISTER_GLOBAL_EXPEDITED => {}
        REGISTER_PRIVATE_EXPEDITED => task.process.uses_membarrier.store(true, Relaxed),
        PRIVATE_EXPEDITED if !task.process.uses_membarrier.load(Relaxed) => {
            return Err(Errno::EPERM);
        }
        GLOBAL | GLOBAL_EXPEDITED | PRIVATE_EXPEDITED => {
            task.wait_killable(|_| barrier::on_every_cpu())?;
        }
        // Gap in membarrier: only the barriers for data, and each interrupts every CPU.
        _ => return Err(unsupported(task, "membarrier:command", Errno::EINVAL)),
    }
    Ok(0)
}
