//! Bochs, which has the PCIDs that QEMU lacks. It boots a GRUB disc, and its serial line is a
//! connection to this process on the loopback interface.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use pagoda_wire::channel::OVERHEAD;

use super::{ARCHIVE, Line};
use crate::build::setup;
use crate::files::elf;
use crate::host::scratch::{Member, Scratch};
use crate::options::{MIB, Options};
use crate::output_of;

const DEFAULT_CPU: &str = "corei7_haswell_4770";
const MAX_MEMORY: u64 = 2048 * MIB;
/// Bochs overruns the UART's queue instead of waiting, so no frame may be longer.
const UART_QUEUE: usize = 16;
const CONNECT_LIMIT: Duration = Duration::from_secs(60);

pub fn start(options: &Options, kernel: &Path, scratch: &Scratch) -> Result<(Member, Line)> {
    let cpu = options.cpu.as_deref().unwrap_or(DEFAULT_CPU);
    let models = cpu_models()?;
    ensure!(
        models.iter().any(|model| model == cpu),
        "Bochs has no CPU model {cpu:?}; valid models: {}",
        models.join(", ")
    );
    ensure!(options.ram_mib() <= MAX_MEMORY / MIB, "--machine bochs takes at most --mem 2G");
    make_disc(options, kernel, scratch.path())?;

    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen for Bochs")?;
    let (address, megabytes, cpus) = (listener.local_addr()?, options.ram_mib(), options.smp);
    let port = super::console(options).port + 1;
    let configuration = format!(
        "display_library: term
romimage: file=$BXSHARE/BIOS-bochs-latest, options=fastboot
memory: guest={megabytes}, host={megabytes}
cpu: model={cpu}, count={cpus}, ips=20000000, reset_on_triple_fault=0
clock: sync=none, time0=utc
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com{port}: enabled=1, mode=socket-client, dev={address}
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
info: action=ignore
log: -
"
    );
    fs::write(scratch.path().join("bochsrc"), configuration)?;
    // Debian's build starts in its debugger.
    fs::write(scratch.path().join("continue"), "c\nquit\n")?;
    let (messages, its_messages) = io::pipe()?;
    let mut bochs = super::spawn(
        Command::new("bochs")
            .args(["-q", "-f", "bochsrc", "-rc", "continue"])
            .env("TERM", "dumb")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(its_messages),
        options,
        scratch,
    )?;

    let mut messages = super::lines(messages).filter(|line| is_complaint(line));

    listener.set_nonblocking(true)?;
    let start = Instant::now();
    let connection = loop {
        if let Ok((connection, _)) = listener.accept() {
            break connection;
        }
        if bochs.0.try_wait()?.is_some() {
            let reason =
                messages.find_map(|line| Some(line.split_once(">>PANIC<< ")?.1.to_owned()));
            bail!("Bochs cannot start: {}", reason.as_deref().unwrap_or("it gave no reason"));
        }
        ensure!(start.elapsed() < CONNECT_LIMIT, "Bochs did not open its serial line");
        thread::sleep(Duration::from_millis(5));
    };
    connection.set_nonblocking(false)?;
    connection.set_nodelay(true)?;
    let line = Line {
        output: Box::new(connection.try_clone()?),
        port: None,
        input: Box::new(connection),
        input_payload: UART_QUEUE - OVERHEAD,
        messages: Box::new(messages),
    };
    Ok((bochs, line))
}

/// Bochs marks its lines with a level. It also counts being told to power off as a panic.
fn is_complaint(line: &str) -> bool {
    let level = line.trim_start_matches(|it: char| it.is_ascii_digit());
    let is_power_off = line.contains("shutdown requested") || line.contains("soft power off");
    (level.starts_with("e[") || level.starts_with("p[")) && !is_power_off
}

fn cpu_models() -> Result<Vec<String>> {
    let help = Command::new("bochs").args(["--help", "cpu"]).stdin(Stdio::null()).output();
    let help = help.context("cannot run bochs")?.stderr;
    let lines = String::from_utf8_lossy(&help);
    let is_name = |line: &&str| {
        !line.is_empty() && line.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    Ok(lines.lines().filter(is_name).map(String::from).collect())
}

fn make_disc(options: &Options, kernel: &Path, folder: &Path) -> Result<()> {
    let disc = folder.join("disc");
    fs::create_dir_all(disc.join("boot/grub"))?;
    fs::write(disc.join("kernel"), elf::strip(fs::read(kernel)?, crate::options::Arch::X86_64)?)?;
    fs::rename(folder.join(ARCHIVE), disc.join(ARCHIVE))?;
    let settings = super::settings(options);
    // Bochs's text display cannot give the framebuffer that the kernel asks for.
    let menu = format!(
        "multiboot2 /kernel {settings}\nmodule2 --nounzip /{ARCHIVE}\nset gfxpayload=text\nboot\n"
    );
    fs::write(disc.join("boot/grub/grub.cfg"), menu)?;
    output_of(
        Command::new(setup::program("grub-mkrescue").context("no grub-mkrescue")?)
            .args(["--directory=/usr/lib/grub/i386-pc", "--install-modules=multiboot2 normal"])
            .args(["--fonts=", "--locales=", "--themes=", "-o", "boot.iso", "disc"])
            .env("TMPDIR", folder)
            .current_dir(folder),
    )
    .map(drop)
}
