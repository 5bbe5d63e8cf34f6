//! The directories of `/proc` whose entries are made for each lookup, and that nothing else holds.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::{Arc, Weak};

use linux_raw_sys::general::{S_IFDIR, S_IFLNK};
use pagoda_core::Native;
use pagoda_hal::{Format, Mmu, VirtAddr};

use super::process::FILES;
use super::{ProcFile, View};
use crate::errno::Result;
use crate::process;
use crate::process::Process;
use crate::process::table::TABLE;
use crate::vfs::directory::{GeneratedEntries, Listed};
use crate::vfs::inode::{Content, FileSystem, Inode};
use crate::vfs::{FileTable, ram_file};

/// A directory of `/proc` whose entries are made on demand.
pub enum Generated {
    /// `/proc` itself.
    Processes,
    /// `/proc/PID/fd`.
    Descriptors(Weak<FileTable>),
    /// `/proc/PID/walk`, which has a file for every user address, and lists none.
    Walks(Weak<Process>),
}

/// An entry's inode number, and its position. Both lie past those of the fixed files, and the
/// numbers of a process's files follow its own.
fn number(name: u32) -> u64 {
    (u64::from(name) + 1) << 16
}

impl GeneratedEntries for Generated {
    fn list(&self, from: u64, visit: &mut dyn FnMut(Listed) -> Result<()>) -> Result<()> {
        let mut show = |name: u32, file_type| {
            let (number, name) = (number(name), format!("{name}"));
            let listed = Listed { position: number, name: name.as_bytes(), number, file_type };
            if number >= from { visit(listed) } else { Ok(()) }
        };
        match self {
            Self::Processes => {
                // Start just before the process that `from` stands for, and not from the first.
                let mut last = (from >> 16).saturating_sub(2).min(i32::MAX as u64) as u32;
                let mut all = core::iter::from_fn(|| TABLE.lock().next_process(&mut last));
                all.try_for_each(|process| show(process.pid, S_IFDIR))
            }
            Self::Descriptors(files) => files.upgrade().map_or(Ok(()), |files| {
                let mut open = files.used().filter(|&fd| files.inode(fd).is_ok());
                open.try_for_each(|fd| show(fd as u32, S_IFLNK))
            }),
            Self::Walks(_) => Ok(()),
        }
    }

    fn lookup(&self, directory: &Arc<Inode>, name: &[u8]) -> Result<Option<Arc<Inode>>> {
        let is_plain = |name: &&str| *name == "0" || !name.starts_with(['0', '+']);
        let digits = str::from_utf8(name).ok().filter(is_plain);
        let id = digits.and_then(|digits| digits.parse().ok());
        match (self, id) {
            (Self::Processes, Some(id)) => {
                // A thread has no directory: its process's files would be taken for its own.
                process::find(id)
                    .filter(|it| it.pid == id)
                    .map(|it| process_directory(directory, name, &it))
            }
            (Self::Descriptors(files), Some(id)) => {
                let file = files.upgrade().and_then(|files| files.inode(id as usize).ok());
                let link = file.map(|file| Content::LinkTo(Arc::downgrade(&file)));
                link.map(|link| Inode::numbered(number(id), FileSystem::Kernel, 0o700, link))
            }
            (Self::Walks(process), _) => digits.and_then(|digits| walk_file(process, digits)),
            (_, None) => None,
        }
        .transpose()
    }
}

fn walk_file(process: &Weak<Process>, digits: &str) -> Option<Result<Arc<Inode>>> {
    let address = VirtAddr(usize::from_str_radix(digits, 16).ok()?);
    let owner = process.upgrade()?.credentials.lock().clone();
    let file = ProcFile::Process(process.clone(), View::Walk(address));
    (address < <Native as Mmu>::Format::USER_END).then(|| {
        Inode::new(FileSystem::Kernel, file.permissions(), Content::Proc(Box::new(file)))
            .inspect(|inode| inode.set_owner(&owner))
    })
}

fn process_directory(proc: &Arc<Inode>, name: &[u8], process: &Arc<Process>) -> Result<Arc<Inode>> {
    let (mut numbers, owner) = (number(process.pid).., process.credentials.lock().clone());
    let mut make = |permissions, content| {
        Inode::numbered(
            numbers.next().unwrap_or_default(),
            FileSystem::Kernel,
            permissions,
            content,
        )
        .inspect(|inode| inode.set_owner(&owner))
    };
    let directory = make(0o555, Content::directory())?;
    directory.mount_on(proc, name);
    for (name, view) in FILES {
        let file = ProcFile::Process(Arc::downgrade(process), view);
        directory
            .attach(name.as_bytes(), &make(file.permissions(), Content::Proc(Box::new(file)))?)?;
    }
    let descriptors = Generated::Descriptors(process.files.lock().clone());
    directory.attach(b"fd", &make(0o500, Content::generated_directory(descriptors))?)?;
    let walks = Generated::Walks(Arc::downgrade(process));
    directory.attach(b"walk", &make(0o500, Content::generated_directory(walks))?)?;
    if let Some(image) = process.image() {
        let target = ram_file::path_of(&image.program.executable)?;
        directory.attach(b"exe", &make(0o777, Content::Symlink(target))?)?;
    }
    Ok(directory)
}
