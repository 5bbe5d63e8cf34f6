//! `eventfd`: a counter that can be waited on.

use alloc::sync::Arc;

use linux_raw_sys::general::{EFD_NONBLOCK, EFD_SEMAPHORE, O_RDWR};
use pagoda_core::sync::Lock;

use super::buffers::Buffers;
use super::inode::Content;
use super::open_file::{OpenFile, READY_TO_READ, READY_TO_WRITE, Stream};
use super::poll_waker::PollWaker;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::flags::bits_if;
use crate::mutex::Mutex;

const MAX_COUNT: u64 = u64::MAX - 1;

struct EventFd {
    count: Lock<u64>,
    /// The most that one read takes.
    portion: u64,
    /// Held while a reader copies out what it is about to take from the count.
    reading: Mutex,
    waker: PollWaker,
}

fn whole_word(buffers: &Buffers) -> Result<[u8; 8]> {
    if buffers.remaining() < size_of::<u64>() { Err(Errno::EINVAL) } else { Ok([0; _]) }
}

impl Stream for EventFd {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        whole_word(buffers)?;
        loop {
            self.waker.wait_to_read(may_block, || (*self.count.lock() > 0).then_some(()))?;
            let _guard = self.reading.lock(buffers.task)?;
            // Another reader may have got there first.
            let taken = self.portion.min(*self.count.lock());
            if taken > 0 {
                buffers.all_or_nothing(|buffers| buffers.copy_to_user(&taken.to_ne_bytes()))?;
                *self.count.lock() -= taken;
                self.waker.wake(READY_TO_WRITE);
                return Ok(());
            }
        }
    }

    fn write(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let mut word = whole_word(buffers)?;
        buffers.all_or_nothing(|buffers| {
            buffers.copy_from_user(&mut word)?;
            let added = u64::from_ne_bytes(word);
            let highest = MAX_COUNT.checked_sub(added).ok_or(Errno::EINVAL)?;
            self.waker.wait(may_block, || {
                let mut count = self.count.lock();
                (*count <= highest).then(|| *count += added)
            })?;
            self.waker.wake(READY_TO_READ);
            Ok(())
        })
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        let count = *self.count.lock();
        bits_if(count > 0, READY_TO_READ) | bits_if(count < MAX_COUNT, READY_TO_WRITE)
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.waker)
    }
}

/// Makes an eventfd whose counter starts at `count`.
pub fn create(task: &dyn Caller, count: u32, flags: u32) -> Result<Arc<OpenFile>> {
    let portion = if flags & EFD_SEMAPHORE != 0 { 1 } else { MAX_COUNT };
    let (count, reading) = (Lock::new(count.into()), Mutex::new());
    let counter = EventFd { count, portion, reading, waker: PollWaker::default() };
    OpenFile::nameless(task, Content::Handle, O_RDWR | flags & EFD_NONBLOCK, counter)
}
