//! A virtio block device's request queue.
//!
//! The device moves a batch of frames in one request, straight to or from the frames. A request
//! holds a reference to each of them until the device has answered, even if its submitter has given
//! up, so the device never touches a frame that has been freed. Nothing here waits or locks.
//!
//! ```text
//!         submit              reap_completed          finish
//!   Free --------> InFlight ----------------> Done ----------> Free
//!                     | abandon             reap_completed
//!                     +---------> Abandoned ----------------> Free
//! ```
//!
//! `virtio-drivers` has a block driver too, but it takes only one contiguous buffer a request.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::{iter, slice};

use pagoda_core::{Frame, Native};
use pagoda_hal::{Mmu, PAGE_SIZE};
use pagoda_vm::{IoError, MAX_TRANSFER};
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::Transport;

use super::{Device, DirectMap};

/// The size of the ring. A request takes a descriptor for each frame, one for its header and one
/// for its status.
const DESCRIPTORS: usize = 128;
/// How many requests can be under way at once.
const REQUESTS: usize = 16;
/// The number of the device's only queue.
const QUEUE: u16 = 0;
const SECTORS_PER_PAGE: u64 = PAGE_SIZE as u64 / 512;
const STATUS_OK: u8 = 0;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Features: u64 {
        /// The driver never flushes. But unless it accepts this feature, the device makes each
        /// write durable, which swap does not need.
        const FLUSH = 1 << 9;
        const VERSION_1 = 1 << 32;
    }
}

/// Which way a request moves data. The numbers are those of virtio's request types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the disk to the frames.
    Read = 0,
    /// From the frames to the disk.
    Write = 1,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    InFlight,
    /// The device still has the request, but nobody waits for it any more.
    Abandoned,
    /// The device has answered, and the submitter has not looked yet.
    Done,
}

struct Request {
    state: State,
    direction: Direction,
    /// The ring's name for the request while the device has it.
    token: u16,
    /// What the device reads first: the request's type, and its first sector.
    header: [u8; 16],
    /// Where the device writes whether the request succeeded.
    status: [u8; 1],
    /// The frames to transfer, which are held for as long as the device may touch them.
    frames: heapless::Vec<Frame, MAX_TRANSFER>,
}

type Buffers<T> = heapless::Vec<T, { MAX_TRANSFER + 1 }>;

impl Request {
    /// Returns the buffers that the device reads, and those that it writes.
    fn buffers(&mut self) -> (Buffers<&[u8]>, Buffers<&mut [u8]>) {
        let mut inputs = Buffers::from_iter([&self.header[..]]);
        let mut outputs = Buffers::new();
        for frame in &self.frames {
            let page = Native::direct_map(frame.pfn().address());
            // SAFETY: the handle keeps the frame alive, and the queue takes only its address.
            unsafe {
                match self.direction {
                    Direction::Read => outputs.extend([slice::from_raw_parts_mut(page, PAGE_SIZE)]),
                    Direction::Write => inputs.extend([slice::from_raw_parts(page, PAGE_SIZE)]),
                }
            }
        }
        outputs.extend([&mut self.status[..]]);
        (inputs, outputs)
    }
}

/// Names a request, which its submitter must [`Queue::finish`] or [`Queue::abandon`].
#[derive(Clone, Copy)]
pub struct RequestId(usize);

/// One block device, and the requests that are under way on it.
pub struct Queue {
    transport: Device,
    ring: VirtQueue<DirectMap, DESCRIPTORS>,
    /// The device reads their headers and writes their status, so they are on the heap, where it
    /// can reach them, and are never moved.
    requests: Vec<Request>,
}

impl Queue {
    /// Initialises the device. Returns `None` if that fails, or if memory is short.
    pub fn open(mut transport: Device) -> Option<Self> {
        transport.begin_init(Features::all());
        let ring = VirtQueue::new(&mut *transport, QUEUE, false, false).ok()?;
        transport.finish_init();
        let free = || Request {
            state: State::Free,
            direction: Direction::Read,
            token: 0,
            header: [0; _],
            status: [0],
            frames: heapless::Vec::new(),
        };
        Some(Self { transport, ring, requests: iter::repeat_with(free).take(REQUESTS).collect() })
    }

