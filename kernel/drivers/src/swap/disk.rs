//! Swap to a virtio disk, which the host backs with a file or another machine's RAM.
//!
//! A read gives either the bytes that were written or an error, and no transfer waits for ever,
//! even if the disk freezes or loses data.
//!
//! A thread sleeps through its transfer, whatever signals it gets, for up to `swap_timeout_ms`.
//! Then it abandons the request, and every transfer fails at once until the device has answered
//! that one. So a late write cannot land on a newer one, nor a late read on a page in use.
//!
//! Each slot's checksum stays in memory, and each read is checked against it.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::slice;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_core::machine::{NO_MEMORY, spin_until};
use pagoda_core::sync::Lock;
use pagoda_core::time;
use pagoda_core::{Frame, Kernel, WaitQueue, counters};
use pagoda_hal::{PAGE_SIZE, SwapSlot};
use pagoda_vm::{IoError, MAX_SLOTS, SwapDevice};
use pagoda_wire::swap::{SIGNATURE, SIGNATURE_PAGE};
use spin::Once;

use crate::virtio::block::{Direction, Queue};
use crate::virtio::{self, Device, deadline};

/// The page of the disk that holds slot 0. The signature comes before it.
const FIRST_SLOT_PAGE: u64 = (SIGNATURE_PAGE / PAGE_SIZE) as u64;

/// The one disk's queue, in a static so that the interrupt handler can reach it.
static QUEUE: Once<Lock<Box<Queue>>> = Once::new();
/// The threads that wait for a request to end, or for room in the queue.
static PROGRESS: WaitQueue = WaitQueue::new();

/// A disk that is marked for swap.
pub struct DiskSwap {
    queue: &'static Lock<Box<Queue>>,
    /// For each slot, the checksum of the page that was last written to it.
    checksums: Vec<AtomicU32>,
}

impl DiskSwap {
    /// Sets up the disk. Returns `None` if it lacks the signature that marks it for swap, and then
    /// never writes to it. The error is a message for the user.
    pub fn open(disk: Device) -> Result<Option<Self>, &'static str> {
        let mut queue = Box::new(Queue::open(disk).ok_or("cannot set up the disk")?);
        let slots = queue.pages().saturating_sub(FIRST_SLOT_PAGE).min(MAX_SLOTS as u64) as usize;
        let is_ours = slots > 0 && has_signature(&mut queue)?;
        let queue = QUEUE.call_once(|| Lock::new(queue));
        if !is_ours {
            log::warn!("the disk is not marked for swap, and stays unused");
            return Ok(None);
        }
        let mut checksums = Vec::new();
        checksums.try_reserve_exact(slots).or(Err(NO_MEMORY))?;
        checksums.resize_with(slots, AtomicU32::default);
        Ok(Some(Self { queue, checksums }))
    }

    /// Moves `frames` to or from the slots that start at `first`, and sleeps until that has ended.
    fn transfer(
        &self,
        direction: Direction,
        first: SwapSlot,
        frames: &[Frame],
    ) -> Result<(), IoError> {
        let (page, deadline) = (FIRST_SLOT_PAGE + u64::from(first.0), deadline());
        let submitted = self.wait(deadline, |queue| match queue.has_abandoned() {
            true => Some(Err(IoError)),
            false => queue.submit(direction, page, frames).map(Ok),
        });
        let id = submitted.ok_or(IoError)??;
        let outcome = self.wait(deadline, |queue| queue.finish(id)).unwrap_or_else(|| {
            self.queue.lock().abandon(id);
            log::warn!("the swap disk did not answer in time");
            Err(IoError)
        });
        PROGRESS.wake_all();
        outcome
    }

    /// Sleeps until `ready` gives a value, or returns `None` at `deadline`. `ready` sees the queue
    /// locked, with its completed requests reaped.
    fn wait<T>(&self, deadline: u64, mut ready: impl FnMut(&mut Queue) -> Option<T>) -> Option<T> {
        virtio::wait(&PROGRESS, deadline, || {
            let mut queue = self.queue.lock();
            reap_completed(&mut queue);
            ready(&mut queue)
        })
    }
}

impl SwapDevice<Kernel> for DiskSwap {
    fn slots(&self) -> usize {
        self.checksums.len()
    }

    fn read(&self, first: SwapSlot, frames: &[Frame]) -> Result<(), IoError> {
        self.transfer(Direction::Read, first, frames)?;
        let mut expected = frames.iter().zip(&self.checksums[first.0 as usize..]);
        expected
            .all(|(frame, sum)| checksum(frame) == sum.load(Relaxed))
            .then_some(())
            .ok_or(IoError)
    }

    /// A program may write to a page after its checksum has been taken, and the slot then fails its
    /// check. That is harmless: the memory system keeps such a page, and never reads its slot.
    fn write(&self, first: SwapSlot, frames: &[Frame]) -> Result<(), IoError> {
        for (frame, sum) in frames.iter().zip(&self.checksums[first.0 as usize..]) {
            sum.store(checksum(frame), Relaxed);
        }
        self.transfer(Direction::Write, first, frames)
    }
}

/// Reads the disk's first page, and returns whether it is marked for swap. It polls, because this
/// runs before there is any thread that could sleep.
fn has_signature(queue: &mut Queue) -> Result<bool, &'static str> {
    let frame = Frame::zeroed().or(Err(NO_MEMORY))?;
    let id = queue.submit(Direction::Read, 0, slice::from_ref(&frame)).expect("it is empty");
    let deadline = deadline();
    spin_until(|| queue.reap_completed() || time::now() >= deadline);
    queue.finish(id).and_then(Result::ok).ok_or("cannot read the disk")?;
    let mut start = [0; SIGNATURE.len()];
    frame.read(0, &mut start);
    Ok(start == SIGNATURE.as_bytes())
}

/// Returns a quick hash of the frame's bytes, which catches accidents but not forgery.
fn checksum(frame: &Frame) -> u32 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |sum: u64, word: u64| (sum.rotate_left(29) ^ word).wrapping_mul(ODD);
    let sum = frame.words().fold(ODD, mix);
    (mix(sum, 0) >> 32) as u32
}

/// Takes back the requests that the device has completed, and wakes the threads that wait for them.
fn reap_completed(queue: &mut Queue) {
    if queue.reap_completed() {
        PROGRESS.wake_all();
    }
}

/// Acknowledges the disk's interrupt, and completes the requests that it announces. Returns true if
/// the disk had raised one.
pub(crate) fn on_interrupt() -> bool {
    let Some(mut queue) = QUEUE.get().map(Lock::lock) else { return false };
    let was_raised = queue.acknowledge();
    counters().add(Counter::SwapInterrupts, was_raised.into());
    reap_completed(&mut queue);
    was_raised
}

/// Frees the frames of requests that a frozen device never answered, so that the leak check does
/// not count them.
///
/// # Safety
/// The machine is about to power off: nothing swaps or allocates again.
pub(crate) unsafe fn shut_down() {
    if let Some(queue) = QUEUE.get() {
        // SAFETY: the caller's promise.
        unsafe { queue.lock().release_frames() };
    }
}
