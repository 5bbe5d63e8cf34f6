//! The calls that the runtime has no wrapper for. Each takes pages, and panics if it fails.
#![allow(unsafe_code)]

use core::ops::Range;

use pagoda_runtime::io::{Fd, OwnedFd};
use pagoda_runtime::linux::*;
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::process::{self, Pid};
use pagoda_runtime::{fs, syscall};

#[cfg(target_pointer_width = "32")]
const MMAP: u32 = __NR_mmap2;
#[cfg(target_pointer_width = "64")]
const MMAP: u32 = __NR_mmap;

pub fn bytes(pages: &Range<usize>) -> Range<usize> {
    pages.start * PAGE_SIZE..pages.end * PAGE_SIZE
}

/// A nameless file of zeros.
pub fn new_file(pages: usize) -> OwnedFd {
    let path = fs::path(alloc::format!("/tmp/soak-{}", process::id())).unwrap();
    let file = fs::create(&path).unwrap();
    fs::remove(&path).unwrap();
    resize(*file, pages);
    file
}

pub fn resize(file: Fd, pages: usize) {
    // SAFETY: mappings are reached only through atomics.
    unsafe { syscall!(__NR_ftruncate, file.0, pages * PAGE_SIZE) }.unwrap();
}

fn map_over(memory: &Memory, flags: u32, file: Fd) {
    let (address, len) = (memory.address(), memory.pages() * PAGE_SIZE);
    // SAFETY: the range is this mapping's, and is reached only through atomics.
    unsafe { syscall!(MMAP, address, len, READ_WRITE, MAP_FIXED | flags, file.0, 0) }.unwrap();
}

/// Puts fresh private pages in its place.
pub fn replace(memory: &Memory) {
    map_over(memory, MAP_PRIVATE | MAP_ANONYMOUS, Fd(-1));
}

/// Puts a shared mapping of `file` in its place.
pub fn replace_with_file(memory: &Memory, file: Fd) {
    map_over(memory, MAP_SHARED, file);
}

/// Moves the pages of `from` to `to`, and leaves `from` mapped.
pub fn transplant(from: &Memory, to: &Memory) {
    let (len, flags) = (to.pages() * PAGE_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP);
    // SAFETY: both stay mapped, and are reached only through atomics.
    unsafe { syscall!(__NR_mremap, from.address(), len, len, flags, to.address()) }.unwrap();
}

pub fn lock_and_unlock(memory: &Memory, pages: &Range<usize>) {
    let bytes = bytes(pages);
    for call in [__NR_mlock, __NR_munlock] {
        // SAFETY: no contents change.
        unsafe { syscall!(call, memory.address() + bytes.start, bytes.len()) }.unwrap();
    }
}

/// Makes a child, or with 0 the caller, the leader of a process group.
pub fn lead_group(pid: Pid) {
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_setpgid, pid, 0) }.unwrap();
}
