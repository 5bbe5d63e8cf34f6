//! `/proc` and `/sys`. Their directories are ordinary ones; their files are made as they are read.

mod contents;
mod cpus;
mod directories;
mod mechanisms;
mod memory;
mod process;
mod smaps;
mod sysctl;
mod system;

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};

use pagoda_abi::settings::{Changes, Setting};
use pagoda_core::sync::Lock;
use pagoda_hal::{CpuPlace, LEAF_SPAN, VirtAddr};

use self::directories::Processes;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::net::loopback;
use crate::process::Process;
use crate::vfs::buffers::Buffers;
use crate::vfs::inode::{Content, FileSystem, GeneratedFile, Inode};
use crate::vfs::seq_file::{SeqFile, Text};

/// Writes the whole of a file that describes the machine.
type MakeText = fn(&mut Text) -> Result<()>;

/// A regular file of `/proc` or `/sys`.
pub enum ProcFile {
    System(MakeText),
    /// A file about where one CPU is, among all of them.
    Topology(cpus::Describe, &'static [CpuPlace], CpuPlace),
    Setting(Setting),
    /// `transparent_hugepage/enabled`, which is the setting `huge` in Linux's form.
    HugeChoices,
    /// A file of `/proc/PID`. The reference is weak, so that an open file does not keep its process
    /// alive.
    Process(Weak<Process>, View),
}

/// What a file of `/proc/PID` shows of its process.
#[derive(Clone, Copy)]
pub enum View {
    Text(fn(&Process, &mut Text) -> Result<()>),
    /// `comm`. Like the next two, it describes the thread with this ID, or else the whole process.
    Name(Option<Pid>),
    Status(Option<Pid>),
    /// Anyone may read `stat`, but only the process's owner sees addresses there.
    Stat(Option<Pid>),
    /// Text that is made from an address on. The function says where its next piece starts.
    Mappings(fn(&Process, &mut Text, usize) -> Result<Option<usize>>),
    ClearRefs,
    /// Bytes that the function reads from an offset, with no text kept between two reads.
    Bytes(fn(&Process, &mut Buffers, u64) -> Result<()>),
    /// `cmdline`, which is the one part of a process's memory that anyone may read.
    Arguments,
    Memory,
    Listing(&'static mechanisms::Listing),
    Walk(VirtAddr),
}

impl View {
    /// The same file in the directory of `thread`, or else in that of the process.
    fn of(self, thread: Option<Pid>) -> Self {
        match self {
            Self::Name(_) => Self::Name(thread),
            Self::Status(_) => Self::Status(thread),
            Self::Stat(_) => Self::Stat(thread),
            common => common,
        }
    }
}

impl ProcFile {
    fn permissions(&self) -> u32 {
        match self {
            Self::Process(_, View::Text(_) | View::Arguments | View::Status(_) | View::Stat(_)) => {
                0o444
            }
            Self::Process(_, View::Name(_)) => 0o644,
            Self::Process(_, View::ClearRefs) => 0o200,
            Self::Process(_, View::Memory) => 0o600,
            // A process's other files reveal addresses and frames, so only its owner may read them.
            Self::Process(..) => 0o400,
            _ if self.is_writable() => 0o644,
            _ => 0o444,
        }
    }
}

fn alive(process: &Weak<Process>) -> Result<Arc<Process>> {
    process.upgrade().ok_or(Errno::ESRCH)
}

impl GeneratedFile for ProcFile {
    fn is_writable(&self) -> bool {
        match self {
            Self::Setting(setting) => setting.changes() == Changes::AnyTime,
            Self::HugeChoices => true,
            _ => matches!(self, Self::Process(_, View::Name(_) | View::ClearRefs | View::Memory)),
        }
    }

