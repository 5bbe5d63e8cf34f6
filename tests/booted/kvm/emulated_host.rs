//! A host with KVM, for a host without. QEMU emulates AMD's SVM with nested paging, so an emulated
//! Linux can load the real KVM. This test program then runs again inside that Linux.
//!
//! ```text
//! this host ─▶ QEMU, emulating ─▶ Linux, this test and the command ─▶ QEMU with KVM ─▶ Pagoda
//! ```

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use pagoda::build::guest;
use pagoda::build::setup::{linux, which};
use pagoda::machine::{ACCEL_VARIABLE, accelerator};
use pagoda::options::{Accel, Arch, Options};
use pagoda::verbs::test::TIME_LIMIT_VARIABLE;
use pagoda::{output_of, root};

use crate::harness::{pagoda, time_limit};

/// Set only inside the emulated host, to the path of the test's C program, if it has one.
const PROGRAM_VARIABLE: &str = "PAGODA_TEST_KVM_PROGRAM";
/// In the order of loading.
const MODULES: [&str; 4] = ["irqbypass", "kvm", "ccp", "kvm-amd"];
/// What QEMU reads in order to boot a kernel directly on a PC.
const ROMS: [&str; 4] = ["bios-256k.bin", "kvmvapic.bin", "linuxboot_dma.bin", "pvh.bin"];
/// Debian builds QEMU's emulator as a library, which the trial boot needs when KVM is late.
const EMULATOR_LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so";

/// True unless this host's own KVM works and `test --accel` allows it.
pub fn is_needed() -> bool {
    accelerator(&Options { checked: true, ..Options::default() }).unwrap() != Accel::Kvm
}

/// Why it cannot be made here.
pub fn obstacle() -> Option<&'static str> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        return Some("without KVM, this needs an x86-64 Linux host");
    }
    let lacks_module = linux::modules(&["kvm-amd"]).is_empty();
    lacks_module.then_some("without KVM, this needs a Linux kernel with the module kvm-amd")
}

/// Inside the emulated host, loads KVM and returns the test's C program. Elsewhere it is `None`.
pub fn enter() -> Option<PathBuf> {
    let program = env::var_os(PROGRAM_VARIABLE)?;
    linux::modules(&MODULES).iter().for_each(|module| load(module));
    // The command hands QEMU its swap file by this name, which a full system's udev would make.
    if !Path::new("/dev/fd").exists() {
        symlink("/proc/self/fd", "/dev/fd").unwrap();
    }
    Some(program.into())
}

#[cfg(target_os = "linux")]
fn load(module: &Path) {
    const COMPRESSED: i32 = 4;
    let flags = if module.extension().is_some_and(|it| it == "ko") { 0 } else { COMPRESSED };
    let file = std::fs::File::open(module).unwrap();
    let loaded = rustix::system::finit_module(file, c"", flags);
    loaded.unwrap_or_else(|error| panic!("cannot load {module:?}: {error}"));
}

#[cfg(not(target_os = "linux"))]
fn load(module: &Path) {
    panic!("only Linux can load {module:?}");
}

/// Boots the emulated host, and requires that the test called `name` passes there.
pub fn run_test(name: &str, program: &Path) {
    let (build_variable, build) = guest::hand_down(Arch::X86_64, true).unwrap();
    let qemu = which(Arch::X86_64.facts().qemu.1).unwrap();
    let this_test = env::current_exe().unwrap();

    // The command's scratch folders need a real shell, and `rm`.
    let programs = [&qemu, &this_test, Path::new(env!("CARGO_BIN_EXE_pagoda"))];
    let programs = programs.into_iter().chain(["/bin/sh", "/bin/rm"].map(Path::new));
    // This program lists tests/programs when it starts.
    let files = [root().join("tests/programs"), program.into(), EMULATOR_LIBRARY.into()];
    let files = files.into_iter().filter(|path| path.exists());
    let files = files.chain(env::split_paths(&build)).chain(linux::modules(&MODULES));
    let variables = [
        (build_variable.as_str(), build.clone()),
        (PROGRAM_VARIABLE, program.into()),
        (ACCEL_VARIABLE, "kvm".into()),
        (TIME_LIMIT_VARIABLE, time_limit().to_string().into()),
    ];
    let assignment = |(name, value): (&str, OsString)| [name.into(), value].join("=".as_ref());

    let (cpu, limit) = (cpu_model(), time_limit());
    let ran = pagoda(&format!("run --checked --kernel linux --accel tcg --mem 1536M --cpu {cpu}"))
        // Linux patches its own code when KVM first makes a machine. A second emulated CPU can go on
        // running a stale translation of the patch's breakpoint, and Linux then panics.
        .args(["--smp", "1", "--timeout", &limit.to_string()])
        .args(programs.flat_map(|path| [Path::new("--with"), path]))
        .args(files.chain(roms(&qemu)).flat_map(|path| ["--add".into(), path]))
        .args(["--", "/usr/bin/env"])
        .args(variables.map(assignment))
        .args([this_test.as_os_str(), name.as_ref(), "--nocapture".as_ref()])
        .within(root())
        .succeeds();
    assert!(ran.output().contains("test result: ok. 1 passed"), "the test did not run");
}

/// QEMU before 8.2 does not let a hypervisor intercept XSETBV. KVM then never learns its guest's
/// XCR0, and puts back the initial value at the next exit, so no guest can use XSAVE there.
/// Whatever needs XSAVE must go with it, or Linux 7.2 uses AVX all the same, and panics.
fn cpu_model() -> &'static str {
    match Arch::X86_64.qemu_version().unwrap() < (8, 2) {
        true => "max,la57=off,-xsave,-avx,-avx2,-fma,-f16c,-vaes",
        false => "max,la57=off",
    }
}

/// The ROMs' paths, which must be the same inside for QEMU to find them.
fn roms(qemu: &Path) -> Vec<PathBuf> {
    let folders = output_of(Command::new(qemu).args(["-L", "help"])).unwrap();
    let paths = folders.lines().flat_map(|folder| ROMS.map(|rom| Path::new(folder).join(rom)));
    paths.filter(|path| path.exists()).collect()
}
