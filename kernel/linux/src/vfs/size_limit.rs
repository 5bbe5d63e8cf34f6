//! `RLIMIT_FSIZE`, which bounds how far into a regular file a process may write.

use super::buffers::Buffers;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::signal::Signal;

fn refuse(task: &dyn Caller) -> Result<()> {
    task.raise(Signal::XFSZ);
    Err(Errno::EFBIG)
}

/// Cuts a write at `offset` short at the limit. One that starts there is refused, with `SIGXFSZ`.
pub fn limit_write(buffers: &mut Buffers, offset: u64) -> Result<()> {
    let room = buffers.task.file_size_limit().saturating_sub(offset);
    buffers.limit(room);
    if room == 0 { refuse(buffers.task) } else { Ok(()) }
}

/// Refuses, with `SIGXFSZ`, to let a file of `old_len` bytes grow to a `new_len` past the limit.
pub fn check_growth(task: &dyn Caller, old_len: u64, new_len: u64) -> Result<()> {
    if new_len > old_len.max(task.file_size_limit()) { refuse(task) } else { Ok(()) }
}
