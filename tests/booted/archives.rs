//! Archives that the command would never write, given straight to the kernel.

use std::fs;
use std::process::Command;

use pagoda::build::guest;
use pagoda::files::elf;

use crate::c::probe;
use crate::harness::{Run, Suite, arch};

pub const FILE: usize = 0o100_755;
pub const LINK: usize = 0o120_777;
const FIFO: usize = 0o010_644;

pub fn member(name: &str, mode: usize, links: usize, data: &[u8]) -> Vec<u8> {
    let fields = [1, mode, 0, 0, links, 0, data.len(), 0, 0, 0, 0, name.len() + 1, 0];
    let fields = fields.map(|field| format!("{field:08x}")).concat();
    let mut bytes = Vec::new();
    for part in [format!("070701{fields}{name}\0").as_bytes(), data] {
        bytes.extend(part);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
}

pub fn trailer() -> Vec<u8> {
    member("TRAILER!!!", 0, 1, b"")
}

/// Boots with `archive`, and checks that the kernel says `expected`.
fn says(name: &str, archive: &[u8], expected: &str) {
    assert!(boot_with(name, archive).contains(expected), "the kernel did not say {expected:?}");
}

/// The kernel's log.
pub fn boot_with(name: &str, archive: &[u8]) -> String {
    let (folder, facts) = (tempfile::tempdir().unwrap(), arch().facts());
    let mut kernel = fs::read(guest::kernel(arch(), true).unwrap()).unwrap();
    if facts.boots_flat {
        kernel = elf::flatten(&kernel, arch()).unwrap();
    }
    fs::write(folder.path().join("kernel"), kernel).unwrap();
    fs::write(folder.path().join(name), archive).unwrap();
    let mut qemu = Command::new("timeout");
    qemu.args(["240", facts.qemu.1, "-cpu", facts.qemu_cpu, "-kernel", "kernel", "-initrd", name])
        .args("-nodefaults -no-reboot -display none -serial stdio".split(' '))
        .args(facts.qemu_board);
    Run::new(qemu).within(&folder).finish().output()
}

pub fn add(suite: &mut Suite) {
    suite.test("archives::links_and_missing_directories", || {
        let members = [
            member("./a/b/first", FILE, 2, b""),
            member("second", FILE, 2, &fs::read(probe()).unwrap()),
            member("init", LINK, 1, b"a/b/first"),
            trailer(),
        ];
        says("links", &members.concat(), "pagoda: leak check passed");
    });

    let file = member("f", FILE, 1, b"some data");
    let changed = |at: usize, text: &[u8]| {
        let mut archive = [file.clone(), trailer()].concat();
        archive[at..][..text.len()].copy_from_slice(text);
        archive
    };
    let refused = [
        ("compressed", changed(0, b"\x1f\x8b"), "byte 0 is not in the newc format"),
        ("bad_digit", changed(20, b"+"), "byte 0 has a field that is not hexadecimal"),
        ("huge_data", changed(54, b"ffffffff"), "byte 0 is cut short"),
        ("unended_name", changed(111, b"g"), "byte 0 has a bad name"),
        ("no_trailer", file.clone(), "byte 124 is cut short"),
        ("empty_link", member("l", LINK, 1, b""), "byte 0 has a bad link target"),
        ("fifo", member("p\n", FIFO, 1, b""), r#""p\n": it is not a file, a directory or a link"#),
        ("name_twice", file.repeat(2), r#"cannot start: cannot unpack "f": EEXIST"#),
    ];
    for (name, archive, expected) in refused {
        suite.test(format!("archives::refused::{name}"), move || says(name, &archive, expected));
    }
}
