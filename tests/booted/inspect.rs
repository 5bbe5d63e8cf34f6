//! The commands that show the memory system, and their files in `/proc`.

mod tour;

use pagoda::options::Arch;
use pagoda::root;

use crate::c::{self, Libc};
use crate::harness::{Suite, run, sh};

/// A command, its status, and the start of its complaint.
const MISTAKES: &[(&str, u8, &str)] = &[
    ("ps aux", 2, "usage: ps"),
    ("maps", 2, "usage: maps PROCESS"),
    ("maps 99999", 1, "maps: process 99999: no such process"),
    ("tables nobody", 1, "tables: no process is named \"nobody\""),
    ("epochs 1 2", 2, "usage: epochs [PROCESS]"),
    ("walk 1 xyz", 2, "walk: \"xyz\" is not an address in hexadecimal"),
    ("walk 1 0x1ffffffffffffffff", 2, "walk: \"0x1ffffffffffffffff\" is not an address in hex"),
    ("walk 1 0xffff800000000000", 2, "walk: \"0xffff800000000000\" is not an address in user"),
    ("walk 99999 0", 1, "walk: process 99999: no such process"),
    ("counters nonsense", 2, "counters: no counter has \"nonsense\" in its name"),
    ("counters fault 99999", 1, "counters: process 99999: no such process"),
    ("set speed", 2, "set: unknown setting \"speed\"; valid settings: shootdown, swapout,"),
    ("set fork no", 2, "set: bad value \"no\" for fork; valid values: share, stock, copy"),
    ("set epoch_us=1", 2, "set: bad value \"1\" for epoch_us; valid values: 200 to 100000"),
    ("set kpti on", 2, "set: kpti changes only at boot: pagoda run --set kpti=on"),
    ("kill -NO 1", 2, "kill: unknown signal \"NO\"; valid signals: CONT,"),
    ("kill 0", 1, "kill: no process is named \"0\""),
    ("kill $$ nobody", 1, "kill: no process is named \"nobody\""),
    ("demo play", 2, "demo: unknown scene \"play\"; valid scenes: stale,"),
    ("demo stale", 1, "demo: this scene needs two CPUs"),
    ("set dvmt off; demo dvmt", 1, "demo: this scene needs regions: set dvmt on"),
];

pub fn add(suite: &mut Suite) {
    tour::add(suite);
    suite.on_x86("inspect::mistakes_are_explained", || {
        let script = String::from_iter(MISTAKES.iter().map(|it| format!("{}; echo $?\n", it.0)));
        let statuses = String::from_iter(MISTAKES.iter().map(|it| format!("{}\n", it.1)));
        let errors = sh("--smp 1", &script).succeeds().prints(statuses).errors();
        assert_eq!(errors.lines().count(), MISTAKES.len());
        for (line, (command, _, complaint)) in errors.lines().zip(MISTAKES) {
            assert!(line.starts_with(complaint), "{command}: {line}");
        }
    });
    suite.on_x86("inspect::columns_line_up", || {
        sh("", "set fork copy; set fork; counters oom_kill").succeeds().prints(
            "KEY   VALUE  CHANGES   VALID VALUES\n\
             fork  copy   any time  share, stock, copy\n\n\
             fork: share leaf tables; copy anonymous entries only; copy all entries\n\
             COUNTER   VALUE  WHAT IT COUNTS\n\
             oom_kill      0  processes killed for lack of memory\n",
        );
    });
    suite.on_x86("inspect::help_lists_every_command", || {
        let text = run("", "help").succeeds().output();
        let commands = text.lines().skip(1).map_while(|line| line.split_whitespace().next());
        let mut names = Vec::from_iter(commands);
        names.sort_unstable();
        let linked = pagoda::build::guest::tools().filter(|tool| tool.1 == "inspector");
        assert_eq!(names, Vec::from_iter(linked.map(|tool| tool.0)));
    });
    let length = if suite.arch == Arch::X86_64 { "" } else { "lengthy::" };
    suite.test(format!("inspect::{length}files"), || {
        let program = c::build(&root().join("tests/booted/inspect/files.c"), Libc::Glibc);
        run("", program).succeeds().passes_tap();
    });
}
