//! Which lines count as contended.

use pagoda_simulator::contention::{Access, CpuLog, report};
use serde_json::{Value, json};

const SHARED: u64 = 0x1000;
const STORER: u64 = 0x40_0000;

fn load(physical: u64) -> Access {
    Access { physical, stored_by: None }
}

fn store(physical: u64) -> Access {
    Access { physical, stored_by: Some(STORER) }
}

/// A CPU that does so many operations, each of which is `accesses` and then other work.
fn cpu(number: u64, operations: u64, accesses: &[Access]) -> CpuLog {
    let mut log = CpuLog::default();
    for _ in 0..operations {
        accesses.iter().for_each(|&access| log.note(access));
        (0..1000).for_each(|_| log.note(store((1 + number) << 20)));
        log.operations += 1;
    }
    log
}

fn contended(logs: &[CpuLog]) -> Value {
    report(logs.iter())["contended_stores"].clone()
}

#[test]
fn a_counter_that_two_cpus_add_to_is_contended() {
    let logs = [0, 1].map(|number| cpu(number, 10, &[load(SHARED), store(SHARED)]));
    let results = report(logs.iter());
    assert_eq!((&results["operations"], &results["stores"]), (&json!(20), &json!(20_020)));
    let site = json!({ "instruction": STORER, "lines": 1, "stores": 20, "cpus": 2 });
    assert_eq!(results["worst"], json!([site]));
}

#[test]
fn neighbours_contend_only_within_a_line() {
    for (distance, stores) in [(56, 20), (64, 0)] {
        let logs = [cpu(0, 10, &[store(SHARED)]), cpu(1, 10, &[store(SHARED + distance)])];
        assert_eq!(contended(&logs), stores);
    }
}

#[test]
fn it_takes_a_store_by_one_cpu_and_repeated_use_by_another() {
    let [stores, loads] = [[store(SHARED)], [load(SHARED)]];
    assert_eq!(contended(&[cpu(0, 10, &loads), cpu(1, 10, &loads)]), 0);
    assert_eq!(contended(&[cpu(0, 10, &stores), cpu(1, 1, &loads)]), 0);
    assert_eq!(contended(&[cpu(0, 1, &stores), cpu(1, 10, &loads)]), 1);
}

#[test]
fn a_frame_counts_only_if_it_keeps_moving() {
    let zeroing = Vec::from_iter((0..512).map(|word| store(SHARED + 8 * word)));
    assert_eq!(contended(&[cpu(0, 1, &zeroing), cpu(1, 1, &zeroing)]), 0);
    assert_eq!(contended(&[cpu(0, 5, &zeroing), cpu(1, 5, &zeroing)]), 5120);
}

#[test]
fn a_loop_that_does_nothing_else_is_repeated_use() {
    let logs = [0, 1].map(|number| cpu(number, 1, &[store(SHARED); 2000]));
    assert_eq!(contended(&logs), 4000);
}
