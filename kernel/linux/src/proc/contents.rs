//! `/proc/PID/mem`, `environ` and `cmdline`, which reach the bytes of a process's memory.
//!
//! A file's mode is not protection enough for the first two. It follows the process's effective
//! user, who may be one that the process has become only for a while. So every transfer checks the
//! caller afresh.

use pagoda_core::Space;
use pagoda_hal::{PAGE_SIZE, VirtRange};

use crate::errno::{Errno, Result};
use crate::process::remote_memory::{RemoteMemory, image_for};
use crate::process::{Addresses, Image, Process};
use crate::unsupported::unsupported;
use crate::vfs::buffers::Buffers;

/// Turns the outcome of a transfer into that of a call on `mem`.
fn as_file_error(buffers: &Buffers, outcome: Result<()>) -> Result<()> {
    match outcome {
        // Gap in read, write: `/proc/PID/mem` does not override a mapping's rights.
        Err(Errno::EPERM) => Err(unsupported(buffers.task, "mem:protected", Errno::EIO)),
        other => other,
    }
}

fn read(image: Image, buffers: &mut Buffers, address: u64) -> Result<()> {
    let outcome = RemoteMemory::new(image)?.read(buffers, address, usize::MAX);
    as_file_error(buffers, outcome)
}

/// Reads `mem`, in which an offset is an address.
pub fn read_memory(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    image_for(buffers.task, process)?.map_or(Ok(()), |image| read(image, buffers, offset))
}

/// Writes to `mem`.
pub fn write_memory(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    let Some(image) = image_for(buffers.task, process)? else { return Ok(()) };
    let outcome = RemoteMemory::new(image)?.write(buffers, offset, usize::MAX);
    as_file_error(buffers, outcome)
}

/// Reads `environ`, which is what now lies where `execve` put the environment.
pub fn environ(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    let Some(image) = image_for(buffers.task, process)? else { return Ok(()) };
    let strings = image.program.addresses.environment;
    buffers.limit((strings.len() as u64).saturating_sub(offset));
    read(image, buffers, strings.start.0 as u64 + offset)
}

/// Reads `cmdline`, which is what now lies where `execve` put the arguments. Servers write their
/// titles there. It is empty if the process has unmapped that memory.
pub fn cmdline(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    let Some(image) = process.image() else { return Ok(()) };
    let Addresses { arguments, environment, .. } = image.program.addresses;
    let strings = VirtRange { start: arguments.start, end: environment.end };
    let len = cmdline_len(&image.space, strings, arguments.len());
    buffers.limit((len as u64).saturating_sub(offset));
    match read(image, buffers, (arguments.start.0 as u64).saturating_add(offset)) {
        Err(Errno::EIO) => Ok(()),
        outcome => outcome,
    }
}

/// How much of `strings`, the arguments and then the environment, `cmdline` shows. As on Linux, a
/// title that has overwritten the arguments' last zero runs on to its own, for up to a page.
fn cmdline_len(space: &Space, strings: VirtRange, arguments_len: usize) -> usize {
    let ends_at = |index: usize| {
        let mut byte = [0];
        space.read(strings.start + index, &mut byte).is_err() || byte == [0]
    };
    if arguments_len == 0 || ends_at(arguments_len - 1) {
        return arguments_len;
    }
    let most = strings.len().min(PAGE_SIZE);
    (0..most).find(|&index| ends_at(index)).map_or(most, |zero| zero + 1)
}
