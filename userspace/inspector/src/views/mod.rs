//! Commands that lay out what `/proc` says.

pub mod memory;
pub mod processes;
pub mod system;

use alloc::format;
use alloc::string::String;

use pagoda_runtime::process::Pid;
use pagoda_runtime::{Errno, Result, fs, vm};

use crate::{Failure, Outcome};

/// `/proc/PID/FILE`, which may hold names that are not UTF-8.
fn read(pid: Pid, file: &str) -> Result<String> {
    let bytes = fs::read(&fs::path(format!("/proc/{pid}/{file}"))?)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Words an error in reaching a process.
fn about(pid: Pid) -> impl Fn(Errno) -> Failure {
    move |error| {
        let error = if error == Errno::ENOENT { Errno::ESRCH } else { error };
        Failure::Failed(format!("process {pid}: {error}"))
    }
}

pub fn require_pagoda() -> Outcome {
    vm::is_pagoda().then_some(()).ok_or_else(|| Failure::Failed("the kernel is not Pagoda".into()))
}
