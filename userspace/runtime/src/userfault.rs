//! Linux's `userfaultfd`, by which one thread serves the page faults of others.
#![allow(unsafe_code)]

use crate::io::OwnedFd;
use crate::linux::*;
use crate::memory::{Memory, PAGE_SIZE};
use crate::{Result, syscall};

/// The modes of [`Userfault::register`].
pub const MISSING: u64 = 1;
pub const WRITE_PROTECT: u64 = 2;

const API: u64 = 0xaa;

pub struct Userfault(OwnedFd);

/// A fault for which a thread is waiting.
pub struct Fault {
    /// The page's first address.
    pub address: usize,
    /// True for a write to a protected page, and false for any access to a missing one.
    pub is_protected: bool,
}

impl Userfault {
    pub fn new() -> Result<Self> {
        // SAFETY: no memory is involved.
        let this = Self(OwnedFd::adopt(unsafe { syscall!(__NR_userfaultfd, 0) }?));
        this.control(_UFFDIO_API, [API, UFFD_FEATURE_PAGEFAULT_FLAG_WP.into(), 0]).and(Ok(this))
    }

    /// Makes the request `_IOWR(0xaa, number, [u64; N])`.
    fn control<const N: usize>(&self, number: u32, mut record: [u64; N]) -> Result<()> {
        let request =
            0b11 << 30 | size_of_val(&record) << 16 | (API as usize) << 8 | number as usize;
        // SAFETY: the kernel keeps within the record, and changes only pages of a registered `Memory`.
        unsafe { syscall!(__NR_ioctl, (*self.0).0, request, record.as_mut_ptr()) }.map(drop)
    }

    pub fn register(&self, memory: &Memory, modes: u64) -> Result<()> {
        let (start, len) = (memory.address() as u64, (memory.pages() * PAGE_SIZE) as u64);
        self.control(_UFFDIO_REGISTER, [start, len, modes, 0])
    }

    /// Waits for a fault.
    pub fn next(&self) -> Result<Fault> {
        let mut message = [0; size_of::<uffd_msg>()];
        self.0.read_exact(&mut message)?;
        let [flags, address] = [1, 2].map(|word| u64::from_ne_bytes(message.as_chunks().0[word]));
        let is_protected = flags & u64::from(UFFD_PAGEFAULT_FLAG_WP) != 0;
        Ok(Fault { address: address as usize, is_protected })
    }

    /// Fills the missing pages from `address` on with `source`, and wakes those who wait for them.
    pub fn copy(&self, address: usize, source: &Memory) -> Result<()> {
        let len = (source.pages() * PAGE_SIZE) as u64;
        self.control(_UFFDIO_COPY, [address as u64, source.address() as u64, len, 0, 0])
    }

    /// Protects pages against writing, or ends that and wakes those who wait for them.
    pub fn protect(&self, address: usize, len: usize, protect: bool) -> Result<()> {
        self.control(_UFFDIO_WRITEPROTECT, [address as u64, len as u64, protect.into()])
    }
}
