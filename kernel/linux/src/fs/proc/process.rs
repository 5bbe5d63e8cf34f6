//! The text files of `/proc/PID`.

use linux_raw_sys::general::{RLIMIT_RSS, SIGCHLD};
use pagoda_abi::counters::Counter;
use pagoda_vm::Usage;

use super::system::kibibytes;
use super::{Text, View, mechanisms};
use crate::errno::{Errno, Result};
use crate::process::credentials::Ids;
use crate::process::{Credentials, Family, Process, State};
use crate::time::clock_ticks;

pub const FILES: [(&str, View); 12] = [
    ("cmdline", View::Text(cmdline)),
    ("comm", View::Text(comm)),
    ("maps", View::Maps),
    ("pagemap", View::Pagemap),
    ("stat", View::Text(stat)),
    ("statm", View::Text(statm)),
    ("status", View::Text(status)),
    ("vmstat", View::Text(vmstat)),
    ("epochs", View::Listing(&mechanisms::EPOCHS)),
    ("reservations", View::Listing(&mechanisms::RESERVATIONS)),
    ("tables", View::Listing(&mechanisms::TABLES)),
    ("tokens", View::Listing(&mechanisms::TOKENS)),
];

/// Keep a process's name on its line.
const NAME_ESCAPES: &[(u8, &str)] = &[(b'\n', "\\n"), (b'\\', "\\\\")];

fn family(process: &Process) -> Result<Family> {
    process.family().ok_or(Errno::ESRCH)
}

fn memory(process: &Process) -> Usage {
    process.image().map(|image| image.space.usage()).unwrap_or_default()
}

fn resident(usage: Usage) -> usize {
    usage.resident_anonymous + usage.resident_file
}

fn state(process: &Process) -> (char, &'static str) {
    match process.state() {
        State::Running => ('R', "running"),
        State::Sleeping => ('S', "sleeping"),
        State::Stopped => ('T', "stopped"),
        State::Zombie => ('Z', "zombie"),
    }
}

fn cmdline(process: &Process, text: &mut Text) -> Result<()> {
    process.image().map_or(Ok(()), |image| text.push(&image.program.arguments))
}

fn comm(process: &Process, text: &mut Text) -> Result<()> {
    text.push_escaped(process.name().as_bytes(), NAME_ESCAPES)?;
    text.push(b"\n")
}

fn status(process: &Process, text: &mut Text) -> Result<()> {
    let (pid, parent, (letter, state)) = (process.pid, family(process)?.parent, state(process));
    text.push(b"Name:\t")?;
    comm(process, text)?;
    writeln!(text, "State:\t{letter} ({state})\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t{parent}")?;
    let Credentials { user, group, .. } = *process.credentials.lock();
    for (name, Ids { real, effective, saved }) in [("Uid", user), ("Gid", group)] {
        writeln!(text, "{name}:\t{real}\t{effective}\t{saved}\t{effective}")?;
    }
    if let Some(usage) = process.image().map(|image| image.space.usage()) {
        let sizes = [
            ("VmSize", usage.mapped),
            ("VmLck", usage.locked),
            ("VmRSS", resident(usage)),
            ("RssAnon", usage.resident_anonymous),
            ("RssFile", usage.resident_file),
            ("VmSwap", usage.swapped),
            ("VmData", usage.data),
            ("VmStk", usage.stack),
            ("VmPTE", usage.page_tables),
        ];
        for (name, pages) in sizes {
            writeln!(text, "{name}:\t{:8} kB", kibibytes(pages))?;
        }
    }
    writeln!(text, "Threads:\t{}", process.thread_count().max(1))
}

/// Linux's 52 fields. Those that Pagoda does not keep are 0.
fn stat(process: &Process, text: &mut Text) -> Result<()> {
    let Family { parent, process_group, session, children_usage: children } = family(process)?;
    let (own, memory) = (process.usage(), memory(process));
    write!(text, "{} (", process.pid)?;
    text.push_escaped(process.name().as_bytes(), NAME_ESCAPES)?;
    write!(text, ") {} {parent} {process_group} {session} 0 -1 0", state(process).0)?;
    write!(text, " {} {}", own.minor_faults, children.minor_faults)?;
    write!(text, " {} {}", own.major_faults, children.major_faults)?;
    write!(text, " {} 0 {} 0", clock_ticks(own.cpu_time), clock_ticks(children.cpu_time))?;
    write!(text, " 20 0 {} 0 {}", process.thread_count().max(1), clock_ticks(process.started))?;
    let (bytes, limit) = (kibibytes(memory.mapped) as u64 * 1024, process.limit(RLIMIT_RSS));
    write!(text, " {bytes} {} {limit}", resident(memory))?;
    writeln!(text, " 0 0 0 0 0 0 0 0 0 0 0 0 {SIGCHLD} 0 0 0 0 0 0 0 0 0 0 0 0 0 0")
}

fn statm(process: &Process, text: &mut Text) -> Result<()> {
    let memory = memory(process);
    writeln!(
        text,
        "{} {} {} 0 0 {} 0",
        memory.mapped,
        resident(memory),
        memory.resident_file,
        memory.data + memory.stack
    )
}

fn vmstat(process: &Process, text: &mut Text) -> Result<()> {
    let Some(image) = process.image() else { return Ok(()) };
    Counter::ALL
        .iter()
        .try_for_each(|&it| writeln!(text, "{} {}", it.name(), image.space.counter(it)))
}
