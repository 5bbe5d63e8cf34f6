//! Names tests, runs the command, and checks what came of it. A check that fails panics.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use libtest_mimic::{Completion, Trial};
use pagoda::options::{Arch, word};
use pagoda::quote;
use pagoda::verbs::test::{BROKEN_SETUP, SKIPPED, TIME_LIMIT, TIME_LIMIT_VARIABLE};

/// How the command starts its complaints of the host, as against the kernel.
const HOSTS_FAULTS: &[&str] = &[
    "QEMU cannot start",
    "--offline installs nothing",
    "cannot run qemu",
    "cannot run bochs",
    "cannot make a temporary folder",
    "No space left on device",
];

/// Less than `pagoda test` allows, so that a hang shows its log and where each CPU was.
pub fn time_limit() -> f64 {
    let given = env::var(TIME_LIMIT_VARIABLE).ok().and_then(|seconds| seconds.parse().ok());
    0.8 * given.unwrap_or(TIME_LIMIT.as_secs_f64())
}

thread_local! {
    static ARCH: Cell<Arch> = const { Cell::new(Arch::X86_64) };
}

/// What the running test builds for and boots.
pub fn arch() -> Arch {
    ARCH.get()
}

/// The tests of one architecture. Those of any but x86-64 have its name before their own.
pub struct Suite {
    pub arch: Arch,
    pub trials: Vec<Trial>,
}

impl Suite {
    pub fn test(&mut self, name: impl Into<String>, body: impl FnOnce() + Send + 'static) {
        self.unless(|| None, name, body);
    }

    /// Adds a test that is skipped if `obstacle` gives a reason. Linux and Bochs exist only on
    /// x86-64, so their tests are added only there.
    pub fn unless(
        &mut self,
        obstacle: fn() -> Option<&'static str>,
        name: impl Into<String>,
        body: impl FnOnce() + Send + 'static,
    ) {
        let (arch, mut name) = (self.arch, name.into());
        if crate::long::includes(&name, arch) {
            name = format!("long::{name}");
        }
        if arch != Arch::X86_64 {
            if name.split("::").any(|part| ["linux", "bochs"].contains(&part)) {
                return;
            }
            name = format!("{}::{name}", word(arch));
        }
        self.trials.push(Trial::ignorable_test(name, move || {
            ARCH.set(arch);
            if let Some(reason) = obstacle() {
                println!("\n{SKIPPED}{reason}");
                return Ok(Completion::ignored());
            }
            body();
            Ok(Completion::Completed)
        }));
    }

    /// Adds a test of x86-64 itself, or of something that no guest takes part in.
    pub fn on_x86(&mut self, name: impl Into<String>, body: impl FnOnce() + Send + 'static) {
        if self.arch == Arch::X86_64 {
            self.test(name, body);
        }
    }

    /// Adds a test for each kernel. `body` gets the options that select it.
    pub fn on_both_kernels(&mut self, name: &str, body: fn(&str)) {
        self.test(name, move || body(""));
        self.test(format!("slow::linux::{name}"), move || body("--kernel linux"));
    }
}

/// A command that has not started.
pub struct Run {
    pub command: Command,
    input: Vec<u8>,
}

/// `pagoda WORDS`. It installs nothing.
pub fn pagoda(words: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pagoda"));
    command.arg("--offline").args(words.split_whitespace());
    if arch() != Arch::X86_64 {
        command.args(["--arch", &word(arch())]);
    }
    Run::new(command)
}

/// `pagoda run OPTIONS -- PROGRAM`, on the checked build.
pub fn run(options: &str, program: impl AsRef<OsStr>) -> Run {
    boot(options).args(["--".as_ref(), program.as_ref()])
}

/// Runs a script in the guest's shell.
pub fn sh(options: &str, script: &str) -> Run {
    run(options, "sh").args(["-c", script])
}

/// `pagoda run OPTIONS`, on the checked build.
pub fn boot(options: &str) -> Run {
    let mut words = format!("run --checked {options}");
    if !options.contains("--timeout") {
        words += &format!(" --timeout {}", time_limit());
    }
    pagoda(&words)
}

