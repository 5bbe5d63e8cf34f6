//! The tests that a whole run leaves to `--long`, so that it fits in 20 minutes on two cores.

use pagoda::options::Arch;

/// By a part of their names. Each needs a build of its own, or repeats a test that does run.
const EVERYWHERE: &[&str] = &[
    "release::",
    "lengthy::",
    "linux::bench::",
    "linux::exhaustion",
    "linux::image::",
    "linux::terminal::",
    "linux::programs",
    "linux::run::a_s",
    "linux::run::add_",
    "linux::run::closed_",
    "linux::run::env_",
    "linux::run::libraries_",
    "linux::run::megabytes_",
    "linux::run::orphans_",
    "linux::run::stats_",
    "linux::run::streams_",
    "linux::share::fetched_",
    "linux::share::writes_",
    "bochs::tags_off",
    "bochs::streams",
    "slow::selftest::",
    "disk::three_times_the_ram::sync",
    "three_times_the_ram::four_cpus",
    "races::glibc::sixteen_cpus",
    "exhaustion::musl",
    "64_cpus",
    "pxe_",
];

/// What differs little between architectures, and has run on x86-64.
const ON_ARM: &[&str] = &[
    "run::",
    "share::a_file_",
    "share::clean_",
    "share::fetched_",
    "share::writes_",
    "errors::",
    "shell::",
    "bench::",
    "cpus::16",
    "vm-cases::glibc::dvmt_off",
    "vm-cases::glibc::fork_",
    "vm-cases::glibc::reserve_off",
    "vm-cases::glibc::shootdown_sync",
    "vm-cases::glibc::sixteen_cpus",
    "vm-cases::glibc::tags_off",
    "vm-cases::glibc::tiny_rings",
    "races::glibc::four_cpus",
    "slow::pressure::",
    "limits_and_bombs",
    "disk::three_times_the_ram",
    "fork_copies_only_the_stack",
];

pub fn includes(name: &str, arch: Arch) -> bool {
    let on_arm = ON_ARM.iter().filter(|_| arch != Arch::X86_64);
    EVERYWHERE.iter().chain(on_arm).any(|part| name.contains(part))
}
