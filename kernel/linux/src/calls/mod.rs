//! The system calls: the loop that serves a thread's traps, the dispatch, and every handler.
//!
//! A handler is `fn name(task: &mut Task, ...) -> Result<usize>`. It checks the arguments, copies
//! to and from user memory, and leaves the rest to the objects in the layers below. Start reading
//! at [`trap`], which calls [`dispatch`].

mod files;
mod futex;
#[cfg(any(target_arch = "arm", target_arch = "x86_64"))]
#[path = "../arch/legacy.rs"]
mod legacy;
mod membarrier;
mod memory;
mod native;
mod net;
#[cfg_attr(target_arch = "aarch64", path = "../arch/aarch64/calls.rs")]
#[cfg_attr(target_arch = "arm", path = "../arch/armv7/calls.rs")]
#[cfg_attr(target_arch = "x86_64", path = "../arch/x86_64/calls.rs")]
mod own;
mod process;
mod signal;
mod system;
mod sysv;
mod time;
mod timers;
mod trap;

use pagoda_abi::calls::{BASE, IPC_CALL_SHORT, IPC_REPLY_RECEIVE_SHORT};
use pagoda_hal::{UserContext, VirtAddr as At};

use self::process::{
    capabilities, credentials, exec, exit, identity, limits, priority, remote_memory, scheduling,
    usage, wait,
};
use self::sysv::{segments, semaphores};
use crate::arch;
use crate::arch::linux::*;
use crate::credentials::Kind::{Group, User};
use crate::errno::Result;
use crate::task::Task;
use crate::unsupported::unknown_call;

/// Serves the system call that the registers describe. Calls that only read a number are answered
/// here, so that they are inlined into the trap loop.
#[inline(always)]
#[expect(non_upper_case_globals, reason = "Linux's names")]
pub fn dispatch(task: &mut Task) -> Result<usize> {
    // Linux ignores the register's upper half.
    let number = task.registers.syscall_number() as u32;
    match number {
        __NR_getpid => Ok(task.process.pid as usize),
        __NR_gettid => Ok(task.tid as usize),
        _ => dispatch_out_of_line(task, number),
    }
}

/// IPC's fast path starts here, before any argument has been read.
#[inline(never)]
fn dispatch_out_of_line(task: &mut Task, number: u32) -> Result<usize> {
    match number as usize {
        IPC_CALL_SHORT => pagoda_native::call_short(task),
        IPC_REPLY_RECEIVE_SHORT => pagoda_native::reply_and_receive_short(task),
        _ => dispatch_with_arguments(task, number),
    }
}

#[inline(never)]
fn dispatch_with_arguments(task: &mut Task, number: u32) -> Result<usize> {
    let (wide, arguments) = (number as usize, task.registers.syscall_arguments());
    let result = if wide >= BASE {
        native::dispatch(task, wide, arguments)
    } else {
        common_call(task, number, arguments)
    };
    let result = result.or_else(|| own::dispatch(task, number, arguments));
    result.unwrap_or_else(|| Err(unknown_call(task, wide)))
}

/// The calls that every architecture has in one form. `own::dispatch` has the others, such as
/// `clone`.
#[inline]
pub fn common_call(task: &mut Task, number: u32, arguments: [usize; 6]) -> Option<Result<usize>> {
    memory::dispatch(task, number, arguments)
        .or_else(|| process_call(task, number, arguments))
        .or_else(|| files::dispatch(task, number, arguments))
}

