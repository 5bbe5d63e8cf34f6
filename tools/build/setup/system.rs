//! The host's package manager, and its names for the packages that Pagoda knows by Debian's.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{each_once, which};

/// Names a file to read in place of `/etc/os-release`.
const RELEASE_VARIABLE: &str = "PAGODA_OS_RELEASE";

/// A Debian package, then its counterparts on Fedora, Arch and Homebrew. An empty text, like a
/// missing row, says that the system's own repositories have none that Pagoda can use.
const COUNTERPARTS: &[(&str, [&str; 3])] = &[
    ("qemu-system-x86", ["qemu-system-x86", "qemu-system-x86", "qemu"]),
    (
        "qemu-system-arm",
        ["qemu-system-aarch64 qemu-system-arm", "qemu-system-aarch64 qemu-system-arm", "qemu"],
    ),
    ("ovmf", ["edk2-ovmf", "edk2-ovmf", "qemu"]),
    ("qemu-efi-aarch64", ["edk2-aarch64", "edk2-aarch64", "qemu"]),
    ("grub-common", ["grub2-tools-extra", "grub", "x86_64-elf-grub"]),
    ("grub-pc-bin", ["grub2-pc-modules", "grub", ""]),
    ("grub-efi-amd64-bin", ["grub2-efi-x64-modules", "grub", "x86_64-elf-grub"]),
    ("mtools", ["mtools", "mtools", "mtools"]),
    ("xorriso", ["xorriso", "libisoburn", "xorriso"]),
    ("gcc", ["gcc", "gcc", ""]),
    ("libc6-dev", ["glibc-devel glibc-static", "glibc", ""]),
    ("musl-tools", ["musl-gcc musl-libc-static", "musl", ""]),
    // Fedora's cross compilers come without a C library.
    ("gcc-aarch64-linux-gnu", ["", "aarch64-linux-gnu-gcc", ""]),
    ("libc6-dev-arm64-cross", ["", "aarch64-linux-gnu-glibc", ""]),
    ("nbdkit", ["nbdkit", "nbdkit", ""]),
    ("shellcheck", ["ShellCheck", "shellcheck", "shellcheck"]),
    ("flake8", ["python3-flake8", "python-flake8", "flake8"]),
    ("mypy", ["python3-mypy", "mypy", "mypy"]),
    ("make", ["make", "make", ""]),
    ("python3", ["python3", "python", ""]),
    ("stress-ng", ["stress-ng", "stress-ng", ""]),
];

/// A kind of host, known by its package manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    /// Debian, Ubuntu and their relatives, where set-up installs packages itself.
    Apt,
    Fedora,
    Arch,
    Homebrew,
    Unknown,
}

impl System {
    pub fn of_host() -> Self {
        let managers = [
            ("apt-get", Self::Apt),
            ("dnf", Self::Fedora),
            ("pacman", Self::Arch),
            ("brew", Self::Homebrew),
        ];
        let found = managers.into_iter().find(|(manager, _)| which(manager).is_some());
        found.map_or(Self::Unknown, |(_, system)| system)
    }

    /// Whether a package is installed, judging by `sign`: a program's name, or a path on Debian.
    pub fn has(self, sign: &str) -> bool {
        match self {
            _ if !sign.starts_with('/') => program(sign).is_some(),
            Self::Apt => Path::new(sign).exists(),
            // The tests link statically, and Fedora packs that library apart from the headers.
            Self::Fedora if sign == "/usr/include/stdio.h" => {
                Path::new("/usr/lib64/libc.a").exists()
            }
            // These two keep files where Debian does, except for its folder of libraries.
            Self::Fedora | Self::Arch => {
                sign.starts_with("/usr/lib/x86_64-linux-gnu/") || Path::new(sign).exists()
            }
            // Nothing is known of where other systems keep files, so there only programs count.
            Self::Homebrew | Self::Unknown => {
                sign.strip_prefix("/usr/bin/").is_none_or(|name| which(name).is_some())
            }
        }
    }

    /// Tells the user how to install these Debian packages, or their counterparts, by hand.
    pub fn advice(self, packages: &[&str]) -> String {
        let (column, command) = match self {
            Self::Apt => return format!("as root, run: apt-get install {}", packages.join(" ")),
            Self::Fedora => (0, "as root, run: dnf install"),
            Self::Arch => (1, "as root, run: pacman -S"),
            Self::Homebrew => (2, "run: brew install"),
            Self::Unknown => return equivalents(packages),
        };
        let counterpart = |package: &str| {
            COUNTERPARTS.iter().find(|row| row.0 == package).map_or("", |row| row.1[column])
        };
        let own = each_once(packages.iter().flat_map(|it| counterpart(it).split_whitespace()));
        let rest = Vec::from_iter(packages.iter().copied().filter(|it| counterpart(it).is_empty()));
        // The command comes last, where it is easy to copy.
        let parts = [
            (!rest.is_empty()).then(|| equivalents(&rest)),
            (!own.is_empty()).then(|| format!("{command} {}", own.join(" "))),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("; and ")
    }
}

fn equivalents(packages: &[&str]) -> String {
    format!("install your system's equivalents of these Debian packages: {}", packages.join(" "))
}

/// True on Debian itself, which has every package that Pagoda asks for. A failure to install one is
/// an accident there, while on any other system it may be for good.
pub fn is_debian() -> bool {
    let path = env::var_os(RELEASE_VARIABLE).unwrap_or("/etc/os-release".into());
    let release = fs::read_to_string(path).unwrap_or_default();
    System::of_host() == System::Apt && release.lines().any(|line| line == "ID=debian")
}

/// Finds the program that Debian calls `name`. Fedora and Homebrew rename GRUB's tools.
pub fn program(name: &str) -> Option<PathBuf> {
    which(name).or_else(|| {
        let tool = name.strip_prefix("grub-")?;
        ["grub2-", "x86_64-elf-grub-"].iter().find_map(|prefix| which(format!("{prefix}{tool}")))
    })
}

/// Where systems keep data, and the like folder of the installation that `program` belongs to.
pub fn share_folders(program: &str) -> Vec<PathBuf> {
    let program = self::program(program).and_then(|path| path.canonicalize().ok());
    let own = program.and_then(|path| Some(path.parent()?.parent()?.join("share")));
    let usual = ["/usr/share", "/usr/local/share", "/opt/homebrew/share"].map(PathBuf::from);
    own.into_iter().chain(usual).collect()
}
