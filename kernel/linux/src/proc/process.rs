//! The text files of `/proc/PID`.

use linux_raw_sys::general::RLIMIT_RSS;
use pagoda_abi::counters::Counter;
use pagoda_hal::{PAGE_SIZE, VirtRange};
use pagoda_vm::Usage;

use super::system::kibibytes;
use super::{View, mechanisms};
use crate::credentials::{Credentials, Ids};
use crate::errno::{Errno, Result};
use crate::process::table::{Entry, TABLE};
use crate::process::{Family, Image, Process, State};
use crate::signal::SigSet;
use crate::time::clock_ticks;
use crate::tty;
use crate::vfs::seq_file::Text;
use crate::vfs::stat::TERMINALS_MAJOR;

pub const FILES: [(&str, View); 12] = [
    ("cmdline", View::Text(cmdline)),
    ("comm", View::Text(comm)),
    ("maps", View::Maps),
    ("pagemap", View::Pagemap),
    ("stat", View::Stat),
    ("statm", View::Text(statm)),
    ("status", View::Text(status)),
    ("vmstat", View::Text(vmstat)),
    ("epochs", View::Listing(&mechanisms::EPOCHS)),
    ("reservations", View::Listing(&mechanisms::RESERVATIONS)),
    ("tables", View::Listing(&mechanisms::TABLES)),
    ("tokens", View::Listing(&mechanisms::TOKENS)),
];

/// The escapes that keep a process's name on one line.
const NAME_ESCAPES: &[(u8, &str)] = &[(b'\n', "\\n"), (b'\\', "\\\\")];

/// Linux's `PF_EXITING` and `PF_FORKNOEXEC`, the flags that `ps` shows.
const EXITING: u32 = 0x4;
const FORKED_WITHOUT_EXEC: u32 = 0x40;

/// A copy of the process's entry in the table, unless its parent has collected it.
fn entry(process: &Process) -> Result<Entry> {
    TABLE.lock().processes.get(&process.pid).cloned().ok_or(Errno::ESRCH)
}

fn resident(usage: Usage) -> usize {
    usage.resident_anonymous + usage.resident_file
}

/// The pages that the program's code spans.
fn code_pages(image: &Image) -> usize {
    let code = image.program.addresses.code;
    code.end.0.div_ceil(PAGE_SIZE) - code.start.page_number()
}

/// One moment's view of a process's threads. What belongs to one thread is the first thread's.
struct Threads {
    state: State,
    /// The first thread counts even when it is a zombie.
    count: usize,
    last_cpu: usize,
    pending: SigSet,
    shared_pending: SigSet,
    blocked: SigSet,
    ignored: SigSet,
    caught: SigSet,
}

impl Threads {
    fn of(process: &Process) -> Self {
        let group = process.thread_group.lock();
        let first = group.members.get(&process.pid);
        let [ignored, caught] = group.actions.ignored_and_caught();
        Self {
            state: group.state(process.pid),
            count: group.members.len() + usize::from(first.is_none()),
            last_cpu: first.map_or(group.last_cpu, |it| it.thread.last_cpu()),
            pending: first.map_or(SigSet::EMPTY, |it| it.pending.signals()),
            shared_pending: group.pending.signals(),
            blocked: first.map_or(SigSet::EMPTY, |it| it.blocked),
            ignored,
            caught,
        }
    }

