//! The life of the personality: from unpacking the files to freeing the last of them.

use alloc::sync::Arc;
use core::fmt;

use pagoda_core::boot_archive::BootArchive;
use pagoda_core::sync::Lock;
use pagoda_core::thread::{NewThread, Start};
use pagoda_core::{Object, Space, machine, sched};
use pagoda_hal::{BootInfo, UserContext, VirtAddr};

use crate::arch::Registers;
use crate::errno::{Errno, Result};
use crate::exec::Strings;
use crate::exit::INIT_ENDED;
use crate::process::limits::Limits;
use crate::process::table::{ProcessTable, TABLE};
use crate::process::thread_group::{Member, ThreadGroup};
use crate::process::{Family, INIT, Image, Name, Process, Program, Status};
use crate::signal::{Actions, SigSet, Signal};
use crate::task::{SpaceUsers, Task};
use crate::vfs::{FileTable, FsContext, MountError};
use crate::{exec, proc, random, sysv, vfs};

const PATH: &str = "/init";

/// Why init's program could not be loaded.
static FAILURE: Lock<Option<Errno>> = Lock::new(None);

/// Why init could not be started.
pub enum StartError {
    Archive(MountError),
    Init(Errno),
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Archive(error) => error.fmt(f),
            Self::Init(Errno::ENOENT) => write!(f, "no {PATH}, or no interpreter for it"),
            Self::Init(Errno::ENOEXEC) => write!(f, "{PATH} is not a program for this machine"),
            Self::Init(Errno::EACCES) => write!(f, "{PATH} is not executable"),
            Self::Init(Errno::ENOMEM) => write!(f, "not enough memory for {PATH}"),
            Self::Init(error) => write!(f, "{PATH} failed with {}", error.name()),
        }
    }
}

/// Runs `/init` until it ends, and then frees all that programs have made. After that, no other
/// thread is left and no other CPU is at work.
pub fn run_init(
    boot: &'static BootInfo,
    archive: BootArchive,
) -> core::result::Result<(), StartError> {
    random::seed(boot.seed);
    vfs::mount_root(archive, &|root| proc::mount(root, boot.cpus)).map_err(StartError::Archive)?;
    exec::vdso::create().and_then(|()| spawn()).map_err(StartError::Init)?;
    let status = INIT_ENDED.wait_until(None, || TABLE.lock().entry(INIT).ended);
    if let Some(error) = *FAILURE.lock() {
        return Err(StartError::Init(error));
    }
    match status.expect("nothing interrupts the kernel's own thread") {
        Status::Exited(code @ 1..) => log::warn!("init exited with status {code}"),
        Status::Killed(signal) => log::warn!("init was killed by signal {}", signal.number()),
        _ => {}
    }

    // A killed thread cannot create another, and it finds that out under this lock.
    for entry in TABLE.lock().processes.values() {
        entry.process.thread_group.lock().end(Status::Killed(Signal::KILL));
    }
    sched::wind_down();
    *TABLE.lock() = ProcessTable::EMPTY;
    exec::vdso::destroy();
    sysv::remove_all();
    vfs::epoll_nesting::clear();
    vfs::unmount_root();
    Ok(())
}

/// Makes a process with nothing in it, whose first act is `execve`.
fn spawn() -> Result<()> {
    let (space, files, fs) = (Space::new()?, FileTable::with_console()?, FsContext::root()?);
    let new_thread = NewThread::new((0..machine::cpu_count()).collect(), Some(space.clone()))?;
    let thread = new_thread.thread().clone();
    let program = Arc::new(Program {
        executable: Object::file(PATH)?.deny_writes().expect("a new object has no writer"),
        is_readable: true,
        addresses: Default::default(),
    });
    let mut arguments = Strings::default();
    arguments.replace_first(&[PATH.as_bytes()])?;

    let mut table = TABLE.lock();
    let pid = table.allocate_id(1)?;
    let member = Member::new(thread.clone(), Name::default(), SigSet::EMPTY);
    let image = Image { space: space.clone(), program, is_borrowed: false };
    let process =
        Process::new(pid, ThreadGroup::new(pid, member, Actions::new()), image, Limits::default());
    let family = Family { parent: 0, process_group: pid, session: pid };
    table.insert(process.clone(), family, None);
    drop(table);

    let registers = Registers::new(VirtAddr(0), VirtAddr(0));
    let mut task =
        Task::new(registers, pid, thread, process, (space, SpaceUsers::first()), files, fs);
    new_thread.start(Start::Here, move || {
        match exec::execute(&mut task, PATH.as_bytes(), arguments, &Strings::default()) {
            Ok(()) => task.run(),
            Err(error) => {
                *FAILURE.lock() = Some(error);
                task.finish();
            }
        }
    });
    Ok(())
}
