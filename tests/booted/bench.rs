//! The `bench` verb: what it runs, skips, saves and refuses.

use std::fs;

use crate::harness::{Suite, pagoda, run};
use crate::runner::path_with_emulator;

const REFUSALS: &[(&str, &str)] = &[
    ("pipe nonsense", "no benchmark \"nonsense\""),
    ("pipe --plot out", "--plot needs --kernel linux"),
    ("pipe --sweep size=1,2", "cannot change pipe"),
    ("--from Cargo.toml --csv out", "it is not JSON"),
    ("pipe --arch mips", "x86_64, aarch64, armv7"),
    ("pipe --boots 0", "--boots"),
    ("pipe --json /no/such/folder/out", "cannot write"),
];

/// A QEMU whose first Linux never runs an instruction.
const HANGS_ONCE: &str = r#"
case "$*" in *mitigations=off*) mkdir "$0.hung" 2>/dev/null && set -- "$@" -S ;; esac
exec QEMU "$@"
"#;

pub fn add(suite: &mut Suite) {
    suite.on_x86("bench::bad_requests_are_refused", || {
        for (words, reason) in REFUSALS {
            pagoda(&format!("bench {words}")).is_refused(125, reason);
        }
    });
    suite.test("bench::basics_run_on_and_off", || {
        let text = pagoda("bench basics --checked --boots 1 --accel tcg").succeeds().output();
        for part in ["[emulated: QEMU, 2 CPUs", "all on", "all off", "start-to-exit", "×", "n=5"] {
            assert!(text.contains(part), "no {part:?}");
        }
    });
    suite.test("bench::what_cannot_run_is_skipped_with_its_reason", || {
        let ran = pagoda("bench munmap large-fork --smp 1 --mem 64M").exits(125);
        let text = ran.complains_of("every benchmark was skipped").output();
        assert!(text.contains("needs --smp 2") && text.contains("needs --mem 384M"));
    });
    suite.on_x86("bench::a_sweep_is_saved_converted_and_compared", || {
        let folder = tempfile::tempdir().unwrap();
        let output = |words: &str| pagoda(words).within(&folder).succeeds().output();
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        output("bench processes --sweep size=2,3 --checked --boots 1 --json run --csv first");
        output("bench --from run --csv again --html page");
        assert!(read("first") == read("again") && read("page").contains("[size=3 processes]"));
        assert!(read("first").contains("\"start, each, counted\",instructions,"));
        assert!(output("compare run run").contains("1.0000×"));
    });
    suite.test("bench::a_failure_keeps_earlier_results", || {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("saved"), "earlier").unwrap();
        let command = pagoda("bench pipe --checked --set self_test=leak --json saved");
        command.within(folder.path()).exits(125).prints("").complains_of("benchmark failed (pipe");
        assert_eq!(fs::read_to_string(folder.path().join("saved")).unwrap(), "earlier");
    });
    suite.test("bench::a_workload_that_cannot_run_fails", || {
        run("--set dvmt=off", "bench").args(["gups:flat"]).exits(1).complains_of("not permitted");
    });
    suite.test("slow::linux::bench::linux_is_a_column_where_it_can_be", || {
        let command = pagoda("bench pipe ipc --checked --boots 1 --kernel linux");
        let text = command.succeeds().output();
        let (pipe, ipc) = text.split_once("\nipc:").unwrap();
        assert!(pipe.contains("Linux") && !pipe.contains("skipped"));
        assert!(ipc.contains("skipped: Linux"));
    });
    suite.test("slow::linux::bench::a_hung_linux_is_booted_again", || {
        let folder = tempfile::tempdir().unwrap();
        let bench = pagoda("bench munmap --checked --boots 1 --kernel linux")
            .env("PATH", path_with_emulator(folder.path(), HANGS_ONCE));
        assert!(bench.succeeds().complains_of("Linux hung").output().contains("Linux"));
    });
}
