//! File descriptors, pipes and printing.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::fmt;
use core::ops::Deref;
use core::time::Duration;

use crate::errno::uninterrupted;
use crate::linux::*;
use crate::{Errno, Result, syscall, time};

/// A descriptor that something else closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Fd(pub i32);

pub const STDIN: Fd = Fd(0);
pub const STDOUT: Fd = Fd(1);
pub const STDERR: Fd = Fd(2);

/// A descriptor that is closed on drop. The runtime makes them close-on-exec.
#[derive(Debug)]
pub struct OwnedFd(Fd);

impl OwnedFd {
    pub(crate) fn adopt(number: usize) -> Self {
        Self(Fd(number as i32))
    }
}

impl Deref for OwnedFd {
    type Target = Fd;

    fn deref(&self) -> &Fd {
        &self.0
    }
}

impl Drop for OwnedFd {
    fn drop(&mut self) {
        let _ = self.0.close();
    }
}

impl Fd {
    pub fn number(self) -> i32 {
        self.0
    }

    pub fn read(self, buffer: &mut [u8]) -> Result<usize> {
        // SAFETY: the kernel writes within `buffer`.
        uninterrupted(|| unsafe { syscall!(__NR_read, self.0, buffer.as_mut_ptr(), buffer.len()) })
    }

    pub fn read_at(self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let [d, e, f] = crate::arch::offset_arguments(offset);
        // SAFETY: the kernel writes within `buffer`.
        unsafe { syscall!(__NR_pread64, self.0, buffer.as_mut_ptr(), buffer.len(), d, e, f) }
    }

    /// `EPIPE` if the input ends first.
    pub fn read_exact(self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            match self.read(buffer)? {
                0 => return Err(Errno::EPIPE),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }

    pub fn read_to_end(self) -> Result<Vec<u8>> {
        let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            match self.read(&mut buffer)? {
                0 => return Ok(all),
                count => all.extend_from_slice(&buffer[..count]),
            }
        }
    }

    pub fn write(self, bytes: &[u8]) -> Result<usize> {
        // SAFETY: the kernel only reads `bytes`.
        uninterrupted(|| unsafe { syscall!(__NR_write, self.0, bytes.as_ptr(), bytes.len()) })
    }

    pub fn write_all(self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes)?..];
        }
        Ok(())
    }

    /// Makes `write!` work. Text of up to 512 bytes is one write, and the heap is not used.
    pub fn write_fmt(self, text: fmt::Arguments<'_>) -> Result<()> {
        let mut buffer = TextBuffer { fd: self, bytes: [0; _], len: 0, result: Ok(()) };
        let _ = fmt::write(&mut buffer, text);
        buffer.result.and_then(|()| self.write_all(&buffer.bytes[..buffer.len]))
    }

    /// Frees `len` bytes of a file from `start` on. They read as zeros afterwards.
    pub fn punch_hole(self, start: usize, len: usize) -> Result<()> {
        let mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
        // SAFETY: mappings of the file are reached only through atomics.
        unsafe {
            match usize::BITS {
                // Each number takes a pair of registers, its low half first.
                32 => syscall!(__NR_fallocate, self.0, mode, start, 0, len, 0),
                _ => syscall!(__NR_fallocate, self.0, mode, start, len),
            }
        }
        .map(drop)
    }

    /// A copy, numbered `lowest` or above.
    pub fn duplicate(self, lowest: i32) -> Result<OwnedFd> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(__NR_fcntl, self.0, F_DUPFD_CLOEXEC, lowest) }.map(OwnedFd::adopt)
    }

    /// Makes `target` a copy that survives `exec`.
    pub fn duplicate_to(self, target: Fd) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe {
            if self == target {
                syscall!(__NR_fcntl, self.0, F_SETFD, 0).map(drop)
            } else {
                syscall!(__NR_dup3, self.0, target.0, 0).map(drop)
            }
        }
    }

    pub fn set_nonblocking(self) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe {
            let flags = syscall!(__NR_fcntl, self.0, F_GETFL)?;
            syscall!(__NR_fcntl, self.0, F_SETFL, flags | O_NONBLOCK as usize).map(drop)
        }
    }

    /// Lets a pipe hold at least so many bytes.
    pub fn set_pipe_size(self, bytes: usize) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(__NR_fcntl, self.0, F_SETPIPE_SZ, bytes) }.map(drop)
    }

    /// Gives the open file to a user and a group.
    pub fn set_owner(self, user: u32, group: u32) -> Result<()> {
        // SAFETY: the kernel only reads the empty path.
        unsafe { syscall!(__NR_fchownat, self.0, c"".as_ptr(), user, group, AT_EMPTY_PATH) }
            .map(drop)
    }

    pub fn is_terminal(self) -> bool {
        let mut modes = core::mem::MaybeUninit::<termios>::uninit();
        // SAFETY: the request writes a `termios`.
        unsafe { self.ioctl(linux_raw_sys::ioctl::TCGETS, modes.as_mut_ptr() as usize) }.is_ok()
    }

    /// Turns off a terminal's echo, line editing, signals and translation. `ENOTTY` otherwise.
    pub fn make_raw(self) -> Result<()> {
        use linux_raw_sys::ioctl::{TCGETS, TCSETS};
        // SAFETY: zero is a valid `termios`, which is what both requests take.
        unsafe {
            let mut modes: termios = core::mem::zeroed();
            self.ioctl(TCGETS, &raw mut modes as usize)?;
            (modes.c_iflag, modes.c_oflag, modes.c_lflag) = (0, 0, 0);
            modes.c_cflag = modes.c_cflag & !(CSIZE | PARENB) | CS8;
            (modes.c_cc[VMIN as usize], modes.c_cc[VTIME as usize]) = (1, 0);
            self.ioctl(TCSETS, &raw const modes as usize).map(drop)
        }
    }

    /// # Safety
    /// `argument` must be what `request` expects.
    pub unsafe fn ioctl(self, request: u32, argument: usize) -> Result<usize> {
        // SAFETY: passed on to the caller.
        unsafe { syscall!(__NR_ioctl, self.0, request, argument) }
    }

    pub fn close(self) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(__NR_close, self.0) }.map(drop)
    }
}

