//! The serial console, and the kernel's log on it.
//!
//! Each write and each line of the log is sent whole, because one lock keeps writers apart. Input
//! moves from the serial port to a buffer on each interrupt and each read. What does not fit in the
//! buffer stays in the port.
//!
//! Output is polled with interrupts masked, and a real line is slow: at 115200 baud, a page of text
//! takes 355 ms, while the port's receive queue overflows after 1.4 ms. So a writer does the work
//! of the two interrupts that cannot wait: it takes input, and it answers TLB shootdowns.

use core::fmt::{self, Write};

use heapless::Deque;
use pagoda_core::sync::Lock;
use pagoda_core::{Native, WaitQueue, machine};
use pagoda_hal::{Mmu, Port};

/// Held for the whole of a write.
static OUTPUT: Lock<()> = Lock::new(());
static INPUT: Lock<Input> = Lock::new(Input(Deque::new()));

/// The threads that wait for input, here or on the virtio port. They are all woken when some arrives.
pub static READABLE: WaitQueue = WaitQueue::new();

/// The bytes that have arrived and have not been consumed.
struct Input(Deque<u8, 4096>);

impl Input {
    /// Moves bytes from the serial port into the buffer while there is room, and wakes the readers.
    /// The port interrupts again only once it has been emptied.
    fn fill(&mut self) {
        let before = self.0.len();
        while !self.0.is_full()
            && let Some(byte) = Native::console_read()
        {
            self.0.push_back(byte).expect("the buffer has room");
        }
        if self.0.len() > before {
            READABLE.wake_all();
        }
    }
}

/// Sends the bytes as they are, with no other writer's in between. It spins until the serial port
/// has taken them all.
pub fn write(bytes: &[u8]) {
    let _guard = OUTPUT.lock();
    Native::console_write(bytes, &mut serve_while_writing);
}

/// Does the work of the masked interrupts, once, while a writer waits for the serial port.
fn serve_while_writing() {
    INPUT.lock().fill();
    // The first lines are logged before the memory system exists.
    if let Some(vm) = machine::vm_if_ready() {
        vm.sweep();
    }
    Native::relax();
}

/// Copies the input that has arrived into `buffer`, without waiting or removing it. Returns how
/// many bytes it copied.
pub fn peek(buffer: &mut [u8]) -> usize {
    let mut input = INPUT.lock();
    input.fill();
    buffer.iter_mut().zip(&input.0).for_each(|(to, byte)| *to = *byte);
    buffer.len().min(input.0.len())
}

/// Removes the first `count` bytes of the input.
pub fn consume(count: usize) {
    let mut input = INPUT.lock();
    (0..count).for_each(|_| _ = input.0.pop_front());
    input.fill();
}

/// Returns how many bytes of input [`peek`] could give now.
pub fn pending() -> usize {
    let mut input = INPUT.lock();
    input.fill();
    input.0.len()
}

/// Takes the input that the serial port has announced.
pub(crate) fn on_interrupt() {
    INPUT.lock().fill();
}

/// Sends text with a carriage return before each line feed, as a terminal needs. Calls `meanwhile`
/// whenever it waits for the serial port.
fn write_text(text: &str, mut meanwhile: impl FnMut()) -> fmt::Result {
    for (at, line) in text.split('\n').enumerate() {
        if at > 0 {
            Native::console_write(b"\r\n", &mut meanwhile);
        }
        Native::console_write(line.as_bytes(), &mut meanwhile);
    }
    Ok(())
}

/// Writes text without taking any lock: for a panic, when the other CPUs have been stopped.
pub struct Unlocked;

impl Write for Unlocked {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        write_text(text, core::hint::spin_loop)
    }
}

/// Writes text for a caller that holds [`OUTPUT`].
struct Locked;

impl Write for Locked {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        write_text(text, serve_while_writing)
    }
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _guard = OUTPUT.lock();
        let _ = writeln!(Locked, "pagoda: {}", record.args());
    }

    fn flush(&self) {}
}

/// Sends the `log` macros' output to the console. Call it once. It needs no heap.
pub fn start_log() {
    log::set_logger(&Logger).expect("the log starts once");
    log::set_max_level(log::LevelFilter::Info);
}
