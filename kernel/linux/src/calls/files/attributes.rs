//! The calls that read and change a file's mode, owner and times.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{
    ANON_INODE_FS_MAGIC, AT_EACCESS, AT_FDCWD, AT_NO_AUTOMOUNT, AT_STATX_SYNC_TYPE,
    DEVPTS_SUPER_MAGIC, NAME_MAX, PIPEFS_MAGIC, PROC_SUPER_MAGIC, R_OK, S_ISGID, SOCKFS_MAGIC,
    STATX__RESERVED, SYSFS_MAGIC, TMPFS_MAGIC, UTIME_NOW, UTIME_OMIT, W_OK, X_OK,
};
use pagoda_core::Kernel;
use pagoda_core::time::SECOND;
use pagoda_hal::{PAGE_SIZE, VirtAddr};
use zerocopy::{Immutable, IntoBytes};

use super::path::UserPath;
use crate::arch::Stat;
use crate::caller::Caller;
use crate::credentials::Credentials;
use crate::errno::{Errno, Result};
use crate::flags::{bits_if, check_flags};
use crate::task::Task;
use crate::time::{Time, Timespec};
use crate::user::UserAccess;
use crate::vfs::directory::ENTRY_BYTES;
use crate::vfs::inode::{Content, FileSystem, Inode, Metadata, PERMISSIONS, Timestamp};
use crate::vfs::mount;
use crate::vfs::ram_file::QUOTA;
use crate::vfs::stat::Statx;

/// The flags that `statfs` reports: set-user-ID bits are ignored, the flags are valid, and access
/// times are kept as `relatime` does.
const ST_NOSUID: usize = 0x2;
const ST_VALID: usize = 0x20;
const ST_RELATIME: usize = 0x1000;

/// How a call names its file.
#[derive(Clone, Copy)]
pub enum FileArgument {
    /// A path, with the call's `AT_*` flags.
    Path(UserPath, u32),
    Descriptor(usize),
}

impl FileArgument {
    fn find(self, task: &mut Task) -> Result<Arc<Inode>> {
        match self {
            Self::Path(path, flags) => path.find(task, flags),
            Self::Descriptor(fd) => task.files.inode(fd),
        }
    }

    /// This argument without the flags that only matter to network file systems.
    fn local(self) -> Self {
        match self {
            Self::Path(path, flags) => {
                Self::Path(path, flags & !(AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE))
            }
            descriptor => descriptor,
        }
    }

    /// Applies `edit` to the file's metadata and updates its change time, if `check` allows the
    /// caller to.
    fn change(
        self,
        task: &mut Task,
        check: impl FnOnce(&Inode, &Credentials) -> Result<()>,
        edit: impl FnOnce(&Inode, &mut Metadata),
    ) -> Result<usize> {
        let inode = match self {
            Self::Descriptor(fd) => task.files.get(fd)?.inode.clone(),
            path => path.find(task)?,
        };
        if inode.file_system == FileSystem::Kernel && !matches!(inode.content, Content::Terminal(_))
        {
            return Err(Errno::EPERM);
        }
        check(&inode, &task.credentials())?;
        let mut metadata = inode.current_metadata();
        metadata.changed = Timestamp::now();
        edit(&inode, &mut metadata);
        Ok(0)
    }
}

fn only_owner(inode: &Inode, who: &Credentials) -> Result<()> {
    if inode.is_owner_or_root(who) { Ok(()) } else { Err(Errno::EPERM) }
}

pub fn stat(task: &mut Task, subject: FileArgument, address: usize) -> Result<usize> {
    let status = Statx::from(&*subject.local().find(task)?);
    task.write(VirtAddr(address), &Stat::from(status)).and(Ok(0))
}

pub fn statx(task: &mut Task, subject: FileArgument, mask: u32, address: usize) -> Result<usize> {
    check_flags(mask, !STATX__RESERVED)?;
    if matches!(subject, FileArgument::Path(_, flags) if flags & AT_STATX_SYNC_TYPE == AT_STATX_SYNC_TYPE)
    {
        return Err(Errno::EINVAL);
    }
    let status = Statx::from(&*subject.local().find(task)?);
    task.write(VirtAddr(address), &status).and(Ok(0))
}

/// `struct statfs`.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct StatFs {
    pub magic: usize,
    pub block_size: usize,
    /// The counts of all blocks, of free blocks, and of those available to any user.
    pub blocks: [usize; 3],
    pub files: [usize; 2],
    pub id: [u32; 2],
    pub name_max: usize,
    pub fragment_size: usize,
    pub flags_and_spare: [usize; 5],
}

impl StatFs {
    pub fn of(task: &mut Task, subject: FileArgument) -> Result<Self> {
        let inode = subject.find(task)?;
        let [all, free] = match inode.file_system {
            FileSystem::Ram => [QUOTA.limit::<Kernel>(), QUOTA.left_for_pages::<Kernel>()],
            _ => [0, 0],
        };
        Ok(Self {
            magic: file_system_of(&inode)? as usize,
            block_size: PAGE_SIZE,
            blocks: [all, free, free].map(|bytes| bytes / PAGE_SIZE),
            // Names take their room from the same quota as data.
            files: [all, free].map(|bytes| bytes / ENTRY_BYTES),
            id: [inode.file_system as u32, 0],
            name_max: NAME_MAX as usize,
            fragment_size: PAGE_SIZE,
            flags_and_spare: [ST_NOSUID | ST_VALID | ST_RELATIME, 0, 0, 0, 0],
        })
    }
}

