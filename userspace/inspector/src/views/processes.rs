//! Finding, listing and signalling processes.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use pagoda_runtime::linux::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM};
use pagoda_runtime::process::Pid;
use pagoda_runtime::{Errno, eprintln, fs, signal};

use super::{about, read};
use crate::table::Table;
use crate::{Failure, Outcome};

const SIGNALS: [(&str, u32); 5] =
    [("CONT", SIGCONT), ("INT", SIGINT), ("KILL", SIGKILL), ("STOP", SIGSTOP), ("TERM", SIGTERM)];

/// One file of each process, by ascending ID. A process may end before its turn.
pub fn read_all(file: &str) -> Outcome<Vec<(Pid, String)>> {
    let names = fs::list(c"/proc")?;
    let mut pids = Vec::from_iter(names.iter().filter_map(|name| name.to_str().ok()?.parse().ok()));
    pids.sort_unstable();
    let (mut files, mut denied) = (Vec::new(), 0);
    for pid in pids {
        match read(pid, file) {
            Ok(text) => files.push((pid, text)),
            Err(Errno::ENOENT | Errno::ESRCH) => {}
            Err(Errno::EACCES) => denied += 1,
            Err(error) => return Err(about(pid)(error)),
        }
    }
    if denied > 0 {
        eprintln!("other users' processes are left out: {denied}");
    }
    Ok(files)
}

/// A value in `/proc/PID/status`.
fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t")).unwrap_or("")
}

/// The process with this ID, or else the one of this name that has the highest ID.
pub fn find(word: &str) -> Outcome<Pid> {
    if let Ok(pid @ 1..) = word.parse() {
        return Ok(pid);
    }
    let found = read_all("status")?.into_iter().rfind(|(_, it)| field(it, "Name") == word);
    let missing = || Failure::Failed(format!("no process is named {word:?}; `ps` lists them"));
    found.map(|(pid, _)| pid).ok_or_else(missing)
}

pub fn ps(arguments: &[&str]) -> Outcome {
    let [] = arguments else { return Err(Failure::Usage) };
    let mut table =
        Table::new(["PID", "PARENT", "STATE", "THREADS", "MAPPED", "RESIDENT", "TABLES", "NAME"]);
    for (_, status) in read_all("status")? {
        let field = |name| field(&status, name);
        let pages = |name| {
            let kibibytes = field(name).trim_end_matches("kB").trim().parse::<u64>();
            (kibibytes.unwrap_or(0) / 4).to_string()
        };
        let state = field("State").split(['(', ')']).nth(1).unwrap_or("");
        let [mapped, resident, tables] = &["VmSize", "VmRSS", "VmPTE"].map(pages);
        let [pid, parent, threads, name] = ["Pid", "PPid", "Threads", "Name"].map(field);
        table.push([pid, parent, state, threads, mapped, resident, tables, name]);
    }
    Ok(table.print()?)
}

fn parse_signal(word: &str) -> Outcome<u32> {
    let named = SIGNALS.iter().find(|entry| entry.0 == word).map(|entry| entry.1);
    named.or(word.parse().ok().filter(|number| *number <= 64)).ok_or_else(|| {
        let names = SIGNALS.map(|entry| entry.0).join(", ");
        Failure::Refused(format!("unknown signal {word:?}; valid signals: {names}, 0 to 64"))
    })
}

pub fn kill(arguments: &[&str]) -> Outcome {
    let (signal, targets) = match arguments {
        [first, rest @ ..] if let Some(word) = first.strip_prefix('-') => {
            (parse_signal(word)?, rest)
        }
        _ => (SIGTERM, arguments),
    };
    if targets.is_empty() {
        return Err(Failure::Usage);
    }
    // A misspelt name stops the command before it has signalled anyone.
    let pids = targets.iter().map(|word| find(word)).collect::<Outcome<Vec<_>>>()?;
    let sent =
        Vec::from_iter(pids.iter().map(|&pid| signal::kill(pid, signal).map_err(about(pid))));
    sent.into_iter().collect()
}