    /// Returns the size of the disk, in pages.
    pub fn pages(&self) -> u64 {
        let word = |offset| self.transport.read_config_space::<u32>(offset).map_or(0, u64::from);
        (word(4) << 32 | word(0)) / SECTORS_PER_PAGE
    }

    /// Starts a transfer between `frames` and the disk's pages from `page` on. Returns `None` if
    /// the queue has no room for it now.
    pub fn submit(
        &mut self,
        direction: Direction,
        page: u64,
        frames: &[Frame],
    ) -> Option<RequestId> {
        if self.ring.available_desc() < frames.len() + 2 {
            return None;
        }
        let index = self.requests.iter().position(|request| request.state == State::Free)?;
        let request = &mut self.requests[index];
        (request.state, request.direction) = (State::InFlight, direction);
        request.status = [!STATUS_OK];
        request.header[0] = direction as u8;
        request.header[8..].copy_from_slice(&(page * SECTORS_PER_PAGE).to_le_bytes());
        request.frames.extend(frames.iter().cloned());
        request.token = {
            let (inputs, mut outputs) = request.buffers();
            // SAFETY: the request stays as it is until `reap_completed` has popped it.
            unsafe { self.ring.add(&inputs, &mut outputs) }.expect("there is room")
        };
        super::notify(&mut self.transport, QUEUE, &self.ring);
        Some(RequestId(index))
    }

    /// [`super::acknowledge`] for the disk. Call [`Queue::reap_completed`] afterwards.
    pub fn acknowledge(&mut self) -> bool {
        super::acknowledge(&mut self.transport)
    }

    /// Takes back the requests that the device has answered, and lets go of their frames. Returns
    /// whether there were any.
    pub fn reap_completed(&mut self) -> bool {
        let mut any = false;
        while let Some(token) = self.ring.peek_used() {
            let is_it = |request: &&mut Request| {
                request.token == token
                    && matches!(request.state, State::InFlight | State::Abandoned)
            };
            let Some(request) = self.requests.iter_mut().find(is_it) else { break };
            {
                let (inputs, outputs) = request.buffers();
                // `pop_used` borrows `outputs` for its whole lifetime, so no destructor may run.
                let mut outputs = ManuallyDrop::new(outputs);
                // SAFETY: these are the buffers that were added under this token.
                unsafe { self.ring.pop_used(token, &inputs, &mut outputs) }.expect("it is next");
            }
            request.frames.clear();
            request.state =
                if request.state == State::Abandoned { State::Free } else { State::Done };
            any = true;
        }
        any
    }

    /// Returns the request's result, after which `id` is no longer valid. Returns `None` if the
    /// request is still in flight.
    pub fn finish(&mut self, id: RequestId) -> Option<Result<(), IoError>> {
        let request = &mut self.requests[id.0];
        (request.state == State::Done).then(|| {
            request.state = State::Free;
            if request.status == [STATUS_OK] { Ok(()) } else { Err(IoError) }
        })
    }

    /// Gives up on a request. It keeps its frames and its place until the device answers.
    pub fn abandon(&mut self, id: RequestId) {
        if self.finish(id).is_none() {
            self.requests[id.0].state = State::Abandoned;
        }
    }

    /// Returns true if the device has yet to answer a request that was abandoned.
    pub fn has_abandoned(&self) -> bool {
        self.requests.iter().any(|request| request.state == State::Abandoned)
    }

    /// Lets go of every request's frames, although the device may still touch them.
    ///
    /// # Safety
    /// The queue is not used again, and no frame is allocated again.
    pub unsafe fn release_frames(&mut self) {
        self.requests.iter_mut().for_each(|request| request.frames.clear());
    }
}
