//! Reading and writing a program's memory.
//!
//! The port's copies report a fault instead of taking it. It is resolved here, which may block,
//! and the copy goes on from that page. So no lock may be held across any of these.

use alloc::vec::Vec;

use pagoda_core::Native;
use pagoda_hal::{Format, Mmu, PAGE_SIZE, PageFault, VirtAddr};
use pagoda_vm::{Reader, Writer};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::caller::Caller;
use crate::errno::{Errno, Result};

pub const USER_END: VirtAddr = <Native as Mmu>::Format::USER_END;

/// Copies between the kernel and the caller's memory. Each method gives `EFAULT` for a bad address.
pub trait UserAccess: Caller {
    /// Fills `to`, which may be part of a frame, from the program's memory.
    #[inline]
    fn copy_in(&mut self, from: VirtAddr, mut to: Writer) -> Result<()> {
        let Err(fault) = to.copy_from_user::<Native>(from) else { return Ok(()) };
        let len = to.len();
        finish_copy(self, fault, from, len, move |done| {
            to.part(done..len).copy_from_user::<Native>(from + done)
        })
    }

    /// Copies `from`, which may be part of a frame, to the program's memory.
    #[inline]
    fn copy_out(&mut self, to: VirtAddr, from: Reader) -> Result<()> {
        let Err(fault) = from.copy_to_user::<Native>(to) else { return Ok(()) };
        finish_copy(self, fault, to, from.len(), move |done| {
            from.part(done..from.len()).copy_to_user::<Native>(to + done)
        })
    }

    #[inline]
    fn read_bytes(&mut self, from: VirtAddr, to: &mut [u8]) -> Result<()> {
        self.copy_in(from, to.into())
    }

    #[inline]
    fn write_bytes(&mut self, to: VirtAddr, from: &[u8]) -> Result<()> {
        self.copy_out(to, from.into())
    }

    #[inline]
    fn read<T: FromBytes + IntoBytes>(&mut self, from: VirtAddr) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_bytes(from, value.as_mut_bytes())?;
        Ok(value)
    }

    #[inline]
    fn write<T: IntoBytes + Immutable>(&mut self, to: VirtAddr, value: &T) -> Result<()> {
        self.write_bytes(to, value.as_bytes())
    }

    /// Reads an argument that a null pointer leaves out.
    fn read_optional<T: FromBytes + IntoBytes>(&mut self, from: VirtAddr) -> Result<Option<T>> {
        (from.0 != 0).then(|| self.read(from)).transpose()
    }

    /// Writes a result that a null pointer declines.
    fn write_optional<T>(&mut self, to: VirtAddr, value: &T) -> Result<()>
    where
        T: IntoBytes + Immutable,
    {
        if to.0 == 0 { Ok(()) } else { self.write(to, value) }
    }

    /// Reads a C string without its terminator. `ENAMETOOLONG` unless that is within `max` bytes.
    fn read_string(&mut self, from: VirtAddr, max: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        self.append_string(from, max, &mut string)?;
        Ok(string)
    }

    /// [`Self::read_string`] onto the end of `to`, which keeps what was read if it fails.
    fn append_string(&mut self, from: VirtAddr, max: usize, to: &mut Vec<u8>) -> Result<()> {
        let mut buffer = [0; 128];
        let mut done = 0;
        while done < max {
            // The page after the string's last may not be mapped.
            let in_page = PAGE_SIZE - (from + done).page_offset();
            let len = buffer.len().min(in_page).min(max - done);
            self.read_bytes(from + done, &mut buffer[..len])?;
            let end = buffer[..len].iter().position(|&byte| byte == 0);
            let text = &buffer[..end.unwrap_or(len)];
            to.try_reserve(text.len() + 1)?;
            to.extend_from_slice(text);
            if end.is_some() {
                return Ok(());
            }
            done += len;
        }
        Err(Errno::ENAMETOOLONG)
    }
}

impl<T: Caller + ?Sized> UserAccess for T {}

/// Goes on after `fault`, calling `copy` with the offset to go on from, until it succeeds.
#[cold]
#[inline(never)]
fn finish_copy(
    task: &mut (impl Caller + ?Sized),
    mut fault: PageFault,
    start: VirtAddr,
    len: usize,
    mut copy: impl FnMut(usize) -> core::result::Result<(), PageFault>,
) -> Result<()> {
    let mut done = 0;
    loop {
        task.resolve_copy_fault(fault)?;
        done = fault.address.align_down(PAGE_SIZE).0.saturating_sub(start.0).clamp(done, len);
        let Err(next) = copy(done) else { return Ok(()) };
        fault = next;
    }
}
