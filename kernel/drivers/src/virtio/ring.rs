//! A virtio queue whose requests are made of frames.
//!
//! A request holds a reference to each of its frames until the device has answered, so the device
//! never touches a frame that has been freed. Nothing here waits, locks or, after start-up, allocates.

use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::slice;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

use pagoda_core::{Frame, Native};
use pagoda_hal::{Mmu, PAGE_SIZE};
use virtio_drivers::queue::VirtQueue;

use super::{Device, DirectMap};

/// A frame, and how many of its first bytes a request uses.
pub type Buffer = (Frame, usize);

/// One request, of up to `BUFFERS` buffers.
pub struct Request<const BUFFERS: usize> {
    /// Those that the device reads, and then those that it writes.
    pub buffers: heapless::Vec<Buffer, BUFFERS>,
    /// How many of them it reads.
    inputs: usize,
    /// The queue's name for the request.
    token: u16,
}

impl<const BUFFERS: usize> Request<BUFFERS> {
    /// Returns the bytes that the device reads, and those that it writes.
    fn slices(&mut self) -> (heapless::Vec<&[u8], BUFFERS>, heapless::Vec<&mut [u8], BUFFERS>) {
        let (mut inputs, mut outputs) = (heapless::Vec::new(), heapless::Vec::new());
        for (at, (frame, len)) in self.buffers.iter().enumerate() {
            let (page, len) = (Native::direct_map(frame.pfn().address()), PAGE_SIZE.min(*len));
            // SAFETY: the handle keeps the frame alive, and the queue takes only its address.
            unsafe {
                match at < self.inputs {
                    true => inputs.extend([slice::from_raw_parts(page, len)]),
                    false => outputs.extend([slice::from_raw_parts_mut(page, len)]),
                }
            }
        }
        (inputs, outputs)
    }
}

/// A queue of `SIZE` descriptors. Each request may take `BUFFERS` of them.
pub struct Ring<const SIZE: usize, const BUFFERS: usize> {
    number: u16,
    queue: VirtQueue<DirectMap, SIZE>,
    in_flight: Vec<Request<BUFFERS>>,
}

impl<const SIZE: usize, const BUFFERS: usize> Ring<SIZE, BUFFERS> {
    /// How many requests can be under way at once.
    pub const CAPACITY: usize = SIZE / BUFFERS;

    /// Sets up the queue `number` of a device that is being initialised.
    pub fn new(device: &mut Device, number: u16) -> Option<Self> {
        let queue = VirtQueue::new(&mut **device, number, false, false).ok()?;
        Some(Self { number, queue, in_flight: Vec::with_capacity(Self::CAPACITY) })
    }

    /// True if the device has no request.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Asks the device to interrupt when it has answered a request, or not to. Call [`Ring::reap`] after
    /// turning that on, since the answer may have come first.
    pub fn set_interrupts(&mut self, enabled: bool) {
        self.queue.set_dev_notify(enabled);
        fence(SeqCst);
    }

    /// Gives the device a request, for which there must be room. No buffer may be empty.
    pub fn submit(
        &mut self,
        device: &mut Device,
        inputs: impl IntoIterator<Item = Buffer>,
        outputs: impl IntoIterator<Item = Buffer>,
    ) {
        assert!(self.in_flight.len() < Self::CAPACITY, "the queue is full");
        let buffers = heapless::Vec::from_iter(inputs);
        let mut request = Request { inputs: buffers.len(), buffers, token: 0 };
        request.buffers.extend(outputs);
        request.token = {
            let (inputs, mut outputs) = request.slices();
            // SAFETY: the request keeps its frames until `reap` has popped it.
            unsafe { self.queue.add(&inputs, &mut outputs) }.expect("there is room")
        };
        self.in_flight.push(request);
        super::notify(device, self.number, &self.queue);
    }

    /// Takes back a request that the device has answered, with the number of bytes that it wrote.
    pub fn reap(&mut self) -> Option<(Request<BUFFERS>, usize)> {
        let token = self.queue.peek_used()?;
        let at = self.in_flight.iter().position(|request| request.token == token)?;
        let mut request = self.in_flight.swap_remove(at);
        let written = {
            let (inputs, outputs) = request.slices();
            // `pop_used` borrows `outputs` for its whole lifetime, so no destructor may run.
            let mut outputs = ManuallyDrop::new(outputs);
            // SAFETY: these are the buffers that were added under this token.
            unsafe { self.queue.pop_used(token, &inputs, &mut outputs) }.expect("it is next")
        };
        Some((request, written as usize))
    }

    /// Lets go of every request's frames, although the device may still touch them.
    ///
    /// # Safety
    /// The queue is not used again, and no frame is allocated again.
    pub unsafe fn release_frames(&mut self) {
        self.in_flight.clear();
    }
}