#[inline]
#[expect(non_upper_case_globals, reason = "Linux's names")]
fn process_call(task: &mut Task, number: u32, arguments: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, d, e, _] = arguments;
    Some(match number {
        __NR_execve => exec::execve(task, At(a), At(b), At(c)),
        __NR_exit => exit::exit(task, a as u8),
        __NR_exit_group => exit::exit_group(task, a as u8),
        __NR_wait4 => wait::wait4(task, a as i32, At(b), c as u32, At(d)),
        __NR_waitid => wait::waitid(task, a as u32, b as i32, At(c), d as u32, At(e)),
        __NR_set_tid_address => exit::set_tid_address(task, At(a)),
        __NR_set_robust_list => futex::set_robust_list(task, At(a), b),
        __NR_get_robust_list => futex::get_robust_list(task, a as u32, At(b), At(c)),
        __NR_futex => futex::futex(task, arguments),
        __NR_process_vm_readv => remote_memory::process_vm_readv(task, arguments),
        __NR_process_vm_writev => remote_memory::process_vm_writev(task, arguments),

        __NR_getppid => identity::getppid(task),
        __NR_getpgid => identity::getpgid(task, a as u32),
        __NR_setpgid => identity::setpgid(task, a as u32, b as i32),
        __NR_getsid => identity::getsid(task, a as u32),
        __NR_setsid => identity::setsid(task),

        __NR_getuid => Ok(task.ids(User).real as usize),
        __NR_getgid => Ok(task.ids(Group).real as usize),
        __NR_geteuid => Ok(task.ids(User).effective as usize),
        __NR_getegid => Ok(task.ids(Group).effective as usize),
        __NR_getresuid => credentials::get_three(task, User, [a, b, c]),
        __NR_getresgid => credentials::get_three(task, Group, [a, b, c]),
        __NR_setuid => credentials::set_one(task, User, a as u32),
        __NR_setgid => credentials::set_one(task, Group, a as u32),
        __NR_setreuid => credentials::set_two(task, User, a as u32, b as u32),
        __NR_setregid => credentials::set_two(task, Group, a as u32, b as u32),
        __NR_setresuid => credentials::set_three(task, User, [a, b, c]),
        __NR_setresgid => credentials::set_three(task, Group, [a, b, c]),
        __NR_capget => capabilities::capget(task, At(a), At(b)),
        __NR_capset => capabilities::capset(task, At(a), At(b)),
        __NR_getgroups => credentials::getgroups(task, a as i32, At(b)),
        __NR_setgroups => credentials::setgroups(task, a as u32, At(b)),

        __NR_rt_sigaction => signal::sigaction(task, a as u32, At(b), At(c), d),
        __NR_rt_sigprocmask => signal::sigprocmask(task, a as u32, At(b), At(c), d),
        __NR_rt_sigreturn => signal::sigreturn(task, arch::pop_signal_frame),
        __NR_rt_sigpending => signal::sigpending(task, At(a), b),
        __NR_rt_sigsuspend => signal::sigsuspend(task, At(a), b),
        __NR_rt_sigtimedwait => signal::sigtimedwait(task, At(a), At(b), At(c), d),
        __NR_rt_sigqueueinfo => signal::sigqueue(task, a as i32, None, b as u32, At(c)),
        __NR_rt_tgsigqueueinfo => signal::sigqueue(task, a as i32, Some(b as i32), c as u32, At(d)),
        __NR_sigaltstack => signal::sigaltstack(task, At(a), At(b)),
        __NR_kill => signal::kill(task, a as i32, b as u32),
        __NR_tkill => signal::tgkill(task, None, a as i32, b as u32),
        __NR_tgkill => signal::tgkill(task, Some(a as i32), b as i32, c as u32),

        __NR_clock_gettime => time::clock_gettime(task, a as i32, At(b)),
        __NR_clock_getres => time::clock_getres(task, a as i32, At(b)),
        __NR_gettimeofday => time::gettimeofday(task, At(a), At(b)),
        __NR_nanosleep => time::clock_nanosleep(task, CLOCK_MONOTONIC as i32, 0, At(a), At(b)),
        __NR_clock_nanosleep => time::clock_nanosleep(task, a as i32, b as u32, At(c), At(d)),
        __NR_getitimer => timers::getitimer(task, a as u32, At(b)),
        __NR_setitimer => timers::setitimer(task, a as u32, At(b), At(c)),
        __NR_timer_create => timers::timer_create(task, a as i32, At(b), At(c)),
        __NR_timer_settime => timers::timer_settime(task, a as u32, b as u32, At(c), At(d)),
        __NR_timer_gettime => timers::timer_gettime(task, a as u32, At(b)),
        __NR_timer_getoverrun => timers::timer_getoverrun(task, a as u32),
        __NR_timer_delete => timers::timer_delete(task, a as u32),

        __NR_sched_yield => scheduling::sched_yield(),
        __NR_sched_setaffinity => scheduling::sched_setaffinity(task, a as u32, b as u32, At(c)),
        __NR_sched_getaffinity => scheduling::sched_getaffinity(task, a as u32, b as u32, At(c)),
        __NR_sched_getscheduler => scheduling::sched_getscheduler(task, a as u32),
        __NR_sched_setscheduler => scheduling::sched_setscheduler(task, a as u32, b as u32, At(c)),
        __NR_sched_getparam => scheduling::sched_getparam(task, a as u32, At(b)),
        __NR_sched_setparam => scheduling::sched_setscheduler(task, a as u32, SCHED_NORMAL, At(b)),
        __NR_sched_get_priority_min => scheduling::priority_bound(a as u32, 1),
        __NR_sched_get_priority_max => scheduling::priority_bound(a as u32, 99),
        __NR_getpriority => priority::getpriority(task, [a as u32, b as u32]),
        __NR_setpriority => priority::setpriority(task, [a as u32, b as u32], c as i32),
        __NR_membarrier => membarrier::membarrier(task, a as u32, b as u32),
        __NR_getcpu => scheduling::getcpu(task, At(a), At(b)),

        __NR_prlimit64 => limits::prlimit(task, a as u32, b as u32, At(c), At(d)),
        __NR_getrlimit => limits::getrlimit(task, a as u32, At(b)),
        __NR_setrlimit => limits::setrlimit(task, a as u32, At(b)),
        __NR_getrusage => usage::getrusage(task, a as i32, At(b)),
        __NR_times => usage::times(task, At(a)),

        __NR_shmget => segments::shmget(task, a as u32, b, c as u32),
        __NR_shmat => segments::shmat(task, a as u32, At(b), c as u32),
        __NR_shmdt => segments::shmdt(task, At(a)),
        __NR_shmctl => segments::shmctl(task, a as u32, b as u32, At(c)),
        __NR_semget => semaphores::semget(task, a as u32, b as u32, c as u32),
        __NR_semop => semaphores::semop(task, a as u32, At(b), c as u32, At(0)),
        __NR_semtimedop => semaphores::semop(task, a as u32, At(b), c as u32, At(d)),
        __NR_semctl => semaphores::semctl(task, a as u32, b as u32, c as u32, d),

        __NR_uname => system::uname(task, At(a)),
        __NR_sysinfo => system::sysinfo(task, At(a)),
        __NR_prctl => system::prctl(task, a as u32, At(b)),
        __NR_reboot => system::reboot(task, [a as u32, b as u32], c as u32),
        __NR_getrandom => system::getrandom(task, At(a), b, c as u32),
        _ => return None,
    })
}
