//! A line on the terminal that shows how far a long copy has got.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::MIB;

/// How long a copy goes on before its line appears, and how often that then changes.
const DELAY: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_millis(200);
/// Returns to the start of the line, and empties it.
const ERASE: &str = "\r\x1b[K";

/// Counts the bytes of one copy. It shows nothing unless stderr is a terminal, and its line goes when
/// it is dropped.
pub struct Progress {
    what: &'static str,
    bytes: u64,
    /// When to draw the line next. `None` until the first bytes have come.
    due: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    /// `what` says what is going on, as in "copying out".
    pub fn new(what: &'static str) -> Self {
        Self { what, bytes: 0, due: None, is_shown: false }
    }

    /// Counts so many more bytes as copied.
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        let now = Instant::now();
        if now >= *self.due.get_or_insert(now + DELAY) {
            (self.due, self.is_shown) = (Some(now + PERIOD), io::stderr().is_terminal());
            self.draw(&format!("pagoda: {}: {} MiB", self.what, self.bytes / MIB));
        }
    }

    /// Takes the line away, so that something else can be printed.
    pub fn clear(&mut self) {
        self.draw("");
        self.is_shown = false;
    }

    fn draw(&self, text: &str) {
        if self.is_shown {
            let _ = io::stderr().write_all(format!("{ERASE}{text}").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

/// A writer that counts what passes through it.
pub struct Counted<W>(pub W, pub Progress);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| self.1.add(count))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
