//! The shell on a terminal, which util-linux's `script` provides.

use std::io::{Read, Write};
use std::process::Command;

use pagoda::quote;

use crate::harness::{Ran, Run, Suite, boot, run};

/// What to wait for, and the keys to press then.
const DIALOGUE: &[(&str, &str)] = &[
    ("$ ", "echo left | cat; cat; echo never\r"),
    ("left\r", "hx\x7fi\r"),
    ("\nhi\r", "\x03"),
    ("$ ", "echo 'unfinished\r"),
    ("> ", "\x03"),
    ("$ ", "echo status $?\r"),
    ("status 130", "sleep 1000 & echo started $?; wait\r"),
    ("started 0", "\x03"),
    ("$ ", "kill $!; wait $!; echo job $?\r"),
    ("job 143", "\x04"),
];

pub fn add(suite: &mut Suite) {
    suite.on_x86("terminal::ctrl_c_ends_the_command_and_not_the_shell", || converse(""));
    suite.on_x86("slow::linux::terminal::ctrl_c", || converse("--kernel linux"));
    suite.on_x86("lengthy::terminal::a_long_copy_shows_its_progress", || {
        // The serial line takes well over a second for this much.
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("data"), vec![0; 3 << 20]).unwrap();
        let copy = || run("--set console=ttyS0 --add data --copy-out data:copy", "true");
        let script = Run::new(Command::new("script")).args(["-qec", &typed(copy()), "/dev/null"]);
        let screen = script.env("SHELL", "/bin/sh").within(&folder).succeeds().output();
        assert!(screen.contains("pagoda: copying out: 2 MiB") && screen.ends_with("\r\x1b[K"));
        copy().within(&folder).succeeds().complains("");
    });
}

/// The command as a shell would take it.
fn typed(Run { command, .. }: Run) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    Vec::from_iter(words.map(quote)).join(" ")
}

fn converse(kernel: &str) {
    let line = typed(boot(kernel));
    let line = format!(r#"modes=$(stty -g); {line}; [ "$modes" = "$(stty -g)" ] && echo restored"#);
    let script = Run::new(Command::new("script")).env("SHELL", "/bin/sh");
    let mut child = script.args(["-qec", &line, "/dev/null"]).start();
    let mut keyboard = child.stdin.take().unwrap();
    let mut screen = Vec::new();
    for (awaited, keys) in DIALOGUE {
        let (start, mut byte) = (screen.len(), [0]);
        while !screen[start..].ends_with(awaited.as_bytes()) {
            let read = child.stdout.as_mut().unwrap().read_exact(&mut byte);
            read.unwrap_or_else(|_| panic!("no {awaited:?} in {}", screen.escape_ascii()));
            screen.extend(byte);
        }
        keyboard.write_all(keys.as_bytes()).unwrap();
    }
    assert_eq!(String::from_utf8_lossy(&screen).matches("never").count(), 1, "echoed, not run");
    assert!(Ran::of(child).exits(0).output().contains("restored"));
}
