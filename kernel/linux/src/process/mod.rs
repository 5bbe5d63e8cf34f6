//! Processes: what the threads of one program share, and what others may know of them.
//!
//! Lock order: the process [`table`], then a timer, then a process's `thread_group`.

pub mod clock;
mod cpu_limit;
pub mod limits;
pub mod oom;
pub mod remote_memory;
pub mod table;
pub mod thread_group;
pub mod timers;
pub mod trace;
pub mod usage;

use alloc::sync::{Arc, Weak};
use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU32};

use linux_raw_sys::general::*;
use pagoda_core::sync::Lock;
use pagoda_core::{Space, WaitQueue, WriteDenial};
use pagoda_hal::{VirtAddr, VirtRange};

use self::clock::PolledTime;
use self::limits::Limits;
pub use self::table::{Family, all, family, find};
use self::thread_group::ThreadGroup;
use self::timers::Timers;
pub use self::usage::Usage;
use crate::credentials::{Credentials, Ids, Pid};
use crate::errno::{Errno, Result};
use crate::signal::{SigInfo, Signal};
use crate::time::uptime;
use crate::vfs::FileTable;

pub const INIT: Pid = 1;

/// What the threads of one program share.
pub struct Process {
    pub pid: Pid,
    /// What the monotonic clock read when the process was created.
    pub started: u64,
    pub thread_group: Lock<ThreadGroup>,
    /// The address space and the program. `None` once the process has ended.
    image: Lock<Option<Image>>,
    pub limits: Lock<Limits>,
    /// A copy of the first thread's credentials, by which other processes judge this one.
    pub credentials: Lock<Credentials>,
    /// The first thread's descriptor table, for `/proc` and the out-of-memory killer.
    pub files: Lock<Weak<FileTable>>,
    /// The flags of the `mlockall` that is in force.
    pub memory_locking: AtomicU32,
    pub timers: Lock<Timers>,
    pub polled_time: Lock<PolledTime>,
    /// True once the process has used `SEM_UNDO`, so that its end must look at the semaphores.
    pub has_semaphore_undo: AtomicBool,
    /// True if the program has registered for `MEMBARRIER_CMD_PRIVATE_EXPEDITED`.
    pub uses_membarrier: AtomicBool,
    /// False if the process has changed its IDs since its last `execve`, or has asked for this. Its
    /// memory may then hold what its user must not see or change.
    pub is_dumpable: AtomicBool,
    /// Woken when a child has something to report, or a thread leaves.
    pub changed: WaitQueue,
}

/// The part of a process that `execve` replaces.
#[derive(Clone)]
pub struct Image {
    pub space: Arc<Space>,
    pub program: Arc<Program>,
    /// True if the address space is another process's, as after `vfork`. It keeps that one's
    /// limits.
    pub is_borrowed: bool,
}

/// The program that a process runs. A child of `fork` shares its parent's.
pub struct Program {
    pub executable: WriteDenial,
    /// True if the user who ran the program was allowed to read its file too.
    pub is_readable: bool,
    pub addresses: Addresses,
}

/// A thread's name, padded with at least one zero.
#[derive(Clone, Copy, Default)]
pub struct Name(pub [u8; 16]);

impl Name {
    pub fn new(text: &[u8]) -> Self {
        let mut name = Self::default();
        let len = text.len().min(name.0.len() - 1);
        name.0[..len].copy_from_slice(&text[..len]);
        name
    }

    /// The name without its padding.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// Escapes what could pass for another line of a log or of a `/proc` file.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().escape_ascii().fmt(f)
    }
}

/// What a process has to tell its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(u8),
    Killed(Signal),
    Stopped(Signal),
    Continued,
}

/// A thread's state, as `/proc` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Sleeping,
    Stopped,
    Zombie,
}

