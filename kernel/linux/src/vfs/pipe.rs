//! Pipes: a ring of pages that user memory is copied to and from directly.
//!
//! Readers share one mutex and writers another, so each side has one user at a time and moves only
//! its own count. Neither side waits for the other's copy, and nobody holds a mutex while waiting
//! for data or room. Resizing the ring takes both mutexes, the writers' first.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use linux_raw_sys::general::{
    O_ACCMODE, O_NONBLOCK, O_RDONLY, O_WRONLY, PIPE_BUF, POLLERR, POLLHUP,
};
use pagoda_core::sync::Lock;
use pagoda_core::{Frame, Kernel};
use pagoda_hal::PAGE_SIZE;
use pagoda_vm::{Charge, Quota};
use spin::Once;

use super::buffers::Buffers;
use super::inode::{Content, FileSystem, Inode};
use super::open_file::{OpenFile, READY_TO_READ, READY_TO_WRITE, Stream};
use super::poll_waker::PollWaker;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::{try_arc, zeroed};
use crate::flags::bits_if;
use crate::memory::shortage::retry_allocation;
use crate::mutex::Mutex;
use crate::signal::Signal;

/// The pages of a new pipe's ring.
const PAGES: usize = 16;
/// The most that a pipe can be made to hold, as Linux's `pipe-max-size`.
pub const MAX_CAPACITY: usize = 1 << 20;
/// A write is made of pieces of this size, and no other writer's bytes get inside one.
const ATOMIC: usize = PIPE_BUF as usize;

/// Limits the pipes that have been enlarged, each of which counts as [`MAX_CAPACITY`].
static QUOTA: Quota = Quota::new();
/// Each byte is charged this many times over, which makes the limit an eighth of RAM.
const WEIGHT: usize = 4;

#[derive(Default)]
struct Side {
    /// Bytes moved so far. It wraps around.
    count: AtomicUsize,
    /// How many open files this side has now, and how many it has ever had.
    users: AtomicUsize,
    opened: AtomicUsize,
    mutex: Mutex,
}

/// A pipe's buffer, which all its open files share.
pub struct Pipe {
    readers: Side,
    writers: Side,
    waker: PollWaker,
    /// The bytes in the ring: a power of two, and at least a page. It changes under both mutexes.
    capacity: AtomicUsize,
    /// The ring's first pages. Each is allocated by the first write that reaches it, and stays even
    /// if the ring shrinks.
    pages: [Once<Frame>; PAGES],
    /// The rest of the pages, once the pipe has been enlarged.
    more_pages: Once<(Vec<Once<Frame>>, Charge)>,
}

impl Default for Pipe {
    fn default() -> Self {
        let (readers, writers, waker, pages) = Default::default();
        let capacity = AtomicUsize::new(PAGES * PAGE_SIZE);
        Self { readers, writers, waker, capacity, pages, more_pages: Once::new() }
    }
}

/// An open file of a pipe. A FIFO can be opened for both reading and writing.
struct PipeEnd {
    pipe: Arc<Pipe>,
    reads: bool,
    writes: bool,
    /// If the pipe had no writer when this was opened, how many had come and gone by then. Only a
    /// later one can cause a hang-up.
    earlier_writers: Option<usize>,
}

impl Side {
    fn is_closed(&self) -> bool {
        self.users.load(Acquire) == 0
    }

    fn advance(&self, len: usize) {
        self.count.store(self.count.load(Acquire).wrapping_add(len), Release);
    }
}

impl Pipe {
    /// The unread bytes. The count is exact for the holder of a side's mutex. To others, it may
    /// include bytes just read.
    fn len(&self) -> usize {
        let read = self.readers.count.load(Acquire);
        self.writers.count.load(Acquire).wrapping_sub(read).min(MAX_CAPACITY)
    }

    fn has_room(&self, len: usize) -> bool {
        self.len() + len <= self.capacity()
    }

