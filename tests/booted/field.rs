//! The programs that memory systems are usually measured with, as Debian ships them.
//!
//! Each test checks results that are known beforehand, and has a twin that shows that Linux gives the
//! same. The programs' inputs are in tests/apps/field. Servers run only in the guest.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pagoda::build::apps::App;
use pagoda::options::Arch;
use pagoda::root;

use crate::c::{self, Libc};
use crate::harness::{Ran, Run, Suite, arch, boot};

/// Where the guest has tests/apps/field.
const INPUTS: &str = "/field";

/// A test's name, and its body, which gets the options that choose the kernel.
type Test = (&'static str, fn(&str));

const QUICK: [Test; 3] = [
    ("procps::describes_the_machine", procps),
    ("allocators::can_be_preloaded", allocators),
    ("address_sanitizer_finds_mistakes", address_sanitizer),
];
const LENGTHY: [Test; 9] = [
    ("postgresql::survives_pgbench_and_a_crash", postgresql),
    ("nginx::serves_wrk_across_a_reload", nginx),
    ("redis::measures_what_a_save_copies", redis),
    ("java::runs", java),
    ("node::runs", node),
    ("go::runs", go),
    ("numpy::computes", numpy),
    ("fio::verifies_mapped_files", fio),
    ("side_by_side::hpcc::passes_its_checks", hpcc),
];

pub fn add(suite: &mut Suite) {
    for (tier, tests) in [("slow", &QUICK[..]), ("lengthy", &LENGTHY)] {
        for &(name, body) in tests {
            // Go compiles for every port, and reads each one's vDSO with its own code.
            if suite.arch == Arch::X86_64 || name.starts_with("go::") {
                suite.test(format!("{tier}::apps::{name}"), move || body(""));
                suite.test(format!("lengthy::linux::apps::{name}"), move || body("--kernel linux"));
            }
        }
    }
}

fn input(name: &str) -> PathBuf {
    root().join("tests/apps/field").join(name)
}

fn pair(option: &str, left: &Path, between: char, right: &Path) -> [String; 2] {
    [option.into(), format!("{}{between}{}", left.display(), right.display())]
}

/// A guest of two CPUs that has the inputs, and the host's tools in its `PATH`.
fn guest(options: &str) -> Run {
    let options = format!("{options} --smp 2 --mem 1G --env PATH=/usr/bin");
    boot(&options).args(pair("--share", &input(""), ':', INPUTS.as_ref()))
}

/// [`guest`], with the files of a server that has only been unpacked.
fn guest_with(app: App, options: &str) -> Run {
    let (files, variable) = app.server_files().unwrap();
    let guest = guest(options).args(pair("--share", &files.host, ':', &files.guest));
    guest.args(pair("--env", variable.key.as_ref(), '=', variable.value.as_ref()))
}

fn script(guest: Run, name: &str) -> Ran {
    guest.args(["--", "/usr/bin/dash", &format!("{INPUTS}/{name}.sh")]).succeeds()
}

fn postgresql(kernel: &str) {
    let guest = guest_with(App::Postgresql, &format!("{kernel} --user postgres"));
    script(guest, "postgresql").prints(
        "number of transactions actually processed: 200/200\n200|t\n\
         Workers Launched: 2\n5000050000\nautomatic recovery in progress\n200|t\n0\n",
    );
}

fn nginx(kernel: &str) {
    script(guest_with(App::Nginx, kernel), "nginx")
        .prints("every reply is right\nevery reply is right\n0 workers are left\n0\n");
}

fn redis(kernel: &str) {
    let mut guest = guest(kernel);
    for program in App::Redis.unpacked() {
        guest = guest.args(pair(
            "--share",
            &program.path(),
            ':',
            &Path::new("/opt").join(program.name),
        ));
    }
    let output = script(guest, "redis").output();
    let [idle, rewritten, live, saved] = Vec::from_iter(output.lines())[..] else {
        panic!("lines")
    };
    let mebibytes = |bytes: &str| bytes.parse::<f64>().unwrap() / f64::from(1 << 20);
    // The child copies a little of its own. Each value's key and header are copied with it.
    assert!((0.01..4.0).contains(&mebibytes(idle)) && (32.0..40.0).contains(&mebibytes(rewritten)));
    assert_eq!([live, saved], ["VALUE:12345", "value:12345"]);
}

fn java(kernel: &str) {
    let classes = tempfile::tempdir().unwrap();
    c::compile(
        Command::new("/usr/bin/javac").arg("-d").arg(classes.path()).arg(input("Exercise.java")),
    );
    let guest = guest(kernel).args(pair("--share", classes.path(), ':', "/classes".as_ref()));
    let ran = guest.args(["--", "/usr/bin/java", "-cp", "/classes", "Exercise"]).succeeds();
    ran.prints("2 CPUs\n1280\n4 null pointers and an overflow\nmapped\n42\n").complains("");
}

fn node(kernel: &str) {
    let ran = guest(kernel).args(["--", "/usr/bin/node", "/field/exercise.js"]).succeeds();
    ran.prints("100000\n0 RuntimeError\n400000 /tmp/reply\n2 CPUs\n").complains("");
}

fn go(kernel: &str) {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("exercise");
    let target = match arch() {
        Arch::X86_64 => "amd64",
        Arch::Aarch64 => "arm64",
        Arch::Armv7 => "arm",
    };
    let mut compiler = Command::new("go");
    compiler.envs([("GOOS", "linux"), ("GOARCH", target), ("CGO_ENABLED", "0")]);
    c::compile(compiler.args(["build", "-o"]).arg(&program).arg(input("exercise.go")));
    guest(kernel).args(["--".as_ref(), program.as_os_str()]).succeeds().prints(
        "2 CPUs 2304\nruntime error: invalid memory address or nil pointer dereference\n\
         1048576\nslept true vDSO true\n",
    );
}

fn numpy(kernel: &str) {
    let ran = guest(kernel).args(["--", "/usr/bin/python3", "/field/arrays.py"]).succeeds();
    ran.prints("True\n440\n8796090925056\nTrue\n2\n").complains("");
}

fn fio(kernel: &str) {
    script(guest(kernel), "fio").prints("0;32768;32768\nverify failed at file mapped.1.0\n");
}

fn hpcc(kernel: &str) {
    // Open MPI refuses to run as root.
    let ran = script(guest(&format!("{kernel} --user mpi")), "hpcc").complains("");
    ran.prints(
        "Success=1\nCommWorldProcs=2\nHPL_N=256\nPTRANS_residual=0\n\
         MPIRandomAccess_LCG_Errors=0\nMPIRandomAccess_Errors=0\n1\n0\n",
    );
}

/// Compiles a C program of the inputs, and runs `script` in a guest whose `/opt/it` it is.
fn with_c_program(kernel: &str, source: &str, flags: &[&str], script: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("it");
    c::compile(Libc::Glibc.compiler().args(flags).arg(input(source)).arg("-o").arg(&program));
    let guest = guest(kernel).args(pair("--share", &program, ':', "/opt/it".as_ref()));
    guest.args(["--", "/usr/bin/dash", "-c", script]).succeeds()
}

fn allocators(kernel: &str) {
    let script = "LD_PRELOAD=libjemalloc.so.2 /opt/it && LD_PRELOAD=libmimalloc.so /opt/it";
    let ran = with_c_program(kernel, "allocator.c", &[], script);
    ran.prints("libjemalloc.so.2\nlibmimalloc.so\n").complains("");
}

fn address_sanitizer(kernel: &str) {
    const MISTAKES: [&str; 3] =
        ["heap-buffer-overflow", "stack-buffer-overflow", "heap-use-after-free"];
    // Leak detection stops the threads with `ptrace`.
    let kernel = format!("{kernel} --env ASAN_OPTIONS=detect_leaks=0");
    let script = format!("for it in none {}; do /opt/it $it; echo $?; done", MISTAKES.join(" "));
    let ran = with_c_program(&kernel, "sanitized.c", &["-g", "-fsanitize=address"], &script);
    let errors = ran.prints("0\n0\n1\n1\n1\n").errors();
    let summaries = errors.lines().filter_map(|it| it.strip_prefix("SUMMARY: AddressSanitizer: "));
    let source = fs::read_to_string(input("sanitized.c")).unwrap();
    let expected = MISTAKES.map(|mistake| {
        let line = 1 + source.lines().position(|line| line.contains(mistake)).unwrap();
        format!("{mistake} {}:{line} in make_mistake", input("sanitized.c").display())
    });
    assert_eq!(Vec::from_iter(summaries), expected);
}

/// What the tools printed, each after a line with its name.
struct Reports(String);

impl Reports {
    /// The words of the line of `tool`'s report that `is_wanted` picks.
    #[track_caller]
    fn words(&self, tool: &str, is_wanted: impl Fn(&[&str]) -> bool) -> Vec<&str> {
        let report = self.0.split("==> ").find(|part| part.starts_with(tool)).unwrap();
        let mut lines = report.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        lines.find(|words| is_wanted(words)).expect("no such line")
    }

    /// The last word of the line that starts with `label`, as a number.
    #[track_caller]
    fn figure(&self, tool: &str, label: &str) -> f64 {
        number(self.words(tool, |words| words.join(" ").starts_with(label)).last().unwrap())
    }
}

#[track_caller]
fn number(word: &str) -> f64 {
    word.parse().unwrap()
}

fn procps(kernel: &str) {
    const BUFFER_KIB: f64 = 32_768.0;
    let holds_the_buffer = |kib: f64| (BUFFER_KIB..BUFFER_KIB + 4096.0).contains(&kib);
    let reports = Reports(script(guest(kernel), "procps").complains("").output());
    let holder = reports.0.lines().next().unwrap();

    let ps = reports.words("ps", |words| words.get(1) == Some(&holder));
    assert!(ps[0] == "root" && holds_the_buffer(number(ps[5])) && ps[7] == "S");
    assert_eq!(ps[10..].join(" "), "dd if=/dev/zero of=never-read bs=32M count=1");

    let top = reports.words("top", |words| words.first() == Some(&holder));
    assert!(top[4] == ps[4] && holds_the_buffer(number(top[5])) && top[11] == "dd");
    let total_mib = number(reports.words("top", |words| words.starts_with(&["MiB", "Mem"]))[3]);
    assert!((900.0..1024.0).contains(&total_mib));

    let vmstat = reports.words("vmstat", |words| words.len() > 16 && words[0] != "r");
    let [running, free_kib] = [0, 3].map(|column| number(vmstat[column]));
    let percent: f64 = vmstat[12..17].iter().map(|word| number(word)).sum();
    assert!(running >= 1.0 && (97.0..=103.0).contains(&percent));
    assert!((500_000.0..1024.0 * total_mib - BUFFER_KIB).contains(&free_kib));

    let pmap = reports.words("pmap", |words| words.first() == Some(&"total"));
    assert!(pmap[2] == ps[4] && pmap[3..].iter().all(|kib| holds_the_buffer(number(kib))));

    let shape = ["Thread(s) per core:", "Core(s) per socket:", "Socket(s):"];
    let cpus: f64 = shape.map(|label| reports.figure("lscpu", label)).iter().product();
    assert!(cpus == 2.0 && reports.figure("lscpu", "CPU(s):") == 2.0);

    assert!(holds_the_buffer(reports.figure("time", "Maximum resident set size")));
    let faults = reports.figure("time", "Minor");
    assert!((BUFFER_KIB / 4.0..BUFFER_KIB / 4.0 + 1000.0).contains(&faults));
}
