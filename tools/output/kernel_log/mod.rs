//! Keeps the kernel's messages, and picks out those that settle a run.

pub mod symbols;

use std::collections::VecDeque;

use pagoda_abi::settings::DEADLINE_PASSED;

pub use symbols::symbolise;

/// More than a panic prints on the largest machine.
const KEPT_LINES: usize = 400;
const BACKTRACE: &str = "pagoda: backtrace:";
/// Ends the heading of a stopped CPU's addresses, the first of which is its program counter.
pub const WAS_AT: &str = " was at:";

/// These start the two messages that a user sees without asking: that a process was killed, and
/// that the kernel has worked around a fault of the machine.
pub const OUT_OF_MEMORY: &str = "pagoda: out of memory: ";
pub const WARNING: &str = "pagoda: warning: ";

/// The kernel's last words.
pub enum Verdict {
    NothingLeaked,
    Leaked,
    /// Its backtrace has been printed.
    Panicked,
    /// The same, because of the `deadline` setting.
    PassedDeadline,
    Refused(String),
}

#[derive(Default)]
pub struct KernelLog {
    lines: VecDeque<String>,
}

impl KernelLog {
    /// A panic can cut into another message, so these are looked for anywhere in the line.
    pub fn push(&mut self, line: String) -> Option<Verdict> {
        let verdict = if line.contains("pagoda: leak check passed") {
            Some(Verdict::NothingLeaked)
        } else if line.contains("pagoda: leak check failed") {
            Some(Verdict::Leaked)
        } else if line.contains(BACKTRACE) {
            let cause = format!("pagoda: panic: {DEADLINE_PASSED}");
            let is_late = self.lines.iter().any(|line| line.contains(&cause));
            Some(if is_late { Verdict::PassedDeadline } else { Verdict::Panicked })
        } else {
            line.split_once("pagoda: cannot start: ").map(|(_, why)| Verdict::Refused(why.into()))
        };
        if self.lines.len() == KEPT_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
        verdict
    }

    /// What QEMU said, if it was the only one to speak: it turned down its options.
    pub fn emulator_refusal(&self) -> Option<&str> {
        let first = self.lines.front()?.strip_prefix("qemu")?.split_once(": ")?.1;
        (!first.starts_with("warning") && !first.starts_with("terminating")).then_some(first)
    }

    /// The lines, each with its end.
    pub fn text(&self) -> String {
        self.lines.iter().flat_map(|line| [line, "\n"]).collect()
    }
}

/// A line without what firmware and terminals add: escape sequences and control characters.
pub fn plain_text(line: &[u8]) -> String {
    let (line, mut text) = (String::from_utf8_lossy(line), String::new());
    let mut rest = line.chars().peekable();
    while let Some(character) = rest.next() {
        if character == '\x1b' && rest.next_if_eq(&'[').is_some() {
            rest.find(|it| ('@'..='~').contains(it));
        } else if character == '\t' || !character.is_control() {
            text.push(character);
        }
    }
    text.trim_end().into()
}

/// [`plain_text`] for each line.
pub fn plain_lines(text: &[u8]) -> String {
    text.split_inclusive(|&byte| byte == b'\n').map(|line| plain_text(line) + "\n").collect()
}
