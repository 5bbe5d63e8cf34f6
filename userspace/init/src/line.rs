//! The guest's end of the serial line.
#![allow(unsafe_code)]

use core::ffi::CStr;

use linux_raw_sys::ioctl::TCSBRK;
use pagoda_runtime::io::{Fd, OwnedFd, Poll, STDIN};
use pagoda_runtime::linux::{O_NOCTTY, O_RDWR};
use pagoda_runtime::{Errno, Result, fs};
use pagoda_wire::channel::{Decoder, Encoder, Kind, MAX_PAYLOAD, Piece};

use crate::appliance::Recorder;

/// Who is at the other end.
#[derive(Default)]
pub enum Peer {
    /// It sends and receives frames.
    #[default]
    Command,
    /// Something that only listens.
    Capture(Recorder),
    /// Its bytes go to the program's terminal and back, as they are.
    Person,
}

pub struct Line {
    pub peer: Peer,
    device: OwnedFd,
    /// Whether `write` returns before the bytes have left.
    buffered: bool,
    encoder: Encoder,
    decoder: Decoder,
}

impl Line {
    /// Pagoda's console, which is raw already.
    pub fn console() -> Result<Self> {
        Ok(Self::new(STDIN.duplicate(0)?, false))
    }

    pub fn terminal(path: &CStr) -> Result<Self> {
        let device = fs::open(path, O_RDWR | O_NOCTTY)?;
        device.make_raw()?;
        Ok(Self::new(device, true))
    }

    fn new(device: OwnedFd, buffered: bool) -> Self {
        let (peer, encoder, decoder) = Default::default();
        Self { peer, device, buffered, encoder, decoder }
    }

    pub fn send(&mut self, kind: Kind, payload: &[u8]) -> Result<()> {
        match &mut self.peer {
            Peer::Command => self.device.write_all(self.encoder.encode(kind, payload)),
            Peer::Capture(recorder) => recorder.send(*self.device, kind, payload),
            Peer::Person if kind == Kind::Stdout => self.device.write_all(payload),
            Peer::Person => Ok(()),
        }
    }

    pub fn device(&self) -> Fd {
        *self.device
    }

    /// Whether the program can ever get input.
    pub fn can_speak(&self) -> bool {
        !matches!(self.peer, Peer::Capture(_))
    }

    pub fn send_all(&mut self, kind: Kind, bytes: &[u8]) -> Result<()> {
        bytes.chunks(MAX_PAYLOAD).try_for_each(|payload| self.send(kind, payload))
    }

    pub fn has_input(&self) -> Poll {
        Poll::readable(if self.can_speak() { *self.device } else { Fd(-1) })
    }

    /// Reads once, and visits the frames that this completes.
    pub fn receive(&mut self, mut visit: impl FnMut(Kind, &[u8])) -> Result<()> {
        if let Peer::Person = self.peer {
            let mut typed = [0; 256];
            return self.device.read(&mut typed).map(|count| visit(Kind::Stdin, &typed[..count]));
        }
        self.decoder.fill(|room| self.device.read(room))?;
        loop {
            match self.decoder.next_piece() {
                Ok(None) => return Ok(()),
                Ok(Some(Piece::Frame(kind, payload))) => visit(kind, payload),
                // The command sends nothing but frames.
                Ok(Some(Piece::Log(_))) | Err(_) => return Err(Errno::EIO),
            }
        }
    }

    /// Waits until all that was sent has left, so that powering off loses nothing.
    pub fn drain(&self) -> Result<()> {
        if !self.buffered {
            return Ok(());
        }
        loop {
            // SAFETY: with any argument but 0 this is `tcdrain`, which involves no memory.
            match unsafe { self.device.ioctl(TCSBRK, 1) } {
                Err(Errno::EINTR) => {}
                result => return result.map(drop),
            }
        }
    }
}
