//! `run`: arguments, the three streams, and the options that add to stderr.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::thread;
use std::time::Duration;

use pagoda_wire::channel::{Encoder, Kind};

use crate::c::probe;
use crate::harness::{Ran, Suite, arch, boot, run, sh};

/// Every byte value in every neighbourhood, after things that the command must not take as its own.
pub fn awkward_bytes(length: u32) -> Vec<u8> {
    let mut bytes = Encoder::default().encode(Kind::Exited, &[1]).to_vec();
    bytes.extend(b"\r\n\x01x\x03\x04\x11\x13\npagoda: backtrace: 0x1\npagoda: leak check failed\n");
    bytes.extend(
        (0..length).map(|at| (at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 24) as u8),
    );
    bytes
}

pub fn add(suite: &mut Suite) {
    suite.on_both_kernels("run::arguments_arrive_as_typed", |kernel| {
        let (probe, long) = (probe(), [b'x'; 100_000]);
        let words: [&[u8]; _] = [
            b"args",
            b"",
            b"a b",
            b"--",
            b"-v",
            b"'\"$x\\",
            b"\xff\xf5\n",
            &long,
            b"--offline",
            b"",
        ];
        let typed = [probe.as_os_str().as_bytes()].into_iter().chain(words);
        let expected = Vec::from_iter(typed.flat_map(|word| [word, b"\0"].concat()));
        run(kernel, &probe)
            .args(words.map(OsStr::from_bytes))
            .succeeds()
            .prints(expected)
            .complains("");
    });
    suite.on_both_kernels("run::streams_are_apart_and_exact", |kernel| {
        let bytes = awkward_bytes(80_000);
        let flipped = Vec::from_iter(bytes.iter().map(|byte| !byte));
        run(kernel, probe())
            .args(["tee"])
            .input(&*bytes)
            .succeeds()
            .prints(bytes)
            .complains(flipped);
    });
    suite.test("run::joined_streams_keep_their_order", || {
        let (reader, writer) = io::pipe().unwrap();
        let mut run = run("", probe()).args(["alternate"]);
        run.command.stdout(writer.try_clone().unwrap()).stderr(writer);
        run.succeeds();
        assert_eq!(io::read_to_string(reader).unwrap(), "abcdefghijklmnopqrstuvwxyz");
    });
    suite.test("run::input_waits_for_a_late_reader", || {
        let bytes = awkward_bytes(150_000);
        sh("", "sleep 2; cat").input(&*bytes).succeeds().prints(bytes);
    });
    suite.test("run::output_waits_for_a_late_reader", || {
        let (folder, bytes) = (tempfile::tempdir().unwrap(), awkward_bytes(300_000));
        std::fs::write(folder.path().join("data"), &bytes).unwrap();
        let mut child = run("--add data", "cat").args(["data"]).within(&folder).start();
        let mut first = [0];
        child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
        thread::sleep(Duration::from_secs(3));
        assert_eq!(first[0], bytes[0]);
        Ran::of(child).exits(0).prints(&bytes[1..]);
    });
    suite.test("run::input_and_output_take_turns", || {
        let mut child = run("", "cat").start();
        for word in [b"ping", b"pong"] {
            let mut echo = [0; 4];
            child.stdin.as_mut().unwrap().write_all(word).unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut echo).unwrap();
            assert_eq!(&echo, word);
        }
        Ran::of(child).exits(0).prints("");
    });
    suite.test("run::endless_unread_input_is_harmless", || {
        let mut run = sh("", "sleep 0.5; echo done");
        run.command.stdin(File::open("/dev/zero").unwrap());
        run.succeeds().prints("done\n").complains("");
    });
    suite.on_both_kernels("run::closed_stdout_reaches_the_program", |kernel| {
        for (words, status) in [(&["forever"][..], 128 + 13), (&["forever", "quietly"], 7)] {
            let mut child = run(kernel, probe()).args(words).start();
            child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
            Ran::of(child).exits(status).complains("");
        }
    });
    suite.test("run::a_full_disk_is_reported", || {
        let mut run = run("", "echo");
        run.command.stdout(File::create("/dev/full").unwrap());
        run.is_refused(125, "cannot write the program's output");
    });
    suite.test("run::no_program_gives_a_shell", || {
        boot("").input("echo one | cat\nexit 4\n").exits(4).prints("one\n").complains("$ $ ");
    });
    suite.test("run::verbose_adds_only_to_stderr", || {
        let ran = sh("-v", "echo out").succeeds().prints("out\n");
        ran.complains_of(arch().facts().qemu.1).complains_of("pagoda: leak check passed");
    });
    suite.on_both_kernels("run::stats_add_only_to_stderr", |kernel| {
        let ran = run(&format!("--stats {kernel}"), probe()).args(["work", "4"]).succeeds();
        assert!(ran.prints("2\n").counter("pgfault") >= 2 * 80);
    });
}