struct TextBuffer {
    fd: Fd,
    bytes: [u8; 512],
    len: usize,
    result: Result<()>,
}

impl fmt::Write for TextBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for &byte in text.as_bytes() {
            if self.len == self.bytes.len() {
                self.result = self.fd.write_all(&self.bytes);
                self.result.map_err(|_| fmt::Error)?;
                self.len = 0;
            }
            self.bytes[self.len] = byte;
            self.len += 1;
        }
        Ok(())
    }
}

/// The reading end, then the writing end.
pub fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    let mut ends = [Fd(0); 2];
    // SAFETY: the kernel writes two descriptors.
    unsafe { syscall!(__NR_pipe2, ends.as_mut_ptr(), O_CLOEXEC) }?;
    Ok((OwnedFd(ends[0]), OwnedFd(ends[1])))
}

/// What to wait for, as `POLL*` bits. A negative descriptor is ignored.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Poll {
    pub fd: Fd,
    wanted: u16,
    happened: u16,
}

impl Poll {
    pub fn readable(fd: Fd) -> Self {
        Self { fd, wanted: POLLIN as u16, happened: 0 }
    }

    pub fn writable(fd: Fd) -> Self {
        Self { fd, wanted: POLLOUT as u16, happened: 0 }
    }

    /// Whether the call would not block, be it that the other end has gone.
    pub fn is_ready(&self) -> bool {
        self.happened != 0
    }
}

/// Returns how many are ready: 0 after the time-out, and `EINTR` after a signal's handler.
pub fn poll(polls: &mut [Poll], timeout: Option<Duration>) -> Result<usize> {
    let mut timeout = timeout.map(time::to_timespec);
    let timeout = timeout.as_mut().map_or(core::ptr::null_mut(), core::ptr::from_mut);
    // SAFETY: `Poll` is laid out as `pollfd`, and the time-out is writable.
    unsafe { syscall!(__NR_ppoll, polls.as_mut_ptr(), polls.len(), timeout, 0, 8) }
}

/// Prints a line on standard output. Panics if it cannot.
#[macro_export]
macro_rules! println {
    ($($text:tt)*) => {
        writeln!($crate::io::STDOUT, $($text)*).expect("cannot write to standard output")
    };
}

/// Prints a line on standard error, if it can.
#[macro_export]
macro_rules! eprintln {
    ($($text:tt)*) => {{
        let _ = writeln!($crate::io::STDERR, $($text)*);
    }};
}
