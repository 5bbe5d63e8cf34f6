//! `image`, `report` and `--boot`: images on a machine that only listens, and their logs.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use pagoda::machine::loader::find_limine;
use pagoda::options::{Accel, Arch};
use pagoda::output_of;
use tempfile::TempDir;

use crate::hardware::qemu;
use crate::harness::{Ran, Run, Suite, pagoda, run};
use crate::test_box::{CAPTURE, DISK, TestBox, USB};

fn folder() -> TempDir {
    tempfile::Builder::new().prefix("an imäge ").tempdir().unwrap()
}

fn image(folder: &Path, options: &str, command: &[&str]) -> Ran {
    pagoda(&format!("image --checked -o image {options}")).args(command).within(folder).succeeds()
}

/// It takes no `--arch`.
fn report(folder: &Path, words: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pagoda"));
    command.arg("report").args(words.split_whitespace());
    Run::new(command).within(folder)
}

pub fn add(suite: &mut Suite) {
    let no_limine = || {
        let found = find_limine(None, crate::harness::arch()).unwrap();
        found.is_none().then_some("Limine is absent: see --limine")
    };
    if suite.arch == Arch::Aarch64 {
        suite.unless(no_limine, "image::limine::uefi::acpi", || {
            appliance_from_usb("", "-device ramfb -M gic-version=3", "by Limine");
        });
        suite.unless(no_limine, "image::limine::uefi::device_tree_at_el2", || {
            let options = format!("--boot uefi -v {}", qemu("-M acpi=off,virtualization=on"));
            run(&options, "cat")
                .input("typed")
                .succeeds()
                .prints("typed")
                .complains_of("by Limine");
        });
    }
    if suite.arch != Arch::X86_64 {
        return;
    }
    suite.unless(no_limine, "image::limine::uefi::usb", || {
        appliance_from_usb("", "-device VGA", "by Limine");
    });
    suite.unless(no_limine, "image::limine::bios::cd", || {
        run("--boot bios -v", "cat")
            .input("typed")
            .succeeds()
            .prints("typed")
            .complains_of("by Limine");
    });
    suite.test("image::grub::uefi::usb", || {
        appliance_from_usb("--grub", "-device VGA", "Multiboot2");
    });
    suite.test("image::grub::bios::cd", || {
        let ran = run("--boot bios --grub -v", "cat").input("typed").succeeds().prints("typed");
        ran.complains_of("Multiboot2");
    });
    suite.test("image::grub::bios::shell", shell);
    suite.test("image::grub::bios::no_serial_port", no_serial_port);
    suite.test("image::grub::bios::a_panic_reboots_and_is_symbolised", panic_and_reboot);
    suite.test("slow::linux::image::grub::bios::sweep", sweep);
    suite.test("image::grub::bios::pxe_and_what_is_not_replaced", pxe);
    let no_nodes = || make_node(&folder().path().join("node")).err().map(|_| "mknod needs root");
    suite.unless(no_nodes, "image::a_block_device_is_refused", || {
        let folder = folder();
        make_node(&folder.path().join("node")).unwrap();
        std::os::unix::fs::symlink("node", folder.path().join("link")).unwrap();
        for name in ["node", "link"] {
            pagoda(&format!("image -o {name}"))
                .within(&folder)
                .is_refused(125, "is a block device");
        }
    });
}

/// Linux keeps this major number for local experiments, so the node leads nowhere.
fn make_node(path: &Path) -> anyhow::Result<String> {
    output_of(Command::new("mknod").arg(path).args(["b", "60", "0"]))
}

/// The serial log and the screen must each give the program's output and status.
fn appliance_from_usb(options: &str, devices: &str, loader: &str) {
    let folder = folder();
    let folder = folder.path();
    fs::write(folder.join("data"), b"\xff\0a\r\n").unwrap();
    image(
        folder,
        &format!("{options} --add data"),
        &["sh", "-c", "cat - data; echo no >&2; exit 7"],
    );
    let mut machine = TestBox::start(folder, true, &format!("{USB} {CAPTURE} {devices}"));
    machine.wait_for_power_off();
    assert!(machine.log().contains(loader));
    report(folder, "log").exits(7).prints(b"\xff\0a\r\n").complains("no\n");
    let screen = machine.screen();
    assert!(
        screen.contains(r"out \xff\x00a\r\n") && screen.contains("leak check passed"),
        "{screen}"
    );

    let damaged = machine.log().replace("exited 7", "exited 0");
    report(folder, "-").input(damaged).exits(125).complains_of("is damaged");
    let cut = machine.log().replace("leak check passed", "");
    report(folder, "-").input(cut).exits(125).complains_of("ends before the boot does");
}

