//! `pagoda report`: what `run` or `bench` would have printed, from an appliance's serial log.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use object::Object;
use object::read::elf::ElfFile64;
use pagoda_wire::record::Kind;

use super::FAILED;
use crate::boot::End;
use crate::host::saved_file::{self, Bounded};
use crate::options::MIB;
use crate::output::kernel_log::{self, Verdict};
use crate::output::serial_log::{self, Boot, Run};
use crate::say;
use crate::verbs::bench::{Outputs, sweep};
use crate::verbs::image::SYMBOLS;

/// Six hours of a line that never rests, at 115,200 baud.
const LARGEST_LOG: u64 = 256 * MIB;
/// Many times a kernel with all its debugging information.
const LARGEST_SYMBOLS: u64 = 256 * MIB;

#[derive(Args)]
pub struct Arguments {
    /// Captured logs, or - for stdin. The boots of a sweep, on either kernel, make one report
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// The .symbols file that `image` wrote, if it is neither here nor beside a log
    #[arg(long, value_name = "FILE")]
    symbols: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    /// Marks the figures as hardware's, where the machine could not tell
    #[arg(long)]
    hardware: bool,
    /// Shows the kernel's messages
    #[arg(short, long)]
    verbose: bool,
}

/// The status is that of the first boot that went wrong.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let mut boots = Vec::new();
    for path in &arguments.logs {
        let found = serial_log::read(&read(path).with_context(|| format!("cannot read {path:?}"))?);
        ensure!(!found.is_empty(), "{path:?} holds no boot of an image");
        boots.extend(found);
    }
    boots.iter_mut().for_each(|boot| boot.is_vouched_for = arguments.hardware);
    let is_sweep = boots.iter().flat_map(|boot| &boot.runs).any(|run| !run.step.is_empty());
    let mut statuses = Vec::new();
    for boot in &boots {
        let programs = boot.runs.iter().filter(|run| !is_sweep && run.step.is_empty());
        let program = Result::<Vec<_>>::from_iter(programs.map(replay))?;
        let failure = failure(boot);
        if arguments.verbose || failure.is_some() {
            show_messages(boot, arguments);
        } else {
            let warnings = boot.messages.iter().filter_map(|it| it.split_once(kernel_log::WARNING));
            warnings.for_each(|(_, warning)| say!("warning: {warning}"));
        }
        statuses.extend(failure.map(|(status, why)| {
            say!("{why}");
            status
        }));
        statuses.extend(program);
    }
    if is_sweep {
        let all_ran = sweep::report(&boots, &arguments.outputs)?;
        statuses.push(if all_ran { 0 } else { FAILED });
    }
    let status = statuses.into_iter().find(|&status| status != 0).unwrap_or(0);
    let saves = arguments.outputs != Outputs::default();
    ensure!(is_sweep || status != 0 || !saves, "only the log of a sweep can be saved");
    Ok(status)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = match path == "-" {
        true => Bounded::new(io::stdin(), LARGEST_LOG).bytes()?,
        false => saved_file::open(path, LARGEST_LOG)?.bytes()?,
    };
    saved_file::ensure_room_to_parse(&bytes, serial_log::cost)?;
    Ok(bytes)
}

/// Prints what a program wrote, and returns its status.
fn replay(run: &Run) -> Result<u8> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(&run.stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot write the program's output")?,
    }
    let calls = run.unsupported.split_inclusive(|&byte| byte == b'\n');
    let calls = Vec::from_iter(calls.flat_map(|line| [b"unsupported ", line].concat()));
    let counts = kernel_log::plain_lines(&run.counters) + &kernel_log::plain_lines(&calls);
    let _ = io::stderr().write_all(&[&run.stderr[..], counts.as_bytes()].concat());
    Ok(match run.end {
        Some((Kind::Exited, code)) => code,
        Some((Kind::Killed, signal)) => End::Killed(signal).status(),
        Some((Kind::NotStarted, number)) => {
            let error = io::Error::from_raw_os_error(number.into());
            say!("cannot run the program: the kernel refused it: {error}");
            if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        }
        _ => FAILED,
    })
}

/// What went wrong with the boot itself, and the status for that.
fn failure(boot: &Boot) -> Option<(u8, String)> {
    let why = match (&boot.verdict, &boot.damage) {
        (Some(Verdict::PassedDeadline), _) => {
            return Some((End::TimedOut.status(), "timed out".into()));
        }
        (Some(Verdict::Panicked), _) => "the kernel panicked".into(),
        (Some(Verdict::Leaked), _) => "the kernel leaked".into(),
        (Some(Verdict::Refused(why)), _) => format!("the kernel cannot start: {why}"),
        _ if boot.message("Kernel panic - ").is_some() => "the kernel panicked".into(),
        (_, Some(damage)) => format!("the log cannot be trusted: {damage}"),
        (Some(Verdict::NothingLeaked), _) if !boot.has_ended => {
            "the boot left no complete results".into()
        }
        (None, _) if !boot.has_ended || !boot.is_linux() => {
            "the log ends before the boot does".into()
        }
        _ => return None,
    };
    Some((FAILED, why))
}

fn show_messages(boot: &Boot, arguments: &Arguments) {
    let build = boot.message("pagoda: build ");
    let symbols = build.and_then(|build| find_symbols(build, arguments));
    for line in boot.messages.iter().cloned() {
        let line = match &symbols {
            Some(kernel) => kernel_log::symbolise(line, kernel),
            None => line,
        };
        let _ = writeln!(io::stderr(), "{line}");
    }
    if let (Some(build), None) = (build, symbols) {
        say!("found no symbols of build {build}; give --symbols the file that `image` wrote");
    }
}

/// Another build's symbols would name the wrong lines.
fn find_symbols(build: &str, arguments: &Arguments) -> Option<PathBuf> {
    let folders = arguments.logs.iter().filter_map(|log| log.parent()).chain([Path::new(".")]);
    let nearby = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let nearby = nearby.filter(|path| path.extension().is_some_and(|it| it == SYMBOLS));
    let id_of = |path: &Path| {
        let file = path
            .is_file()
            .then(|| saved_file::open(path, LARGEST_SYMBOLS).and_then(Bounded::bytes).ok())??;
        let id = ElfFile64::<object::LittleEndian>::parse(&*file).ok()?.build_id().ok()??;
        Some(String::from_iter(id.iter().map(|byte| format!("{byte:02x}"))))
    };
    arguments
        .symbols
        .clone()
        .into_iter()
        .chain(nearby)
        .find(|it| id_of(it).as_deref() == Some(build))
}
