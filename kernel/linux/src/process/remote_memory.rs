//! Copies between the caller's memory and another process's.
//!
//! A transfer reaches only what that process could itself read or write. It keeps none of the
//! process's memory alive while it waits for the caller's.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;

use pagoda_core::{Kernel, Space};
use pagoda_hal::{PAGE_SIZE, VirtAddr};
use pagoda_vm::{Backing, FaultError};

use super::{Image, Process};
use crate::caller::{Caller, Killable};
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::memory::mapping_at;
use crate::vfs::buffers::Buffers;

/// The image of `process`, unless that has ended. `EACCES` unless the caller may reach its memory.
pub fn image_for(task: &dyn Caller, process: &Process) -> Result<Option<Image>> {
    let who = task.credentials();
    let is_open = who.owns(process) && process.is_dumpable.load(Acquire);
    let image = process.image();
    // Its memory would give away a program that its user may run, but not read.
    let is_open = is_open && image.as_ref().is_none_or(|image| image.program.is_readable);
    let allowed = task.pid() == process.pid || who.is_root() || is_open;
    if allowed { Ok(image) } else { Err(Errno::EACCES) }
}

/// Another process's memory. A transfer stops with `EPERM` at a page whose mapping forbids it, and
/// with `EIO` at any other that it cannot reach.
pub struct RemoteMemory {
    space: Weak<Space>,
    /// One page's bytes, on their way.
    stage: Vec<u8>,
}

impl RemoteMemory {
    pub fn new(Image { space, .. }: Image) -> Result<Self> {
        let weak = Arc::downgrade(&space);
        space.release();
        Ok(Self { space: weak, stage: zeroed(PAGE_SIZE)? })
    }

    /// Moves up to `len` bytes from `address` to `buffers`.
    pub fn read(&mut self, buffers: &mut Buffers, address: u64, len: usize) -> Result<()> {
        self.by_page(buffers, address, len, |buffers, space, address, bytes| {
            reach(space, address, |space| space.read(address, bytes))?;
            buffers.copy_to_user(bytes)
        })
    }

    /// Moves up to `len` bytes from `buffers` to `address`. A private page is copied first, as it is
    /// when the process itself writes.
    pub fn write(&mut self, buffers: &mut Buffers, address: u64, len: usize) -> Result<()> {
        self.by_page(buffers, address, len, |buffers, space, address, bytes| {
            buffers.all_or_nothing(|buffers| {
                buffers.copy_from_user(bytes)?;
                reach(space, address, |space| space.write(address, bytes))
            })
        })
    }

    /// Calls `step` for each page of a transfer, with a stage as long as that page's part.
    fn by_page(
        &mut self,
        buffers: &mut Buffers,
        address: u64,
        len: usize,
        step: impl Fn(&mut Buffers, &Weak<Space>, VirtAddr, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut left = len.min(buffers.remaining());
        let mut address = VirtAddr(usize::try_from(address).or(Err(Errno::EIO))?);
        while left > 0 {
            let part = left.min(PAGE_SIZE - address.page_offset());
            step(buffers, &self.space, address, &mut self.stage[..part])?;
            (address, left) = (address + part, left - part);
            buffers.task.preempt_killable()?;
        }
        Ok(())
    }
}

/// Lends the address space for one page's transfer. No handle to it is held between two, because the
/// copy to or from the caller can wait for ever. A translation region is out of reach, since only its
/// own threads can ask the translator.
fn reach(
    space: &Weak<Space>,
    address: VirtAddr,
    transfer: impl FnOnce(&Space) -> core::result::Result<(), FaultError<Kernel>>,
) -> Result<()> {
    let space = space.upgrade().ok_or(Errno::EIO)?;
    let is_plain =
        mapping_at(&space, address).is_some_and(|it| !matches!(it.backing, Backing::Pager(_)));
    let outcome = if is_plain { transfer(&space) } else { Err(FaultError::Unmapped) };
    space.release();
    outcome.map_err(|error| match error {
        FaultError::OutOfMemory => Errno::ENOMEM,
        FaultError::Denied => Errno::EPERM,
        _ => Errno::EIO,
    })
}