/// The network and its TFTP server are inside QEMU.
fn pxe() {
    let folder = folder();
    let folder = folder.path();
    let write = |words: &str| pagoda(&format!("image --checked --grub {words}")).within(folder);
    fs::write(folder.join("image"), [0; 512]).unwrap();
    write("-o image --add image").is_refused(125, "cannot replace it");
    fs::create_dir_all(folder.join("site/boot/grub")).unwrap();
    fs::write(folder.join("site/boot/grub/grub.cfg"), "theirs").unwrap();
    write("--pxe site").exits(125).complains_of("would replace");
    assert_eq!(fs::read(folder.join("site/boot/grub/grub.cfg")).unwrap(), b"theirs");

    write("--pxe tftp -- echo served").succeeds();
    let network = "-netdev user,id=net,restrict=on,tftp=tftp,bootfile=boot/grub/i386-pc/core.0 \
                   -device virtio-net-pci,netdev=net,bootindex=0";
    TestBox::start(folder, false, &format!("{network} {CAPTURE}")).wait_for_power_off();
    report(folder, "log").succeeds().prints("served\n");
}

fn no_serial_port() {
    let folder = folder();
    image(folder.path(), "--grub", &["echo", "seen"])
        .complains_of("using the system's GRUB and Multiboot2");
    let mut machine = TestBox::start(folder.path(), false, &format!("{USB} -device VGA"));
    machine.wait_for_power_off();
    let screen = machine.screen();
    assert!(screen.contains(r"out seen\n") && screen.contains("leak check passed"), "{screen}");
}

/// With no program, the image gives a person a terminal: it echoes, erases and ends lines.
fn shell() {
    let folder = folder();
    image(folder.path(), "--grub", &[]);
    let line =
        "-chardev socket,id=line,path=line,server=on,wait=off,logfile=log -serial chardev:line";
    let mut machine = TestBox::start(folder.path(), false, &format!("{DISK} {line}"));
    machine.wait_for_log("$ ", 1);
    let mut keyboard = UnixStream::connect(folder.path().join("line")).unwrap();
    keyboard.write_all(b"echo ax\x7fb\r\x04").unwrap();
    machine.wait_for_power_off();
    assert!(machine.log().contains("\nab\r\n"));
}

fn panic_and_reboot() {
    let folder = folder();
    let folder = folder.path();
    let options = "--grub --timeout 1 --set panic=reboot --set console=ttyS1,115200";
    image(folder, options, &["sleep", "1000"]);
    let mut machine = TestBox::start(folder, false, &format!("{DISK} -serial null {CAPTURE}"));
    machine.wait_for_log("pagoda: version", 2);
    drop(machine);
    let ran = report(folder, "log").exits(124).complains_of("the deadline has passed");
    assert!(!crate::kernel::source_lines(&ran.errors()).is_empty(), "no frame has a source line");

    let symbols = folder.join("image.symbols");
    fs::copy(env!("CARGO_BIN_EXE_pagoda"), &symbols).unwrap();
    let ran = report(folder, "log").exits(124).complains_of("found no symbols of build");
    assert!(crate::kernel::source_lines(&ran.errors()).is_empty());
}

/// Both kernels' logs make one table. Pagoda's boot also takes NMIs.
fn sweep() {
    let folder = folder();
    let folder = folder.path();
    for kernel in ["pagoda", "linux", "linux-stock"] {
        image(folder, &format!("--grub --kernel {kernel} --bench null-call --rounds 2"), &[]);
        let mut machine = TestBox::start(folder, false, &format!("{DISK} {CAPTURE}"));
        if kernel == "pagoda" {
            machine.wait_for_log("pagoda: started", 1);
            (0..3).for_each(|_| machine.send_nmi());
        }
        machine.wait_for_power_off();
        fs::rename(folder.join("log"), folder.join(kernel)).unwrap();
    }
    let text =
        report(folder, "pagoda linux linux-stock --json json").succeeds().complains("").output();
    // Linux cannot tell a hypervisor from an emulator, so the table is marked emulated under both.
    let platform =
        if TestBox::accelerator() == Accel::Kvm { "a hypervisor" } else { "an emulator" };
    assert!(text.contains(&format!("[emulated: pagoda on {platform}, 2 CPUs")));
    assert!(text.contains("n=10"));
    let json: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("json")).unwrap()).unwrap();
    let sides = json["benchmarks"][0]["sides"].as_array().unwrap();
    let labels = Vec::from_iter(sides.iter().map(|it| &it["label"]));
    assert_eq!(labels, ["all on", "all off", "Linux", "Linux, huge pages", "Linux, stock"]);
    assert_eq!(sides[1]["settings"]["shootdown"], "sync");
}