/// The magic number of the file system that Linux keeps such a file on.
fn file_system_of(inode: &Arc<Inode>) -> Result<u32> {
    let is_in_sys = |path: Vec<u8>| path.split(|&byte| byte == b'/').nth(1) == Some(b"sys");
    Ok(match (inode.file_system, &inode.content) {
        (FileSystem::Ram, _) => TMPFS_MAGIC,
        (FileSystem::Nameless, Content::Pipe(_)) => PIPEFS_MAGIC,
        (FileSystem::Nameless, Content::Socket) => SOCKFS_MAGIC,
        (FileSystem::Nameless, _) => ANON_INODE_FS_MAGIC,
        (_, Content::Terminal(_)) => DEVPTS_SUPER_MAGIC,
        _ if Arc::ptr_eq(inode, &mount::terminals()?) => DEVPTS_SUPER_MAGIC,
        _ if inode.path().is_ok_and(is_in_sys) => SYSFS_MAGIC,
        _ => PROC_SUPER_MAGIC,
    })
}

pub fn statfs(task: &mut Task, subject: FileArgument, address: usize) -> Result<usize> {
    let status = StatFs::of(task, subject)?;
    task.write(VirtAddr(address), &status).and(Ok(0))
}

/// No file system here has extended attributes. `ls -l` complains of any answer but this one.
pub fn getxattr(task: &mut Task, subject: FileArgument) -> Result<usize> {
    subject.find(task).and(Err(Errno::EOPNOTSUPP))
}

/// The list of every file's extended attributes is empty.
pub fn listxattr(task: &mut Task, subject: FileArgument) -> Result<usize> {
    subject.find(task).and(Ok(0))
}

pub fn access(task: &mut Task, path: UserPath, wanted: u32, flags: u32) -> Result<usize> {
    check_flags(wanted, R_OK | W_OK | X_OK)?;
    let inode = path.find(task, flags & !AT_EACCESS)?;
    let who = task.credentials();
    inode
        .check_permission(&if flags & AT_EACCESS == 0 { who.real() } else { who }, wanted)
        .and(Ok(0))
}

pub fn chmod(task: &mut Task, subject: FileArgument, mode: u32) -> Result<usize> {
    let who = task.credentials();
    subject.change(task, only_owner, |_, metadata| {
        let is_foreign = !who.is_root() && !who.is_in(metadata.group);
        metadata.permissions = mode & PERMISSIONS & !bits_if(is_foreign, S_ISGID);
    })
}

pub fn chown(task: &mut Task, subject: FileArgument, user: u32, group: u32) -> Result<usize> {
    let given = |id| (id != u32::MAX).then_some(id);
    // An owner who is not root may only change the file's group, and only to a group of their own.
    let check = |inode: &Inode, who: &Credentials| {
        let Metadata { user: old_user, group: old_group, .. } = *inode.metadata.lock();
        let is_modest = given(user).is_none_or(|user| user == old_user)
            && given(group).is_none_or(|group| group == old_group || who.is_in(group));
        if is_modest || who.is_root() { only_owner(inode, who) } else { Err(Errno::EPERM) }
    };
    subject.change(task, check, |inode, metadata| {
        if !inode.is_directory() {
            metadata.drop_privileges();
        }
        metadata.user = given(user).unwrap_or(metadata.user);
        metadata.group = given(group).unwrap_or(metadata.group);
    })
}

pub fn utimensat(task: &mut Task, path: UserPath, times: usize, flags: u32) -> Result<usize> {
    let now = Timestamp::now();
    let decode = |Time([seconds, nanos]): Timespec| match u32::try_from(nanos) {
        Ok(UTIME_NOW) => Ok(Some(now)),
        Ok(UTIME_OMIT) => Ok(None),
        Ok(nanos) if u64::from(nanos) < SECOND => Ok(Some(Timestamp { seconds, nanos })),
        _ => Err(Errno::EINVAL),
    };
    let times = task.read_times(VirtAddr(times))?;
    let only_touches = times.is_none_or(|times| times.iter().all(|it| it.0[1] == UTIME_NOW.into()));
    let check = |inode: &Inode, who: &Credentials| {
        only_owner(inode, who)
            .or_else(|no| if only_touches { inode.check_permission(who, W_OK) } else { Err(no) })
    };
    let [accessed, modified] = match times {
        None => [Ok(Some(now)); 2],
        Some(times) => times.map(decode),
    };
    let (accessed, modified) = (accessed?, modified?);
    if accessed.or(modified).is_none() {
        return Ok(0);
    }
    let subject = match path {
        UserPath(fd, 0) if fd as i32 != AT_FDCWD => {
            check_flags(flags, 0).and(Ok(FileArgument::Descriptor(fd)))?
        }
        _ => FileArgument::Path(path, flags),
    };
    subject.change(task, check, |_, metadata| {
        metadata.accessed = accessed.unwrap_or(metadata.accessed);
        metadata.modified = modified.unwrap_or(metadata.modified);
    })
}
