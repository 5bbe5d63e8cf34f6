//! The calls that make, remove and move names.
//!
//! A file that loses its last one is dropped outside [`TREE`].

use alloc::sync::Arc;

use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, RENAME_EXCHANGE,
    RENAME_NOREPLACE, S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK, S_ISGID,
    S_ISUID, W_OK,
};

use super::path::{UserPath, read_path};
use crate::errno::{Errno, Result};
use crate::flags::check_flags;
use crate::task::Task;
use crate::unsupported::unsupported;
use crate::vfs::directory::TREE;
use crate::vfs::inode::{Content, FileSystem, Inode};
use crate::vfs::path::{LastLink, Location};

/// Whether `inode` may be deleted by a call that expects a directory, or by one that does not.
fn check_deletable(inode: &Inode, expects_directory: bool) -> Result<()> {
    match (expects_directory, inode.is_directory()) {
        (false, true) => Err(Errno::EISDIR),
        (true, false) => Err(Errno::ENOTDIR),
        _ if inode.has_entries() => Err(Errno::ENOTEMPTY),
        _ => Ok(()),
    }
}

pub fn mkdir(task: &mut Task, path: UserPath, mode: u32) -> Result<usize> {
    let mode = task.fs.apply_umask(mode) & !(S_ISUID | S_ISGID);
    let place = path.locate(task, LastLink::Keep)?;
    place.create(|| Inode::new(FileSystem::Ram, mode, Content::directory())).and(Ok(0))
}

pub fn mknod(task: &mut Task, path: UserPath, mode: u32) -> Result<usize> {
    let (place, permissions) = (path.locate(task, LastLink::Keep)?, task.fs.apply_umask(mode));
    let content = match mode & S_IFMT {
        0 | S_IFREG => return place.create_file(permissions).and(Ok(0)),
        S_IFIFO => Content::Pipe(Default::default()),
        S_IFSOCK => Content::Socket,
        // Gap in mknodat: no devices.
        S_IFCHR | S_IFBLK => return Err(unsupported(task, "mknod:device", Errno::EPERM)),
        S_IFDIR => return Err(Errno::EPERM),
        _ => return Err(Errno::EINVAL),
    };
    place.create(|| Inode::new(FileSystem::Ram, permissions, content)).and(Ok(0))
}

pub fn symlink(task: &mut Task, target: usize, path: UserPath) -> Result<usize> {
    let target = read_path(task, target)?;
    if target.is_empty() {
        return Err(Errno::ENOENT);
    }
    let place = path.locate(task, LastLink::Keep)?;
    place.create(|| Inode::new(FileSystem::Ram, 0o777, Content::Symlink(target))).and(Ok(0))
}

pub fn link(task: &mut Task, from: UserPath, to: UserPath, flags: u32) -> Result<usize> {
    check_flags(flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
    let follow = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
    let inode = from.find(task, follow | (flags & AT_EMPTY_PATH))?;
    let place = to.locate(task, LastLink::Keep)?;
    let linkable = || match () {
        () if inode.file_system != place.directory.file_system => Err(Errno::EXDEV),
        () if inode.is_directory() => Err(Errno::EPERM),
        () if inode.is_removed() => Err(Errno::ENOENT),
        () => Ok(inode),
    };
    place.give_name(linkable).and(Ok(0))
}

pub fn unlink(task: &mut Task, path: UserPath, flags: u32) -> Result<usize> {
    check_flags(flags, AT_REMOVEDIR)?;
    let place = path.locate(task, LastLink::Keep)?;
    let expects_directory = flags == AT_REMOVEDIR;
    if place.is_implied() {
        return Err(match place.name() {
            _ if !expects_directory => Errno::EISDIR,
            b"." => Errno::EINVAL,
            b".." => Errno::ENOTEMPTY,
            _ => Errno::EBUSY,
        });
    }
    place.inode.iter().filter(|_| expects_directory).try_for_each(|it| it.list_host())?;
    let tree = TREE.lock();
    let inode = place.lookup()?.ok_or(Errno::ENOENT)?;
    place.check_removable(&inode)?;
    check_deletable(&inode, expects_directory)?;
    place.directory.detach(place.name());
    drop(tree);
    Ok(0)
}

pub fn rename(task: &mut Task, from: UserPath, to: UserPath, flags: u32) -> Result<usize> {
    if !matches!(flags, 0 | RENAME_NOREPLACE | RENAME_EXCHANGE) {
        return Err(Errno::EINVAL);
    }
    let (from, to) = (from.locate(task, LastLink::Keep)?, to.locate(task, LastLink::Keep)?);
    if from.directory.file_system != to.directory.file_system {
        return Err(Errno::EXDEV);
    }
    if from.is_implied() || to.is_implied() {
        return Err(Errno::EBUSY);
    }
    to.inode.iter().try_for_each(|replaced| replaced.list_host())?;
    pagoda_core::headroom()?;

    let tree = TREE.lock();
    let (moved, replaced) = (from.lookup()?.ok_or(Errno::ENOENT)?, to.lookup()?);
    check_rename(&from, &moved, &to, replaced.as_ref(), flags)?;
    if replaced.as_ref().is_some_and(|replaced| Arc::ptr_eq(replaced, &moved)) {
        return Ok(0);
    }
    // The new name comes first, so that a lookup never finds it missing.
    to.directory.attach(to.name(), &moved)?;
    moved.set_name(&to.directory, to.name());
    match &replaced {
        Some(other) if flags == RENAME_EXCHANGE => from.directory.attach(from.name(), other)?,
        _ => from.directory.detach(from.name()),
    };
    drop(tree);
    Ok(0)
}

fn check_rename(
    from: &Location,
    moved: &Arc<Inode>,
    to: &Location,
    replaced: Option<&Arc<Inode>>,
    flags: u32,
) -> Result<()> {
    let exchange = flags == RENAME_EXCHANGE;
    from.check_removable(moved)?;
    to.directory.check_permission(&to.who, W_OK)?;
    if replaced.is_some() && flags == RENAME_NOREPLACE {
        return Err(Errno::EEXIST);
    }
    if (replaced.is_none() && exchange) || to.directory.is_removed() {
        return Err(Errno::ENOENT);
    }
    if !exchange && to.ends_in_slash() && !moved.is_directory() {
        return Err(Errno::ENOTDIR);
    }
    if moved.is_directory() && to.directory.is_within(moved) {
        return Err(Errno::EINVAL);
    }
    // A directory that gets another parent has its `..` rewritten.
    let leaves = !Arc::ptr_eq(&from.directory, &to.directory);
    for inode in [Some(moved), replaced.filter(|_| exchange)].into_iter().flatten() {
        if leaves && inode.is_directory() {
            inode.check_permission(&from.who, W_OK)?;
        }
    }
    let Some(replaced) = replaced.filter(|replaced| !Arc::ptr_eq(replaced, moved)) else {
        return Ok(());
    };
    to.check_removable(replaced)?;
    if replaced.is_directory() && from.directory.is_within(replaced) {
        return Err(if exchange { Errno::EINVAL } else { Errno::ENOTEMPTY });
    }
    if exchange { Ok(()) } else { check_deletable(replaced, moved.is_directory()) }
}
