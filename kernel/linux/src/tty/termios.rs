//! A terminal's settings.

use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kernel's `struct termios`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Termios {
    pub input: u32,
    pub output: u32,
    control: u32,
    pub local: u32,
    discipline: u8,
    pub keys: [u8; NCCS as usize],
}

impl Default for Termios {
    /// Linux's settings for a new pseudo-terminal.
    fn default() -> Self {
        Self {
            input: ICRNL | IXON,
            output: OPOST | ONLCR,
            control: B38400 | CS8 | CREAD,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
            discipline: 0,
            keys: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
        }
    }
}

impl Termios {
    /// These settings without those that would have no effect. As POSIX has it, `tcsetattr`
    /// succeeds all the same, and `tcgetattr` shows what is in force.
    pub fn in_force(self) -> Self {
        Self {
            input: self.input & !(IUCLC | PARMRK),
            output: self.output & !OLCUC,
            control: self.control & !(CSIZE | PARENB) | CS8 | CREAD,
            local: self.local & !(TOSTOP | ECHOPRT | EXTPROC),
            ..self
        }
    }
}
