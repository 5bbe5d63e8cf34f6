//! The trial boot that shows whether KVM works. Some hosts offer its device and then hang in any
//! guest, so only a kernel that has run a program under it counts.
//!
//! No fixed time limit can tell such a host from a busy or nested one, where every boot is slow.
//! So when KVM is late, the same boot starts under emulation, as a measure of this host's pace.
//! KVM has hung if emulation finishes and KVM then takes several times as long again.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use pagoda_wire::channel::{Decoder, Kind, Piece};

use super::ARCHIVE;
use crate::build::guest;
use crate::host::scratch::{Member, Scratch};
use crate::options::{Accel, Arch, MIB, Options, Spec, word};

const MEMORY_MIB: u64 = 64;
/// How long KVM has the host to itself. On most hosts the boot takes a fraction of a second.
const HEAD_START: Duration = Duration::from_secs(3);
/// How many times the emulated boot's time KVM gets once that boot has ended.
const PATIENCE: u32 = 3;
/// When the trial gives up if neither boot ends.
const LIMIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// Why KVM did not pass the trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The machine was still running, long after an emulated one had finished.
    Hung,
    /// The machine stopped before its program had run.
    Stopped,
}

impl Failure {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Hung => "a guest hangs under KVM",
            Self::Stopped => "a guest stops under KVM before it has run a program",
        }
    }
}

/// Has `qemu` boot the kernel on two CPUs under KVM, run `true` and power off. That takes it
/// through paging, interrupts, user mode, `fork` and `exec`.
pub fn try_kvm(qemu: &Path, checked: bool) -> Result<Option<Failure>> {
    let options = Options { checked, mem: MEMORY_MIB * MIB, ..Options::default() };
    let (kernel, scratch) = (guest::kernel(Arch::X86_64, checked)?, Scratch::new()?);
    Spec::new(options, ["true"]).archive(false)?.save(&scratch.path().join(ARCHIVE))?;
    let boot = |accel| start(qemu, accel, kernel, &scratch);

    let mut kvm = boot(Accel::Kvm)?;
    if kvm.wait_at_most(HEAD_START)?.is_none() {
        let (started, mut emulated) = (Instant::now(), boot(Accel::Tcg)?);
        let mut deadline = LIMIT;
        let mut is_measured = false;
        while kvm.wait_at_most(POLL)?.is_none() {
            // An emulated boot that failed says nothing of the host's pace.
            if !is_measured && emulated.0.try_wait()?.is_some() {
                is_measured = true;
                if ran_its_program(Accel::Tcg, &scratch) {
                    deadline = started.elapsed() * (1 + PATIENCE);
                }
            }
            if started.elapsed() > deadline {
                return Ok(Some(Failure::Hung));
            }
        }
    }
    Ok((!ran_its_program(Accel::Kvm, &scratch)).then_some(Failure::Stopped))
}

/// The serial line goes to a file that is named for the accelerator.
fn start(qemu: &Path, accel: Accel, kernel: &Path, scratch: &Scratch) -> Result<Member> {
    let (facts, accel) = (Arch::X86_64.facts(), word(accel));
    let mut command = Command::new(qemu);
    command
        .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args(facts.qemu_board)
        .args(["-accel", &accel, "-cpu", facts.qemu_cpu, "-smp", "2"])
        .args(["-m", &format!("{MEMORY_MIB}M"), "-serial", &format!("file:{accel}")])
        .args(["-initrd", ARCHIVE, "-kernel"])
        .arg(fs::canonicalize(kernel)?)
        .current_dir(scratch.path());
    scratch.spawn(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()))
}

/// True if init said on the serial line that its program had exited with status 0.
fn ran_its_program(accel: Accel, scratch: &Scratch) -> bool {
    let Ok(mut line) = File::open(scratch.path().join(word(accel))) else { return false };
    let mut decoder = Decoder::default();
    while decoder.fill(|room| line.read(room)).is_ok_and(|count| count > 0) {
        loop {
            match decoder.next_piece() {
                Ok(Some(Piece::Frame(Kind::Exited, &[0]))) => return true,
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return false,
            }
        }
    }
    false
}
