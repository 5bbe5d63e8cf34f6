//! `pagoda soak`: a little of the load, and that each of its checks can fail.

use crate::harness::{Run, Suite, pagoda};

/// Each sabotage, and what the load must say of it.
const SABOTAGES: &[(&str, &str)] = &[
    ("lost-page", "wrong value at"),
    ("lost-store", "wrong count in page 0"),
    ("stale-page", "stale value in page"),
];

const VARIANTS: &[(&str, &str)] = &[
    ("default", ""),
    ("one_cpu", "--smp 1"),
    ("swap_in_ram", "--swap ram:128M"),
    ("tiny_pools", "--set ring_size=1 --set tag_pool=1 --set asids=1"),
    ("all_off", "--set shootdown=sync --set fork=stock --set dvmt=off --set reserve=off"),
];

/// With this patience, a stuck kernel is reported before the test's own time is up.
fn soak(options: &str) -> Run {
    pagoda(&format!("soak --mem 32M --patience 80 {options}"))
}

pub fn add(suite: &mut Suite) {
    suite.on_x86("soak::briefly", || {
        let ran = soak("--seconds 2").succeeds().complains_of("boot 1 of 1 passed");
        let output = ran.output();
        assert!(output.contains(" s: threads ") && output.contains(" swap_evicted\n"));
        assert!(!output.lines().any(|line| line.trim_start().starts_with("0 ")), "an idle counter");
    });
    for &(name, options) in VARIANTS {
        suite.test(format!("soak::lengthy::{name}"), move || {
            soak(&format!("--seconds 10 {options}")).succeeds();
        });
    }
    suite.on_x86("soak::lengthy::kpti", || {
        soak("--seconds 10 --set kpti=on --set tag_pool=1").succeeds();
    });
    suite.on_x86("soak::lengthy::boots_in_a_row", || {
        soak("--seconds 0 --boots 3").succeeds().complains_of("boot 3 of 3 passed");
    });
    for &(kind, complaint) in SABOTAGES {
        suite.on_x86(format!("soak::lengthy::notices::{kind}"), move || {
            let ran = soak(&format!("--boots 9 --seed 4 --sabotage {kind}")).exits(1);
            let ran = ran.complains_of(complaint).complains_of("worker pressure failed");
            ran.complains_of(&format!("--patience 80 --sabotage {kind} --seed 4\n"));
        });
    }
    suite.on_x86("soak::lengthy::notices::a_stall", || {
        let ran = pagoda("soak --patience 10 --sabotage stall").exits(1);
        ran.complains_of("worker pressure, process").complains_of("has stopped making progress");
    });
    suite.on_x86("soak::lengthy::notices::an_idle_mechanism", || {
        // The other workers cannot fill this much memory. They page out anonymous memory on
        // purpose, but only a shortage evicts a file.
        let ran = pagoda("soak --mem 256M --seconds 0 --patience 10 --sabotage idle").exits(1);
        ran.complains_of("these counters did not move").complains_of("swap_file_evicted");
    });
    suite.on_x86("soak::lengthy::notices::a_leak", || {
        soak("--seconds 0 --set self_test=leak").exits(1).complains_of("the kernel leaked");
    });
    suite.on_x86("soak::refuses_linux", || {
        soak("--kernel linux").is_refused(125, "soak needs --kernel pagoda");
    });
}
