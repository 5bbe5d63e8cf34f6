//! `pagoda setup` and `pagoda doctor`: what this host has, and what it lacks.

use std::io::{self, Write};

use anyhow::Result;

use crate::build::guest;
use crate::build::setup::{Need, advice, gather};
use crate::options::Arch;
use crate::{machine, say};

/// `pagoda setup`: installs all that this host can get, and says what is then usable.
pub fn run(only: Option<Arch>) -> Result<()> {
    gather(&Need::all(only))?.iter().for_each(|lack| say!("{lack}"));
    doctor(only).map(drop)
}

/// Says what is usable, and returns whether `run` is: on that architecture, or else on x86-64.
pub fn doctor(only: Option<Arch>) -> Result<bool> {
    let mut out = io::stdout().lock();
    for need in Need::all(only) {
        let ((name, used_for), missing) = (need.name_and_use(), need.missing());
        if missing.is_empty() {
            writeln!(out, "ok       {name} (for {used_for})")?;
        } else {
            writeln!(out, "missing  {name} (for {used_for}): {}", missing.join(", "))?;
        }
    }
    if let Some(advice) = advice(&Need::all(only)) {
        writeln!(out, "         for the missing packages, {advice}")?;
    }
    match machine::kvm_obstacle() {
        None => writeln!(out, "ok       KVM")?,
        Some(obstacle) => writeln!(out, "unused   KVM: {obstacle}, so QEMU emulates")?,
    }
    let arch = only.unwrap_or(Arch::X86_64);
    Ok(guest::need(arch, false).iter().chain([&Need::Qemu(arch)]).all(|it| it.missing().is_empty()))
}
