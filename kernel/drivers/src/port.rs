//! The virtio serial port, over which init and the command exchange the program's streams.
//!
//! No byte is lost in either direction. The host waits while every input buffer is full, and a write
//! returns only once the host has taken all of it.
//!
//! It is port 1 of its device. Port 0 is a console, whose output QEMU drops when the reader is slow.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::iter;
use core::ops::Range;

use pagoda_core::machine::spin_until;
use pagoda_core::sync::Lock;
use pagoda_core::{Frame, WaitQueue, time};
use pagoda_hal::PAGE_SIZE;
use spin::Once;
use virtio_drivers::transport::Transport;

use crate::console::READABLE;
use crate::virtio::ring::Ring;
use crate::virtio::{self, Device};

/// The pages that input and output each have.
const PAGES: usize = 16;
/// The port's number, and the queues for control messages to the device, for input and for output.
const PORT: u8 = 1;
const CONTROL: u16 = 3;
const INPUT: u16 = 4;
const OUTPUT: u16 = 5;
/// The control messages that open a port: `DEVICE_READY`, `PORT_READY` and `PORT_OPEN`.
const OPENING: [u8; 3] = [0, 3, 6];

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Features: u64 {
        const MULTIPORT = 1 << 1;
        const VERSION_1 = 1 << 32;
    }
}

struct Port {
    device: Device,
    /// QEMU puts at most a page in each request, however long that is.
    input: Ring<PAGES, 1>,
    /// The pages that have been filled, oldest first, and the part of each that is still unread.
    arrived: VecDeque<(Frame, Range<usize>)>,
    output: Ring<PAGES, PAGES>,
}

static STATE: Once<Lock<Box<Port>>> = Once::new();
static OUTPUT_PAGES: Once<Vec<Frame>> = Once::new();
/// Where a writer waits for the host to take its output.
static SENT: WaitQueue = WaitQueue::new();

/// Opens the port, unless the machine has one already. Returns `None` if that fails.
pub(crate) fn attach(mut device: Device) -> Option<()> {
    if is_present() {
        return Some(());
    }
    device.begin_init(Features::all());
    let mut control = Ring::<2, 1>::new(&mut device, CONTROL)?;
    let (mut input, output) = (Ring::new(&mut device, INPUT)?, Ring::new(&mut device, OUTPUT)?);
    device.finish_init();
    let (message, deadline) = (Frame::zeroed().ok()?, virtio::deadline());
    for event in OPENING {
        message.write(0, &[PORT, 0, 0, 0, event, 0, 1, 0]);
        control.submit(&mut device, [(message.clone(), 8)], []);
        spin_until(|| control.reap().is_some() || time::now() >= deadline);
        control.is_idle().then_some(())?;
    }
    for _ in 0..PAGES {
        input.submit(&mut device, [], [(Frame::zeroed().ok()?, PAGE_SIZE)]);
    }
    OUTPUT_PAGES.try_call_once(|| iter::repeat_with(Frame::zeroed).take(PAGES).collect()).ok()?;
    let arrived = VecDeque::with_capacity(PAGES);
    STATE.call_once(|| Lock::new(Box::new(Port { device, input, arrived, output })));
    Some(())
}

/// True if the machine has a port. The other functions may be called only then.
pub fn is_present() -> bool {
    STATE.is_completed()
}

fn state() -> &'static Lock<Box<Port>> {
    STATE.get().expect("the machine has a port")
}

/// Returns the oldest page of input and its unread bytes, without removing them. The waiters on
/// [`READABLE`] are woken when there may be some.
pub fn peek() -> Option<(Frame, Range<usize>)> {
    let mut port = state().lock();
    while let Some((mut request, len)) = port.input.reap() {
        let page = request.buffers.pop().expect("a request has a page").0;
        port.arrived.push_back((page, 0..len.min(PAGE_SIZE)));
    }
    port.arrived.front().cloned()
}

/// Removes the first `count` of the bytes that [`peek`] gave. One thread may read at a time.
pub fn consume(count: usize) {
    let Port { device, input, arrived, .. } = &mut **state().lock();
    if let Some((_, unread)) = arrived.front_mut() {
        unread.start += count;
    }
    if let Some((page, _)) = arrived.pop_front_if(|(_, unread)| unread.start >= unread.end) {
        input.submit(device, [], [(page, PAGE_SIZE)]);
    }
}

/// The pages that a writer fills before it calls [`send`]. One thread may write at a time.
pub fn output_pages() -> &'static [Frame] {
    OUTPUT_PAGES.get().expect("the machine has a port")
}

/// Sends the first `len` bytes of [`output_pages`], and sleeps until the host has taken them.
pub fn send(len: usize) {
    if len == 0 {
        return;
    }
    let lengths = (0..len).step_by(PAGE_SIZE).map(|start| PAGE_SIZE.min(len - start));
    {
        let Port { device, output, .. } = &mut **state().lock();
        // QEMU takes the bytes before `submit` returns, unless the reader is slow. An interrupt would
        // only make another CPU wait for this lock.
        output.set_interrupts(false);
        output.submit(device, output_pages().iter().cloned().zip(lengths), []);
        output.set_interrupts(true);
    }
    virtio::wait(&SENT, time::NEVER, || state().lock().output.reap().map(drop));
}

/// Wakes the port's reader and writer, and returns true, if it has raised an interrupt.
pub(crate) fn on_interrupt() -> bool {
    let was_raised = STATE.get().is_some_and(|port| virtio::acknowledge(&mut port.lock().device));
    if was_raised {
        READABLE.wake_all();
        SENT.wake_all();
    }
    was_raised
}
