//! The text files of `/proc/PID`, and of each thread's directory below it.

use linux_raw_sys::general::RLIMIT_RSS;
use pagoda_abi::counters::Counter;
use pagoda_core::accounting::ThreadUsage;
use pagoda_hal::{PAGE_SIZE, VirtRange};
use pagoda_vm::Usage;

use super::system::kibibytes;
use super::{View, contents, mechanisms, memory, smaps};
use crate::credentials::{Credentials, Ids, Pid};
use crate::errno::{Errno, Result};
use crate::process::table::{Entry, TABLE};
use crate::process::{Family, Image, Name, Process, State};
use crate::signal::SigSet;
use crate::time::clock_ticks;
use crate::tty;
use crate::vfs::buffers::Buffers;
use crate::vfs::seq_file::Text;
use crate::vfs::stat::TERMINALS_MAJOR;

pub const FILES: &[(&str, View)] = &[
    ("clear_refs", View::ClearRefs),
    ("cmdline", View::Arguments),
    ("comm", View::Name(None)),
    ("environ", View::Bytes(contents::environ)),
    ("maps", View::Mappings(memory::maps)),
    ("mem", View::Memory),
    ("pagemap", View::Bytes(memory::pagemap)),
    ("smaps", View::Mappings(smaps::smaps)),
    ("smaps_rollup", View::Mappings(smaps::rollup)),
    ("stat", View::Stat(None)),
    ("statm", View::Text(statm)),
    ("status", View::Status(None)),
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

/// One moment's view of a process's threads, and of one of them in particular.
struct Threads {
    id: Pid,
    name: Name,
    started: u64,
    /// What that thread has used, if it was asked for by its ID and is still there.
    usage: Option<ThreadUsage>,
    state: State,
    /// The first thread counts even when it is a zombie.
    count: usize,
    last_cpu: usize,
    nice: i8,
    pending: SigSet,
    shared_pending: SigSet,
    blocked: SigSet,
    ignored: SigSet,
    caught: SigSet,
}

impl Threads {
    /// Looks at `thread`, or else at the first. `ESRCH` if any other than the first has ended.
    fn of(process: &Process, thread: Option<Pid>) -> Result<Self> {
        let (group, id) = (process.thread_group.lock(), thread.unwrap_or(process.pid));
        let member = group.members.get(&id);
        let (name, started) = match member {
            _ if id == process.pid => (group.name, process.started),
            Some(member) => (member.name, member.started),
            None => return Err(Errno::ESRCH),
        };
        let [ignored, caught] = group.actions.ignored_and_caught();
        Ok(Self {
            id,
            name,
            started,
            usage: thread.and(member).map(|it| it.thread.usage()),
            state: group.state(id),
            count: group.members.len() + usize::from(!group.members.contains_key(&process.pid)),
            last_cpu: member.map_or(group.last_cpu, |it| it.thread.last_cpu()),
            nice: member.map_or(0, |it| it.thread.nice()),
            pending: member.map_or(SigSet::EMPTY, |it| it.pending.signals()),
            shared_pending: group.pending.signals(),
            blocked: member.map_or(SigSet::EMPTY, |it| it.blocked),
            ignored,
            caught,
        })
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

pub fn comm(process: &Process, thread: Option<Pid>, text: &mut Text) -> Result<()> {
    text.push_escaped(Threads::of(process, thread)?.name.as_bytes(), NAME_ESCAPES)?;
    text.push(b"\n")
}

/// Serves a write to `comm`, which is how one thread names another of the same process.
pub fn rename(process: &Process, thread: Option<Pid>, buffers: &mut Buffers) -> Result<()> {
    if buffers.task.pid() != process.pid {
        return Err(Errno::EINVAL);
    }
    let mut bytes = [0; size_of::<Name>()];
    buffers.copy_from_user(&mut bytes)?;
    buffers.discard();
    let (mut group, id) = (process.thread_group.lock(), thread.unwrap_or(process.pid));
    if !group.members.contains_key(&id) {
        return Err(Errno::ESRCH);
    }
    group.rename(process.pid, id, Name::new(Name(bytes).as_bytes()));
    Ok(())
}

pub fn status(process: &Process, thread: Option<Pid>, text: &mut Text) -> Result<()> {
    let threads = Threads::of(process, thread)?;
    let (pid, parent, (letter, state)) =
        (process.pid, entry(process)?.family.parent, threads.state());
    text.push(b"Name:\t")?;
    text.push_escaped(threads.name.as_bytes(), NAME_ESCAPES)?;
    writeln!(text, "\nState:\t{letter} ({state})")?;
    writeln!(text, "Tgid:\t{pid}\nPid:\t{}\nPPid:\t{parent}", threads.id)?;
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
pub fn stat(
    process: &Process,
    thread: Option<Pid>,
    reader: &Credentials,
    text: &mut Text,
) -> Result<()> {
    let Entry { family, exit_signal, has_run_exec, ended, children_usage, .. } = entry(process)?;
    let Family { parent, process_group, session } = family;
    let threads = Threads::of(process, thread)?;
    let (image, is_owner) = (process.image(), reader.owns(process));
    let own = threads.usage.unwrap_or_else(|| process.thread_usage());
    let children = children_usage.threads;
    // Servers read this file many times a second, so it must not walk their tables.
    let sizes = image.as_ref().map(|it| (it.space.mapped_pages(), it.space.resident_pages()));
    let (mapped, resident) = sizes.unwrap_or_default();
    let addresses = image.as_ref().filter(|_| is_owner).map(|image| image.program.addresses);

    // 1 to 6: pid, comm, state, ppid, pgrp, session.
    write!(text, "{} (", threads.id)?;
    text.push_escaped(threads.name.as_bytes(), NAME_ESCAPES)?;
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
    write!(text, " {} {}", 20 + threads.nice, threads.nice)?;
    write!(text, " {} 0 {}", threads.count, clock_ticks(threads.started))?;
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
    let exit_signal = exit_signal.map_or(0, |signal| signal.number() as i32);
    let exit_signal = if threads.id == process.pid { exit_signal } else { -1 };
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
