//! `eventfd`: a counter that can be waited on.

use alloc::sync::Arc;

use linux_raw_sys::general::{EFD_NONBLOCK, EFD_SEMAPHORE, O_RDWR};
use pagoda_core::sync::Lock;

use super::buffers::Buffers;
use super::inode::Content;
use super::open_file::{OpenFile, READY_TO_READ, READY_TO_WRITE, Stream};
use super::poll_waker::Bell;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::flags::bits_if;
use crate::mutex::Mutex;

const MAX_COUNT: u64 = u64::MAX - 1;

struct Counter {
    count: Lock<u64>,
    /// The most that one read takes.
    portion: u64,
    /// Held while a reader copies out what it is about to take from the count.
    reading: Mutex,
    bell: Bell,
}

fn whole_word(buffers: &Buffers) -> Result<[u8; 8]> {
    if buffers.remaining() < size_of::<u64>() { Err(Errno::EINVAL) } else { Ok([0; _]) }
}

impl Stream for Counter {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        whole_word(buffers)?;
        loop {
            self.bell.wait_to_read(may_block, || (*self.count.lock() > 0).then_some(()))?;
            let _turn = self.reading.lock(buffers.task)?;
            // Another reader may have got there first.
            let taken = self.portion.min(*self.count.lock());
            if taken > 0 {
                buffers.all_or_nothing(|buffers| buffers.give(&taken.to_ne_bytes()))?;
                *self.count.lock() -= taken;
                self.bell.ring(READY_TO_WRITE);
                return Ok(());
            }
        }
    }

    fn write(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let mut word = whole_word(buffers)?;
        buffers.all_or_nothing(|buffers| {
            buffers.take(&mut word)?;
            let added = u64::from_ne_bytes(word);
            let highest = MAX_COUNT.checked_sub(added).ok_or(Errno::EINVAL)?;
            self.bell.wait(may_block, || {
                let mut count = self.count.lock();
                (*count <= highest).then(|| *count += added)
            })?;
            self.bell.ring(READY_TO_READ);
            Ok(())
        })
    }

    fn events(&self) -> u32 {
        let count = *self.count.lock();
        bits_if(count > 0, READY_TO_READ) | bits_if(count < MAX_COUNT, READY_TO_WRITE)
    }

    fn bell(&self) -> Option<&Bell> {
        Some(&self.bell)
    }
}

/// Makes an eventfd whose counter starts at `count`.
pub fn create(task: &dyn Caller, count: u32, flags: u32) -> Result<Arc<OpenFile>> {
    let portion = if flags & EFD_SEMAPHORE != 0 { 1 } else { MAX_COUNT };
    let (count, reading) = (Lock::new(count.into()), Mutex::new());
    let counter = Counter { count, portion, reading, bell: Bell::default() };
    OpenFile::nameless(task, Content::Handle, O_RDWR | flags & EFD_NONBLOCK, counter)
}
