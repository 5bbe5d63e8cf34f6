//! A temporary folder and a process group that cannot outlive the command.
//!
//! A signal handler could not promise that, since `SIGKILL` runs none. Instead a shell leads the
//! group and reads a pipe that only this process can write. The pipe closes when the [`Scratch`] is
//! dropped or this process dies; the shell then removes the folder and kills the group.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// The group is stopped first, so that none of it adds a file behind `rm`.
const GUARD: &str =
    r#"trap '' HUP INT TERM; read -r _; kill -TERM 0; rm -rf "$1" || rm -rf "$1"; kill -KILL 0"#;

/// Only the user may enter the folder, which holds copies of their files and the machine's sockets.
fn private(prefix: &str) -> tempfile::Builder<'_, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).permissions(Permissions::from_mode(0o700));
    builder
}

pub struct Scratch {
    folder: PathBuf,
    guard: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = private("pagoda-").tempdir();
        Self::guard(folder.context("cannot make a temporary folder")?)
    }

    /// On the file system of `parent`, so that what it holds can be renamed out of it.
    pub fn within(parent: &Path) -> Result<Self> {
        Self::guard(private(".pagoda-").tempdir_in(parent)?)
    }

    fn guard(folder: TempDir) -> Result<Self> {
        let guard = Command::new("/bin/sh")
            .args(["-c", GUARD, "pagoda-guard"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run /bin/sh")?;
        Ok(Self { folder: folder.keep(), guard })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Starts `command` in the group. Being in the background, it must not use the terminal.
    pub fn spawn(&self, command: &mut Command) -> Result<Member> {
        let child = command.process_group(self.guard.id() as i32).spawn();
        child.map(Member).with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // This closes the pipe first.
        let _ = self.guard.wait();
    }
}

/// A process of the group, which is killed and reaped on drop.
pub struct Member(pub Child);

impl Member {
    /// `None` if it is still running after `limit`.
    pub fn wait_at_most(&mut self, limit: Duration) -> Result<Option<ExitStatus>> {
        let start = Instant::now();
        loop {
            match self.0.try_wait()? {
                None if start.elapsed() < limit => sleep(Duration::from_millis(5)),
                status => return Ok(status),
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
