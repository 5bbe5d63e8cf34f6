//! The C programs of tests/programs. Each prints TAP and exits 0, on Linux as on Pagoda.

use pagoda::options::Arch;

use crate::c::{self, Libc};
use crate::harness::{Suite, arch, boot, check_tap, run};

/// Further ways to run a program: its name, the test's name, and the options.
const VARIANTS: &[(&str, &str, &str)] = &[
    (
        "vm-cases",
        "all_off",
        "--set shootdown=sync --set fork=stock --set dvmt=off --set reserve=off",
    ),
    ("vm-cases", "shootdown_sync", "--set shootdown=sync"),
    ("vm-cases", "fork_stock", "--set fork=stock"),
    ("vm-cases", "fork_copy", "--set fork=copy"),
    ("vm-cases", "dvmt_off", "--set dvmt=off"),
    ("vm-cases", "reserve_off", "--set reserve=off"),
    ("vm-cases", "huge_always", "--set huge=always"),
    ("vm-cases", "arenas_always", "--set arenas=always"),
    ("vm-cases", "tiny_rings", "--set ring_size=1 --set tag_pool=1"),
    ("vm-cases", "kpti", "--set kpti=on"),
    ("vm-cases", "few_asids", "--set asids=1"),
    ("vm-cases", "tags_off", "--set tags=off"),
    ("vm-cases", "four_cpus", "--smp 4"),
    ("vm-cases", "sixteen_cpus", "--smp 16"),
    ("races", "one_cpu", "--smp 1"),
    ("races", "four_cpus", "--smp 4"),
    ("races", "sixteen_cpus", "--smp 16"),
    ("clocks", "oldest_cpu", "--cpu qemu64"),
    ("entry", "kpti", "--set kpti=on"),
    ("entry", "oldest_cpu", "--cpu qemu64"),
];

fn applies(variant: &str, arch: Arch) -> bool {
    match variant {
        "kpti" | "oldest_cpu" => arch == Arch::X86_64,
        // Bochs tests x86-64's tags, since QEMU has none.
        "few_asids" | "tags_off" => arch != Arch::X86_64,
        "sixteen_cpus" => arch.facts().max_cpus >= 16,
        _ => true,
    }
}

/// Divides the programs' reports.
const NEXT: &str = "==>";
/// These take time in proportion to the RAM that they have to fill.
const FILL_MEMORY: &[&str] = &["exhaustion", "huge-pages"];
const SMALL: &str = "--mem 112M";
/// What ARM code, as against Thumb, could change.
const IN_BOTH_INSTRUCTION_SETS: &[&str] =
    &["domains", "eabi", "privilege", "protection", "registers", "signals", "threads", "vm-cases"];

pub fn add(suite: &mut Suite) {
    let arch = suite.arch;
    for program in c::sources(arch).into_keys() {
        let mut test = |libc: Libc, variant: &str, options: &'static str| {
            let program = program.clone();
            suite.test(format!("programs::{program}::{}::{variant}", libc.name()), move || {
                let memory = if FILL_MEMORY.contains(&&*program) { SMALL } else { "" };
                let options = format!("{memory} {options}");
                run(&options, c::program(&program, libc)).succeeds().passes_tap();
            });
        };
        for &libc in Libc::all(arch) {
            if !matches!(libc, Libc::GlibcArm) || IN_BOTH_INSTRUCTION_SETS.contains(&&*program) {
                test(libc, "default", "");
            }
        }
        for (_, variant, options) in
            VARIANTS.iter().filter(|entry| entry.0 == program && applies(entry.1, arch))
        {
            test(Libc::Glibc, variant, options);
        }
    }
    suite.on_x86("slow::programs::process_costs", || {
        let source = pagoda::root().join("tests/programs/counted/process-costs.c");
        run("--icount --smp 1", c::build(&source, Libc::Glibc)).succeeds().passes_tap();
    });
    suite.on_x86("slow::programs::file_costs", || {
        let source = pagoda::root().join("tests/programs/counted/file-costs.c");
        run("--icount --smp 1", c::build(&source, Libc::Glibc)).succeeds().passes_tap();
    });
    suite.test("slow::linux::programs", all_pass_on_linux);
    suite.test("slow::linux::exhaustion", || {
        let program = c::program("exhaustion", Libc::Glibc);
        run(&format!("--kernel linux {SMALL}"), program).succeeds().passes_tap();
    });
}

/// In one boot, since Linux takes longer to start than most of them to run.
fn all_pass_on_linux() {
    let programs = Vec::from_iter(c::sources(arch()).into_keys().filter(|it| it != "exhaustion"));
    let mut command = boot("--kernel linux");
    for name in &programs {
        let mut addition = c::program(name, Libc::Glibc).into_os_string();
        addition.push(format!(":/tests/{name}"));
        command = command.args(["--add".as_ref(), &*addition]);
    }
    let script = programs.iter().map(|name| format!("echo '{NEXT}{name}' && /tests/{name} && "));
    let output = command.args(["--", "sh", "-c", &(String::from_iter(script) + "true")]);
    let output = output.succeeds().output();
    assert_eq!(output.split(NEXT).count(), 1 + programs.len());
    output.split(NEXT).skip(1).for_each(check_tap);
}
