//! What Linux leaves to init and Pagoda does itself: file systems, the loopback device, swap and CPUs.
#![allow(unsafe_code)]

use alloc::format;
use core::ffi::CStr;

use linux_raw_sys::ioctl::SIOCSIFFLAGS;
use pagoda_runtime::io::Fd;
use pagoda_runtime::linux::{__NR_finit_module, __NR_socket, __NR_swapon, O_RDONLY, O_WRONLY};
use pagoda_runtime::memory::PAGE_SIZE;
use pagoda_runtime::{Errno, Result, fs, syscall};
use pagoda_wire::channel::job;

use crate::{During, Step};

const SWAP_DISK: &CStr = c"/dev/vda";
const DESCRIPTOR_LINKS: [(&CStr, &CStr); 4] = [
    (c"/dev/fd", c"/proc/self/fd"),
    (c"/dev/stdin", c"/proc/self/fd/0"),
    (c"/dev/stdout", c"/proc/self/fd/1"),
    (c"/dev/stderr", c"/proc/self/fd/2"),
];

pub fn prepare(job: &[u8]) -> Step {
    fs::mount(c"devtmpfs", c"/dev").during("mount /dev")?;
    fs::mount(c"proc", c"/proc").during("mount /proc")?;
    fs::mount(c"sysfs", c"/sys").during("mount /sys")?;
    fs::set_mode(c"/tmp", 0o1777).during("open /tmp to every user")?;
    fs::make_directory(c"/dev/shm").during("make /dev/shm")?;
    fs::mount(c"tmpfs", c"/dev/shm").during("mount /dev/shm")?;
    fs::make_directory(c"/dev/pts").during("make /dev/pts")?;
    fs::mount(c"devpts", c"/dev/pts").during("mount /dev/pts")?;
    for (link, target) in DESCRIPTOR_LINKS {
        fs::make_link(link, target).during("make /dev/fd and its relatives")?;
    }
    // Open MPI refuses to start under Linux's own default, which is "(none)".
    let name = fs::open(c"/proc/sys/kernel/hostname", O_WRONLY);
    name.and_then(|file| file.write_all(b"linux")).during("name the machine")?;
    let parameters = fs::read_to_string(c"/proc/cmdline").during("read the command line")?;
    let mut words = parameters.split_ascii_whitespace();
    if let Some(mode) = words.find_map(|word| word.strip_prefix("transparent_hugepage=")) {
        match set_huge_pages(mode) {
            // Debian's kernel for ARMv7 has no huge pages.
            Err(Errno::ENOENT) if mode != "always" => {}
            outcome => outcome.during("turn huge pages on")?,
        }
    }
    raise_loopback().during("start the loopback device")?;
    job::values(job, job::LINUX_MODULE).try_for_each(load).during("load a driver")?;
    crate::host_folders::mount_all().during("mount the host's folders")?;
    job::values(job, job::LINUX_SWAP_PAGES)
        .try_for_each(start_swapping)
        .during("start swapping")?;
    if parameters.contains("pagoda.start_cpus") {
        start_cpus().during("start the other CPUs")?;
    }
    Ok(())
}

fn start_cpus() -> Result<()> {
    for cpu in 1.. {
        match fs::open(&fs::path(format!("/sys/devices/system/cpu/cpu{cpu}/online"))?, O_WRONLY) {
            Err(Errno::ENOENT) => break,
            file => file?.write_all(b"1")?,
        }
    }
    Ok(())
}

/// Sets transparent huge pages to `always`, `madvise` or `never`. With under 512 MiB for programs, Linux
/// clears all their settings, whatever its command line says, so this also restores the defaults.
pub fn set_huge_pages(mode: &str) -> Result<()> {
    let defaults = [("defrag", "madvise"), ("khugepaged/defrag", "1"), ("use_zero_page", "1")];
    defaults.into_iter().chain([("enabled", mode)]).try_for_each(|(name, value)| {
        let path = fs::path(format!("/sys/kernel/mm/transparent_hugepage/{name}"))?;
        fs::open(&path, O_WRONLY)?.write_all(value.as_bytes())
    })
}

fn raise_loopback() -> Result<()> {
    const INTERNET: usize = 2;
    const DATAGRAMS: usize = 2;
    const UP: u8 = 1;
    // An `ifreq`: the device's name, then its flags.
    let mut request = [0u8; 40];
    request[..2].copy_from_slice(b"lo");
    request[16] = UP;
    // SAFETY: the kernel only reads the request.
    unsafe {
        let socket = Fd(syscall!(__NR_socket, INTERNET, DATAGRAMS, 0)? as i32);
        socket.ioctl(SIOCSIFFLAGS, request.as_ptr() as usize).and(socket.close())
    }
}

fn load(module: &CStr) -> Result<()> {
    const COMPRESSED: usize = 4;
    let flags = if module.to_bytes().ends_with(b".ko") { 0 } else { COMPRESSED };
    let file = fs::open(module, O_RDONLY)?;
    // SAFETY: the kernel only reads the empty list of parameters.
    match unsafe { syscall!(__NR_finit_module, file.number(), c"".as_ptr(), flags) } {
        // The disk and the host's folders have some drivers in common.
        Ok(_) | Err(Errno::EEXIST) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Writes the header that `mkswap` would: a version, the last page, and a signature.
fn start_swapping(pages: &CStr) -> Result<()> {
    let pages: u32 = pages.to_str().ok().and_then(|it| it.parse().ok()).ok_or(Errno::EINVAL)?;
    let mut header = [0; PAGE_SIZE];
    header[1024..1028].copy_from_slice(&1u32.to_ne_bytes());
    header[1028..1032].copy_from_slice(&(pages - 1).to_ne_bytes());
    header[PAGE_SIZE - 10..].copy_from_slice(b"SWAPSPACE2");
    fs::open(SWAP_DISK, O_WRONLY)?.write_all(&header)?;
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_swapon, SWAP_DISK.as_ptr(), 0) }.map(drop)
}
