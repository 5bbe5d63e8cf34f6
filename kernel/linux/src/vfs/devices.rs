//! The files in `/dev`.

use linux_raw_sys::general::PIPE_BUF;
use pagoda_core::{sched, thread};
use pagoda_drivers::console;

use super::buffers::Buffers;
use super::open_file::{READY_TO_READ, READY_TO_WRITE, Stream};
use super::poll_waker::PollWaker;
use super::ram_file::ZERO_PAGE;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::flags::bits_if;
use crate::mutex::Mutex;

/// A character device. The value is Linux's device number: the major above the minor's eight bits.
#[derive(Clone, Copy)]
pub enum Device {
    Null = 0x103,
    Zero = 0x105,
    Random = 0x108,
    Urandom = 0x109,
    /// Stands for the caller's controlling terminal.
    OwnTerminal = 0x500,
    Console = 0x501,
    NewTerminal = 0x502,
    /// The virtio port, if the machine has one. Linux gives it any free major number.
    Port = 0xf001,
}

impl Device {
    pub const ALL: [(&str, Self); 7] = [
        ("console", Self::Console),
        ("null", Self::Null),
        ("ptmx", Self::NewTerminal),
        ("random", Self::Random),
        ("tty", Self::OwnTerminal),
        ("urandom", Self::Urandom),
        ("zero", Self::Zero),
    ];

    /// Reads from a device that is not a stream: `null`, `zero` or a random one.
    pub fn read(self, buffers: &mut Buffers) -> Result<()> {
        let mut random = [0; 256];
        while buffers.remaining() > 0 {
            match self {
                Self::Zero => buffers.copy_to_user(&ZERO_PAGE)?,
                Self::Random | Self::Urandom => {
                    crate::random::fill(&mut random);
                    buffers.copy_to_user(&random)?;
                }
                _ => break,
            }
            pause(buffers)?;
        }
        Ok(())
    }
}

/// Lets other threads, and signals, cut into a long transfer.
fn pause(buffers: &Buffers) -> Result<()> {
    if buffers.remaining() > 0 {
        sched::preempt();
        if buffers.done() >= PIPE_BUF as usize && thread::current().is_interrupted() {
            return Err(Errno::EINTR);
        }
    }
    Ok(())
}

/// The serial line, raw. A write of up to `PIPE_BUF` bytes reaches it in one piece.
pub struct Console;

impl Stream for Console {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        /// Held while a reader copies out what it is about to take from the input.
        static READING: Mutex = Mutex::new();
        let mut input = zeroed(buffers.remaining().min(PIPE_BUF as usize))?;
        while buffers.remaining() > 0 && buffers.done() == 0 {
            let arrived = || (console::pending() > 0).then_some(());
            if may_block {
                console::READABLE.wait_until(None, arrived)?;
            } else {
                arrived().ok_or(Errno::EAGAIN)?;
            }
            let _guard = READING.lock(buffers.task)?;
            let len = console::peek(&mut input);
            let outcome = buffers.copy_to_user(&input[..len]);
            console::consume(buffers.done());
            outcome?;
        }
        Ok(())
    }

    fn write(&self, buffers: &mut Buffers, _may_block: bool) -> Result<()> {
        let mut output = zeroed(buffers.remaining().min(PIPE_BUF as usize))?;
        while buffers.remaining() > 0 {
            output.truncate(buffers.remaining());
            buffers.all_or_nothing(|buffers| buffers.copy_from_user(&mut output))?;
            console::write(&output);
            pause(buffers)?;
        }
        Ok(())
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        READY_TO_WRITE | bits_if(console::pending() > 0, READY_TO_READ)
    }

    fn waker(&self) -> Option<&PollWaker> {
        None
    }

    fn unread(&self) -> Option<usize> {
        Some(console::pending())
    }
}