    fn state(&self) -> (char, &'static str) {
        match self.state {
            State::Running => ('R', "running"),
            State::Sleeping => ('S', "sleeping"),
            State::Stopped => ('T', "stopped"),
            State::Zombie => ('Z', "zombie"),
        }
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
    let threads = Threads::of(process);
    let (pid, parent, (letter, state)) =
        (process.pid, entry(process)?.family.parent, threads.state());
    text.push(b"Name:\t")?;
    comm(process, text)?;
    writeln!(text, "State:\t{letter} ({state})\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t{parent}")?;
    let who = process.credentials.lock().clone();
    for (name, Ids { real, effective, saved }) in [("Uid", who.user), ("Gid", who.group)] {
        writeln!(text, "{name}:\t{real}\t{effective}\t{saved}\t{effective}")?;
    }
    text.push(b"Groups:\t")?;
    who.other_groups().iter().try_for_each(|group| write!(text, "{group} "))?;
    text.push(b"\n")?;
    if let Some(image) = process.image() {
        let (usage, peaks) = (image.space.usage(), image.space.peaks());
        // Another thread may unmap between the two looks.
        let sizes = [
            ("VmPeak", peaks.mapped.max(usage.mapped)),
            ("VmSize", usage.mapped),
            ("VmLck", usage.locked),
            ("VmHWM", peaks.resident.max(resident(usage))),
            ("VmRSS", resident(usage)),
            ("RssAnon", usage.resident_anonymous),
            ("RssFile", usage.resident_file),
            ("VmSwap", usage.swapped),
            ("VmData", usage.data),
            ("VmStk", usage.stack),
            ("VmExe", code_pages(&image)),
            ("VmPTE", usage.page_tables),
        ];
        for (name, pages) in sizes {
            writeln!(text, "{name}:\t{:8} kB", kibibytes(pages))?;
        }
    }
    writeln!(text, "Threads:\t{}", threads.count)?;
    let signals = [
        ("SigPnd", threads.pending),
        ("ShdPnd", threads.shared_pending),
        ("SigBlk", threads.blocked),
        ("SigIgn", threads.ignored),
        ("SigCgt", threads.caught),
    ];
    signals.iter().try_for_each(|(name, set)| writeln!(text, "{name}:\t{:016x}", set.bits()))
}

/// Linux's 52 fields, with the numbers and names of proc_pid_stat(5) in the comments.
pub fn stat(process: &Process, reader: &Credentials, text: &mut Text) -> Result<()> {
    let Entry { family, exit_signal, has_run_exec, ended, children_usage, .. } = entry(process)?;
    let Family { parent, process_group, session } = family;
    let (threads, image, is_owner) = (Threads::of(process), process.image(), reader.owns(process));
    let (own, children) = (process.thread_usage(), children_usage.threads);
    // Servers read this file many times a second, so it must not walk their tables.
    let sizes = image.as_ref().map(|it| (it.space.mapped_pages(), it.space.resident_pages()));
    let (mapped, resident) = sizes.unwrap_or_default();
    let addresses = image.as_ref().filter(|_| is_owner).map(|image| image.program.addresses);

    // 1 to 6: pid, comm, state, ppid, pgrp, session.
    write!(text, "{} (", process.pid)?;
    text.push_escaped(process.name().as_bytes(), NAME_ESCAPES)?;
    write!(text, ") {} {parent} {process_group} {session}", threads.state().0)?;
    // 7 to 9: tty_nr, tpgid, flags.
    match tty::of_session(session) {
        Some(terminal) => {
            let device = TERMINALS_MAJOR << 8 | terminal.number();
            write!(text, " {device} {}", terminal.foreground())?
        }
        None => text.push(b" 0 -1")?,
    }
    let exiting = if threads.state == State::Zombie { EXITING } else { 0 };
    write!(text, " {}", exiting | if has_run_exec { 0 } else { FORKED_WITHOUT_EXEC })?;
    // 10 to 17: minflt, cminflt, majflt, cmajflt, utime, stime, cutime, cstime.
    write!(text, " {} {}", own.minor_faults, children.minor_faults)?;
    write!(text, " {} {}", own.major_faults, children.major_faults)?;
    for time in [own.time, children.time] {
        write!(text, " {} {}", clock_ticks(time.user), clock_ticks(time.system))?;
    }
    // 18 to 25: priority, nice, num_threads, itrealvalue (0 on Linux), starttime, vsize, rss,
    // rsslim.
    write!(text, " 20 0 {} 0 {}", threads.count, clock_ticks(process.started))?;
    write!(text, " {} {resident} {}", mapped * PAGE_SIZE, process.limit(RLIMIT_RSS))?;
    // 26 to 30: startcode, endcode, startstack, and kstkesp and kstkeip (0 on Linux).
    match addresses {
        Some(it) => write!(text, " {} {} {} 0 0", it.code.start.0, it.code.end.0, it.stack.0)?,
        None if image.is_some() => text.push(b" 1 1 0 0 0")?,
        None => text.push(b" 0 0 0 0 0")?,
    }
    // 31 to 34: signal, blocked, sigignore, sigcatch. They hold signals 1 to 31.
    for set in [threads.pending, threads.blocked, threads.ignored, threads.caught] {
        write!(text, " {}", set.bits() & 0x7fff_ffff)?;
    }
    // 35 to 39: wchan (whether it waits), nswap and cnswap (0 on Linux), exit_signal, processor.
    let waits = is_owner && threads.count == 1 && threads.state != State::Running;
    let exit_signal = exit_signal.map_or(0, |signal| signal.number());
    write!(text, " {} 0 0 {exit_signal} {}", u8::from(waits), threads.last_cpu)?;
    // 40 to 44: rt_priority, policy, and times that Linux too leaves 0 unless it is asked to
    // account for delays or runs a guest.
    text.push(b" 0 0 0 0 0")?;
    // 45 to 52: start_data, end_data, start_brk, arg_start, arg_end, env_start, env_end, exit_code.
    let addresses = addresses.unwrap_or_default();
    write!(text, " {} {} {}", addresses.data.start.0, addresses.data.end.0, addresses.heap.0)?;
    for VirtRange { start, end } in [addresses.arguments, addresses.environment] {
        write!(text, " {} {}", start.0, end.0)?;
    }
    writeln!(text, " {}", ended.filter(|_| is_owner).map_or(0, |status| status.wait_status()))
}

/// In pages: size, resident, shared, text, lib (0 on Linux), data and dt (0 on Linux).
fn statm(process: &Process, text: &mut Text) -> Result<()> {
    let sizes = process.image().map(|image| (image.space.usage(), code_pages(&image)));
    let (memory, code) = sizes.unwrap_or_default();
    let (size, shared, data) = (memory.mapped, memory.resident_file, memory.data + memory.stack);
    writeln!(text, "{size} {} {shared} {code} 0 {data} 0", resident(memory))
}

fn vmstat(process: &Process, text: &mut Text) -> Result<()> {
    let Some(image) = process.image() else { return Ok(()) };
    Counter::ALL
        .iter()
        .try_for_each(|&it| writeln!(text, "{} {}", it.name(), image.space.counter(it)))
}
