//! `/proc/PID/mem` and `/proc/PID/environ`, which reach the bytes of a process's memory.
//!
//! A file's mode is not protection enough here. It follows the process's effective user, who may be
//! one that the process has become only for a while. So every transfer checks the caller afresh.

use alloc::sync::{Arc, Weak};
use core::ops::Range;

use pagoda_core::{Kernel, Space};
use pagoda_hal::{PAGE_SIZE, VirtAddr};
use pagoda_vm::{Backing, FaultError};

use crate::caller::{Caller, Killable};
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::memory::mapping_at;
use crate::process::{Image, Process};
use crate::unsupported::unsupported;
use crate::vfs::buffers::Buffers;

/// The image of `process`, unless that has ended. `EACCES` unless the caller may reach its memory.
fn image_for(task: &dyn Caller, process: &Process) -> Result<Option<Image>> {
    let who = task.credentials();
    let is_open = who.owns(process) && !process.credentials.lock().has_changed_ids;
    let image = process.image();
    // Its memory would give away a program that its user may run, but not read.
    let is_open = is_open && image.as_ref().is_none_or(|image| image.program.is_readable);
    let allowed = task.pid() == process.pid || who.is_root() || is_open;
    if allowed { Ok(image) } else { Err(Errno::EACCES) }
}

/// The address of `part` of page number `page`, if that is in a mapping that these files reach. A
/// translation region is not, since only its own threads can ask the translator.
fn locate(space: &Space, page: u64, part: &Range<usize>) -> Result<VirtAddr> {
    let address = usize::try_from(page * PAGE_SIZE as u64).or(Err(Errno::EIO))? + part.start;
    let mapping = mapping_at(space, VirtAddr(address)).ok_or(Errno::EIO)?;
    if matches!(mapping.backing, Backing::Pager(_)) {
        Err(Errno::EIO)
    } else {
        Ok(VirtAddr(address))
    }
}

fn refusal(task: &dyn Caller, error: FaultError<Kernel>) -> Errno {
    match error {
        FaultError::OutOfMemory => Errno::ENOMEM,
        // Gap in read, write: `/proc/PID/mem` does not override a mapping's rights.
        FaultError::Denied => unsupported(task, "mem:protected", Errno::EIO),
        _ => Errno::EIO,
    }
}

/// Lends the address space for one page's transfer. No handle to it is held between two, because the
/// copy to or from the caller can wait for ever, and must not keep a dead process's memory.
fn with_space<T>(space: &Weak<Space>, transfer: impl FnOnce(&Space) -> Result<T>) -> Result<T> {
    let space = space.upgrade().ok_or(Errno::EIO)?;
    let outcome = transfer(&space);
    space.release();
    outcome
}

fn downgrade(Image { space, .. }: Image) -> Weak<Space> {
    let weak = Arc::downgrade(&space);
    space.release();
    weak
}

fn read(image: Image, buffers: &mut Buffers, address: u64) -> Result<()> {
    let (space, mut stage) = (downgrade(image), zeroed::<u8>(PAGE_SIZE)?);
    buffers.by_page(address, |buffers, page, part| {
        let bytes = &mut stage[part.clone()];
        with_space(&space, |space| {
            space.read(locate(space, page, &part)?, bytes).map_err(|it| refusal(buffers.task, it))
        })?;
        buffers.copy_to_user(bytes)?;
        buffers.task.preempt_killable()
    })
}

/// Reads `mem`, in which an offset is an address.
pub fn read_memory(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    image_for(buffers.task, process)?.map_or(Ok(()), |image| read(image, buffers, offset))
}

/// Writes to `mem`. A private page is copied first, as it is when the process itself writes.
pub fn write_memory(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    let Some(space) = image_for(buffers.task, process)?.map(downgrade) else { return Ok(()) };
    let mut stage = zeroed::<u8>(PAGE_SIZE)?;
    buffers.by_page(offset, |buffers, page, part| {
        let bytes = &mut stage[part.clone()];
        buffers.all_or_nothing(|buffers| {
            buffers.copy_from_user(bytes)?;
            with_space(&space, |space| {
                space
                    .write(locate(space, page, &part)?, bytes)
                    .map_err(|it| refusal(buffers.task, it))
            })
        })?;
        buffers.task.preempt_killable()
    })
}

/// Reads `environ`, which is what now lies where `execve` put the environment.
pub fn environ(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    let Some(image) = image_for(buffers.task, process)? else { return Ok(()) };
    let strings = image.program.addresses.environment;
    buffers.limit((strings.len() as u64).saturating_sub(offset));
    read(image, buffers, strings.start.0 as u64 + offset)
}
