//! The serial console, and the kernel's log on it.
//!
//! One lock keeps writers apart, so a write or a log line reaches the line whole. Input moves
//! from the port to a buffer on each interrupt and each read; what does not fit stays in the port.
//!
//! Output is polled with interrupts masked, and a real line is slow: at 115200 baud, a page of text
//! takes 355 ms, while the port's receive queue overflows after 1.4 ms. So a writer does the work of
//! the two interrupts that cannot wait. It takes input, and it answers shootdowns.

use core::fmt::{self, Write};

use heapless::Deque;
use pagoda_core::sync::Lock;
use pagoda_core::{Native, WaitQueue, machine};
use pagoda_hal::{Mmu, Port};

static OUTPUT: Lock<()> = Lock::new(());
static INPUT: Lock<Input> = Lock::new(Input(Deque::new()));

/// Woken when input arrives.
pub static READABLE: WaitQueue = WaitQueue::new();

struct Input(Deque<u8, 4096>);

impl Input {
    /// Empties the port if there is room, which lets it interrupt again.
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

/// Sends the bytes as they are, with no other writer's in between.
pub fn write(bytes: &[u8]) {
    let _guard = OUTPUT.lock();
    Native::console_write(bytes, &mut serve_while_writing);
}

/// One round of a writer's wait for the line. The first lines are logged before memory is set up.
fn serve_while_writing() {
    INPUT.lock().fill();
    if let Some(vm) = machine::vm_if_ready() {
        vm.sweep();
    }
    Native::relax();
}

/// Copies the input that has arrived, without waiting or removing it, and returns its length.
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

/// Bytes that [`peek`] could return.
pub fn pending() -> usize {
    let mut input = INPUT.lock();
    input.fill();
    input.0.len()
}

pub(crate) fn on_interrupt() {
    INPUT.lock().fill();
}

/// Sends text with its lines ended as a terminal needs them to be.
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

/// Sends the `log` macros' output to the console.
pub fn start_log() {
    log::set_logger(&Logger).expect("the log starts once");
    log::set_max_level(log::LevelFilter::Info);
}
