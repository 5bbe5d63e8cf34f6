//! Counts what programs asked for and Pagoda does not implement, for `/proc/unsupported`.
//!
//! Programs choose the numbers and the paths that get lines here, so each kind of line has its own
//! share of the table. What does not fit is still counted, under a vaguer name.

mod names;

use core::fmt;
use core::mem::discriminant;

use pagoda_abi::counters::Counter;
use pagoda_core::sync::Lock;

pub use self::names::is_terminal_request;
use crate::caller::Caller;
use crate::errno::Errno;

const LINES: usize = 512;

/// A path, cut short if need be. It holds only printable ASCII, and no space.
type Path = heapless::String<64>;

#[derive(PartialEq, Eq)]
enum What {
    Named(&'static str),
    /// A call that has no name.
    Numbered(usize),
    /// A kind of option, and the value that was given for it.
    Value(&'static str, u32),
    File(Path),
}

impl What {
    /// How many lines of this kind there may be, and the name under which any more are counted.
    /// The shares leave one line of the table for `other`.
    fn share(&self) -> (usize, &'static str) {
        match self {
            Self::Named(_) => (LINES - 32 - 64 - 64 - 1, "other"),
            Self::Numbered(_) => (32, "other"),
            Self::Value(option, _) => (64, option),
            Self::File(_) => (64, "other"),
        }
    }
}

static COUNTS: Lock<heapless::Vec<(What, u64), LINES>> = Lock::new(heapless::Vec::new());

fn count(task: &dyn Caller, mut what: What) {
    task.space().count(Counter::UnsupportedCalls, 1);
    let mut counts = COUNTS.lock();
    loop {
        if let Some(line) = counts.iter_mut().find(|line| line.0 == what) {
            return line.1 += 1;
        }
        let (share, vaguer) = what.share();
        let alike = counts.iter().filter(|line| discriminant(&line.0) == discriminant(&what));
        if alike.count() < share || what == What::Named(vaguer) {
            return counts.push((what, 1)).ok().expect("the shares fit in the table");
        }
        what = What::Named(vaguer);
    }
}

/// Counts a flag or a form of a call, named as one word such as `clone:flags`, and returns `error`.
#[cold]
pub fn unsupported(task: &dyn Caller, what: &'static str, error: Errno) -> Errno {
    count(task, What::Named(what));
    error
}

/// Like [`unsupported`], but each `value` of the option has its own line, such as
/// `fcntl:command=F_SETLEASE`.
#[cold]
pub fn unknown(task: &dyn Caller, option: &'static str, value: u32, error: Errno) -> Errno {
    count(task, What::Value(option, value));
    error
}

/// Counts a call that has no handler.
#[cold]
pub fn unknown_call(task: &dyn Caller, number: usize) -> Errno {
    count(task, call_name(number).map_or(What::Numbered(number), What::Named));
    Errno::ENOSYS
}

/// Counts a path that leads nowhere, because a `directory` of the kernel's own lacks the first name
/// of `rest`. The number of a process or a CPU is shown as `N`, so that they all share one line.
#[cold]
pub fn missing_file(task: &dyn Caller, directory: &[u8], rest: &[u8]) {
    let is_number = |name: &[u8]| name.iter().all(u8::is_ascii_digit);
    let names = |path| <[u8]>::split(path, |&byte| byte == b'/').filter(|name| !name.is_empty());
    // A process that has gone, or a descriptor that is closed, is missing on Linux too.
    if names(rest).next().is_none_or(is_number) {
        return;
    }
    let shown = names(directory).chain(names(rest)).map(|name| match name {
        _ if is_number(name) => b"N",
        _ if name.strip_prefix(b"cpu").is_some_and(|it| !it.is_empty() && is_number(it)) => {
            &b"cpuN"[..]
        }
        _ => name,
    });
    let bytes = shown.flat_map(|name| b"/".iter().chain(name));
    let letters = bytes.map(|&byte| if byte.is_ascii_graphic() { char::from(byte) } else { '?' });
    count(task, What::File(letters.take(Path::new().capacity()).collect()));
}

/// Writes a `NAME COUNT` line for each.
pub fn report(out: &mut dyn fmt::Write) -> fmt::Result {
    COUNTS.lock().iter().try_for_each(|(what, count)| match what {
        What::Named(name) => writeln!(out, "{name} {count}"),
        What::Numbered(number) => writeln!(out, "syscall_{number} {count}"),
        What::Value(option, value) => match names::of(option, *value) {
            Some(name) => writeln!(out, "{option}={name} {count}"),
            None => writeln!(out, "{option}={value:#x} {count}"),
        },
        What::File(path) => writeln!(out, "{path} {count}"),
    })
}

/// Linux's name for call `number` on this architecture.
pub fn call_name(number: usize) -> Option<&'static str> {
    syscalls::Sysno::new(number).map(|call| call.name())
}
