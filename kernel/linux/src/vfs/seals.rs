//! Seals, with which a file from `memfd_create` gives up ways of being changed, for good.
//!
//! Seals are added under the mutex that orders a file's writes and truncations, so none of those is
//! under way once a seal holds. Stores through mappings take no lock. Instead, `F_SEAL_WRITE` is
//! refused for as long as any mapping could make them.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use pagoda_core::{Object, WriteAccess, WriteDenial};
use pagoda_hal::Rights;
use spin::Once;

use super::inode::Content;
use super::open_file::OpenFile;
use super::ram_file::RamFile;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::flags::bits_if;
use crate::mutex::MutexGuard;

/// The seals that forbid new ways to write.
const WRITE_SEALS: u32 = F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;

/// The seals of a file that allows sealing.
pub struct Seals {
    bits: AtomicU32,
    /// An object with no pages, which counts the shared mappings that could write to the file: each
    /// holds a [`WriteAccess`] to it. The file's own object counts descriptors too, and those do not
    /// stand in a seal's way.
    mappers: Arc<Object>,
    /// Keeps that count at zero, once the file has `F_SEAL_WRITE`.
    denial: Once<WriteDenial>,
}

impl RamFile {
    /// Lets a new file be sealed.
    pub fn allow_sealing(&self) -> Result<()> {
        let mappers = Object::file("")?;
        self.seals.call_once(|| Seals { bits: AtomicU32::new(0), mappers, denial: Once::new() });
        Ok(())
    }

    /// The file's `F_SEAL_*` bits. One that does not allow sealing is sealed against that alone.
    #[inline]
    pub fn seal_bits(&self) -> u32 {
        self.seals.get().map_or(F_SEAL_SEAL, |seals| seals.bits.load(Relaxed))
    }

    /// Adds the seals in `bits`. `EBUSY` if that forbids writing, and a mapping could still write.
    pub fn add_seals(&self, task: &mut dyn Caller, bits: u32) -> Result<()> {
        let _guard = self.writing.lock(task)?;
        self.refuse(F_SEAL_SEAL)?;
        let seals = self.seals.get().ok_or(Errno::EPERM)?;
        if bits & F_SEAL_WRITE != 0 {
            seals.denial.try_call_once(|| seals.mappers.deny_writes().ok_or(Errno::EBUSY))?;
        }
        seals.bits.fetch_or(bits, Relaxed);
        Ok(())
    }

    /// `EPERM` if the file has any of `seals`.
    fn refuse(&self, seals: u32) -> Result<()> {
        if self.seal_bits() & seals == 0 { Ok(()) } else { Err(Errno::EPERM) }
    }

    /// `EPERM` if the file may not be made long enough to reach `end`.
    #[inline]
    pub(super) fn check_growth(&self, end: u64) -> Result<()> {
        let is_refused = self.seal_bits() & F_SEAL_GROW != 0 && end > self.object.len();
        if is_refused { Err(Errno::EPERM) } else { Ok(()) }
    }

    /// `EPERM` if bytes that reach up to `end` may not be written.
    #[inline]
    pub(super) fn check_write(&self, end: u64) -> Result<()> {
        self.refuse(WRITE_SEALS).and_then(|()| self.check_growth(end))
    }

    /// `EPERM` if the file may not be made `len` bytes long.
    pub(super) fn check_resize(&self, len: u64) -> Result<()> {
        self.refuse(bits_if(len < self.object.len(), F_SEAL_SHRINK)).and(self.check_growth(len))
    }

    /// Keeps the file from being sealed until the guard is dropped. `EPERM` if it is sealed against
    /// writing already.
    pub fn hold_off_seals(&self, task: &mut dyn Caller) -> Result<MutexGuard<'_>> {
        let guard = self.writing.lock(task)?;
        self.refuse(WRITE_SEALS).and(Ok(guard))
    }
}

impl OpenFile {
    /// Returns what a new shared mapping with `rights` must hold. If the file is sealed against
    /// writing, this takes that right from `max_rights`, or gives `EPERM` if it is wanted at once.
    pub fn admit_shared_mapping(
        &self,
        rights: Rights,
        max_rights: &mut Rights,
    ) -> Result<Option<WriteAccess>> {
        let seals =
            if let Content::File(file) = &self.inode.content { file.seals.get() } else { None };
        let Some(seals) = seals.filter(|_| self.writable()) else {
            return Ok(self.write_access().cloned());
        };
        let is_sealed = seals.bits.load(Relaxed) & WRITE_SEALS != 0;
        let access = if is_sealed { None } else { seals.mappers.write_access() };
        max_rights.set(Rights::WRITE, access.is_some());
        if max_rights.contains(rights) { Ok(access) } else { Err(Errno::EPERM) }
    }
}
