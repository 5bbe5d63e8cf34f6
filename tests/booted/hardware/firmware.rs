//! Firmware and loaders that leave a machine in a worse state than QEMU's do. Each test stands in
//! for such firmware: with a debugger, a changed device tree, a stub, or commands for GRUB.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use object::LittleEndian as LE;
use object::elf::{FileHeader32, FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use pagoda::build::guest;
use pagoda::build::setup::which;
use pagoda::options::Arch;
use pagoda::{output_of, quote, root};

use crate::c::{self, Libc, probe};
use crate::files::write_program;
use crate::hardware::qemu;
use crate::harness::{Ran, Run, Suite, arch, run};
use crate::test_box::{CAPTURE, TestBox};

const ONE_CPU_IS_MISSING: &str =
    "pagoda: warning: 1 of 3 CPUs did not start; the first of them has ID";

pub fn add(suite: &mut Suite) {
    suite.test("hardware::firmware::segments_are_as_aligned_as_they_claim", || {
        let kernel = fs::read(guest::kernel(arch(), true).unwrap()).unwrap();
        match arch().facts().pointer_bits {
            32 => segments_are_aligned::<FileHeader32<LE>>(&kernel),
            _ => segments_are_aligned::<FileHeader64<LE>>(&kernel),
        }
    });
    if suite.arch != Arch::X86_64 {
        suite.test("hardware::firmware::a_listed_cpu_is_missing", tree_lists_a_missing_cpu);
        suite.test("hardware::firmware::el2_is_left_trapping", el2_is_left_trapping);
        return;
    }
    let no_gdb = || which("gdb").is_none().then_some("gdb is not installed");
    suite.unless(
        no_gdb,
        "hardware::firmware::a_bad_checksum_and_a_missing_cpu",
        madt_lists_a_missing_cpu,
    );
    suite.test("hardware::firmware::only_an_emulator_is_told_to_exit", || {
        // The first is refused in Rust, and the second before 64-bit mode.
        for feature in ["pge", "lm"] {
            assert_eq!(written_to_the_exit_port(&format!("-{feature}")), [1]);
            assert_eq!(written_to_the_exit_port(&format!("-{feature},-hypervisor")), [0_u8; 0]);
        }
    });

    // Bochs does not own up to being an emulator, so the kernel treats its CPUs as hardware.
    suite.test("slow::bochs::hardware::firmware::tsc_adjust_is_repaired", || {
        let commands = "wrmsr 0x3b 0x1000000000";
        let ran = in_bochs_after(commands, "corei7_haswell_4770", &probe(), &["work", "1"]);
        let ran = ran.prints("2\n").complains_of("using xAPIC");
        let ran = ran.complains_of("pagoda: warning: repaired an unequal TSC_ADJUST on 1 CPUs");
        assert_eq!(ran.errors().matches("pagoda: warning").count(), 1);
    });
    suite.test("lengthy::bochs::hardware::firmware::skew_without_tsc_adjust_is_reported", || {
        // The vDSO must then leave the clocks to the kernel.
        let (commands, clocks) = ("wrmsr 0x10 0x1000000000", c::program("clocks", Libc::Musl));
        let ran = in_bochs_after(commands, "corei7_ivy_bridge_3770k", &clocks, &["--expect-calls"]);
        ran.complains_of("pagoda: warning: the TSCs of CPUs 0 and 1 differ by 68");
    });
    // Unlike QEMU, Bochs marks registers as absent while they hold their initial values.
    suite.test("lengthy::bochs::hardware::a_signal_frame_has_x87_and_sse_state", || {
        let ran = run("--machine bochs", c::program("registers", Libc::Musl));
        ran.args(["a_handler_can_change_untouched_x87_state"]).succeeds().passes_tap();
    });
}

/// Limine rounds each segment out to its alignment, and maps it with that segment's rights.
fn segments_are_aligned<H: FileHeader<Endian = LE>>(kernel: &[u8]) {
    let segments = H::parse(kernel).unwrap().program_headers(LE, kernel).unwrap();
    let loaded = Vec::from_iter(segments.iter().filter(|it| it.p_type(LE) == PT_LOAD));
    assert_eq!(loaded.len(), 3);
    let mut last_end = 0;
    for segment in loaded {
        let (start, alignment): (u64, u64) =
            (segment.p_vaddr(LE).into(), segment.p_align(LE).into());
        assert!(start - start % alignment >= last_end, "{start:#x} claims {alignment:#x}");
        last_end = (start + segment.p_memsz(LE).into()).next_multiple_of(alignment);
    }
}

/// The machine has CPUs 0 and 2. Marking CPU 1 as enabled in the MADT also spoils its checksum.
fn madt_lists_a_missing_cpu() {
    let cpus = qemu("-smp 1,maxcpus=3 -device max-x86_64-cpu,socket-id=0,core-id=2,thread-id=0");
    // With `--icount`, the time that the kernel sleeps for the missing CPU is skipped.
    let options = format!("--gdb --icount --smp 1 --mem 128M {cpus}");
    let mut machine = run(&options, probe()).args(["work", "2"]).start();
    let mut said = BufReader::new(machine.stderr.take().unwrap()).lines().map(Result::unwrap);
    let attach = said.nth(1).unwrap();
    let steps = [
        // The kernel's first function in Rust, which has the low 4 GiB in its direct map.
        "break prepare",
        "continue",
        "set language c",
        // The entry of a disabled local APIC with ID 1, in the last 256 KiB of RAM.
        "find /b /1 0xffff800007fc0000, +0x40000, 0, 8, 1, 1, 0, 0, 0, 0",
        "set *(char *)($_ + 4) = 1",
        "delete",
        "detach",
    ];
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec {attach} -batch \"$@\""), "sh"]);
    shell.args(steps.into_iter().flat_map(|step| ["-ex", step]));
    Run::new(shell).succeeds();
    let warnings = Vec::from_iter(said);
    Ran::of(machine).exits(0).prints("2\n");
    let checksum = "pagoda: warning: using ACPI tables whose checksums are wrong: APIC";
    assert_eq!(warnings, [checksum.into(), format!("{ONE_CPU_IS_MISSING} 0x1")]);
}

