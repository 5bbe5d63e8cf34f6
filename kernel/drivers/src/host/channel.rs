//! A 9P device's queue, which carries one request and its reply at a time.
//!
//! No request waits for ever. A thread sleeps through its own, whatever signals it gets, for up to
//! `swap_timeout_ms`. After that the device keeps the request and its frames, and every later one fails
//! at once until the device has answered.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec::Vec;

use pagoda_core::WaitQueue;
use pagoda_core::sync::Lock;
use pagoda_vm::MAX_TRANSFER;
use virtio_drivers::transport::Transport;

use super::{Error, Result};
use crate::virtio::ring::{Buffer, Ring};
use crate::virtio::{self, Device};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Features: u64 {
        const MOUNT_TAG = 1 << 0;
        const VERSION_1 = 1 << 32;
    }
}

struct Queue {
    device: Device,
    /// The longest request is a read: its own page, the reply's header, and the pages of the file.
    ring: Ring<128, { MAX_TRANSFER + 2 }>,
}

pub struct Channel {
    /// The name that the host gave the device.
    pub tag: Vec<u8>,
    queue: Lock<Box<Queue>>,
    answered: WaitQueue,
}

impl Channel {
    /// Initialises the device. Returns `None` if that fails, or if memory is short.
    pub fn open(mut device: Device) -> Option<Self> {
        device.begin_init(Features::all());
        let ring = Ring::new(&mut device, 0)?;
        device.finish_init();
        let len = usize::from(device.read_config_space::<u8>(0).ok()?);
        let tag = (2..2 + len).map(|at| device.read_config_space::<u8>(at).ok());
        let (tag, answered) = (tag.collect::<Option<_>>()?, WaitQueue::new());
        Some(Self { tag, queue: Lock::new(Box::new(Queue { device, ring })), answered })
    }

    /// Succeeds if the device has answered every request, so that their pages can be used again.
    pub fn check_idle(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.ring.reap();
        if queue.ring.is_idle() { Ok(()) } else { Err(Error::Io) }
    }

    /// Sends `request` on an idle channel, and sleeps until `reply` has been filled. Returns the length
    /// of the reply.
    pub fn exchange(&self, request: Buffer, reply: impl Iterator<Item = Buffer>) -> Result<usize> {
        {
            let Queue { device, ring } = &mut **self.queue.lock();
            ring.submit(device, [request], reply);
        }
        let answer = || self.queue.lock().ring.reap().map(|(_, len)| len);
        virtio::wait(&self.answered, virtio::deadline(), answer).ok_or_else(|| {
            log::warn!("the host did not answer in time for one of its files");
            Error::Io
        })
    }

    /// Wakes the thread that waits for a reply, and returns true, if the device has raised an interrupt.
    pub fn on_interrupt(&self) -> bool {
        let was_raised = virtio::acknowledge(&mut self.queue.lock().device);
        if was_raised {
            self.answered.wake_all();
        }
        was_raised
    }

    /// Lets go of the frames of a request that was never answered.
    ///
    /// # Safety
    /// The channel is not used again, and no frame is allocated again.
    pub unsafe fn release_frames(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.queue.lock().ring.release_frames() };
    }
}
