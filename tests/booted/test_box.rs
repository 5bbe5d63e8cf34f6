//! A stand-in for a real machine: a QEMU that the command knows nothing of, with an image in its
//! drive. It has no device to exit through, so only ACPI or PSCI can turn it off.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use font8x8::legacy::BASIC_LEGACY;
use pagoda::build::setup::uefi_firmware;
use pagoda::machine::accelerator;
use pagoda::options::{Accel, Arch, Options, word};

use crate::harness::arch;

pub const USB: &str = "-device qemu-xhci -device usb-storage,drive=image,bootindex=0";
pub const DISK: &str = "-device ide-hd,drive=image,bootindex=0";
pub const CAPTURE: &str = "-serial file:log";

pub struct TestBox {
    qemu: Child,
    answers: Lines<BufReader<ChildStdout>>,
    folder: PathBuf,
}

impl TestBox {
    /// Whatever the command's own boots use, so that `test --accel` applies here too.
    pub fn accelerator() -> Accel {
        accelerator(&Options { arch: arch(), checked: true, ..Options::default() }).unwrap()
    }

    /// Boots the file `image` in `folder`.
    pub fn start(folder: &Path, is_uefi: bool, devices: &str) -> Self {
        let facts = arch().facts();
        let board = if arch() == Arch::X86_64 { "q35" } else { "virt -boot menu=on,splash-time=0" };
        let accel = word(Self::accelerator());
        let words = format!(
            "-accel {accel} -nodefaults -no-user-config -no-shutdown -display none -qmp stdio -S \
             -smp 2 -m 256M -cpu {} -M {board} \
             -drive if=none,id=image,format=raw,file=image {devices}",
            facts.qemu_cpu
        );
        let mut command = Command::new(facts.qemu.1);
        command.args(words.split_whitespace()).current_dir(folder);
        if is_uefi {
            let code = uefi_firmware(arch()).expect("no UEFI firmware");
            command
                .arg("-drive")
                .arg(format!("if=pflash,format=raw,readonly=on,file={}", code.display()));
        }
        println!("$ {command:?}");
        let mut qemu = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(qemu.stdout.take().unwrap()).lines();
        let mut this = Self { qemu, answers, folder: folder.into() };
        this.order("qmp_capabilities", "");
        this.order("cont", "");
        this
    }

    fn order(&mut self, command: &str, arguments: &str) {
        let monitor = self.qemu.stdin.as_mut().unwrap();
        writeln!(monitor, r#"{{"execute": "{command}", "arguments": {{{arguments}}}}}"#).unwrap();
    }

    fn wait_for(&mut self, part: &str) {
        assert!(self.answers.any(|line| line.unwrap().contains(part)), "QEMU ended before {part}");
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap_or_default()).into()
    }

    pub fn wait_for_log(&mut self, part: &str, times: usize) {
        while self.log().matches(part).count() < times {
            assert!(self.qemu.try_wait().unwrap().is_none(), "QEMU ended before {part}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn send_nmi(&mut self) {
        self.order("inject-nmi", "");
    }

    pub fn wait_for_power_off(&mut self) {
        self.wait_for("guest-shutdown");
    }

    /// Waits until the first CPU of a PC has halted.
    pub fn wait_for_halt(&mut self) {
        loop {
            self.order("human-monitor-command", r#""command-line": "info registers""#);
            let registers = self.answers.by_ref().flatten().find(|line| line.contains("HLT="));
            if registers.expect("QEMU has ended").contains("HLT=1") {
                return;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Reads the screen, by the kernel's font.
    pub fn screen(&mut self) -> String {
        self.order("screendump", r#""filename": "screen""#);
        self.order("query-status", "");
        self.wait_for(r#""status""#);
        let picture = fs::read(self.folder.join("screen")).unwrap();
        let [_, size, _, pixels] = picture.splitn(4, |&byte| byte == b'\n').collect::<Vec<_>>()[..]
        else {
            panic!("not a PPM file")
        };
        let width: usize =
            str::from_utf8(size).unwrap().split(' ').next().unwrap().parse().unwrap();
        let character = |band: &[u8], column: usize| {
            let row = |y: usize| {
                (0..8).map(|x| (band[(2 * y * width + 8 * column + x) * 3] >> 7) << x).sum()
            };
            let glyph: [u8; 8] = std::array::from_fn(row);
            (b' '..=b'~')
                .find(|&it| BASIC_LEGACY[usize::from(it)] == glyph)
                .map_or('\u{fffd}', char::from)
        };
        let line =
            |band| String::from_iter((0..width / 8).map(|column| character(band, column))) + "\n";
        pixels.chunks_exact(width * 16 * 3).map(line).collect()
    }
}

impl Drop for TestBox {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
        if thread::panicking() {
            println!("serial log:\n{}", self.log().replace('\x1b', ""));
        }
    }
}
