//! Linux on x86-64: its own calls, and what it tells a new program.

mod signal_frame;

use linux_raw_sys::general::*;
use pagoda_core::Native;
use pagoda_hal::{Threads, VirtAddr};

pub use self::signal_frame::{RED_ZONE, SIGNAL_FRAME_BYTES, sigreturn, write_signal_frame};
use crate::errno::{Errno, Result};
use crate::process::{clone, identity};
use crate::unsupported::unsupported;
use crate::user::USER_END;
use crate::{Task, signal, time};

pub const MACHINE: &str = "x86_64";
pub const PLATFORM: &str = MACHINE;
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
pub type ElfHeader = object::elf::FileHeader64<object::NativeEndian>;

/// The flags of `mmap` that only this architecture has. None is supported.
pub const OWN_MAP_FLAGS: u32 = MAP_32BIT;

const ARCH_GET_FS: u32 = 0x1003;

/// The calls that newer architectures lack, or whose arguments they order differently.
pub fn dispatch(task: &mut Task, number: u32, arguments: [usize; 6]) -> Option<Result<usize>> {
    let [a, b, c, d, e, _] = arguments;
    let [stack, parent_tid, child_tid, tls] = [b, c, d, e].map(VirtAddr);
    #[expect(non_upper_case_globals, reason = "Linux's names")]
    Some(match number {
        __NR_clone => {
            let request = clone::Request { flags: a as u32, stack, parent_tid, child_tid, tls };
            clone::clone(task, request)
        }
        __NR_fork => clone::fork(task),
        __NR_vfork => clone::vfork(task),
        __NR_arch_prctl => arch_prctl(task, a as u32, VirtAddr(b)),
        __NR_getpgrp => identity::getpgid(task, 0),
        __NR_pause => signal::calls::pause(),
        __NR_alarm => time::timers::alarm(task, a as u32),
        __NR_time => time::time(task, VirtAddr(a)),
        _ => return None,
    })
}

fn arch_prctl(task: &mut Task, code: u32, address: VirtAddr) -> Result<usize> {
    match code {
        ARCH_SET_FS if address >= USER_END => return Err(Errno::EPERM),
        ARCH_SET_FS => Native::set_thread_pointer(address),
        ARCH_GET_FS => task.write(address, &Native::thread_pointer().0)?,
        // Gap in arch_prctl: only the FS base.
        _ => return Err(unsupported(task, "arch_prctl:code", Errno::EINVAL)),
    }
    Ok(0)
}
