//! Calls about the machine as a whole, `getrandom` and `prctl`.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use linux_raw_sys::general::{GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM};
use linux_raw_sys::prctl::*;
use pagoda_abi::calls::PR_ZYGOTE_ON_EXEC;
use pagoda_core::time::SECOND;
use pagoda_core::{load, sched, vm};
use pagoda_hal::{PAGE_SIZE, VirtAddr};
use zerocopy::{Immutable, IntoBytes};

use crate::calls::process::exit;
use crate::errno::{Errno, Result};
use crate::process::table::TABLE;
use crate::process::{INIT, Name};
use crate::signal::Signal;
use crate::task::Task;
use crate::time::uptime;
use crate::unsupported::{unknown, unsupported};
use crate::user::UserAccess;
use crate::version::{RELEASE, VERSION};
use crate::{arch, random, vfs};

pub fn uname(task: &mut Task, to: VirtAddr) -> Result<usize> {
    let fields = ["Linux", "pagoda", RELEASE, VERSION, arch::MACHINE, "(none)"].map(|text| {
        let mut field = [0_u8; 65];
        field[..text.len()].copy_from_slice(text.as_bytes());
        field
    });
    task.write(to, &fields).map(|()| 0)
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct SystemInfo {
    uptime: usize,
    loads: [usize; 3],
    total_memory: usize,
    free_memory: usize,
    shared_memory: usize,
    /// There is no disk to buffer.
    buffers: usize,
    total_swap: usize,
    free_swap: usize,
    /// A `short` and its padding.
    tasks: usize,
    high_memory: [usize; 2],
    /// An `int` and its padding.
    memory_unit: usize,
}

pub fn sysinfo(task: &mut Task, to: VirtAddr) -> Result<usize> {
    let gauges = vm().gauges();
    // As on Linux, sizes are in bytes unless they would overflow a word, and then they are in
    // pages.
    let fits = (gauges.total + gauges.swap_total).checked_mul(PAGE_SIZE).is_some();
    let units_per_page = if fits { PAGE_SIZE } else { 1 };
    let info = SystemInfo {
        uptime: uptime().div_ceil(SECOND) as usize,
        loads: load::averages().map(|load| load as usize),
        shared_memory: vfs::ram_file_pages() * units_per_page,
        total_memory: gauges.total * units_per_page,
        free_memory: gauges.free * units_per_page,
        total_swap: gauges.swap_total * units_per_page,
        free_swap: gauges.swap_free * units_per_page,
        tasks: TABLE.lock().task_count(),
        memory_unit: PAGE_SIZE / units_per_page,
        ..SystemInfo::default()
    };
    task.write(to, &info).map(|()| 0)
}

pub fn prctl(task: &mut Task, option: u32, address: VirtAddr) -> Result<usize> {
    match option {
        PR_SET_NAME => {
            let mut text = alloc::vec::Vec::new();
            match task.append_string(address, size_of::<Name>() - 1, &mut text) {
                Ok(()) | Err(Errno::ENAMETOOLONG) => {}
                Err(error) => return Err(error),
            }
            task.process.thread_group.lock().rename(task.process.pid, task.tid, Name::new(&text));
        }
        PR_GET_NAME => {
            let name = task.process.thread_group.lock().member(task.tid).name;
            task.write(address, &name.0)?;
        }
        // Gap in prctl: the signal of `PR_SET_PDEATHSIG` belongs to the process, and comes when its
        // parent's last thread ends.
        PR_SET_PDEATHSIG => {
            let number = u32::try_from(address.0).or(Err(Errno::EINVAL))?;
            let signal = (number != 0).then(|| Signal::new(number)).transpose()?;
            TABLE.lock().entry(task.process.pid).parent_death_signal = signal;
        }
        PR_GET_PDEATHSIG => {
            let signal = TABLE.lock().entry(task.process.pid).parent_death_signal;
            task.write(address, &signal.map_or(0, Signal::number))?;
        }
        PR_SET_DUMPABLE if address.0 > 1 => return Err(Errno::EINVAL),
        PR_SET_DUMPABLE => task.process.is_dumpable.store(address.0 == 1, Relaxed),
        PR_GET_DUMPABLE => return Ok(task.process.is_dumpable.load(Relaxed).into()),
        PR_SET_THP_DISABLE => task.space.refuse_huge_pages(address.0 != 0),
        PR_GET_THP_DISABLE => return Ok(task.space.refuses_huge_pages().into()),
        _ if option as usize == PR_ZYGOTE_ON_EXEC => task.zygote_on_exec = true,
        // Gap in prctl: only thread names, the parent's death signal, the dumpable flag, turning huge
        // pages off, and Pagoda's own `PR_ZYGOTE_ON_EXEC`.
        _ => return Err(unknown(task, "prctl:option", option, Errno::EINVAL)),
    }
    Ok(0)
}

/// Only init may stop the machine, and ending init is what does so.
pub fn reboot(task: &mut Task, magic: [u32; 2], command: u32) -> Result<usize> {
    match command {
        _ if task.process.pid != INIT => Err(Errno::EPERM),
        _ if magic != [LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2] => Err(Errno::EINVAL),
        LINUX_REBOOT_CMD_POWER_OFF | LINUX_REBOOT_CMD_HALT => exit::exit_group(task, 0),
        // Gap in reboot: only process 1 may call it, and only to power off.
        _ => Err(unsupported(task, "reboot:command", Errno::EINVAL)),
    }
}

pub fn getrandom(task: &mut Task, to: VirtAddr, len: usize, flags: u32) -> Result<usize> {
    let exclusive = GRND_RANDOM | GRND_INSECURE;
    if flags & !(GRND_NONBLOCK | exclusive) != 0 || flags & exclusive == exclusive {
        return Err(Errno::EINVAL);
    }
    let mut buffer = [0; 256];
    let mut done = 0;
    while done < len {
        let chunk = &mut buffer[..(len - done).min(256)];
        random::fill(chunk);
        match task.write_bytes(to + done, chunk) {
            Ok(()) => done += chunk.len(),
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
        if task.thread.is_interrupted() {
            break;
        }
        sched::preempt();
    }
    Ok(done)
}