    /// How many bytes the pipe can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity.load(Relaxed)
    }

    /// Page `index` of the ring.
    #[inline]
    fn page(&self, index: usize) -> &Once<Frame> {
        self.pages.get(index).unwrap_or_else(|| {
            &self.more_pages.get().expect("a large ring has more pages").0[index - PAGES]
        })
    }

    /// The page that holds byte `position` of the stream, and up to `len` bytes of it from there.
    fn piece(&self, position: usize, len: usize) -> (&Once<Frame>, Range<usize>) {
        let (index, start) = ((position & (self.capacity() - 1)) / PAGE_SIZE, position % PAGE_SIZE);
        (self.page(index), start..PAGE_SIZE.min(start + len))
    }

    /// Gives the ring a new `capacity`, which must be a valid one. `EBUSY` if the unread bytes would
    /// not fit, and `EPERM` if too many pipes are large.
    pub fn resize(&self, task: &mut dyn Caller, capacity: usize) -> Result<()> {
        let _guards = (self.writers.mutex.lock(task)?, self.readers.mutex.lock(task)?);
        let (first, len) = (self.readers.count.load(Acquire), self.len());
        if len > capacity {
            return Err(Errno::EBUSY);
        } else if capacity > PAGES * PAGE_SIZE {
            self.more_pages.try_call_once(more_pages)?;
        }
        // Each unread byte keeps its position in the stream, and so moves in the ring. The pages
        // that it moves to are allocated first, so that a failure changes nothing.
        let mut unread = zeroed::<u8>(len)?;
        for number in
            first / PAGE_SIZE..first / PAGE_SIZE + (first % PAGE_SIZE + len).div_ceil(PAGE_SIZE)
        {
            self.page(number % (capacity / PAGE_SIZE)).try_call_once(Frame::zeroed)?;
        }
        self.visit(first, &mut unread, |frame, offset, bytes| frame.read(offset, bytes));
        self.capacity.store(capacity, Relaxed);
        self.visit(first, &mut unread, |frame, offset, bytes| frame.write(offset, bytes));
        self.waker.wake(READY_TO_WRITE);
        Ok(())
    }

    /// Pairs each part of `bytes` with the page, and the offset in it, that holds the same part of
    /// the stream from `position` on.
    fn visit(&self, position: usize, bytes: &mut [u8], copy: fn(&Frame, usize, &mut [u8])) {
        let mut done = 0;
        while done < bytes.len() {
            let (page, part) = self.piece(position.wrapping_add(done), bytes.len() - done);
            let frame = page.get().expect("unread bytes have a page");
            copy(frame, part.start, &mut bytes[done..][..part.len()]);
            done += part.len();
        }
    }

    fn drain(&self, buffers: &mut Buffers) -> Result<()> {
        let _guard = self.readers.mutex.lock(buffers.task)?;
        // Another reader may have emptied the pipe, and then the caller waits again.
        match self.len() {
            0 => return Ok(()),
            len => buffers.limit(len as u64),
        }
        while buffers.remaining() > 0 {
            let (page, part) = self.piece(self.readers.count.load(Acquire), buffers.remaining());
            let (frame, len) = (page.get().expect("unread bytes have a page"), part.len());
            buffers.all_or_nothing(|buffers| buffers.copy_reader_to_user(frame.reader(part)))?;
            self.readers.advance(len);
            self.waker.wake(READY_TO_WRITE);
        }
        Ok(())
    }

    /// Adds exactly `len` bytes, or returns false and adds none if there is no room for them.
    fn push(&self, buffers: &mut Buffers, len: usize) -> Result<bool> {
        let _guard = self.writers.mutex.lock(buffers.task)?;
        if !self.has_room(len) {
            return Ok(false);
        }
        buffers.all_or_nothing(|buffers| {
            let (start, mut copied) = (self.writers.count.load(Acquire), 0);
            while copied < len {
                let (page, part) = self.piece(start.wrapping_add(copied), len - copied);
                copied += part.len();
                let frame = retry_allocation(buffers.task, || page.try_call_once(Frame::zeroed))?;
                buffers.copy_writer_from_user(frame.writer(part))?;
            }
            Ok(())
        })?;
        self.writers.advance(len);
        self.waker.wake(READY_TO_READ);
        Ok(true)
    }
}

/// Makes room for the pages that the largest ring has beyond a new one's.
fn more_pages() -> Result<(Vec<Once<Frame>>, Charge)> {
    if WEIGHT * MAX_CAPACITY > QUOTA.left::<Kernel>() {
        return Err(Errno::EPERM);
    }
    let (mut pages, count) = (Vec::new(), MAX_CAPACITY / PAGE_SIZE - PAGES);
    pages.try_reserve_exact(count)?;
    pages.resize_with(count, Once::new);
    Ok((pages, QUOTA.charge(WEIGHT * MAX_CAPACITY)))
}

