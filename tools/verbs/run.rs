//! `pagoda run`: one program in a guest, on the command's own streams.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;

use super::FAILED;
use crate::boot::{End, Streams};
use crate::host::terminal;
use crate::options::{Options, Spec};

const SIGKILL: u8 = 9;

/// Runs `command`, or an interactive shell if it is empty. Returns the exit status.
pub fn run(options: Options, command: Vec<OsString>) -> Result<u8> {
    let spec = match command.is_empty() {
        true => Spec::new(Options { terminal: terminal::size(), ..options }, ["sh"]),
        false => Spec { options, command },
    };
    boot(&spec).map(|(_, status)| status)
}

/// Boots `spec` and reports on stderr. Returns how the program ended, and the exit status.
pub(super) fn boot(spec: &Spec) -> Result<(End, u8)> {
    let outcome = spec.run(Streams::inherited()?)?;
    let mut report = String::new();
    // A kernel that kills a program says why.
    if matches!(outcome.end, End::TimedOut | End::Killed(SIGKILL)) && !spec.options.verbose {
        report += &outcome.log;
    }
    if outcome.end == End::TimedOut {
        report += &match spec.options.timeout.filter(|&limit| limit <= outcome.elapsed) {
            Some(limit) => format!("pagoda: timed out after {limit:?}\n"),
            None => "pagoda: timed out, at the kernel's deadline\n".into(),
        };
    }
    for (name, value) in &outcome.counters {
        report += &format!("{name} {value}\n");
    }
    for (call, count) in &outcome.unsupported {
        report += &format!("unsupported {call} {count}\n");
    }
    for problem in &outcome.not_copied {
        report += &format!("pagoda: --copy-out: {problem}\n");
    }
    let _ = io::stderr().write_all(report.as_bytes());
    let failed = outcome.end.status() == 0 && !outcome.not_copied.is_empty();
    Ok((outcome.end, if failed { FAILED } else { outcome.end.status() }))
}
