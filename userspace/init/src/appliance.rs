//! A boot that nothing answers: runs the program, or each step of a sweep, and prints records.

use alloc::ffi::CString;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ffi::CStr;

use pagoda_abi::settings::Setting;
use pagoda_runtime::io::Fd;
use pagoda_runtime::vm::{self, Counters};
use pagoda_runtime::{Errno, Result, fs, thread};
use pagoda_wire::channel::{self, job};
use pagoda_wire::record::{self, Kind, MAX_PAYLOAD};

use crate::line::{Line, Peer};
use crate::{During, Step};

#[derive(Default)]
pub struct Recorder {
    sequence: u32,
    /// Output that waits for the program's end. A slow line would disturb what it measures.
    held: Option<[Vec<u8>; 2]>,
}

impl Recorder {
    pub fn send(&mut self, device: Fd, kind: channel::Kind, payload: &[u8]) -> Result<()> {
        use channel::Kind as Frame;
        let (kind, is_number) = match (kind, &mut self.held) {
            (Frame::Stdout, Some([held, _])) | (Frame::Stderr, Some([_, held])) => {
                held.extend(payload);
                return Ok(());
            }
            (Frame::Stdout, _) => (Kind::Stdout, false),
            (Frame::Stderr, _) => (Kind::Stderr, false),
            (Frame::Counters, _) => (Kind::Counters, false),
            (Frame::Unsupported, _) => (Kind::Unsupported, false),
            (Frame::Exited, _) => (Kind::Exited, true),
            (Frame::Killed, _) => (Kind::Killed, true),
            (Frame::NotStarted, _) => (Kind::NotStarted, true),
            _ => return Ok(()),
        };
        if let Some([stdout, stderr]) = self.held.take() {
            self.print(device, Kind::Stdout, &stdout)?;
            self.print(device, Kind::Stderr, &stderr)?;
        }
        match is_number {
            true => self.print(device, kind, payload[0].to_string().as_bytes()),
            false => self.print(device, kind, payload),
        }
    }

    /// A record for each line, so that a person can read them too.
    fn print(&mut self, device: Fd, kind: Kind, bytes: &[u8]) -> Result<()> {
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        lines.flat_map(|line| line.chunks(MAX_PAYLOAD)).try_for_each(|payload| {
            let mut text = String::new();
            record::write(&mut text, self.sequence, kind, payload).or(Err(Errno::EIO))?;
            self.sequence += 1;
            device.write_all(text.as_bytes())
        })
    }
}

fn recorder(line: &mut Line) -> (&mut Recorder, Fd) {
    let device = line.device();
    let Peer::Capture(recorder) = &mut line.peer else { unreachable!("`serve` sets the peer") };
    (recorder, device)
}

fn print(line: &mut Line, kind: Kind, text: &str) -> Step {
    let (recorder, device) = recorder(line);
    recorder.print(device, kind, text.as_bytes()).during("print a record")
}

/// `facts` are what the image knows of itself.
pub fn serve(job: &[u8], facts: &CStr, line: &mut Line) -> Step {
    line.peer = Peer::Capture(Recorder::default());
    let machine = describe_machine().during("describe the machine")?;
    print(line, Kind::Begin, &format!("{} {machine}", facts.to_string_lossy()))?;
    if job::values(job, job::STEP).next().is_none() {
        crate::run_and_tell(job, None, line)?;
    }
    for step in job::values(job, job::STEP).map(CStr::to_string_lossy) {
        print(line, Kind::Step, &step)?;
        let mut fields = step.split('\t');
        let (settings, argument) = (fields.next().unwrap_or(""), fields.next().unwrap_or(""));
        if let Some(refused) = settings.split_ascii_whitespace().find(|it| apply(it).is_none()) {
            print(line, Kind::Skipped, refused)?;
            continue;
        }
        recorder(line).0.held = Some(Default::default());
        crate::run_and_tell(job, CString::new(argument).ok().as_deref(), line)?;
    }
    print(line, Kind::End, "-")?;
    line.drain().during("send the last record")
}

/// `None` if the setting has another value, which was fixed at boot.
fn apply(assignment: &str) -> Option<()> {
    let (key, value) = assignment.split_once('=')?;
    if key == "huge" && !vm::is_pagoda() {
        return crate::linux::set_huge_pages(value).ok();
    }
    let setting = Setting::from_key(key).ok()?;
    if vm::get(setting).ok()? == value { Some(()) } else { vm::set(setting, value).ok() }
}

/// Only Linux shows here whether the machine is real. Pagoda does in its log.
fn describe_machine() -> Result<String> {
    let mebibytes = Counters::meminfo()?.named("MemTotal").unwrap_or(0) >> 10;
    let flags = fs::read_to_string(c"/proc/cpuinfo")?;
    let hypervisor = flags.split_ascii_whitespace().any(|flag| flag == "hypervisor");
    // Bochs, and QEMU with some CPUs, own up only in their firmware's tables.
    let hint = match fs::read(c"/sys/firmware/acpi/tables/FACP") {
        Ok(table) if !hypervisor && table.get(10..15) != Some(b"BOCHS") => " bare=yes",
        _ => "",
    };
    Ok(format!("cpus={} mib={mebibytes}{hint}", thread::cpus()?.len()))
}