    fn read(&self, buffers: &mut Buffers, offset: u64, seq_file: &Lock<SeqFile>) -> Result<()> {
        match self {
            Self::Process(process, View::Bytes(read)) => {
                return read(&*alive(process)?, buffers, offset);
            }
            Self::Process(process, View::Arguments) => {
                return contents::cmdline(&*alive(process)?, buffers, offset);
            }
            Self::Process(process, View::Memory) => {
                return contents::read_memory(&*alive(process)?, buffers, offset);
            }
            _ => {}
        }
        let reader = buffers.task.credentials();
        SeqFile::read(seq_file, buffers, offset, &|text, resume| {
            match self {
                Self::System(make) => make(text)?,
                Self::Topology(describe, all, cpu) => describe(text, all, *cpu)?,
                Self::Setting(setting) => system::show_setting(*setting, text)?,
                Self::HugeChoices => system::show_huge_choices(text)?,
                Self::Process(process, View::Text(make)) => make(&*alive(process)?, text)?,
                Self::Process(process, View::Name(thread)) => {
                    process::comm(&*alive(process)?, *thread, text)?
                }
                Self::Process(process, View::Status(thread)) => {
                    process::status(&*alive(process)?, *thread, text)?
                }
                Self::Process(process, View::Stat(thread)) => {
                    process::stat(&*alive(process)?, *thread, &reader, text)?
                }
                Self::Process(process, View::Walk(address)) => {
                    mechanisms::walk(&*alive(process)?, text, *address)?;
                }
                Self::Process(process, View::Listing(listing)) => {
                    return listing.piece(&*alive(process)?, text, resume);
                }
                Self::Process(process, View::Mappings(make)) => {
                    return make(&*alive(process)?, text, resume);
                }
                Self::Process(..) => return Err(Errno::EINVAL),
            }
            Ok(None)
        })
    }

    fn write(&self, buffers: &mut Buffers, offset: u64) -> Result<()> {
        if let Self::Process(process, View::Memory) = self {
            return contents::write_memory(&*alive(process)?, buffers, offset);
        }
        buffers.all_or_nothing(|buffers| match self {
            Self::Setting(setting) => system::change_setting(*setting, buffers),
            Self::HugeChoices => system::change_setting(Setting::Huge, buffers),
            Self::Process(process, View::Name(thread)) => {
                process::rename(&*alive(process)?, *thread, buffers)
            }
            Self::Process(process, View::ClearRefs) => {
                smaps::clear_refs(&*alive(process)?, buffers)
            }
            _ => Err(Errno::EINVAL),
        })
    }
}

/// Adds `/proc` and `/sys` to the root directory. `places` says where each CPU is.
pub fn mount(root: &Arc<Inode>, places: &'static [CpuPlace]) -> Result<()> {
    let directories = |top: &Arc<Inode>, path: &str| {
        path.split('/').try_fold(top.clone(), |parent, name| {
            let make = || parent.add(name, FileSystem::Kernel, 0o555, Content::directory());
            parent.lookup(name.as_bytes())?.map_or_else(make, Ok)
        })
    };
    let add = |directory: &Arc<Inode>, name, file: ProcFile| {
        directory.add(name, FileSystem::Kernel, file.permissions(), Content::Proc(Box::new(file)))
    };

    let proc =
        root.add("proc", FileSystem::Kernel, 0o555, Content::generated_directory(Processes))?;
    proc.add("self", FileSystem::Kernel, 0o777, Content::LinkToCaller)?;
    add(&proc, "cpuinfo", ProcFile::System(cpus::cpuinfo))?;
    add(&proc, "interrupts", ProcFile::System(system::interrupts))?;
    add(&proc, "loadavg", ProcFile::System(system::loadavg))?;
    add(&proc, "meminfo", ProcFile::System(system::meminfo))?;
    add(&proc, "mounts", ProcFile::System(system::mounts))?;
    add(&proc, "stat", ProcFile::System(system::stat))?;
    add(&proc, "version", ProcFile::System(system::version))?;
    add(&proc, "unsupported", ProcFile::System(system::unsupported))?;
    add(&proc, "uptime", ProcFile::System(system::uptime))?;
    add(&proc, "vmstat", ProcFile::System(system::vmstat))?;

    let settings = directories(&proc, "sys/vm")?;
    for &setting in Setting::ALL {
        add(&settings, setting.key(), ProcFile::Setting(setting))?;
    }
    for &(path, name, make) in sysctl::FILES {
        add(&directories(&proc, path)?, name, ProcFile::System(make))?;
    }
    let interface = directories(&directories(root, "sys/class/net")?, loopback::NAME)?;
    for (name, make) in sysctl::LOOPBACK {
        add(&interface, name, ProcFile::System(make))?;
    }
    let huge = directories(root, "sys/kernel/mm/transparent_hugepage")?;
    add(&huge, "enabled", ProcFile::HugeChoices)?;
    add(&huge, "hpage_pmd_size", ProcFile::System(|text| writeln!(text, "{LEAF_SPAN}")))?;
    let cpus = directories(root, "sys/devices/system/cpu")?;
    for (name, make) in cpus::FILES {
        add(&cpus, name, ProcFile::System(make))?;
    }
    for (number, &cpu) in places.iter().enumerate() {
        let topology = directories(&cpus, &alloc::format!("cpu{number}/topology"))?;
        for (name, describe) in cpus::TOPOLOGY {
            add(&topology, name, ProcFile::Topology(describe, places, cpu))?;
        }
    }
    Ok(())
}
