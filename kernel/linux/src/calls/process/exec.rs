//! `execve`. It reads its arguments, and `crate::exec` does the work.

use linux_raw_sys::general::PATH_MAX;
use pagoda_hal::VirtAddr;

use crate::errno::Result;
use crate::exec::{Strings, execute};
use crate::task::Task;
use crate::user::UserAccess;

pub fn execve(
    task: &mut Task,
    path: VirtAddr,
    arguments: VirtAddr,
    environment: VirtAddr,
) -> Result<usize> {
    let path = task.read_string(path, PATH_MAX as usize)?;
    let arguments = Strings::read(task, arguments, 0)?;
    let environment = Strings::read(task, environment, arguments.stack_bytes())?;
    execute(task, &path, arguments, &environment).map(|()| 0)
}