impl Run {
    pub fn new(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, input: Vec::new() }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn within(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Starts it with its three streams on pipes, and logs the command line.
    pub fn start(&mut self) -> Child {
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        println!("$ {}", Vec::from_iter(words.map(quote)).join(" "));
        self.command.spawn().expect("cannot start the command")
    }

    pub fn finish(&mut self) -> Ran {
        let mut child = self.start();
        let (stdin, input) = (child.stdin.take(), std::mem::take(&mut self.input));
        // The program need not read it all.
        thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
        Ran::of(child)
    }

    /// Runs it, and requires status 0.
    #[track_caller]
    pub fn succeeds(self) -> Ran {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Ran {
        self.finish().exits(status)
    }

    /// Requires `status`, no output, and one line of the command's own that contains `reason`.
    #[track_caller]
    pub fn is_refused(&mut self, status: i32, reason: &str) {
        let errors = self.finish().exits(status).prints("").complains_of(reason).errors();
        assert!(errors.starts_with("pagoda: ") && errors.lines().count() == 1, "not one line");
    }
}

/// A command that has ended.
pub struct Ran {
    status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Ran {
    /// Waits for the command, and logs the end of what it wrote.
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().expect("cannot wait for the command");
        for (name, bytes) in [("stdout", &output.stdout), ("stderr", &output.stderr)] {
            let tail = &bytes[bytes.len().saturating_sub(16 << 10)..];
            match str::from_utf8(tail) {
                Ok("") => {}
                Ok(text) => println!("{name}:\n{}", text.trim_end()),
                Err(_) => println!(
                    "{name}: {} bytes: {:.2000}",
                    bytes.len(),
                    tail.escape_ascii().to_string()
                ),
            }
        }
        Self { status: output.status.code(), stdout: output.stdout, stderr: output.stderr }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        let errors = self.errors();
        let complaint = errors.strip_prefix("pagoda: ").filter(|_| self.status != Some(status));
        if let Some(why) = complaint.filter(|it| HOSTS_FAULTS.iter().any(|its| it.starts_with(its)))
        {
            println!("\n{BROKEN_SETUP}{why}");
        }
        assert_eq!(self.status, Some(status), "exit status");
        self
    }

    /// Requires exactly this on stdout.
    #[track_caller]
    pub fn prints(self, expected: impl AsRef<[u8]>) -> Self {
        same_bytes("stdout", &self.stdout, expected.as_ref());
        self
    }

    /// Requires exactly this on stderr.
    #[track_caller]
    pub fn complains(self, expected: impl AsRef<[u8]>) -> Self {
        same_bytes("stderr", &self.stderr, expected.as_ref());
        self
    }

    #[track_caller]
    pub fn complains_of(self, part: &str) -> Self {
        assert!(self.errors().contains(part), "stderr lacks {part:?}");
        self
    }

    /// A counter that `--stats` printed.
    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
        let Some(value) = self.errors().lines().find_map(value) else {
            panic!("no counter {name}")
        };
        value
    }

    #[track_caller]
    pub fn passes_tap(self) -> Self {
        check_tap(&self.output());
        self
    }
}

/// Requires a TAP report in which every planned case is ok.
#[track_caller]
pub fn check_tap(text: &str) {
    let count = |start| text.lines().filter(|line| line.starts_with(start)).count();
    assert!(count("not ok") == 0 && count("ok ") > 0, "a case failed, or none ran");
    let plan = format!("1..{}", count("ok "));
    assert!(text.lines().any(|line| line == plan), "no plan {plan}");
}

#[track_caller]
fn same_bytes(stream: &str, actual: &[u8], expected: &[u8]) {
    let at = actual.iter().zip(expected).take_while(|(one, other)| one == other).count();
    let near = |bytes: &[u8]| bytes[at..bytes.len().min(at + 60)].escape_ascii().to_string();
    let (has, wants) = (near(actual), near(expected));
    assert!(actual == expected, "from byte {at}, {stream} has \"{has}\" instead of \"{wants}\"");
}
