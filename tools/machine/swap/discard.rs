//! Discards the swapped pages from a file or an export once the machine has stopped.
//!
//! The command cannot do that itself if it is killed. So a shell in a process group of its own
//! waits on a pipe, the *lifeline*, which only the command and QEMU can write. When both have let
//! go of it, no more pages can be written, and the shell becomes `pagoda discard-swap`. That has
//! the disk's descriptor as its stdout, and so keeps a file locked until it is clean. On stderr it
//! writes an empty line once it has reached the disk, and then any error.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{mark, nbd};
use crate::say;

const WAIT_THEN_RUN: &str = r#"trap '' HUP INT QUIT TERM; read -r _; exec "$@""#;
/// How long the command waits for a server to answer, before it leaves that to the discarder.
const SERVER_PATIENCE: Duration = Duration::from_secs(3);

/// The process that will discard the pages. Dropping this waits for it, so drop it after the
/// emulator and every copy of the lifeline.
pub struct Discarder {
    process: Child,
    report: UnixStream,
    is_remote: bool,
}

impl Discarder {
    /// `disk` is a marked file, or else QEMU's connection to that server's export.
    pub(super) fn start(disk: OwnedFd, export: Option<(SocketAddr, &str)>) -> Result<Self> {
        let (report, its_report) = UnixStream::pair()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WAIT_THEN_RUN, "pagoda-discarder"]);
        shell.arg(std::env::current_exe()?).args(["discard-swap", "--"]);
        shell.args(export.iter().flat_map(|(server, name)| [server.to_string(), name.to_string()]));
        shell.stdin(Stdio::piped()).stdout(disk).stderr(OwnedFd::from(its_report));
        let process = shell.current_dir("/").process_group(0).spawn();
        Ok(Self {
            process: process.context("cannot run /bin/sh")?,
            report,
            is_remote: export.is_some(),
        })
    }

    /// A copy of the lifeline, for QEMU.
    pub(super) fn lifeline(&self) -> Result<OwnedFd> {
        Ok(self.process.stdin.as_ref().context("no lifeline")?.as_fd().try_clone_to_owned()?)
    }
}

impl Drop for Discarder {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let mut said = vec![b'\n'];
        let _ = self.report.set_read_timeout(self.is_remote.then_some(SERVER_PATIENCE));
        if self.report.read(&mut said).is_err() {
            let patience = nbd::PATIENCE;
            say!(
                "the swap server is silent, and keeps the swapped data unless it answers in {patience:?}"
            );
            return;
        }
        let _ = self.report.set_read_timeout(None);
        let _ = self.report.read_to_end(&mut said);
        if !self.process.wait().is_ok_and(|status| status.success()) {
            let said = String::from_utf8_lossy(&said);
            say!(
                "the swapped data was not discarded: {}",
                said.trim().trim_start_matches("pagoda: ")
            );
        }
    }
}

/// The work of `pagoda discard-swap`: empties the file on stdout, or else that server's export.
pub fn discard(server: Option<SocketAddr>, export: &str) -> Result<()> {
    let disk = io::stdout().as_fd().try_clone_to_owned()?;
    // Nobody may be listening any more.
    let tell_of_contact = || drop(writeln!(io::stderr()));
    let Some(server) = server else {
        tell_of_contact();
        return mark::discard(&mut File::from(disk));
    };
    // The server may still be carrying out QEMU's last writes. It hangs up when it has done so.
    let mut earlier = TcpStream::from(disk);
    earlier.set_nonblocking(false)?;
    let _ = earlier.set_read_timeout(Some(nbd::PATIENCE));
    let _ = earlier.shutdown(Shutdown::Write);
    let _ = io::copy(&mut earlier, &mut io::sink());
    let mut export = nbd::Export::open(nbd::connect(server)?, export)?;
    tell_of_contact();
    mark::discard(&mut export)
}
