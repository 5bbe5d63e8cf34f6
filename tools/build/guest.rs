//! Builds what runs in the guest: the kernel and the bundled programs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::build::cargo;
use crate::build::setup::{self, Need};
use crate::host::home;
use crate::options::{Arch, word};
use crate::root;

/// Every binary of the packages under userspace/, by name.
pub type Programs = BTreeMap<String, PathBuf>;

const KERNEL_PACKAGE: &str = "pagoda-kernel";
/// The binaries that hold several programs, and the names that each answers to.
const TOOLS: [(&str, &str); 2] = [
    ("toolbox", "cat echo false grep ls mkdir pwd rm sh sleep true zygote"),
    ("inspector", "counters demo epochs help kill maps ps reservations set tables tokens walk"),
];

/// Each such name, and its binary.
pub fn tools() -> impl Iterator<Item = (&'static str, &'static str)> {
    TOOLS.into_iter().flat_map(|(binary, names)| names.split(' ').map(move |name| (name, binary)))
}

/// A cargo command on the kernel and the bundled programs.
pub fn cargo(verb: &str, arch: Arch) -> Result<Command> {
    let mut command = cargo::command(verb);
    // These would replace the flags in .cargo/config.toml, without which nothing boots.
    command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    command.args(setup::target::cargo_arguments(arch)?).args(["-p", KERNEL_PACKAGE]);
    command.args(packages_in("userspace")?.iter().flat_map(|package| ["-p", package]));
    Ok(command)
}

/// Where a package keeps its release build.
pub fn packaged_kernel(arch: Arch) -> String {
    format!("{}/kernel", word(arch))
}

pub fn packaged_programs(arch: Arch) -> String {
    format!("{}/bin", word(arch))
}

/// What building takes: nothing, if the build is at hand.
pub fn need(arch: Arch, checked: bool) -> Option<Need> {
    Build::at_hand(arch, checked).is_none().then_some(Need::Target(arch))
}

/// Builds, and returns a variable that tells further commands where the build is. That spares
/// each of a test run's boots a call to cargo.
pub fn hand_down(arch: Arch, checked: bool) -> Result<(String, OsString)> {
    let build = Build::get(arch, checked)?;
    let paths = env::join_paths([&build.kernel].into_iter().chain(build.programs.values()));
    // A path with a colon has no place in the list. Those commands ask cargo after all.
    Ok((Build::variable(arch, checked), paths.unwrap_or_default()))
}

struct Build {
    kernel: PathBuf,
    programs: Programs,
}

impl Build {
    fn variable(arch: Arch, checked: bool) -> String {
        format!("PAGODA_BUILT_{}_{checked}", word(arch))
    }

    /// From [`hand_down`], or else from a package.
    fn at_hand(arch: Arch, checked: bool) -> Option<Self> {
        let paths = match env::var_os(Self::variable(arch, checked)) {
            Some(list) if !list.is_empty() => Vec::from_iter(env::split_paths(&list)),
            _ if checked => return None,
            _ => {
                let programs = fs::read_dir(home::prebuilt(packaged_programs(arch))?).ok()?;
                let kernel = home::prebuilt(packaged_kernel(arch))?;
                [kernel].into_iter().chain(programs.flatten().map(|it| it.path())).collect()
            }
        };
        let (kernel, programs) = paths.split_first()?;
        let named = |path: &PathBuf| Some((path.file_name()?.to_str()?.to_owned(), path.clone()));
        Some(Self { kernel: kernel.clone(), programs: programs.iter().filter_map(named).collect() })
    }

    /// One command for both, so that they share their dependencies' builds.
    fn compile(arch: Arch, checked: bool) -> Result<Self> {
        let mut command = cargo("build", arch)?;
        command.args(["--profile", if checked { "guest-checked" } else { "guest" }]);
        let built = cargo::build(&mut command, "the kernel and the bundled programs")?;
        let mut programs = Programs::from_iter(built.into_iter().map(|it| (it.name, it.path)));
        let kernel = programs.remove(KERNEL_PACKAGE).context("cargo built no kernel")?;
        Ok(Self { kernel, programs })
    }

    /// Asks cargo once a process, however many machines that boots.
    fn get(arch: Arch, checked: bool) -> Result<&'static Self> {
        static BUILDS: [[OnceLock<Build>; 2]; Arch::ALL.len()] =
            [const { [const { OnceLock::new() }; _] }; _];
        let cell = &BUILDS[arch as usize][usize::from(checked)];
        if let Some(build) = cell.get() {
            return Ok(build);
        }
        let build =
            Self::at_hand(arch, checked).map_or_else(|| Self::compile(arch, checked), Ok)?;
        Ok(cell.get_or_init(|| build))
    }
}

pub fn kernel(arch: Arch, checked: bool) -> Result<&'static PathBuf> {
    Build::get(arch, checked).map(|build| &build.kernel)
}

pub fn programs(arch: Arch, checked: bool) -> Result<&'static Programs> {
    Build::get(arch, checked).map(|build| &build.programs)
}

/// The names of the packages in the subfolders of `top`, a folder of the source tree.
///
/// `cargo metadata` would say the same, at the price of one more start of cargo for every run.
pub fn packages_in(top: &str) -> Result<Vec<String>> {
    let mut packages = Vec::new();
    for folder in fs::read_dir(root().join(top)).context("cannot read the checkout")? {
        let Ok(manifest) = fs::read_to_string(folder?.path().join("Cargo.toml")) else { continue };
        let name = manifest.lines().find_map(|line| line.strip_prefix("name = "));
        packages.extend(name.map(|name| name.trim_matches('"').to_owned()));
    }
    Ok(packages)
}
