//! `process_vm_readv` and `process_vm_writev`, with which MPI libraries move a message in one copy.

use crate::errno::{Errno, Result};
use crate::process;
use crate::process::remote_memory::{RemoteMemory, image_for};
use crate::task::Task;
use crate::vfs::buffers::{Buffers, read_iovecs};

/// [`RemoteMemory::read`] or [`RemoteMemory::write`].
type Transfer = fn(&mut RemoteMemory, &mut Buffers, u64, usize) -> Result<()>;

pub fn process_vm_readv(task: &mut Task, arguments: [usize; 6]) -> Result<usize> {
    copy(task, arguments, RemoteMemory::read)
}

pub fn process_vm_writev(task: &mut Task, arguments: [usize; 6]) -> Result<usize> {
    copy(task, arguments, RemoteMemory::write)
}

fn copy(task: &mut Task, arguments: [usize; 6], transfer: Transfer) -> Result<usize> {
    let [pid, ours, our_count, theirs, their_count, 0] = arguments else {
        return Err(Errno::EINVAL);
    };
    let ours = read_iovecs(task, ours, our_count)?;
    let theirs = read_iovecs(task, theirs, their_count)?;
    let process = process::find(pid as u32).ok_or(Errno::ESRCH)?;
    let image = image_for(task, &process).or(Err(Errno::EPERM))?.ok_or(Errno::ESRCH)?;
    let (mut memory, mut buffers) = (RemoteMemory::new(image)?, Buffers::new(task, &ours));
    let outcome = theirs
        .iter()
        .try_for_each(|part| transfer(&mut memory, &mut buffers, part.address as u64, part.len));
    buffers.finish(outcome).map_err(|error| match error {
        Errno::EIO | Errno::EPERM => Errno::EFAULT,
        other => other,
    })
}
