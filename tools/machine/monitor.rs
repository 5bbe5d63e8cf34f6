//! QEMU's monitor, which can tell where a guest is however badly it is stuck.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::host::scratch::{Member, Scratch};
use crate::options::{Arch, Emulator, Kernel, Options};
use crate::output::kernel_log::WAS_AT;

const SOCKET: &str = "monitor";
pub const ARGUMENTS: [&str; 2] = ["-qmp", "unix:monitor,server=on,wait=off"];
/// Whoever connects can read and change all of the guest, so it is in the private scratch folder.
const DEBUGGER_SOCKET: &str = "gdb";
pub const DEBUGGER_ARGUMENTS: [&str; 4] =
    ["-chardev", "socket,id=gdb,path=gdb,server=on,wait=off", "-gdb", "chardev:gdb"];
const CONNECT_ROUNDS: usize = 3000;
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const DEEPEST_BACKTRACE: usize = 48;

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn connect(scratch: &Scratch) -> Result<Self> {
        let socket = UnixStream::connect(scratch.path().join(SOCKET))?;
        socket.set_read_timeout(Some(ANSWER_LIMIT))?;
        let mut monitor = Self(BufReader::new(socket));
        monitor.ask("qmp_capabilities", json!({})).map(|_| monitor)
    }

    /// Waits for a QEMU that has just been started. `None` if it ends: its own complaint is the better one.
    pub fn of_new(qemu: &mut Member, scratch: &Scratch) -> Result<Option<Self>> {
        for _ in 0..CONNECT_ROUNDS {
            if let Ok(monitor) = Self::connect(scratch) {
                return Ok(Some(monitor));
            }
            if qemu.wait_at_most(Duration::from_millis(10))?.is_some() {
                return Ok(None);
            }
        }
        bail!("cannot reach QEMU's monitor")
    }

    pub fn ask(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({ "execute": command, "arguments": arguments });
        self.0.get_mut().write_all(format!("{request}\n").as_bytes())?;
        // A greeting and events come on the same line.
        for line in self.0.by_ref().lines() {
            let mut answer: Value = serde_json::from_str(&line.context("QEMU does not answer")?)?;
            ensure!(answer["error"].is_null(), "QEMU says: {}", answer["error"]["desc"]);
            if let Some(result) = answer.get_mut("return") {
                return Ok(result.take());
            }
        }
        bail!("QEMU has ended")
    }

    /// The host's thread for each of the guest's CPUs.
    pub fn threads(&mut self) -> Result<Vec<i64>> {
        let cpus = self.ask("query-cpus-fast", json!({}))?;
        Ok(cpus
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["thread-id"].as_i64())
            .collect())
    }

    /// A command of the monitor for people.
    fn tell(&mut self, cpu: usize, line: &str) -> Result<String> {
        let arguments = json!({ "command-line": line, "cpu-index": cpu });
        Ok(self.ask("human-monitor-command", arguments)?.as_str().unwrap_or_default().into())
    }

    /// The program counter, and in Pagoda's kernel the return addresses above it.
    fn backtrace(&mut self, cpu: usize, options: &Options) -> Result<Vec<u64>> {
        let (pc_names, frame_name, two_words): (&[_], _, _) = match options.arch {
            Arch::X86_64 => (&["RIP=", "EIP="], "RBP=", "2gx"),
            Arch::Aarch64 => (&["PC="], "X29=", "2gx"),
            Arch::Armv7 => (&["R15="], "R11=", "2wx"),
        };
        let registers = self.tell(cpu, "info registers")?;
        let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        let register =
            |name| registers.split_whitespace().find_map(|it| hex(it.strip_prefix(name)?));
        let pc = pc_names.iter().find_map(|&name| register(name)).context("no program counter")?;
        let is_kernels = |address: &u64| {
            options.kernel == Kernel::Pagoda
                && address >> (options.arch.facts().pointer_bits - 1) == 1
        };
        let (mut addresses, mut frame) =
            (vec![pc], register(frame_name).filter(|_| is_kernels(&pc)));
        while let Some(at) =
            frame.filter(|it| is_kernels(it) && addresses.len() < DEEPEST_BACKTRACE)
        {
            let memory = self.tell(cpu, &format!("x /{two_words} {at:#x}"))?;
            let mut words = memory.split_whitespace().skip(1).map(hex);
            frame = words.next().flatten();
            addresses.extend(words.next().flatten().filter(is_kernels));
            frame = frame.filter(|&caller| caller > at);
        }
        Ok(addresses)
    }
}

/// Waits until QEMU listens for gdb, and says where. `None` if QEMU ends instead.
pub fn debugger_socket(qemu: &mut Member, scratch: &Scratch) -> Result<Option<PathBuf>> {
    Ok(Monitor::of_new(qemu, scratch)?.map(|_| scratch.path().join(DEBUGGER_SOCKET)))
}

/// Stops the machine, and gives a line for each CPU, as the kernel would in a panic.
pub fn whereabouts(options: &Options, scratch: &Scratch) -> Vec<String> {
    let ask = || {
        ensure!(options.machine == Emulator::Qemu, "only --set deadline=SECONDS can, in Bochs");
        let mut monitor = Monitor::connect(scratch)?;
        monitor.ask("stop", json!({}))?;
        Result::from_iter((0..monitor.threads()?.len()).map(|cpu| {
            let addresses = monitor.backtrace(cpu, options)?.into_iter();
            let addresses = String::from_iter(addresses.map(|address| format!(" {address:#x}")));
            Ok(format!("pagoda: CPU {cpu}{WAS_AT}{addresses}"))
        }))
    };
    ask().unwrap_or_else(|error| vec![format!("pagoda: cannot tell where the CPUs were: {error}")])
}
