//! Swap to a virtio disk: on a file, over NBD, and when the device fails or holds other data.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command};
use std::thread;
use std::time::{Duration, Instant};

use pagoda::root;
use pagoda_wire::swap::SIGNATURE;
use rustix::process::{Pid, Signal, kill_process};

use crate::c::{self, Libc};
use crate::harness::{Ran, Run, Suite, arch, boot, run};

const MIB: usize = 1 << 20;
const RAM_MIB: usize = 24;
/// For the holder: well within the RAM, and well over it.
const FITS: usize = 2;
const SPILLS: usize = 32;
const SIGBUS: i32 = 128 + 7;
const FOREIGN: &str = "it holds other data; --swap-overwrite";

pub fn add(suite: &mut Suite) {
    for mode in ["lazy", "sync"] {
        let options = format!("--set swapout={mode} --swap 192M");
        suite.test(format!("disk::three_times_the_ram::{mode}"), move || {
            three_times_the_ram(&options);
        });
    }
    suite.on_x86("disk::a_full_device_loses_nothing", a_full_device_loses_nothing);
    suite.test("disk::a_changed_page_is_an_error", a_changed_page_is_an_error);
    suite.on_x86("disk::a_foreign_file_is_kept", a_foreign_file_is_kept);
    suite.on_x86("disk::a_file_is_marked_whatever_its_name", a_file_is_marked_whatever_its_name);
    suite.on_x86("disk::an_absent_server_is_one_line", an_absent_server_is_one_line);
    suite.on_x86("disk::nbd::three_times_the_ram", || {
        three_times_the_ram(&Server::start(&["memory", "192M"]).option());
    });
    suite.on_x86("disk::nbd::a_failed_write_keeps_the_page", a_failed_write_keeps_the_page);
    suite.on_x86("disk::nbd::a_failed_read_signals", a_failed_read_signals);
    suite.on_x86("disk::nbd::a_killed_server_signals", || drop(lose_server(Signal::KILL)));
    suite.test("disk::nbd::a_frozen_server_signals", || {
        lose_server(Signal::STOP).complains_of("did not answer in time");
    });
    suite.on_x86("disk::nbd::a_frozen_write_keeps_the_page", a_frozen_write_keeps_the_page);
    suite.on_x86("disk::a_file_is_emptied_afterwards", || {
        let file = tempfile::NamedTempFile::new().unwrap();
        is_emptied_afterwards(file.path(), &format!("--swap {}", file.path().display()));
    });
    suite.on_x86("disk::nbd::an_export_is_emptied_afterwards", || {
        let file = tempfile::NamedTempFile::new().unwrap();
        let server = Server::start(&["file", file.path().to_str().unwrap()]);
        is_emptied_afterwards(file.path(), &server.option());
    });
    suite.on_x86("disk::nbd::a_foreign_export_is_kept", a_foreign_export_is_kept);
    suite.on_x86("disk::nbd::exports_are_chosen_by_name", exports_are_chosen_by_name);
}

/// nbdkit on a loopback port that stays this test's, even if the server dies.
struct Server {
    process: Child,
    listener: TcpListener,
}

impl Server {
    fn start(arguments: &[&str]) -> Self {
        const ON_STDIN: &str = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec nbdkit --exit-with-parent --log=null "$@" 3<&0 </dev/null"#;
        let listener = listen();
        let mut command = Command::new("sh");
        command.args(["-c", ON_STDIN, "sh"]).args(arguments);
        let process = command.stdin(OwnedFd::from(listener.try_clone().unwrap())).spawn().unwrap();
        Self { process, listener }
    }

    /// Every `operation` fails while `trigger` exists.
    fn failing(operation: &str, trigger: &Path) -> Self {
        let rate = format!("error-{operation}-rate=100%");
        let file = format!("error-{operation}-file={}", trigger.display());
        Self::start(&["--filter=error", "memory", "64M", &rate, &file])
    }

