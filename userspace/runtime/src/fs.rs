//! Files and directories, by name.
#![allow(unsafe_code)]

use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::mem::offset_of;

use crate::io::OwnedFd;
use crate::linux::*;
use crate::{Errno, Result, syscall};

/// A `CString`; `EINVAL` if `bytes` holds a zero.
pub fn path(bytes: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(bytes).map_err(|_| Errno::EINVAL)
}

/// `flags` are `O_*` bits.
pub fn open(path: &CStr, flags: u32) -> Result<OwnedFd> {
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_openat, AT_FDCWD, path.as_ptr(), flags | O_CLOEXEC, 0o666) }
        .map(OwnedFd::adopt)
}

/// Opens an empty file for reading and writing.
pub fn create(path: &CStr) -> Result<OwnedFd> {
    open(path, O_RDWR | O_CREAT | O_TRUNC)
}

/// A nameless file in memory that holds `len` zero bytes, and no pages yet.
pub fn memory_file(len: usize) -> Result<OwnedFd> {
    // SAFETY: the kernel only reads the name.
    let file = unsafe { syscall!(__NR_memfd_create, c"".as_ptr(), MFD_CLOEXEC) }?;
    let file = OwnedFd::adopt(file);
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_ftruncate, file.number(), len) }.map(|_| file)
}

pub fn read(path: &CStr) -> Result<Vec<u8>> {
    open(path, O_RDONLY)?.read_to_end()
}

pub fn read_to_string(path: &CStr) -> Result<String> {
    String::from_utf8(read(path)?).map_err(|_| Errno::EINVAL)
}

pub fn remove(path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_unlinkat, AT_FDCWD, path.as_ptr(), 0) }.map(drop)
}

pub fn make_directory(path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_mkdirat, AT_FDCWD, path.as_ptr(), 0o777) }.map(drop)
}

pub fn set_mode(path: &CStr, mode: u32) -> Result<()> {
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_fchmodat, AT_FDCWD, path.as_ptr(), mode) }.map(drop)
}

pub fn change_directory(path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_chdir, path.as_ptr()) }.map(drop)
}

pub fn current_directory() -> Result<CString> {
    let mut buffer = [0u8; PATH_MAX as usize];
    // SAFETY: the kernel writes within the buffer.
    unsafe { syscall!(__NR_getcwd, buffer.as_mut_ptr(), buffer.len()) }?;
    CStr::from_bytes_until_nul(&buffer).map(CString::from).map_err(|_| Errno::EIO)
}

/// The names in a directory, without `.` and `..`.
pub fn list(path: &CStr) -> Result<Vec<CString>> {
    const LEN: usize = offset_of!(linux_dirent64, d_reclen);
    const NAME: usize = offset_of!(linux_dirent64, d_name);
    let directory = open(path, O_RDONLY | O_DIRECTORY)?;
    let (mut names, mut buffer) = (Vec::new(), [0u8; 4096]);
    loop {
        // SAFETY: the kernel writes within the buffer.
        let filled = unsafe {
            syscall!(__NR_getdents64, directory.number(), buffer.as_mut_ptr(), buffer.len())
        }?;
        if filled == 0 {
            return Ok(names);
        }
        let mut records = &buffer[..filled];
        while !records.is_empty() {
            let name = CStr::from_bytes_until_nul(&records[NAME..]).map_err(|_| Errno::EIO)?;
            if name != c"." && name != c".." {
                names.push(name.into());
            }
            records = &records[u16::from_ne_bytes([records[LEN], records[LEN + 1]]).into()..];
        }
    }
}

/// Mounts a file system that needs no device, such as `proc`.
pub fn mount(kind: &CStr, target: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the strings.
    unsafe { syscall!(__NR_mount, kind.as_ptr(), target.as_ptr(), kind.as_ptr(), 0, 0) }.map(drop)
}

/// A file's type and permissions. `flags` are `AT_*` bits.
pub fn mode(path: &CStr, flags: u32) -> Result<u32> {
    attributes(path, flags).map(|facts| facts.stx_mode.into())
}

/// What `stat` says of a file. `flags` are `AT_*` bits.
pub fn attributes(path: &CStr, flags: u32) -> Result<statx> {
    // SAFETY: zero is a valid `statx`, and the kernel writes one.
    unsafe {
        let mut facts = core::mem::zeroed::<statx>();
        syscall!(__NR_statx, AT_FDCWD, path.as_ptr(), flags, STATX_BASIC_STATS, &raw mut facts)?;
        Ok(facts)
    }
}

/// Makes `path` a symbolic link to `target`.
pub fn make_link(path: &CStr, target: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the strings.
    unsafe { syscall!(__NR_symlinkat, target.as_ptr(), AT_FDCWD, path.as_ptr()) }.map(drop)
}

/// The target of a symbolic link.
pub fn read_link(path: &CStr) -> Result<Vec<u8>> {
    let mut buffer = [0u8; PATH_MAX as usize];
    // SAFETY: the kernel only reads the path, and writes within the buffer.
    let len = unsafe {
        syscall!(__NR_readlinkat, AT_FDCWD, path.as_ptr(), buffer.as_mut_ptr(), buffer.len())
    }?;
    Ok(buffer[..len].into())
}

pub fn exists(path: &CStr) -> bool {
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_faccessat, AT_FDCWD, path.as_ptr(), F_OK) }.is_ok()
}
