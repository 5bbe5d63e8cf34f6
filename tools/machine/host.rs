//! How QEMU uses the host: which CPUs, which pages, and any arguments of the user's own.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::monitor::Monitor;
use crate::options::{HostOptions, HostPages};

/// The user's arguments come last, so they win.
pub fn prepare(options: &HostOptions, qemu: &mut Command) -> Result<()> {
    if options.host_pages == HostPages::Small {
        system::forbid_huge_pages().context("--host-pages 4k")?;
    }
    qemu.args(&options.qemu_arguments);
    Ok(())
}

/// Pins the CPUs of a QEMU that has not let them run yet.
pub fn pin(options: &HostOptions, monitor: &mut Monitor) -> Result<()> {
    let threads = monitor.threads()?;
    let are_apart = threads.windows(2).all(|pair| pair[0] != pair[1]);
    ensure!(are_apart, "--pin: QEMU runs all these CPUs on one thread");
    threads.iter().zip(&options.pin).try_for_each(|(&thread, &cpu)| {
        system::pin(thread, cpu.into()).with_context(|| format!("--pin: cannot use host CPU {cpu}"))
    })
}

#[cfg(target_os = "linux")]
mod system {
    use anyhow::{Context, Result, ensure};
    use rustix::thread::{self, CpuSet, Pid};

    /// For this process and all that it starts. It overrides QEMU's own request for huge pages.
    pub fn forbid_huge_pages() -> Result<()> {
        Ok(thread::disable_transparent_huge_pages(true)?)
    }

    pub fn pin(thread: i64, cpu: usize) -> Result<()> {
        ensure!(cpu < CpuSet::MAX_CPU, "the number is too large");
        let thread = Pid::from_raw(thread.try_into()?).context("QEMU names no thread")?;
        let mut only = CpuSet::new();
        only.set(cpu);
        Ok(thread::sched_setaffinity(Some(thread), &only)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use anyhow::{Result, bail};

    pub fn forbid_huge_pages() -> Result<()> {
        bail!("this needs a Linux host")
    }

    pub fn pin(_thread: i64, _cpu: usize) -> Result<()> {
        bail!("this needs a Linux host")
    }
}