    fn option(&self) -> String {
        format!("--swap nbd://{}", self.listener.local_addr().unwrap())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn listen() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}

/// A guest that runs holder.c.
struct Holder {
    command: Child,
    answers: BufReader<ChildStdout>,
}

impl Holder {
    fn start(options: &str, mib: usize) -> Self {
        let program = c::build(&root().join("tests/booted/holder.c"), Libc::all(arch())[0]);
        let options = format!("--mem {RAM_MIB}M --stats -v {options}");
        let mut command = run(&options, program).args([mib.to_string()]).start();
        let answers = BufReader::new(command.stdout.take().unwrap());
        Self { command, answers }.ask("", "ready")
    }

    #[track_caller]
    fn ask(mut self, letter: &str, expected: &str) -> Self {
        let _ = self.command.stdin.as_mut().unwrap().write_all(letter.as_bytes());
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        if answer.trim_end() != expected {
            self.finish();
            panic!("the answer to {letter:?} is {answer:?} instead of {expected:?}");
        }
        self
    }

    fn finish(self) -> Ran {
        Ran::of(self.command)
    }

    #[track_caller]
    fn survives_a_hog(self) -> Ran {
        self.ask("h", "killed").ask("c", "right").finish().exits(0)
    }

    #[track_caller]
    fn cannot_read_back(self) -> Ran {
        let ran = self.ask("c", "").finish().exits(SIGBUS);
        assert!(ran.counter("swap_read_errors") > 0);
        ran
    }
}

fn three_times_the_ram(options: &str) {
    let options = format!("--mem {RAM_MIB}M --stats {options}");
    let ran = run(&options, "bench").args([format!("thrash:{}", 3 * RAM_MIB)]).succeeds();
    let beyond_ram = (2 * RAM_MIB * MIB / 4096) as u64;
    assert!(ran.counter("pswpout") > beyond_ram && ran.counter("pswpin") > beyond_ram);
    assert!(ran.counter("swap_writes") < ran.counter("pswpout") / 2, "writes are not batched");
    assert!(ran.counter("swap_interrupts") > 1);
    assert_eq!([ran.counter("swap_read_errors"), ran.counter("swap_write_errors")], [0, 0]);
}

fn a_full_device_loses_nothing() {
    let ran = Holder::start("--swap 4M", FITS).ask("f", "filled").survives_a_hog();
    assert!(ran.counter("pswpout") >= 1023);
    assert_eq!(ran.counter("swap_write_errors"), 0);
}

fn a_changed_page_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(64 * MIB as u64).unwrap();
    let option = format!("--swap {}", file.path().display());
    let holder = Holder::start(&option, SPILLS).ask("f", "filled");
    run(&option, "true").is_refused(125, "it is in use");
    for page in 1..(64 * MIB / 4096) as u64 {
        file.as_file().write_all_at(b"changed", page * 4096 + 2000).unwrap();
    }
    holder.cannot_read_back();
}

fn a_failed_write_keeps_the_page() {
    let folder = tempfile::tempdir().unwrap();
    let trigger = folder.path().join("fail");
    let server = Server::failing("pwrite", &trigger);
    let holder = Holder::start(&server.option(), FITS).ask("f", "filled");
    File::create(trigger).unwrap();
    let ran = holder.survives_a_hog();
    assert!(ran.counter("swap_write_errors") > 0 && ran.counter("swap_evicted") == 0);
}

fn a_failed_read_signals() {
    let folder = tempfile::tempdir().unwrap();
    let trigger = folder.path().join("fail");
    let server = Server::failing("pread", &trigger);
    let holder = Holder::start(&server.option(), SPILLS).ask("f", "filled").ask("c", "right");
    File::create(trigger).unwrap();
    holder.cannot_read_back();
}

fn lose_server(signal: Signal) -> Ran {
    let server = Server::start(&["memory", "64M"]);
    let holder = Holder::start(&server.option(), SPILLS).ask("f", "filled").ask("t", "impatient");
    server.signal(signal);
    holder.cannot_read_back()
}

/// The kernel powers off with the write still unanswered, and must not leak its frames.
fn a_frozen_write_keeps_the_page() {
    let server = Server::start(&["memory", "64M"]);
    let holder = Holder::start(&server.option(), FITS).ask("f", "filled").ask("t", "impatient");
    server.signal(Signal::STOP);
    holder.survives_a_hog().complains_of("did not answer in time");
}