impl Process {
    pub fn new(pid: Pid, group: ThreadGroup, image: Image, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            pid,
            started: uptime(),
            thread_group: Lock::new(group),
            image: Lock::new(Some(image)),
            limits: Lock::new(limits),
            credentials: Lock::default(),
            files: Lock::default(),
            memory_locking: AtomicU32::new(0),
            timers: Lock::new(Timers::default()),
            polled_time: Lock::new(PolledTime::default()),
            has_semaphore_undo: AtomicBool::new(false),
            uses_membarrier: AtomicBool::new(false),
            is_dumpable: AtomicBool::new(false),
            changed: WaitQueue::new(),
        })
    }

    /// The process's address space and program. `None` once it has ended.
    pub fn image(&self) -> Option<Image> {
        self.image.lock().clone()
    }

    /// Replaces the image, and remembers the old one's peak of resident memory.
    pub fn set_image(&self, image: Option<Image>) {
        // The peak is noted first, so that a reader finds it in one place or the other.
        if let Some(Image { space, .. }) = self.image() {
            trace::name(self, &space);
            let peak_resident = space.peaks().resident;
            self.thread_group.lock().past_usage += Usage { peak_resident, ..Usage::default() };
        }
        let old = core::mem::replace(&mut *self.image.lock(), image);
        old.into_iter().for_each(|old| old.space.release());
    }

    /// The signal that tells the parent of this process's new `status`.
    pub fn status_signal(&self, signal: Signal, status: Status) -> SigInfo {
        let (code, value) = match status {
            Status::Exited(code) => (CLD_EXITED, code.into()),
            Status::Killed(signal) => (CLD_KILLED, signal.number()),
            Status::Stopped(signal) => (CLD_STOPPED, signal.number()),
            Status::Continued => (CLD_CONTINUED, SIGCONT),
        };
        let time = self.thread_usage().time;
        let sender = [self.pid, self.credentials.lock().user.real];
        SigInfo::sent_by(sender, signal, code as i32)
            .with_child_status(value, [time.user, time.system])
    }

    /// The process's name.
    pub fn name(&self) -> Name {
        self.thread_group.lock().name
    }

    /// True if the process's last thread has gone.
    pub fn has_ended(&self) -> bool {
        self.thread_count() == 0
    }

    /// How many threads the process has now.
    pub fn thread_count(&self) -> usize {
        self.thread_group.lock().members.len()
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} ({})", self.pid, self.name())
    }
}

impl Credentials {
    /// `EPERM` unless a thread with these credentials may signal `target`, or change its CPUs.
    pub fn may_signal(&self, target: &Process) -> Result<()> {
        let allowed = self.is_root() || {
            let Ids { real, saved, .. } = target.credentials.lock().user;
            [self.user.real, self.user.effective].iter().any(|id| [real, saved].contains(id))
        };
        if allowed { Ok(()) } else { Err(Errno::EPERM) }
    }

    /// True if a thread with these credentials may read or change the limits of `target`, and see
    /// its addresses. It must be root, or `target` must have no IDs but the thread's real ones.
    pub fn owns(&self, target: &Process) -> bool {
        let Self { user, group, .. } = *target.credentials.lock();
        let only = |ids: Ids, id| [ids.real, ids.effective, ids.saved] == [id; 3];
        self.is_root() || only(user, self.user.real) && only(group, self.group.real)
    }
}

impl Status {
    /// The word that `wait4` stores.
    pub fn wait_status(self) -> u32 {
        match self {
            Self::Exited(code) => u32::from(code) << 8,
            Self::Killed(signal) => signal.number(),
            Self::Stopped(signal) => signal.number() << 8 | 0x7f,
            Self::Continued => 0xffff,
        }
    }

    /// The option that asks for this kind of report.
    pub fn option(self) -> u32 {
        match self {
            Self::Exited(_) | Self::Killed(_) => WEXITED,
            Self::Stopped(_) => WSTOPPED,
            Self::Continued => WCONTINUED,
        }
    }
}

/// Where the parts of a program were put, for `/proc/PID/stat`.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    pub code: VirtRange,
    /// The initialised data.
    pub data: VirtRange,
    pub heap: VirtAddr,
    /// The first stack pointer.
    pub stack: VirtAddr,
    pub arguments: VirtRange,
    pub environment: VirtRange,
}