/// The second of three CPUs gets an affinity that the machine does not have.
fn tree_lists_a_missing_cpu() {
    let (folder, facts) = (tempfile::tempdir().unwrap(), arch().facts());
    let mut dump = Command::new(facts.qemu.1);
    dump.args(facts.qemu_board).args(["-cpu", facts.qemu_cpu]).current_dir(&folder);
    output_of(dump.args("-nodefaults -display none -smp 3 -M dumpdtb=tree".split(' '))).unwrap();
    let path = folder.path().join("tree");
    let mut tree = fs::read(&path).unwrap();
    let node = tree.windows(6).position(|name| name == b"cpu@1\0").unwrap();
    // A property is a token, a length, a name and a value. Only `reg` is the one cell 1.
    let is_reg = |it: &[u8]| matches!(it, [0, 0, 0, 3, 0, 0, 0, 4, _, _, _, _, 0, 0, 0, 1]);
    let reg = node + tree[node..].windows(16).position(is_reg).unwrap();
    tree[reg + 15] = 7;
    fs::write(&path, tree).unwrap();

    let options = format!("--smp 3 {}", qemu(&format!("-dtb {}", path.display())));
    let ran = run(&options, probe()).args(["work", "2"]).succeeds().prints("2\n");
    ran.complains(format!("{ONE_CPU_IS_MISSING} 0x7\n"));
}

/// The first CPU runs a stub that turns on EL2's traps, and then goes on to the kernel.
fn el2_is_left_trapping() {
    let folder = tempfile::tempdir().unwrap();
    let stub = folder.path().join("stub");
    let mut compiler = Command::new(arch().facts().c_compilers[0].1);
    compiler.args(["-nostdlib", "-static", "-Wl,-N,-Ttext=0x40001000,--build-id=none", "-o"]);
    c::compile(compiler.arg(&stub).arg(root().join("tests/booted/hardware/trapping_firmware.S")));
    let cpu = if arch() == Arch::Aarch64 { "max,pauth=off" } else { "cortex-a15" };
    let machine = format!("-M virtualization=on -device loader,cpu-num=0,file={}", stub.display());
    let options = format!("--cpu {cpu} --smp 2 {}", qemu(&machine));
    run(&options, probe()).args(["work", "2"]).succeeds().prints("2\n").complains("");
}

/// Boots a CPU that the kernel refuses, on a machine that records writes to QEMU's exit port.
fn written_to_the_exit_port(features: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("image"), [0; 512]).unwrap();
    symlink(guest::kernel(arch(), true).unwrap(), folder.join("kernel")).unwrap();
    let recorder = "-chardev file,id=port,path=port -device isa-debugcon,iobase=0xf4,chardev=port";
    let devices =
        format!("-smp 1 -cpu max,la57=off,{features} -kernel kernel {recorder} {CAPTURE}");
    let mut machine = TestBox::start(folder, false, &devices);
    machine.wait_for_log("the CPU lacks", 1);
    machine.wait_for_halt();
    fs::read(folder.join("port")).unwrap()
}

/// Runs a program on two CPUs, after GRUB has run `commands` on the first of them.
fn in_bochs_after(commands: &str, cpu: &str, program: &Path, arguments: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let real = quote(which("grub-mkrescue").or_else(|| which("grub2-mkrescue")).unwrap());
    let script = format!(
        "#!/bin/sh\nsed -i '1i {commands}' disc/boot/grub/grub.cfg\n\
         exec {real} \"$@\" '--install-modules=multiboot2 normal wrmsr'\n"
    );
    write_program(&folder.path().join("grub-mkrescue"), script);
    let path = format!("{}:{}", folder.path().display(), env::var("PATH").unwrap());
    let command =
        run(&format!("-v --machine bochs --smp 2 --cpu {cpu}"), program).env("PATH", path);
    command.args(arguments).succeeds()
}