impl Stream for PipeEnd {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let pipe = &*self.pipe;
        while buffers.remaining() > 0 {
            // The writers are checked before the data, so that what was written before they closed
            // is seen below.
            let closed = pipe.writers.is_closed();
            if pipe.len() > 0 {
                pipe.drain(buffers)?;
            } else if closed {
                break;
            } else {
                let ready = || (pipe.len() > 0 || pipe.writers.is_closed()).then_some(());
                pipe.waker.wait_to_read(may_block, ready)?;
            }
        }
        Ok(())
    }

    fn write(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let pipe = &*self.pipe;
        while buffers.remaining() > 0 {
            if pipe.readers.is_closed() {
                buffers.task.raise(Signal::PIPE);
                return Err(Errno::EPIPE);
            }
            let len = buffers.remaining().min(ATOMIC);
            if !pipe.push(buffers, len)? {
                let ready = || (pipe.has_room(len) || pipe.readers.is_closed()).then_some(());
                pipe.waker.wait_to_write(may_block, ready)?;
            }
        }
        Ok(())
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        let Self { pipe, reads, writes, earlier_writers } = self;
        let had_writer = *earlier_writers != Some(pipe.writers.opened.load(Acquire));
        bits_if(*reads && had_writer && pipe.writers.is_closed(), POLLHUP)
            | bits_if(*reads && pipe.len() > 0, READY_TO_READ)
            | bits_if(*writes && pipe.readers.is_closed(), POLLERR)
            | bits_if(*writes && pipe.has_room(ATOMIC), READY_TO_WRITE)
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.pipe.waker)
    }

    fn signalled_events(&self) -> u32 {
        bits_if(self.reads, READY_TO_READ | POLLHUP)
            | bits_if(self.writes, READY_TO_WRITE | POLLERR)
    }

    fn unread(&self) -> Option<usize> {
        Some(self.pipe.len().min(self.pipe.capacity()))
    }
}

impl PipeEnd {
    fn new(pipe: Arc<Pipe>, flags: u32) -> Self {
        let (reads, writes) = (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY);
        let earlier_writers = Some(pipe.writers.opened.load(Acquire));
        let earlier_writers = earlier_writers.filter(|_| pipe.writers.is_closed());
        let end = Self { pipe, reads, writes, earlier_writers };
        for side in end.sides() {
            side.users.fetch_add(1, Release);
            side.opened.fetch_add(1, Release);
        }
        end.pipe.waker.queue.wake_all();
        end
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        let readers = self.reads.then_some(&self.pipe.readers);
        readers.into_iter().chain(self.writes.then_some(&self.pipe.writers))
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        let was_last = |side: &Side| side.users.fetch_sub(1, Release) == 1;
        self.pipe.waker.wake(
            bits_if(self.reads && was_last(&self.pipe.readers), POLLERR)
                | bits_if(self.writes && was_last(&self.pipe.writers), POLLHUP),
        );
    }
}

/// Opens a pipe by name, which waits until someone has opened the other side.
pub fn open(inode: Arc<Inode>, home: &Lock<Weak<Pipe>>, flags: u32) -> Result<Arc<OpenFile>> {
    let fresh = try_arc(Pipe::default())?;
    let mut home = home.lock();
    let pipe = home.upgrade().unwrap_or(fresh);
    *home = Arc::downgrade(&pipe);
    let other = if flags & O_ACCMODE == O_RDONLY { &pipe.writers } else { &pipe.readers };
    let (before, was_alone) = (other.opened.load(Acquire), other.is_closed());
    if was_alone && flags & (O_ACCMODE | O_NONBLOCK) == O_WRONLY | O_NONBLOCK {
        return Err(Errno::ENXIO);
    }
    let end = PipeEnd::new(pipe.clone(), flags);
    drop(home);
    let waits = was_alone && flags & O_NONBLOCK == 0 && inode.file_system != FileSystem::Nameless;
    // The file is made before the wait, since a failure after it would leave the partner with
    // nobody.
    let file = OpenFile::for_stream(inode, flags, end)?;
    if waits {
        pipe.waker.wait(true, || (other.opened.load(Acquire) != before).then_some(()))?;
    }
    Ok(file)
}

/// Makes a pipe that has no name, and returns its files for reading and for writing.
pub fn create(task: &dyn Caller, flags: u32) -> Result<[Arc<OpenFile>; 2]> {
    let pipe = try_arc(Pipe::default())?;
    let content = Content::Pipe(Lock::new(Arc::downgrade(&pipe)));
    let [reading, writing] = [O_RDONLY, O_WRONLY].map(|access| access | flags & O_NONBLOCK);
    let reader = OpenFile::nameless(task, content, reading, PipeEnd::new(pipe.clone(), reading))?;
    let writer = OpenFile::for_stream(reader.inode.clone(), writing, PipeEnd::new(pipe, writing))?;
    Ok([reader, writer])
}
