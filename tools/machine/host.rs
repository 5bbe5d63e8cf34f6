//! How QEMU uses the host: which CPUs, which pages, and any arguments of the user's own.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::monitor::Monitor;

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct HostOptions {
    /// Keeps each of the guest's CPUs on one of these host CPUs, in order
    #[arg(long, value_name = "CPU,...", value_delimiter = ',')]
    pub pin: Vec<u16>,
    /// The host's pages behind the guest's RAM. Huge ones hide what reservations do
    #[arg(long, value_enum, default_value = "any")]
    pub host_pages: HostPages,
    /// Gives QEMU one more argument; repeats
    #[arg(long = "qemu", value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_arguments: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum HostPages {
    #[default]
    Any,
    #[value(name = "4k", alias = "4K")]
    Small,
}

impl HostOptions {
    pub(super) fn check(&self, cpus: u8) -> Result<()> {
        let fits = self.pin.is_empty() || self.pin.len() == usize::from(cpus);
        ensure!(fits, "--pin needs one host CPU for each of the guest's {cpus}");
        Ok(())
    }

    /// The user's arguments come last, so they win.
    pub(super) fn prepare(&self, qemu: &mut Command) -> Result<()> {
        if self.host_pages == HostPages::Small {
            system::forbid_huge_pages().context("--host-pages 4k")?;
        }
        qemu.args(&self.qemu_arguments);
        Ok(())
    }

    /// Pins the CPUs of a QEMU that has not let them run yet.
    pub(super) fn pin(&self, monitor: &mut Monitor) -> Result<()> {
        let threads = monitor.threads()?;
        let are_apart = threads.windows(2).all(|pair| pair[0] != pair[1]);
        ensure!(are_apart, "--pin: QEMU runs all these CPUs on one thread");
        threads.iter().zip(&self.pin).try_for_each(|(&thread, &cpu)| {
            system::pin(thread, cpu.into())
                .with_context(|| format!("--pin: cannot use host CPU {cpu}"))
        })
    }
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
