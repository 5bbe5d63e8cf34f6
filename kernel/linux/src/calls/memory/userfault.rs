//! The call that makes a userfaultfd.

use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, UFFD_USER_MODE_ONLY};
use pagoda_abi::settings::choice::Userfaultfd;
use pagoda_core::settings;

use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::task::Task;

/// As with Linux's defaults, only root may make the kernel's own accesses wait.
pub fn userfaultfd(task: &mut Task, flags: u32) -> Result<usize> {
    let is_allowed = flags & UFFD_USER_MODE_ONLY != 0 || task.credentials.is_root();
    if !is_allowed || !settings().is(Userfaultfd::On) {
        return Err(Errno::EPERM);
    }
    check_flags(flags, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)?;
    task.install(&crate::userfaultfd::create(task, &task.space, flags)?, flags)
}
