//! The files of Linux's `/proc/sys` and `/sys/class/net` that programs read. They state facts, and
//! cannot be written.

use pagoda_vm::{LOWEST_ADDRESS, MAX_MAPPINGS};

use super::MakeText;
use crate::credentials::MAX_GROUPS;
use crate::errno::Result;
use crate::net::loopback;
use crate::process::table::{LAST_PID, task_limit};
use crate::random;
use crate::version::RELEASE;
use crate::vfs::MAX_DESCRIPTORS;
use crate::vfs::seq_file::Text;

/// Each file's directory, name and contents.
pub const FILES: &[(&str, &str, MakeText)] = &[
    ("sys/fs", "nr_open", |text| writeln!(text, "{MAX_DESCRIPTORS}")),
    ("sys/kernel", "ngroups_max", |text| writeln!(text, "{MAX_GROUPS}")),
    ("sys/kernel", "osrelease", |text| writeln!(text, "{RELEASE}")),
    ("sys/kernel", "ostype", |text| writeln!(text, "Linux")),
    ("sys/kernel", "pid_max", |text| writeln!(text, "{}", LAST_PID + 1)),
    ("sys/kernel", "randomize_va_space", |text| writeln!(text, "0")),
    ("sys/kernel", "threads-max", |text| writeln!(text, "{}", task_limit())),
    ("sys/kernel/random", "boot_id", boot_id),
    ("sys/net/core", "somaxconn", |text| writeln!(text, "{}", crate::net::MAX_BACKLOG)),
    ("sys/vm", "max_map_count", |text| writeln!(text, "{MAX_MAPPINGS}")),
    ("sys/vm", "mmap_min_addr", |text| writeln!(text, "{}", LOWEST_ADDRESS.0)),
    // 0 is Linux's default rule, which refuses only what could never fit.
    ("sys/vm", "overcommit_memory", |text| writeln!(text, "0")),
];

/// The files of `/sys/class/net/lo`.
pub const LOOPBACK: [(&str, MakeText); 3] = [
    ("ifindex", |text| writeln!(text, "{}", loopback::INDEX)),
    ("mtu", |text| writeln!(text, "{}", loopback::MTU)),
    ("type", |text| writeln!(text, "{}", loopback::HARDWARE_TYPE)),
];

/// A random UUID that lasts until power-off. Processes compare it to learn that they can share memory.
fn boot_id(text: &mut Text) -> Result<()> {
    static ID: spin::Once<[u8; 16]> = spin::Once::new();
    let mut id = [0; 16];
    random::fill(&mut id);
    // These bits give the version and the variant.
    (id[6], id[8]) = (id[6] & 0x0f | 0x40, id[8] & 0x3f | 0x80);
    for (index, byte) in ID.call_once(|| id).iter().enumerate() {
        let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
        write!(text, "{dash}{byte:02x}")?;
    }
    text.push(b"\n")
}
