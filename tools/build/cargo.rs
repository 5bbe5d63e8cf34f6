//! Runs cargo in the source tree, and learns what it built.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::build::setup;
use crate::host::home;
use crate::{output_of, root, say};

/// The packages and names of the programs that the command builds for itself when it needs them.
pub const HOST_PROGRAMS: &[(&str, &str)] = &[("pagoda-model", "unmap-messages")];

/// A tool of the pinned toolchain. As another project's test runner, the command inherits that
/// project's choices, which must not reach Pagoda's builds.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.current_dir(root()).env("RUSTUP_AUTO_INSTALL", "0").env_remove("RUSTUP_TOOLCHAIN");
    command
}

pub fn command(verb: &str) -> Command {
    let mut command = tool("cargo");
    command.args([verb, "--locked", "--quiet"]);
    if setup::is_offline() {
        command.arg("--offline");
    }
    command
}

pub struct Executable {
    /// The name of its cargo target.
    pub name: String,
    pub path: PathBuf,
    /// The folder of its package.
    pub package: PathBuf,
    pub is_test: bool,
}

/// Runs a command that builds. Only a terminal hears of it, and only if it takes a while.
pub fn build(command: &mut Command, what: &str) -> Result<Vec<Executable>> {
    let (building, built) = mpsc::channel::<()>();
    let messages = thread::scope(|scope| {
        scope.spawn(move || {
            let slow = built.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout);
            if slow && io::stderr().is_terminal() {
                say!("building {what}");
            }
        });
        let _building = building;
        output_of(command.arg("--message-format=json-render-diagnostics"))
    })?;
    Ok(messages.lines().filter_map(executable).collect())
}

/// One of [`HOST_PROGRAMS`].
pub fn host_program(package: &str, name: &str) -> Result<PathBuf> {
    if let Some(path) = home::prebuilt(name) {
        return Ok(path);
    }
    let built = build(command("build").args(["-p", package, "--bin", name]), name)?.pop();
    Ok(built.with_context(|| format!("cargo built no {name}"))?.path)
}

fn executable(message: &str) -> Option<Executable> {
    let message: Value = serde_json::from_str(message).ok()?;
    Some(Executable {
        name: message["target"]["name"].as_str()?.to_owned(),
        path: message["executable"].as_str()?.into(),
        package: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
        is_test: message["profile"]["test"].as_bool()?,
    })
}
