//! Debian's programs that the application benchmarks and tests run, and what each takes.

use std::path::PathBuf;

use anyhow::Result;

use crate::build::setup::debian::Program;
use crate::build::setup::{self, Need};
use crate::options::{Addition, Arch, Options, Package};
use crate::root;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum App {
    Make,
    Python,
    StressNg,
    Memcached,
    Apache,
    Redis,
}

/// Where the guest has tools/build/apps/files.
const FILES: &str = "/apps";
/// Its package would start a server on the host, so it is only unpacked.
const MEMCACHED: Program = Program::new("memcached", "memcached", Arch::X86_64);
/// Its package would add a user. Debian's `redis-server` is a link to the checker, which looks at
/// the name that it was started by.
const REDIS: [Program; 2] = [
    Program {
        file: "redis-check-rdb",
        ..Program::new("redis-tools", "redis-server", Arch::X86_64)
    },
    Program::new("redis-tools", "redis-benchmark", Arch::X86_64),
];

pub const fn busybox(arch: Arch) -> Program {
    Program::new("busybox-static", "busybox", arch)
}

impl App {
    pub const ALL: [Self; 6] =
        [Self::Make, Self::Python, Self::StressNg, Self::Memcached, Self::Apache, Self::Redis];

    pub fn name(self) -> &'static str {
        ["make", "python", "stress-ng", "memcached", "apache", "redis"][self as usize]
    }

    /// Each with the program that it brings, or else a library.
    pub fn packages(self) -> &'static [Package] {
        match self {
            Self::Make => &[("make", "/usr/bin/make"), ("gcc", "/usr/bin/gcc")],
            Self::Python => &[("python3", "/usr/bin/python3")],
            Self::StressNg => &[("stress-ng", "/usr/bin/stress-ng")],
            Self::Memcached => &[
                ("libmemcached-tools", "/usr/bin/memcaslap"),
                ("libmemcached-tools", "/usr/bin/memcping"),
                ("libsasl2-2", "/usr/lib/x86_64-linux-gnu/libsasl2.so.2"),
            ],
            Self::Apache => {
                &[("apache2-bin", "/usr/sbin/apache2"), ("apache2-utils", "/usr/bin/ab")]
            }
            Self::Redis => &[
                ("libatomic1", "/usr/lib/x86_64-linux-gnu/libatomic.so.1"),
                ("libjemalloc2", "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"),
                ("liblzf1", "/usr/lib/x86_64-linux-gnu/liblzf.so.1"),
            ],
        }
    }

    /// The programs that are taken out of their packages, which are not installed.
    fn unpacked(self) -> &'static [Program] {
        match self {
            Self::Memcached => &[MEMCACHED],
            Self::Redis => &REDIS,
            _ => &[],
        }
    }

    pub fn needs(self) -> Vec<Need> {
        let unpacked = self.unpacked().iter().copied().map(Need::Unpacked);
        [Need::App(self)].into_iter().chain(unpacked).collect()
    }

    /// Installs it, and has the guest of `options` hold it.
    pub fn add_to(self, options: &mut Options) -> Result<()> {
        setup::ensure(&self.needs())?;
        let signs = self.packages().iter().map(|&(_, sign)| PathBuf::from(sign));
        let programs = signs.filter(|path| !path.starts_with("/usr/lib"));
        let programs = programs.chain(self.unpacked().iter().map(|it| it.path()));
        options.other_programs.extend(programs.map(PathBuf::into_os_string));
        let host = root().join("tools/build/apps/files");
        options.additions.push(Addition { host, guest: FILES.into() });
        Ok(())
    }
}
