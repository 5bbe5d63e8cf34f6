//! The calls that open files by name, and that make ones that have none.

use alloc::sync::Arc;

use linux_raw_sys::general::{
    __O_TMPFILE, MFD_ALLOW_SEALING, MFD_CLOEXEC, MFD_EXEC, NAME_MAX, O_ACCMODE, O_APPEND,
    O_CLOEXEC, O_CREAT, O_DIRECT, O_DIRECTORY, O_EXCL, O_LARGEFILE, O_NOATIME, O_NOCTTY,
    O_NOFOLLOW, O_NONBLOCK, O_PATH, O_RDONLY, O_SYNC, O_TRUNC, O_WRONLY, R_OK, W_OK,
};
use pagoda_hal::VirtAddr;

use super::io;
use super::path::UserPath;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::concat;
use crate::flags::bits_if;
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::user::UserAccess;
use crate::vfs::devices::Device;
use crate::vfs::inode::{Content, Inode};
use crate::vfs::open_file::OpenFile;
use crate::vfs::path::{LastLink, Location};
use crate::vfs::pipe;
use crate::vfs::ram_file::RamFile;
use crate::{process, tty};

/// The flags that still count beside `O_PATH`.
const PATH_FLAGS: u32 = O_PATH | O_DIRECTORY | O_NOFOLLOW;
/// The flags that an open file is given.
const KEPT_FLAGS: u32 =
    PATH_FLAGS | O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_NOATIME | O_LARGEFILE | O_NOCTTY;

pub fn open(task: &mut Task, path: UserPath, mut flags: u32, mode: u32) -> Result<usize> {
    if flags & O_PATH != 0 {
        flags &= PATH_FLAGS | O_CLOEXEC;
    }
    let has = |wanted| flags & wanted == wanted;
    if has(__O_TMPFILE) {
        // Gap in openat: no `O_TMPFILE`.
        return Err(unsupported(task, "open:O_TMPFILE", Errno::EOPNOTSUPP));
    }
    if has(O_DIRECT) {
        // Gap in openat: no `O_DIRECT`.
        return Err(unsupported(task, "open:O_DIRECT", Errno::EINVAL));
    }
    if has(O_CREAT | O_DIRECTORY) {
        return Err(Errno::EINVAL);
    }
    // An open that is bound to fail must not create or truncate.
    task.files.ensure_free_slot(task.allowed_fds())?;

    let last = match (has(O_CREAT | O_EXCL), has(O_NOFOLLOW)) {
        (true, _) => LastLink::Keep,
        (_, true) => LastLink::Inspect,
        _ => LastLink::Follow,
    };
    let place = path.locate(task, last)?;
    let who = place.who.clone();
    let (inode, is_new) = if has(O_CREAT) {
        find_or_create(place, task.fs.apply_umask(mode), has(O_EXCL))?
    } else {
        (place.existing()?, false)
    };

    let reads = flags & O_ACCMODE != O_WRONLY;
    let writes = flags & O_ACCMODE != O_RDONLY || has(O_TRUNC);
    match &inode.content {
        _ if has(O_DIRECTORY) && !inode.is_directory() => return Err(Errno::ENOTDIR),
        _ if inode.is_symlink() && !has(O_PATH) => return Err(Errno::ELOOP),
        Content::Directory(_) if writes || has(O_CREAT) => return Err(Errno::EISDIR),
        _ if is_new || has(O_PATH) => {}
        _ => inode.check_permission(&who, bits_if(reads, R_OK) | bits_if(writes, W_OK))?,
    }
    if has(O_NOATIME) && !inode.is_owner_or_root(&who) {
        return Err(Errno::EPERM);
    }
    let file = open_inode(task, &inode, flags & KEPT_FLAGS)?;
    // Even a file that is opened only for reading is truncated.
    if has(O_TRUNC)
        && !is_new
        && let Some(_access) = inode.write_access()?
    {
        io::resize(task, &file.inode, 0)?;
    }
    task.install(&file, flags)
}

fn open_inode(task: &Task, inode: &Arc<Inode>, flags: u32) -> Result<Arc<OpenFile>> {
    match &inode.content {
        _ if flags & O_PATH != 0 => OpenFile::open(inode.clone(), flags),
        Content::Pipe(home) => pipe::open(inode.clone(), home, flags),
        Content::Terminal(terminal) => terminal.clone().open(task, inode.clone(), flags),
        Content::Device(Device::NewTerminal) => tty::open_master(task, inode.clone(), flags),
        Content::Device(Device::OwnTerminal) => {
            let terminal = tty::of_session(process::family(task.process.pid).session);
            terminal.ok_or(Errno::ENXIO)?.open(task, inode.clone(), flags)
        }
        Content::Socket | Content::Handle => Err(Errno::ENXIO),
        _ => OpenFile::open(inode.clone(), flags),
    }
}

/// Returns the file at `place`, which it creates if there is none, and true if it did create it.
fn find_or_create(mut place: Location, mode: u32, exclusive: bool) -> Result<(Arc<Inode>, bool)> {
    if place.ends_in_slash() {
        return Err(Errno::EISDIR);
    }
    loop {
        match place.create_file(mode) {
            Err(Errno::EEXIST) if !exclusive => {}
            outcome => return Ok((outcome?, true)),
        }
        // Another thread may have made the file since the walk, and removed it again.
        if let Some(inode) = place.inode.take().map_or_else(|| place.lookup(), |it| Ok(Some(it)))? {
            return Ok((inode, false));
        }
    }
}

pub fn memfd_create(task: &mut Task, name: usize, flags: u32) -> Result<usize> {
    const PREFIX: &[u8] = b"/memfd:";
    if flags & !(MFD_ALLOW_SEALING | MFD_CLOEXEC | MFD_EXEC) != 0 {
        // Gap in memfd_create: no `MFD_NOEXEC_SEAL` or huge pages.
        return Err(unsupported(task, "memfd_create:flags", Errno::EINVAL));
    }
    let name = match task.read_string(VirtAddr(name), NAME_MAX as usize + 2 - PREFIX.len()) {
        Err(Errno::ENAMETOOLONG) => return Err(Errno::EINVAL),
        name => name?,
    };
    let file = OpenFile::for_memfd(RamFile::create(&concat(&[PREFIX, &name])?, 0o777)?)?;
    file.inode.set_owner(&task.credentials());
    if let Content::File(contents) = &file.inode.content
        && flags & MFD_ALLOW_SEALING != 0
    {
        contents.allow_sealing()?;
    }
    task.install(&file, bits_if(flags & MFD_CLOEXEC != 0, O_CLOEXEC))
}
