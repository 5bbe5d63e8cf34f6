//! Rust's libraries for bare metal: from rustup or, failing that, built here from their source.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::which;
use crate::build::cargo;
use crate::host::scratch::Scratch;
use crate::options::Arch;
use crate::{output_of, root, say};

const RUSTUP_LIMIT: Duration = Duration::from_secs(90);
const LARGE_DOWNLOAD_LIMIT: Duration = Duration::from_secs(600);

/// The compiler's own sysroot. Only an installed command can find itself without a compiler.
pub fn toolchain() -> Option<&'static Path> {
    static SYSROOT: OnceLock<PathBuf> = OnceLock::new();
    if SYSROOT.get().is_none() {
        let _ = SYSROOT.set(rustc(&["--print", "sysroot"]).ok()?.trim_end().into());
    }
    SYSROOT.get().map(PathBuf::as_path)
}

fn rustc(arguments: &[&str]) -> Result<String> {
    output_of(cargo::tool("rustc").args(arguments))
}

/// Named for the toolchain, whose libraries no other can use.
fn own_sysroot() -> PathBuf {
    super::folder().join("sysroot").join(toolchain().and_then(Path::file_name).unwrap_or_default())
}

fn libraries(sysroot: &Path, triple: &str) -> PathBuf {
    sysroot.join("lib/rustlib").join(triple).join("lib")
}

fn has_libraries(sysroot: &Path, triple: &str) -> bool {
    fs::read_dir(libraries(sysroot, triple)).is_ok_and(|mut files| files.next().is_some())
}

fn comes_with_toolchain(triple: &str) -> bool {
    toolchain().is_some_and(|sysroot| has_libraries(sysroot, triple))
}

pub fn is_installed(arch: Arch) -> bool {
    let triple = arch.facts().rust_target;
    comes_with_toolchain(triple) || has_libraries(&own_sysroot(), triple)
}

/// What makes cargo build for the target.
pub fn cargo_arguments(arch: Arch) -> Result<Vec<String>> {
    let triple = arch.facts().rust_target;
    let mut arguments = vec!["--target".into(), triple.into()];
    if !comes_with_toolchain(triple) {
        let flags = serde_json::to_string(&[Path::new("--sysroot"), &own_sysroot()])?;
        let keys = ["rustflags", "rustdocflags"];
        arguments.extend(keys.map(|key| format!("--config=target.{triple}.{key}={flags}")));
    }
    Ok(arguments)
}

pub fn install(arch: Arch) -> Result<()> {
    let triple = arch.facts().rust_target;
    if toolchain().is_none() {
        ensure!(which("rustup").is_some(), "Rust is missing: install it with rustup");
        // With no name, that is the one in rust-toolchain.toml.
        let install = ["toolchain", "install", "--no-self-update"];
        download(cargo::tool("rustup").args(install), LARGE_DOWNLOAD_LIMIT)?;
    }
    let Err(error) = rustup(&["target", "add", triple]) else { return Ok(()) };
    say!("{error:#}");
    say!("building the target from Rust's source instead, which takes about a minute");
    let scratch = Scratch::new()?;
    build(&source(scratch.path())?, scratch.path(), triple)
}

pub fn rustup(arguments: &[&str]) -> Result<()> {
    download(cargo::tool("rustup").args(arguments), RUSTUP_LIMIT)
}

/// Runs a tool that may hang on a network that drops its packets.
fn download(command: &mut Command, limit: Duration) -> Result<()> {
    let (name, scratch) = (command.get_program().display().to_string(), Scratch::new()?);
    let log = scratch.path().join("log");
    command.current_dir(root()).stdin(Stdio::null()).stdout(Stdio::null());
    match scratch.spawn(command.stderr(File::create(&log)?))?.wait_at_most(limit)? {
        Some(status) if status.success() => Ok(()),
        Some(_) => {
            let log = fs::read_to_string(log)?;
            bail!("{name} failed: {}", log.trim_end().lines().last().unwrap_or_default().trim())
        }
        None => bail!("{name} did not finish in {} seconds", limit.as_secs()),
    }
}

/// The `library` folder of the compiler's exact version.
fn source(folder: &Path) -> Result<PathBuf> {
    let library = |prefix: &Path| prefix.join("lib/rustlib/src/rust/library");
    let own = library(toolchain().context("rustc does not run")?);
    if own.is_dir() {
        return Ok(own);
    }
    if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find_map(which) {
        let version = rustc(&["--version"])?;
        let package = format!("rust-src=={}", version.split(' ').nth(1).unwrap_or_default());
        say!("fetching {package} from conda-forge");
        let prefix = folder.join("source");
        let mut create = Command::new(conda);
        create.args(["create", "-y", "--no-deps", "--override-channels", "-c", "conda-forge"]);
        match download(create.arg("-p").arg(&prefix).arg(package), LARGE_DOWNLOAD_LIMIT) {
            Ok(()) => return Ok(library(&prefix)),
            Err(error) => say!("{error:#}"),
        }
    }
    rustup(&["component", "add", "rust-src"])
        .context("cannot get Rust's source, which takes rustup or micromamba")?;
    Ok(own)
}

/// Has cargo build the libraries for an empty crate, and keeps them as a sysroot.
fn build(source: &Path, folder: &Path, triple: &str) -> Result<()> {
    let manifest =
        "package = { name = 'empty', edition = '2024' }\nlib.path = 'lib.rs'\n[workspace]";
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("lib.rs"), "#![no_std]")?;
    output_of(
        cargo::tool("cargo")
            .args(["build", "--release", "--target", triple, "-Zbuild-std=core,alloc"])
            .args(["-Zbuild-std-features=compiler-builtins-mem", "--manifest-path"])
            .arg(folder.join("Cargo.toml"))
            .env("CARGO_TARGET_DIR", folder.join("target"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
            .env(
                "RUSTFLAGS",
                "-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cforce-frame-pointers=yes",
            )
            .env_remove("CARGO_ENCODED_RUSTFLAGS"),
    )?;

    let (finished, mut copied) = (libraries(&own_sysroot(), triple), 0);
    let partial = finished.with_extension("partial");
    fs::create_dir_all(&partial)?;
    for file in fs::read_dir(folder.join("target").join(triple).join("release/deps"))? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        if (name.ends_with(".rlib") || name.ends_with(".rmeta")) && !name.starts_with("libempty") {
            copied += fs::copy(file.path(), partial.join(name))?;
        }
    }
    ensure!(copied > 0, "cargo built no libraries for {triple}");
    Ok(fs::rename(partial, finished)?)
}
