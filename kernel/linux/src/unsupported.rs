//! Counts what programs asked for and Pagoda does not implement, for `/proc/unsupported`.

use core::fmt;

use pagoda_abi::counters::Counter;
use pagoda_core::sync::Lock;

use crate::caller::Caller;
use crate::errno::Errno;

/// How many unknown call numbers get a line each. Programs choose the numbers, so they must not
/// fill the table.
const NUMBERED_LINES: usize = 32;
const LINES: usize = 512;
const OTHER: What = What::Named("other");

#[derive(Clone, Copy, PartialEq, Eq)]
enum What {
    Named(&'static str),
    Numbered(usize),
}

static COUNTS: Lock<heapless::Vec<(What, u64), LINES>> = Lock::new(heapless::Vec::new());

fn count(task: &dyn Caller, mut what: What) {
    task.space().count(Counter::UnsupportedCalls, 1);
    let mut counts = COUNTS.lock();
    let numbered = counts.iter().filter(|line| matches!(line.0, What::Numbered(_))).count();
    let no_room = match what {
        What::Named(_) => counts.len() >= LINES - 1,
        What::Numbered(_) => counts.len() >= LINES - 1 || numbered >= NUMBERED_LINES,
    };
    if no_room && counts.iter().all(|line| line.0 != what) {
        what = OTHER;
    }
    match counts.iter_mut().find(|line| line.0 == what) {
        Some(line) => line.1 += 1,
        None => counts.push((what, 1)).ok().expect("the last line is kept for the others"),
    }
}

/// Counts a flag or a form of a call, named as one word such as `clone:flags`, and returns `error`.
#[cold]
pub fn unsupported(task: &dyn Caller, what: &'static str, error: Errno) -> Errno {
    count(task, What::Named(what));
    error
}

/// Counts a call that has no handler.
#[cold]
pub fn unknown_call(task: &dyn Caller, number: usize) -> Errno {
    count(task, call_name(number).map_or(What::Numbered(number), What::Named));
    Errno::ENOSYS
}

/// Writes a `CALL COUNT` line for each.
pub fn report(out: &mut dyn fmt::Write) -> fmt::Result {
    COUNTS.lock().iter().try_for_each(|(what, count)| match what {
        What::Named(name) => writeln!(out, "{name} {count}"),
        What::Numbered(number) => writeln!(out, "syscall_{number} {count}"),
    })
}

/// Linux's name for call `number` on this architecture.
pub fn call_name(number: usize) -> Option<&'static str> {
    syscalls::Sysno::new(number).map(|call| call.name())
}
