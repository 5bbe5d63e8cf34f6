//! The file of the virtio port, through which init talks to the command.

use pagoda_drivers::{console, port};
use pagoda_hal::PAGE_SIZE;

use super::buffers::Buffers;
use super::open_file::{READY_TO_READ, READY_TO_WRITE, Stream};
use super::poll_waker::PollWaker;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::flags::bits_if;
use crate::mutex::Mutex;

/// The port. As on the console, a write returns only once the host has taken its bytes.
pub struct Port;

impl Stream for Port {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        /// Held while a reader copies out what it is about to take from the input.
        static READING: Mutex = Mutex::new();
        while buffers.remaining() > 0 && buffers.done() == 0 {
            if may_block {
                console::READABLE.wait_until(None, port::peek)?;
            } else {
                port::peek().ok_or(Errno::EAGAIN)?;
            }
            let _guard = READING.lock(buffers.task)?;
            while buffers.remaining() > 0
                && let Some((page, unread)) = port::peek()
            {
                let before = buffers.done();
                let outcome = buffers.copy_reader_to_user(page.reader(unread));
                port::consume(buffers.done() - before);
                outcome?;
            }
        }
        Ok(())
    }

    fn write(&self, buffers: &mut Buffers, _may_block: bool) -> Result<()> {
        static WRITING: Mutex = Mutex::new();
        let (_guard, pages) = (WRITING.lock(buffers.task)?, port::output_pages());
        buffers.limit((pages.len() * PAGE_SIZE) as u64);
        let outcome = buffers.by_page(0, |buffers, index, part| {
            buffers.copy_writer_from_user(pages[index as usize].writer(part))
        });
        port::send(buffers.done());
        outcome
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        READY_TO_WRITE | bits_if(port::peek().is_some(), READY_TO_READ)
    }

    fn waker(&self) -> Option<&PollWaker> {
        None
    }
}
