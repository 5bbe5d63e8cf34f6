//! Processes: starting, replacing, ending and waiting.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};

use crate::errno::uninterrupted;
use crate::linux::*;
use crate::{Errno, Result, heap::HEAP, syscall};

pub type Pid = i32;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(u8),
    Killed(u32),
}

impl Status {
    pub const SUCCESS: Self = Self::Exited(0);

    /// As a shell reports it: the exit status, or 128 plus the signal.
    pub fn code(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => 128 + signal as u8,
        }
    }
}

pub fn id() -> Pid {
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_getpid) }.expect("getpid cannot fail") as Pid
}

/// Gives up root for good, in the calling thread.
pub fn set_user(id: u16) -> Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_setuid, usize::from(id)) }.map(drop)
}

/// Takes on a group and a user for good, in the calling thread.
pub fn set_ids(user: u32, group: u32) -> Result<()> {
    #[cfg(target_arch = "arm")]
    use crate::linux::{__NR_setgid32 as __NR_setgid, __NR_setuid32 as __NR_setuid};
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_setgid, group).and_then(|_| syscall!(__NR_setuid, user)) }.map(drop)
}

/// The name in `/proc/PID/comm`, of which 15 bytes are kept.
pub fn set_name(name: &CStr) -> Result<()> {
    const PR_SET_NAME: usize = 15;
    // SAFETY: the kernel only reads the name.
    unsafe { syscall!(__NR_prctl, PR_SET_NAME, name.as_ptr()) }.map(drop)
}

/// Lets this process open as many descriptors as its hard limit allows.
pub fn raise_descriptor_limit() -> Result<()> {
    let mut limit = rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one limit.
    unsafe { syscall!(__NR_prlimit64, 0, RLIMIT_NOFILE, 0, &raw mut limit) }?;
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: the kernel only reads the limit.
    unsafe { syscall!(__NR_prlimit64, 0, RLIMIT_NOFILE, &raw const limit, 0) }.map(drop)
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: nothing runs afterwards.
        let _ = unsafe { syscall!(__NR_exit_group, status) };
    }
}

/// Runs `child` in a copy of this process, which exits with what it returns. The parent drops
/// whatever `child` took by value.
pub fn fork(child: impl FnOnce() -> u8) -> Result<Pid> {
    // Another thread must not be halfway through an allocation in the copy.
    let heap = HEAP.lock();
    // SAFETY: the child has its own copy of every object.
    let pid = unsafe { syscall!(__NR_clone, SIGCHLD) };
    drop(heap);
    match pid? {
        0 => exit(child()),
        pid => Ok(pid as Pid),
    }
}

/// Replaces this program. It returns only if it fails.
pub fn exec(
    path: &CStr,
    arguments: impl IntoIterator<Item: AsRef<CStr>>,
    environment: impl IntoIterator<Item: AsRef<CStr>>,
) -> Errno {
    fn pointers(strings: &[impl AsRef<CStr>]) -> Vec<*const c_char> {
        strings.iter().map(|text| text.as_ref().as_ptr()).chain([core::ptr::null()]).collect()
    }
    let (arguments, environment) = (Vec::from_iter(arguments), Vec::from_iter(environment));
    let (argv, envp) = (pointers(&arguments), pointers(&environment));
    // SAFETY: both lists end in null, and their strings outlive the call.
    unsafe { syscall!(__NR_execve, path.as_ptr(), argv.as_ptr(), envp.as_ptr()) }
        .expect_err("execve returned")
}

/// Stands for every child, in [`wait`] and [`try_wait`].
pub const ANY_CHILD: Pid = -1;

pub fn wait(pid: Pid) -> Result<Status> {
    Ok(uninterrupted(|| wait4(pid, 0))?.ok_or(Errno::ECHILD)?.1)
}

/// A child that has ended, if one has.
pub fn try_wait(pid: Pid) -> Result<Option<(Pid, Status)>> {
    wait4(pid, WNOHANG)
}

fn wait4(pid: Pid, options: u32) -> Result<Option<(Pid, Status)>> {
    let mut word = 0u32;
    // SAFETY: the kernel writes one word.
    let child = unsafe { syscall!(__NR_wait4, pid, &raw mut word, options, 0) }?;
    let status = match word & 0x7f {
        0 => Status::Exited((word >> 8) as u8),
        signal => Status::Killed(signal),
    };
    Ok((child != 0).then_some((child as Pid, status)))
}

/// Turns the machine off. It returns only if it fails.
pub fn power_off() -> Errno {
    // SAFETY: no memory is involved.
    unsafe {
        syscall!(__NR_reboot, LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2, LINUX_REBOOT_CMD_POWER_OFF)
    }
    .expect_err("reboot returned")
}
