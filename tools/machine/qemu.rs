//! QEMU, booting either kernel, with the serial line on its standard streams.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use pagoda_wire::channel::MAX_PAYLOAD;

use super::{ARCHIVE, Line, accelerator, firmware, host, linux, monitor, swap};
use crate::files::elf;
use crate::host::scratch::{Member, Scratch};
use crate::options::{Accel, Arch, Boot, Kernel, Options, word};

pub fn start(
    options: &Options,
    kernel: &Path,
    disk: Option<swap::Disk>,
    scratch: &Scratch,
) -> Result<(Member, Line)> {
    let accel = accelerator(options)?;
    let facts = options.arch.facts();
    let best_cpu = if accel == Accel::Kvm { "host,la57=off" } else { facts.qemu_cpu };
    let clock = if options.icount { facts.qemu_exact_clock } else { "" };
    let mut qemu = Command::new(facts.qemu.1);
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args(facts.qemu_board)
        .args(if options.smp > 8 { facts.qemu_many_cpus } else { &[] })
        .args(["-accel", &word(accel)])
        .args(["-cpu", &format!("{}{clock}", options.cpu.as_deref().unwrap_or(best_cpu))])
        .args(["-smp", &options.smp.to_string(), "-m", &format!("{}M", options.ram_mib())])
        .args(&options.tracer)
        .args(monitor::ARGUMENTS);
    // An ARM board has one port, and the kernel falls back to it.
    let skipped_ports = if options.arch == Arch::X86_64 { super::console(options).port } else { 0 };
    qemu.args(["-serial", "null"].repeat(skipped_ports));
    qemu.args(["-chardev", "stdio,id=line,signal=off", "-serial", "chardev:line"]);
    if options.icount {
        qemu.args(["-icount", "shift=0,sleep=off"]);
    }
    if let Some(disk) = &disk {
        // Or QEMU would pause the machine when the host's disk is full.
        let device = format!("{},drive={},werror=report", facts.qemu_disk, swap::NODE);
        qemu.args(["-blockdev", &disk.blockdev, "-device", &device]);
    }
    let command_line = match options.kernel {
        Kernel::Pagoda => super::settings(options),
        Kernel::Linux | Kernel::LinuxStock => {
            qemu.args(["-serial", "file:/dev/fd/2"]);
            let quiet = if options.verbose { "" } else { " quiet" };
            let emulated = if accel == Accel::Kvm { "" } else { linux::LINUX_EMULATED };
            let baseline = linux::linux_parameters(options);
            format!("console=ttyS1 panic=-1 {baseline} {emulated}{quiet}")
        }
    };
    match options.boot {
        Boot::Direct => load_directly(&mut qemu, options, kernel, &command_line, scratch)?,
        _ => firmware::boot(&mut qemu, options, kernel, command_line, scratch)?,
    }
    let pins = !options.host.pin.is_empty();
    if pins || options.gdb {
        qemu.arg("-S");
    }
    if options.gdb {
        qemu.args(monitor::DEBUGGER_ARGUMENTS);
    }
    host::prepare(&options.host, &mut qemu)?;
    let ((its_input, input), (output, its_output)) = (io::pipe()?, io::pipe()?);
    let (messages, its_messages) = io::pipe()?;
    qemu.stdin(its_input).stdout(its_output).stderr(its_messages);
    let line = Line {
        output: Box::new(output),
        input: Box::new(input),
        input_payload: MAX_PAYLOAD,
        messages: Box::new(super::lines(messages)),
    };
    let mut emulator = super::spawn(&mut qemu, options, scratch)?;
    if pins && let Some(mut monitor) = monitor::Monitor::of_new(&mut emulator, scratch)? {
        host::pin(&options.host, &mut monitor)?;
        if !options.gdb {
            monitor.ask("cont", serde_json::json!({}))?;
        }
    }
    Ok((emulator, line))
}

fn load_directly(
    qemu: &mut Command,
    options: &Options,
    mut kernel: &Path,
    command_line: &str,
    scratch: &Scratch,
) -> Result<()> {
    if options.arch.facts().boots_flat {
        let image = elf::flatten(&fs::read(kernel)?, options.arch)?;
        kernel = Path::new("kernel.img");
        fs::write(scratch.path().join(kernel), image)?;
    }
    qemu.args(["-append", command_line, "-initrd", ARCHIVE, "-kernel"]).arg(kernel);
    Ok(())
}