/// After the program's own end, and after `SIGKILL` to the command. `option` leads to `file`.
fn is_emptied_afterwards(file: &Path, option: &str) {
    let mut empty = format!("{SIGNATURE}{}\n", 32 * MIB).into_bytes();
    empty.resize(32 * MIB, 0);
    File::create(file).unwrap().set_len(32 * MIB as u64).unwrap();
    let is_empty = || fs::read(file).unwrap() == empty;
    for is_killed in [false, true] {
        let mut holder = Holder::start(option, SPILLS).ask("f", "filled");
        assert!(!is_empty(), "nothing was swapped");
        if is_killed {
            holder.command.kill().unwrap();
        }
        // A command that ends by itself waits for the discarding, unless it says otherwise.
        let is_pending = holder.finish().errors().contains("server is silent") || is_killed;
        let start = Instant::now();
        while !is_empty() {
            assert!(is_pending && start.elapsed() < Duration::from_secs(60), "data remains");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Data at the start, data in the last byte alone, a later format, and data past what was marked.
fn foreign_contents() -> [Vec<u8>; 4] {
    let with = |start: &str, last: u8| {
        let mut bytes = start.as_bytes().to_vec();
        bytes.resize(3 * MIB + 512, 0);
        bytes[3 * MIB + 511] = last;
        bytes
    };
    let later = SIGNATURE.replace('1', "2");
    [with("thesis", 0), with("", 1), with(&later, 0), with(&format!("{SIGNATURE}{MIB}\n"), 1)]
}

/// `option` leads to `file`.
fn guards(file: &Path, option: &str) {
    for contents in foreign_contents() {
        fs::write(file, &contents).unwrap();
        run(option, "true").is_refused(125, FOREIGN);
        assert!(fs::read(file).unwrap() == contents, "it was changed");
    }
    is_used(boot(&format!("{option} --swap-overwrite")));
    assert!(fs::read(file).unwrap().starts_with(SIGNATURE.as_bytes()));
    is_used(boot(option));
}

#[track_caller]
fn is_used(boot: Run) {
    let total = boot.args(["--", "grep", "SwapTotal", "/proc/meminfo"]).succeeds().output();
    assert!(total.split_whitespace().nth(1).is_some_and(|kib| kib != "0"), "there is no swap");
}

fn a_foreign_file_is_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    guards(file.path(), &format!("--swap {}", file.path().display()));
}

fn a_foreign_export_is_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = Server::start(&["file", file.path().to_str().unwrap()]);
    guards(file.path(), &server.option());
}

fn a_file_is_marked_whatever_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let name = OsStr::from_bytes(b"json:{\"a\"},read-only=on \xff");
    fs::write(folder.path().join(name), vec![0; MIB + 1]).unwrap();
    is_used(boot("").args(["--swap".as_ref(), name]).within(folder.path()));
    assert!(fs::read(folder.path().join(name)).unwrap().starts_with(SIGNATURE.as_bytes()));
}

fn exports_are_chosen_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let (name, exports) = ("a,b=\"c\":d", format!("dir={}", folder.path().display()));
    fs::write(folder.path().join(name), vec![0; MIB]).unwrap();
    let server = Server::start(&["file", &exports]);
    is_used(boot(&format!("{}/{name}", server.option())));
    run(&format!("{}/other", server.option()), "true").is_refused(125, "export \"other\"");
    let server = Server::start(&["--readonly", "memory", "1M"]);
    run(&server.option(), "true").is_refused(125, "read-only");
}

fn an_absent_server_is_one_line() {
    let swap_to = |address| run(&format!("--swap nbd://{address}"), "true");
    let listener = listen();
    let address = listener.local_addr().unwrap();
    // A client's own port is taken, and nothing listens on it.
    let client = TcpStream::connect(address).unwrap();
    let _accepted = listener.accept().unwrap();
    swap_to(client.local_addr().unwrap()).is_refused(125, "Connection refused");
    thread::spawn(move || {
        drop(listener.accept());
        listener.accept().unwrap().0.write_all(b"This is some other service.\n")
    });
    swap_to(address).is_refused(125, "it closed the connection");
    swap_to(address).is_refused(125, "does not speak NBD");
}
