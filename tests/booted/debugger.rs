//! `--gdb`: the command that it prints stops in the kernel and in the program.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use pagoda::build::setup::which;
use pagoda::options::Arch;
use pagoda::root;

use crate::c::{Libc, compile};
use crate::harness::{Ran, Run, Suite, arch, run};

fn obstacle() -> Option<&'static str> {
    match arch() {
        Arch::X86_64 => which("gdb").is_none().then_some("gdb is not installed"),
        _ => which("gdb-multiarch").is_none().then_some("gdb-multiarch is not installed"),
    }
}

pub fn add(suite: &mut Suite) {
    let tier = if suite.arch == Arch::X86_64 { "" } else { "lengthy::" };
    suite.unless(obstacle, format!("{tier}gdb::stops_in_the_kernel_and_the_program"), || {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("it's \"a\" program");
        let source = root().join("tests/booted/debugged.c");
        let flags = ["-g", "-O0", "-fPIE", "-pie", "-o"];
        compile(Libc::Glibc.compiler().arg(source).args(flags).arg(&program));

        let mut machine = run("--gdb --accel tcg", &program).start();
        let mut said = BufReader::new(machine.stderr.take().unwrap()).lines();
        let attach = said.nth(1).unwrap().unwrap();
        let socket = attach.split_once("target remote ").unwrap().1.trim_end_matches('\'');
        let socket = Path::new(socket);
        assert!(socket.metadata().unwrap().file_type().is_socket());
        assert_eq!(
            socket.parent().unwrap().metadata().unwrap().mode() & 0o077,
            0,
            "others can enter"
        );
        let steps = ["break kernel_main", "continue", "break twice", "continue", "set number = 4"];
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {attach} -batch \"$@\""), "sh"]);
        shell.args(steps.into_iter().chain(["delete", "detach"]).flat_map(|step| ["-ex", step]));
        let shown = Run::new(shell).succeeds().output();
        assert!(shown.contains("kernel/src/main.rs:") && shown.contains("twice (number=21)"));
        Ran::of(machine).exits(8);
    });
}
