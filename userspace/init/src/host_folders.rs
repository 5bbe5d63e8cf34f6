//! Mounts the host's folders on Linux, so that they behave as they do on Pagoda.
//!
//! Each is an overlay of three layers, which are put together in a staging folder:
//!
//! ```text
//! changes   what programs write, which stays in RAM
//! own       what the archive has at that place
//! host      the host's folder, over 9P
//! ```
#![allow(unsafe_code)]

use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::CStr;

use pagoda_runtime::linux::{__NR_mount, __NR_umount2, MS_BIND, MS_RDONLY};
use pagoda_runtime::{Errno, Result, fs, syscall};
use pagoda_wire::mounts::{self, Mount};

const STAGING: &str = "/init.host";
/// Linux keeps what it has fetched, as Pagoda does, and asks for as much at a time as QEMU allows.
const OPTIONS: &CStr = c"trans=virtio,version=9p2000.L,cache=loose,access=client,msize=512000";

/// Mounts what the archive's list names, if it has such a list.
pub fn mount_all() -> Result<()> {
    let list = match fs::read(mounts::PATH) {
        Err(Errno::ENOENT) => return Ok(()),
        list => list?,
    };
    fs::make_directory(&fs::path(STAGING)?)?;
    // All are assembled before any is in place, so that no overlay becomes a layer of another.
    let assembled = mounts::parse(&list).map(|it| Ok((it, assemble(it)?)));
    for (it, whole) in Result::<Vec<_>>::from_iter(assembled)? {
        let shown = fs::path([whole.as_bytes(), b"/", it.file].concat())?;
        mount(&shown, &fs::path(it.guest)?, c"", MS_BIND, c"")?;
        detach(&whole)?;
    }
    Ok(())
}

/// Makes one overlay, and returns where it is.
fn assemble(it: Mount) -> Result<CString> {
    let stem = format!("{STAGING}/{}", String::from_utf8_lossy(it.tag));
    let make = |part| {
        fs::path(format!("{stem}.{part}")).and_then(|it| fs::make_directory(&it).and(Ok(it)))
    };
    let (host, own, changes, whole) =
        (make("host")?, make("own")?, make("changes")?, make("whole")?);
    make("work")?;
    mount(&fs::path(it.tag)?, &host, c"9p", MS_RDONLY, OPTIONS)?;
    // For a single file, the archive has only an empty one to mount it on.
    let is_folder = it.file.is_empty();
    if is_folder {
        mount(&fs::path(it.guest)?, &own, c"", MS_BIND, c"")?;
        // The top of an overlay has the attributes of its uppermost layer.
        let facts = fs::attributes(&own, 0)?;
        fs::set_mode(&changes, facts.stx_mode.into())?;
        fs::open(&changes, 0)?.set_owner(facts.stx_uid, facts.stx_gid)?;
    }
    let layers =
        format!("lowerdir={stem}.own:{stem}.host,upperdir={stem}.changes,workdir={stem}.work");
    mount(c"overlay", &whole, c"overlay", 0, &fs::path(layers + ",redirect_dir=on,xino=on")?)?;
    detach(&host)?;
    if is_folder {
        detach(&own)?;
    }
    Ok(whole)
}

fn mount(source: &CStr, target: &CStr, kind: &CStr, flags: u32, options: &CStr) -> Result<()> {
    let [source, target, kind, options] = [source, target, kind, options].map(CStr::as_ptr);
    // SAFETY: the kernel only reads the strings.
    unsafe { syscall!(__NR_mount, source, target, kind, flags, options) }.map(drop)
}

/// Takes a mount out of the tree. Whatever was made from it goes on working.
fn detach(path: &CStr) -> Result<()> {
    const MNT_DETACH: usize = 2;
    // SAFETY: the kernel only reads the path.
    unsafe { syscall!(__NR_umount2, path.as_ptr(), MNT_DETACH) }.map(drop)
}
