//! What the command knows of each architecture, as one table.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use object::elf;

use crate::output_of;

/// A Debian package, and a program or path that shows it to be there.
pub type Package = (&'static str, &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
    Armv7,
}

pub struct Facts {
    /// Its name in prose.
    pub title: &'static str,
    pub rust_target: &'static str,
    pub pointer_bits: u32,
    pub elf_machine: elf::Machine,
    /// Debian's name for it, in compilers' names and library folders.
    pub gnu_triple: &'static str,
    /// And in its packages' names.
    pub debian_name: &'static str,
    /// The compiler for glibc comes first.
    pub c_compilers: &'static [Package],
    pub qemu: Package,
    /// The board, and any devices that it lacks.
    pub qemu_board: &'static [&'static str],
    /// Without performance counters, whose emulated cycles would only repeat the clock. On x86-64,
    /// also without the features that make Linux and glibc clear and copy with `rep stosb` and
    /// `rep movsb`, which QEMU runs and counts a byte at a time, and without MPX and protection
    /// keys, whose registers only Linux would save at each switch.
    pub qemu_cpu: &'static str,
    /// What `--cpu` gains, so that under `--icount` the clocks work and tell instructions apart.
    pub qemu_exact_clock: &'static str,
    /// What the board gains above eight CPUs.
    pub qemu_many_cpus: &'static [&'static str],
    /// What follows the name of a kind of virtio device, such as `virtio-blk`, to suit the board.
    pub qemu_virtio: &'static str,
    pub max_cpus: u8,
    /// Whether QEMU passes files and a command line only to a flat image, and not to an ELF file.
    pub boots_flat: bool,
}

const X86_64: Facts = Facts {
    title: "x86-64",
    rust_target: "x86_64-unknown-none",
    pointer_bits: 64,
    elf_machine: elf::EM_X86_64,
    gnu_triple: "x86_64-linux-gnu",
    debian_name: "amd64",
    c_compilers: &[
        ("gcc", "gcc"),
        ("libc6-dev", "/usr/include/stdio.h"),
        ("musl-tools", "musl-gcc"),
    ],
    qemu: ("qemu-system-x86", "qemu-system-x86_64"),
    qemu_board: &["-M", "q35,sata=off,smbus=off", "-device", "isa-debug-exit,iobase=0xf4,iosize=4"],
    qemu_cpu: "max,la57=off,-erms,-fsrm,-mpx,-pku",
    // QEMU 10 stops with "Bad icount read" when the timer is read through x2APIC.
    qemu_exact_clock: ",x2apic=off",
    qemu_many_cpus: &[],
    qemu_virtio: "-pci,disable-legacy=on",
    max_cpus: 255,
    boots_flat: false,
};

const AARCH64: Facts = Facts {
    title: "AArch64",
    rust_target: "aarch64-unknown-none-softfloat",
    pointer_bits: 64,
    elf_machine: elf::EM_AARCH64,
    gnu_triple: "aarch64-linux-gnu",
    debian_name: "arm64",
    c_compilers: &[
        ("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
        ("libc6-dev-arm64-cross", "/usr/aarch64-linux-gnu/include/stdio.h"),
    ],
    qemu: ("qemu-system-arm", "qemu-system-aarch64"),
    qemu_board: &["-M", "virt"],
    qemu_cpu: "cortex-a72,pmu=off",
    qemu_exact_clock: ",cntfrq=1000000000",
    qemu_many_cpus: &["-M", "gic-version=3"],
    qemu_virtio: "-device",
    max_cpus: 255,
    boots_flat: true,
};

const ARMV7: Facts = Facts {
    title: "ARMv7",
    rust_target: "armv7a-none-eabi",
    pointer_bits: 32,
    elf_machine: elf::EM_ARM,
    gnu_triple: "arm-linux-gnueabihf",
    debian_name: "armhf",
    c_compilers: &[
        ("gcc-arm-linux-gnueabihf", "arm-linux-gnueabihf-gcc"),
        ("libc6-dev-armhf-cross", "/usr/arm-linux-gnueabihf/include/stdio.h"),
    ],
    qemu: ("qemu-system-arm", "qemu-system-arm"),
    qemu_board: &["-M", "virt,highmem=off"],
    qemu_cpu: "cortex-a15",
    qemu_exact_clock: ",cntfrq=1000000000",
    qemu_many_cpus: &[],
    qemu_virtio: "-device",
    max_cpus: 8,
    boots_flat: true,
};

impl Arch {
    pub const ALL: [Self; 3] = [Self::X86_64, Self::Aarch64, Self::Armv7];

    pub fn facts(self) -> &'static Facts {
        match self {
            Self::X86_64 => &X86_64,
            Self::Aarch64 => &AARCH64,
            Self::Armv7 => &ARMV7,
        }
    }

    /// True if the host's own programs are of this architecture.
    pub fn is_native(self) -> bool {
        std::env::consts::ARCH == super::word(self)
    }

    /// The major and minor numbers of the QEMU that runs this architecture.
    pub fn qemu_version(self) -> Result<(u32, u32)> {
        let text = output_of(Command::new(self.facts().qemu.1).arg("--version"))?;
        let mut numbers = text.split([' ', '.']).filter_map(|word| word.parse().ok());
        numbers.next().zip(numbers.next()).with_context(|| format!("no QEMU version in {text:?}"))
    }

    /// Where Debian's cross compilers keep what the guest expects under `/`.
    pub fn cross_root(self) -> PathBuf {
        PathBuf::from("/usr").join(self.facts().gnu_triple)
    }
}
