//! The files of Linux's `/proc/sys` that programs read. They state facts, and cannot be written.

use pagoda_vm::{LOWEST_ADDRESS, MAX_MAPPINGS};

use super::MakeText;
use crate::credentials::MAX_GROUPS;
use crate::process::table::{LAST_PID, task_limit};
use crate::version::RELEASE;
use crate::vfs::MAX_DESCRIPTORS;

/// Each file's directory, name and contents.
pub const FILES: &[(&str, &str, MakeText)] = &[
    ("sys/fs", "nr_open", |text| writeln!(text, "{MAX_DESCRIPTORS}")),
    ("sys/kernel", "ngroups_max", |text| writeln!(text, "{MAX_GROUPS}")),
    ("sys/kernel", "osrelease", |text| writeln!(text, "{RELEASE}")),
    ("sys/kernel", "ostype", |text| writeln!(text, "Linux")),
    ("sys/kernel", "pid_max", |text| writeln!(text, "{}", LAST_PID + 1)),
    ("sys/kernel", "randomize_va_space", |text| writeln!(text, "0")),
    ("sys/kernel", "threads-max", |text| writeln!(text, "{}", task_limit())),
    ("sys/net/core", "somaxconn", |text| writeln!(text, "{}", crate::net::MAX_BACKLOG)),
    ("sys/vm", "max_map_count", |text| writeln!(text, "{MAX_MAPPINGS}")),
    ("sys/vm", "mmap_min_addr", |text| writeln!(text, "{}", LOWEST_ADDRESS.0)),
    // 0 is Linux's default rule, which refuses only what could never fit.
    ("sys/vm", "overcommit_memory", |text| writeln!(text, "0")),
];
