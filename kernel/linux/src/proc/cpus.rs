//! The files that describe the CPUs: `/proc/cpuinfo`, and those in `/sys/devices/system/cpu`.

use pagoda_core::machine::cpu_count;
use pagoda_hal::{CpuPlace, MAX_CPUS};

use super::MakeText;
use crate::arch;
use crate::errno::{Errno, Result};
use crate::vfs::seq_file::Text;

/// The files about all the CPUs. Every CPU that there is, is online.
pub const FILES: [(&str, MakeText); 4] = [
    ("kernel_max", |text| writeln!(text, "{}", MAX_CPUS - 1)),
    ("online", cpu_range),
    ("possible", cpu_range),
    ("present", cpu_range),
];

/// Writes a file about one CPU, given where all the CPUs are and where that one is.
pub type Describe = fn(&mut Text, &[CpuPlace], CpuPlace) -> Result<()>;

/// The files of `cpuN/topology`.
pub const TOPOLOGY: [(&str, Describe); 4] = [
    ("core_id", |text, _, cpu| writeln!(text, "{}", cpu.core)),
    ("core_siblings", |text, all, cpu| write_mask(text, all, |it| it.package == cpu.package)),
    ("physical_package_id", |text, _, cpu| writeln!(text, "{}", cpu.package)),
    ("thread_siblings", |text, all, cpu| write_mask(text, all, |it| it.core == cpu.core)),
];

pub fn cpuinfo(text: &mut Text) -> Result<()> {
    // All CPUs are alike, so this one's description serves for the others.
    let mut model = Text::default();
    arch::describe_cpu(&mut model).or(Err(Errno::ENOMEM))?;
    (0..cpu_count()).try_for_each(|cpu| {
        writeln!(text, "processor\t: {cpu}")?;
        text.push(model.as_bytes())?;
        text.push(b"\n")
    })
}

fn cpu_range(text: &mut Text) -> Result<()> {
    match cpu_count() {
        1 => writeln!(text, "0"),
        count => writeln!(text, "0-{}", count - 1),
    }
}

/// Writes a set of CPUs as Linux does: in hexadecimal, highest first, with a comma after every 32.
fn write_mask(text: &mut Text, all: &[CpuPlace], is_in: impl Fn(&CpuPlace) -> bool) -> Result<()> {
    for (index, group) in all.chunks(32).enumerate().rev() {
        let bits = group.iter().rev().fold(0, |bits, cpu| bits << 1 | u32::from(is_in(cpu)));
        let (width, end) = (group.len().div_ceil(4), if index == 0 { '\n' } else { ',' });
        write!(text, "{bits:0width$x}{end}")?;
    }
    Ok(())
}
