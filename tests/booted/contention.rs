//! The stores to contended cache lines for each operation of workers that have nothing in common.

use std::fs;

use pagoda::options::Arch;
use serde_json::Value;

use crate::harness::{Suite, pagoda};

/// A workload, and the most stores that it may make for each operation on 4 CPUs and on 32.
type Limit = (&'static str, [f64; 2]);

/// The first three are targets. The others share pages or a file, and have about half as much again as
/// they make. docs/results.md has the counts, and says which grow with the CPUs.
const LIMITS: &[Limit] = &[
    ("threads-touch", [1.0; 2]),
    ("threads-map", [20.0; 2]),
    ("processes-map", [1.0; 2]),
    ("processes-cow", [8.0; 2]),
    ("processes-file", [70.0; 2]),
    ("processes-fork", [950.0, 1500.0]),
];

/// Each CPU has 64 MiB, which is enough for its cache of frames to be as large as it can be.
fn simulate(cpus: u8, options: &str, workload: &str) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let memory = 64 * u32::from(cpus).max(4);
    let command = format!("simulate --timeout 600 --smp {cpus} --mem {memory}M {options}");
    let run =
        pagoda(&command).args(["--json".as_ref(), file.path()]).args(["--", "bench", workload]);
    run.succeeds().complains_of("stores to contended lines, for each operation");
    serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap()
}

fn for_each_operation(results: &Value) -> f64 {
    let [stores, operations] = ["contended_stores", "operations"].map(|key| results[key].as_f64());
    stores.unwrap() / operations.unwrap()
}

fn places(results: &Value) -> Vec<&str> {
    results["worst"].as_array().unwrap().iter().filter_map(|it| it["place"].as_str()).collect()
}

fn check_limit(cpus: u8, workload: &str, limit: f64) {
    let results = simulate(cpus, "--checked", workload);
    let count = for_each_operation(&results);
    assert!(count <= limit, "{count} stores for each operation");
}

fn one_lock_is_seen_and_named() {
    let results = simulate(2, "--checked --set arenas=off", "threads-map:256");
    assert_eq!(results["operations"], 512);
    assert!(for_each_operation(&results) > 40.0);
    let places = places(&results);
    assert!(places.iter().any(|it| it.contains(" at kernel/vm/src/space/")), "{places:#?}");
}

fn any_program_gets_totals() {
    let run = pagoda("simulate --checked --timeout 240 --smp 2 -- sh -c").args(["echo hi; exit 3"]);
    run.exits(3).prints("hi\n").complains_of("0 operations");
}

fn linux_is_measured_too() {
    let results = simulate(4, "--kernel linux", "threads-touch:256");
    assert_eq!(results["operations"], 1024);
    assert!(for_each_operation(&results) > 1.0);
    assert!(places(&results).iter().any(|it| it.contains("lock")), "{:#?}", places(&results));
}

pub fn add(suite: &mut Suite) {
    for &(workload, [on_few, on_many]) in LIMITS {
        let is_routine = suite.arch == Arch::X86_64 || workload == "threads-map";
        let tier = if is_routine { "" } else { "lengthy::" };
        suite.test(format!("contention::{tier}{workload}"), move || {
            check_limit(4, workload, on_few)
        });
        let name = format!("slow::contention::lengthy::32_cpus::{workload}");
        suite.on_x86(&name, move || check_limit(32, workload, on_many));
    }
    suite.on_x86("contention::one_lock_is_seen_and_named", one_lock_is_seen_and_named);
    suite.on_x86("contention::any_program_gets_totals", any_program_gets_totals);
    suite.test("slow::linux::lengthy::contention", linux_is_measured_too);
}
