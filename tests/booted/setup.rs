//! Set-up, on a pretended host: a `PATH` with Rust, a few base tools, and mocks that record calls.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use pagoda::build::setup::which;
use tempfile::TempDir;

use crate::files::write_program;
use crate::harness::{Run, Suite};

const BASE: [&str; 8] = ["cargo", "rustc", "env", "id", "rm", "sed", "dirname", "readlink"];
const COMMAND: &str = env!("CARGO_BIN_EXE_pagoda");
const RECORDER: &str = "#!/bin/sh\necho \"$*\" >>\"$PATH/calls\"\n";

/// A package manager, and how the script and the command must then tell the user to go on.
const OTHER_SYSTEMS: [(&str, &str, &str); 3] = [
    ("dnf", "dnf install gcc glibc-devel", "dnf install qemu-system-aarch64 qemu-system-arm"),
    ("pacman", "pacman -S gcc", "pacman -S qemu-system-aarch64 qemu-system-arm"),
    ("brew", "xcode-select --install", "brew install qemu"),
];

struct Host(TempDir);

impl Host {
    fn other_system() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        BASE.iter().for_each(|tool| symlink(which(tool).unwrap(), host.at(tool)).unwrap());
        host
    }

    /// Its apt-get records what it is asked, and installs nothing.
    fn debian() -> Self {
        let host = Self::other_system();
        write_program(&host.at("apt-get"), RECORDER);
        write_program(&host.at("sudo"), "#!/bin/sh\n[ \"$1\" != -n ] || shift\nexec env \"$@\"\n");
        symlink(which("true").unwrap(), host.at("true")).unwrap();
        host
    }

    /// A system whose package manager is `manager`, which set-up must name but never run.
    fn with(manager: &str) -> Self {
        let host = Self::other_system();
        write_program(&host.at(manager), RECORDER);
        host
    }

    /// Has all that the tests need, but that apt cannot install nbdkit. `id` names the system.
    fn without_nbdkit(id: &str) -> Self {
        let host = Self::debian();
        write_program(&host.at("apt-get"), format!("{RECORDER}case $* in *nbdkit) exit 100; esac"));
        let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap()));
        for file in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
            let (name, link) = (file.file_name(), host.0.path().join(file.file_name()));
            if name != "nbdkit" && link.symlink_metadata().is_err() {
                symlink(file.path(), link).unwrap();
            }
        }
        fs::write(host.at("release"), format!("NAME=Some\nID={id}\n")).unwrap();
        host
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, program: impl Into<PathBuf>, words: &str) -> Run {
        let run = Run::new(Command::new(program.into())).args(words.split(' '));
        run.env("PATH", self.0.path()).env("PAGODA_OS_RELEASE", self.at("release"))
    }

    /// Runs `program run` on a terminal, where `answer` is typed.
    fn run_on_terminal(&self, program: impl Into<PathBuf>, answer: &str) -> Run {
        let line = format!("{} run", pagoda::quote(program.into()));
        let run = self.run(which("script").unwrap(), "-qec").args([&line, "/dev/null"]);
        run.env("SHELL", "/bin/sh").input(answer)
    }

    fn apt_calls(&self) -> String {
        fs::read_to_string(self.at("calls")).unwrap_or_default()
    }
}

pub fn add(suite: &mut Suite) {
    // The script installs the linker, and the command the rest.
    let script = pagoda::root().join("pagoda");
    for (name, program, package) in
        [("script", script, "gcc libc6-dev"), ("command", COMMAND.into(), "qemu-system-x86")]
    {
        let first = package.split(' ').next().unwrap();
        let mut test = |what, body: fn(PathBuf, &str, &str)| {
            let program = program.clone();
            suite.test(format!("setup::{name}::{what}"), move || body(program, package, first));
        };
        test("offline_installs_nothing", |program, _, first| {
            let host = Host::debian();
            host.run(program, "run --offline").is_refused(125, &format!("is missing: {first}"));
            assert_eq!(host.apt_calls(), "");
        });
        test("other_systems_get_the_names", |program, package, _| {
            Host::other_system().run(program, "run").is_refused(125, package);
        });
        test("says_and_installs_only_what_is_needed", |program, package, first| {
            let host = Host::debian();
            write_program(&host.at("cargo.new"), "#!/bin/sh\nexit 1\n");
            fs::rename(host.at("cargo.new"), host.at("cargo")).unwrap();
            host.run(program, "run")
                .exits(125)
                .prints("")
                .complains_of(&format!("installing {first}"));
            assert!(host.apt_calls().ends_with(&format!("--no-install-recommends {package}\n")));
        });
        test("asks_on_a_terminal", |program, _, first| {
            let host = Host::debian();
            let said = host.run_on_terminal(program, "n\n").exits(125).output();
            assert!(said.contains(&format!("install {first}")) && said.contains("? [Y/n]"));
            assert!(said.contains("nothing was installed") && host.apt_calls().is_empty());
        });
    }
    suite.test("setup::command::yes_installs", || {
        let host = Host::debian();
        let said = host.run_on_terminal(COMMAND, "y\n").exits(125).output();
        assert!(said.contains("still missing after set-up: qemu-system-x86"));
        assert!(host.apt_calls().contains("install -y"));
    });
    for (manager, for_linker, for_qemu) in OTHER_SYSTEMS {
        suite.test(format!("setup::other_systems_get_their_own_names::{manager}"), move || {
            let host = Host::with(manager);
            write_program(&host.at("xcode-select"), RECORDER);
            host.run(pagoda::root().join("pagoda"), "run").is_refused(125, for_linker);
            host.run(COMMAND, "run --arch aarch64").is_refused(125, for_qemu);
            assert_eq!(host.apt_calls(), "");
        });
    }
    suite.test("setup::fedoras_names_for_grub_count", || {
        let host = Host::with("dnf");
        let advice = || host.run(COMMAND, "doctor --arch x86_64").exits(1).output();
        assert!(advice().contains("grub2-tools-extra"));
        write_program(&host.at("grub2-mkrescue"), RECORDER);
        assert!(!advice().contains("grub2-tools-extra"));
    });
    suite.test("lengthy::setup::only_tests_that_lack_something_are_skipped", || {
        // That is two tests, of which the one for an export needs nbdkit.
        let words = "test a_foreign_";
        let ubuntu = Host::without_nbdkit("ubuntu");
        let why = "lacks an NBD server: apt-get could not install nbdkit";
        let output = ubuntu.run(COMMAND, words).succeeds().output();
        assert!(output.contains(why) && output.contains(" 0 failed, 1 skipped"));
        assert!(output.contains("ok      booted::disk::a_foreign_file_is_kept"));
        // Debian has every package, so there the same failure is an error.
        Host::without_nbdkit("debian").run(COMMAND, words).exits(125).complains_of("nbdkit");
    });
    suite.test("setup::doctor_says_what_is_usable", || {
        let line = |text: String, start| text.lines().any(|line| line.starts_with(start));
        assert!(line(Host::debian().run(COMMAND, "doctor").exits(1).output(), "missing  QEMU"));
        assert!(line(crate::harness::pagoda("doctor").succeeds().output(), "ok       QEMU"));
    });
}
