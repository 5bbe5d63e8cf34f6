//! The guest's end of the line to the command: a virtio port, or the serial line.
#![allow(unsafe_code)]

use alloc::format;
use core::ffi::CStr;
use core::time::Duration;

use linux_raw_sys::ioctl::TCSBRK;
use pagoda_runtime::io::{Fd, OwnedFd, Poll, STDIN};
use pagoda_runtime::linux::{O_NOCTTY, O_RDWR};
use pagoda_runtime::{Errno, Result, fs, time};
use pagoda_wire::channel::{
    Decoder, Encoder, Kind, MAX_PAYLOAD, MAX_PORT_PAYLOAD, PORT_NAME, Piece,
};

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

/// How to wait until what has been written has left the machine.
enum Drain {
    /// It has, by the time that `write` returns.
    Needless,
    Terminal,
    /// Linux has no way to tell for a port. The command stops the machine once it has the last frame.
    Never,
}

pub struct Line {
    pub peer: Peer,
    device: OwnedFd,
    drain: Drain,
    /// The longest payload of a frame.
    pub max_payload: usize,
    encoder: Encoder,
    decoder: Decoder,
}

impl Line {
    /// Pagoda's console, which is raw already.
    pub fn console() -> Result<Self> {
        Ok(Self::new(STDIN.duplicate(0)?, Drain::Needless))
    }

    pub fn terminal(path: &CStr) -> Result<Self> {
        let device = fs::open(path, O_RDWR | O_NOCTTY)?;
        device.make_raw()?;
        Ok(Self::new(device, Drain::Terminal))
    }

    /// The virtio port. Linux makes its file some time after it has found the device.
    pub fn port(is_linux: bool) -> Result<Self> {
        let path = fs::path(format!("/dev/{PORT_NAME}"))?;
        let device = loop {
            match fs::open(&path, O_RDWR) {
                Err(Errno::ENOENT) if is_linux => time::sleep(Duration::from_millis(1)),
                device => break device?,
            }
        };
        let line = Self::new(device, if is_linux { Drain::Never } else { Drain::Needless });
        Ok(Self { max_payload: MAX_PORT_PAYLOAD, decoder: Decoder::for_port(), ..line })
    }

    fn new(device: OwnedFd, drain: Drain) -> Self {
        let (peer, encoder, decoder) = Default::default();
        Self { peer, device, drain, max_payload: MAX_PAYLOAD, encoder, decoder }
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
        bytes.chunks(self.max_payload).try_for_each(|payload| self.send(kind, payload))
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
        match self.drain {
            Drain::Needless => return Ok(()),
            Drain::Terminal => {}
            Drain::Never => loop {
                time::sleep(Duration::from_secs(3600));
            },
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
