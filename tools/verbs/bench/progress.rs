//! A line on stderr for each boot. On a terminal, each replaces the last.

use std::io::{self, IsTerminal, Write};

use crate::options::Options;

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    in_place: bool,
}

impl Progress {
    pub fn new(options: &Options) -> Self {
        Self { in_place: io::stderr().is_terminal() && !options.verbose }
    }

    /// Tells of the boot that is about to start. `purpose` may be empty.
    pub fn show(&self, group: &str, (number, total): (usize, usize), what: &str, purpose: &str) {
        let (start, end) = if self.in_place { (ERASE_LINE, "\r") } else { ("", "\n") };
        let comma = if purpose.is_empty() { "" } else { ", " };
        let line = format!("{group}: boot {number} of {total}: {what}{comma}{purpose}");
        let _ = write!(io::stderr(), "{start}{line}{end}");
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.in_place {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
