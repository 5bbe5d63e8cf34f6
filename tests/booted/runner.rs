//! The command in other people's CI: `test`'s reports, and `run` as cargo's test runner.

use std::fs;
use std::path::Path;
use std::process::Command;

use pagoda::build::setup::which;

use crate::files::write_program;
use crate::harness::{Ran, Run, Suite, pagoda};

const TRIVIAL: &str = "booted::shell::quoting";

/// A `PATH` with a shell script in QEMU's place. The script calls the real one `QEMU`.
pub fn path_with_emulator(folder: &Path, script: &str) -> String {
    let real = pagoda::quote(which("qemu-system-x86_64").unwrap());
    let emulator = format!("#!/bin/sh\n{}\n", script.replace("QEMU", &real));
    write_program(&folder.join("qemu-system-x86_64"), emulator);
    format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())
}

/// Runs [`TRIVIAL`] with such a script, and returns the JUnit report too.
fn with_emulator(script: &str, options: &str, status: i32) -> (Ran, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = path_with_emulator(folder.path(), script);
    let command = pagoda(&format!("test {TRIVIAL} --accel tcg --junit out.xml {options}"));
    let ran = command.env("PATH", path).within(&folder).exits(status);
    (ran, fs::read_to_string(folder.path().join("out.xml")).unwrap())
}

/// The kept log, which is then removed so that nobody takes it for a real failure's.
fn take_log(ran: &Ran) -> String {
    let path = ran.output().lines().find_map(|line| {
        Some(line.trim().strip_prefix("log kept in: ")?.trim_matches('\'').to_owned())
    });
    let path = path.expect("no log was kept");
    let log = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    log
}

pub fn add(suite: &mut Suite) {
    suite.on_x86("slow::runner::a_kernel_panic_is_a_failure", || {
        let (ran, xml) = with_emulator("exec QEMU \"$@\" -append self_test=panic", "--seed 7", 1);
        assert!(take_log(&ran).contains("the kernel panicked"));
        let command = format!("reproduce with: ./pagoda test {TRIVIAL} --seed 7 --accel tcg");
        assert!(ran.output().contains(&command));
        assert!(xml.contains(r#"failures="1" errors="0""#) && xml.contains("<failure"));
    });
    suite.on_x86("slow::runner::a_broken_emulator_is_an_error", || {
        let (ran, xml) = with_emulator("exec QEMU -no-such-option", "--seed 8", 125);
        assert!(take_log(&ran).contains("QEMU cannot start"));
        assert!(xml.contains(r#"failures="0" errors="1""#) && xml.contains("<error"));
    });
    suite.on_x86("slow::runner::a_repeat_runs_each_seed", || {
        let (ran, xml) = with_emulator("exec QEMU \"$@\"", "--repeat 2 --seed 5", 0);
        assert!(ran.output().contains("seed 5\nok") && ran.output().contains("seed 6\nok"));
        assert_eq!(xml.matches("<testcase").count(), 2);
    });
    suite.on_x86("runner::a_failed_set_up_is_an_error", || {
        let folder = tempfile::tempdir().unwrap();
        let mut command = pagoda("test lint::shellcheck --junit out.xml").env("PATH", "/none");
        command = command.within(&folder);
        command.is_refused(125, "is missing: shellcheck");
        let xml = fs::read_to_string(folder.path().join("out.xml")).unwrap();
        assert!(xml.contains(r#"failures="0" errors="1""#) && xml.contains("shellcheck"));
    });
    suite.on_x86("slow::runner::cargo_runs_its_tests_in_the_guest", || {
        let folder = tempfile::tempdir().unwrap();
        let manifest = "package = { name = 'it', edition = '2024' }\nlib.path = 'it.rs'";
        let tests = "#[test] fn inside() { std::fs::read(\"/proc/unsupported\").unwrap(); }\n\
                     #[test] fn wrong() { assert_eq!(1, 2); }\n\
                     #[test] fn fixture() {\n\
                         let get = |key| std::env::var(key).ok();\n\
                         assert_eq!((get(\"CARGO_PKG_NAME\").unwrap(), get(\"CARGO_REGISTRY_TOKEN\")), (\"it\".into(), None));\n\
                         std::fs::read(get(\"CARGO_MANIFEST_DIR\").unwrap() + \"/it.rs\").unwrap();\n\
                         std::fs::read(\"Cargo.toml\").unwrap();\n\
                     }";
        fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
        fs::write(folder.path().join("it.rs"), tests).unwrap();
        let runner = [env!("CARGO_BIN_EXE_pagoda"), "run", "--offline", "--checked", "--cargo", "--"];
        let runner = format!("target.'cfg(unix)'.runner={runner:?}");
        let cargo = Run::new(Command::new("cargo")).args(["test", "--lib", "--config", &runner]);
        let output = cargo.env("CARGO_REGISTRY_TOKEN", "made up").within(&folder).exits(101).output();
        assert!(output.contains("test inside ... ok") && output.contains("test wrong ... FAILED"));
        assert!(output.contains("test fixture ... ok"));
    });
    suite.on_x86("runner::version", || {
        pagoda("--version").succeeds().prints(concat!("pagoda ", env!("CARGO_PKG_VERSION"), "\n"));
    });
}
