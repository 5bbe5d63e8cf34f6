//! What is in an address space.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use pagoda_runtime::memory::PAGE_SIZE;
use pagoda_runtime::process::Pid;
use pagoda_runtime::{Errno, fs};

use super::processes::{find, read_all};
use super::{about, read, require_pagoda};
use crate::table::Table;
use crate::{Failure, Outcome};

pub fn maps(arguments: &[&str]) -> Outcome {
    let [process] = arguments else { return Err(Failure::Usage) };
    let pid = find(process)?;
    let mut table = Table::new(["START", "END", "PAGES", "RIGHTS", "KIND", "NAME"]);
    for line in read(pid, "maps").map_err(about(pid))?.lines() {
        table.push(mapping(line).ok_or(Errno::EIO)?);
    }
    Ok(table.print()?)
}

/// From `START-END RIGHTS OFFSET DEVICE INODE NAME`.
fn mapping(line: &str) -> Option<[String; 6]> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (start, end) = (parse_address(start)?, parse_address(end)?);
    let (rights, sharing) = fields.next()?.split_at_checked(3)?;
    Some([
        format!("{start:#x}"),
        format!("{end:#x}"),
        ((end - start) / PAGE_SIZE).to_string(),
        rights.into(),
        if sharing == "s" { "shared" } else { "private" }.into(),
        fields.nth(3).unwrap_or("").trim_start().into(),
    ])
}

fn parse_address(word: &str) -> Option<usize> {
    usize::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()
}

pub fn walk(arguments: &[&str]) -> Outcome {
    let [process, word] = arguments else { return Err(Failure::Usage) };
    let refuse = |why| Failure::Refused(format!("{word:?} is not {why}; `maps` shows some"));
    let address = parse_address(word).ok_or_else(|| refuse("an address in hexadecimal"))?;
    require_pagoda()?;
    let pid = find(process)?;
    match read(pid, &format!("walk/{address:x}")) {
        Ok(text) => Ok(Table::parse(&text).print()?),
        Err(Errno::ENOENT) if fs::exists(&fs::path(format!("/proc/{pid}"))?) => {
            Err(refuse("an address in user memory"))
        }
        Err(error) => Err(about(pid)(error)),
    }
}

/// The rows of one process's file, or of every process's, each after its process's ID.
fn gather(file: &str, arguments: &[&str]) -> Outcome<Table> {
    require_pagoda()?;
    let files = match arguments {
        [] => read_all(file)?,
        [process] => {
            let pid = find(process)?;
            Vec::from([(pid, read(pid, file).map_err(about(pid))?)])
        }
        _ => return Err(Failure::Usage),
    };
    let with_pid = |pid: &str, line: &str| format!("{pid}\t{line}\n");
    let heading = files.first().and_then(|(_, text)| text.lines().next());
    let mut joined = with_pid("PID", heading.unwrap_or(""));
    for (pid, text) in &files {
        joined.extend(text.lines().skip(1).map(|line| with_pid(&Pid::to_string(pid), line)));
    }
    Ok(Table::parse(&joined))
}

pub fn epochs(arguments: &[&str]) -> Outcome {
    Ok(gather("epochs", arguments)?.print()?)
}

pub fn reservations(arguments: &[&str]) -> Outcome {
    Ok(gather("reservations", arguments)?.print()?)
}

pub fn tokens(arguments: &[&str]) -> Outcome {
    Ok(gather("tokens", arguments)?.print()?)
}

/// The kernel counts a table's sharers. Who they are follows from who else links its frame.
pub fn tables(arguments: &[&str]) -> Outcome {
    let chosen = (!arguments.is_empty()).then(|| gather("tables", arguments)).transpose()?;
    let all = gather("tables", &[])?;
    let identity = |row| ["ADDRESS", "TABLE"].map(|title| all.cell(row, title));
    let mut users = BTreeMap::<_, Vec<&str>>::new();
    for row in &all.rows {
        users.entry(identity(row)).or_default().push(all.cell(row, "PID"));
    }
    let mut table = Table::new(all.heading[1..].iter().map(String::as_str).chain(["PIDS"]));
    for row in &chosen.as_ref().unwrap_or(&all).rows {
        let pid = all.cell(row, "PID");
        let pids = users.get(&identity(row)).map_or(core::slice::from_ref(&pid), Vec::as_slice);
        if chosen.is_some() || all.cell(row, "SHARERS") != "1" && pids[0] == pid {
            table.push(row[1..].iter().chain([&pids.join(",")]));
        }
    }
    Ok(table.print()?)
}
