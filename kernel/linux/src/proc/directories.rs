//! The directories of `/proc` whose entries are made for each lookup.
//!
//! No directory stores such an entry, so it lasts only while a walk or an open file holds it. That
//! lets a directory hold its parent without making a cycle, and so `..` always leads somewhere.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::{Arc, Weak};

use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFREG};
use pagoda_hal::VirtAddr;

use super::process::FILES;
use super::{ProcFile, View};
use crate::credentials::Pid;
use crate::errno::Result;
use crate::process;
use crate::process::Process;
use crate::process::table::TABLE;
use crate::user::USER_END;
use crate::vfs::directory::{GeneratedEntries, Listed};
use crate::vfs::inode::{Content, FileSystem, Inode, fresh_number};
use crate::vfs::ram_file;
use crate::vfs::table::paced;

/// The entries of `/proc` itself: a directory for each process.
pub struct Processes;

/// `/proc/PID`, or a directory below it.
struct Directory {
    process: Weak<Process>,
    kind: Kind,
    /// The directory's inode number, which those of its named entries follow.
    number: u64,
    _parent: Arc<Inode>,
}

#[derive(Clone, Copy)]
enum Kind {
    /// `/proc/PID`.
    Process,
    /// `/proc/PID/task`.
    Threads,
    /// `/proc/PID/task/TID`, which has the process's regular files.
    Thread(Pid),
    /// `/proc/PID/fd`.
    Descriptors,
    /// `/proc/PID/walk`, which has a file for every user address, and lists none.
    Walks,
}

/// What a name in one of these directories stands for.
enum Entry {
    File(View),
    Directory(Kind),
    /// The link to the process's program.
    Executable,
    /// A link to an open file.
    Descriptor(Weak<Inode>),
}

/// What `/proc/PID` has beside its regular files.
const OTHERS: [(&str, Entry); 4] = [
    ("fd", Entry::Directory(Kind::Descriptors)),
    ("task", Entry::Directory(Kind::Threads)),
    ("walk", Entry::Directory(Kind::Walks)),
    ("exe", Entry::Executable),
];

/// The inode numbers of a thread's files lie this far above those of a process with the same ID.
const THREAD_NUMBERS: u64 = 1 << 8;

/// The inode number and the position of an entry whose name is a number. Both lie past those of the
/// fixed files.
fn number(name: u32) -> u64 {
    (u64::from(name) + 1) << 16
}

/// A number below the name of every entry from position `from` on, so that a listing can resume
/// there and not from the first.
fn name_before(from: u64) -> u32 {
    (from >> 16).saturating_sub(2).min(i32::MAX as u64) as u32
}

/// The text of `name`, unless it starts in a way that would give one number a second spelling.
fn digits(name: &[u8]) -> Option<&str> {
    str::from_utf8(name).ok().filter(|name| *name == "0" || !name.starts_with(['0', '+']))
}

fn decimal(name: &[u8]) -> Option<u32> {
    digits(name)?.parse().ok()
}

/// Lists the entries whose names are `ids`, from position `from` on. Each has the inode number of
/// its name, plus `offset`.
fn list_numbered(
    ids: impl Iterator<Item = u32>,
    (file_type, offset): (u32, u64),
    from: u64,
    visit: &mut dyn FnMut(Listed) -> Result<()>,
) -> Result<()> {
    ids.filter(|&id| number(id) >= from).try_for_each(|id| {
        let (position, name) = (number(id), format!("{id}"));
        visit(Listed { position, name: name.as_bytes(), number: position + offset, file_type })
    })
}

/// The ID of the process's next thread after `last`. The first thread is listed even as a zombie.
fn thread_after(process: &Process, last: Pid) -> Option<Pid> {
    let living = process.thread_group.lock().members.range(last + 1..).next().map(|it| *it.0);
    living.into_iter().chain((process.pid > last).then_some(process.pid)).min()
}

impl GeneratedEntries for Processes {
    fn list(&self, from: u64, visit: &mut dyn FnMut(Listed) -> Result<()>) -> Result<()> {
        let mut last = name_before(from);
        let all = core::iter::from_fn(|| TABLE.lock().next_process(&mut last));
        list_numbered(all.map(|process| process.pid), (S_IFDIR, 0), from, visit)
    }

    fn lookup(&self, directory: &Arc<Inode>, name: &[u8]) -> Result<Option<Arc<Inode>>> {
        // Another thread's ID finds its process too, but that thread's directory is under `task`.
        let process = decimal(name).and_then(|id| process::find(id).filter(|it| it.pid == id));
        let Some(process) = process else { return Ok(None) };
        Entry::Directory(Kind::Process).make(&process, number(process.pid), directory, name)
    }
}

impl Directory {
    /// The entries that have words for names, each with its inode number.
    fn named(&self) -> impl Iterator<Item = (u64, (&'static str, Entry))> {
        let (thread, count) = match self.kind {
            Kind::Process => (None, FILES.len() + OTHERS.len()),
            Kind::Thread(tid) => (Some(tid), FILES.len()),
            Kind::Threads | Kind::Descriptors | Kind::Walks => (None, 0),
        };
        let files = FILES.iter().map(move |&(name, view)| (name, Entry::File(view.of(thread))));
        (self.number + 1..).zip(files.chain(OTHERS).take(count))
    }

    /// What `name` stands for, and its inode number.
    fn find(&self, process: &Process, name: &[u8]) -> Option<(u64, Entry)> {
        match self.kind {
            Kind::Process | Kind::Thread(_) => {
                let (number, (_, entry)) = self.named().find(|(_, it)| it.0.as_bytes() == name)?;
                Some((number, entry))
            }
            Kind::Threads => {
                let tid = decimal(name)?;
                let exists = thread_after(process, tid.checked_sub(1)?) == Some(tid);
                exists.then(|| (number(tid) + THREAD_NUMBERS, Entry::Directory(Kind::Thread(tid))))
            }
            Kind::Descriptors => {
                let (fd, files) = (decimal(name)?, process.files.lock().upgrade()?);
                let file = files.inode(fd as usize).ok()?;
                Some((number(fd), Entry::Descriptor(Arc::downgrade(&file))))
            }
            Kind::Walks => {
                let address = VirtAddr(usize::from_str_radix(digits(name)?, 16).ok()?);
                (address < USER_END).then(|| (fresh_number(), Entry::File(View::Walk(address))))
            }
        }
    }
}

impl GeneratedEntries for Directory {
    fn list(&self, from: u64, visit: &mut dyn FnMut(Listed) -> Result<()>) -> Result<()> {
        let Some(process) = self.process.upgrade() else { return Ok(()) };
        match self.kind {
            Kind::Threads => {
                let first = thread_after(&process, name_before(from));
                let all = core::iter::successors(first, |&last| thread_after(&process, last));
                list_numbered(all, (S_IFDIR, THREAD_NUMBERS), from, visit)
            }
            Kind::Descriptors => {
                let Some(files) = process.files.lock().upgrade() else { return Ok(()) };
                let rest = name_before(from) as usize..files.used().end;
                let open = paced(rest).filter(|&fd| files.inode(fd).is_ok());
                list_numbered(open.map(|fd| fd as u32), (S_IFLNK, 0), from, visit)
            }
            _ => self.named().filter(|it| it.0 >= from).try_for_each(|(number, (name, entry))| {
                let file_type = entry.file_type();
                visit(Listed { position: number, name: name.as_bytes(), number, file_type })
            }),
        }
    }

    fn lookup(&self, directory: &Arc<Inode>, name: &[u8]) -> Result<Option<Arc<Inode>>> {
        let Some(process) = self.process.upgrade() else { return Ok(None) };
        let Some((number, entry)) = self.find(&process, name) else { return Ok(None) };
        entry.make(&process, number, directory, name)
    }
}

impl Entry {
    fn file_type(&self) -> u32 {
        match self {
            Self::File(_) => S_IFREG,
            Self::Directory(_) => S_IFDIR,
            Self::Executable | Self::Descriptor(_) => S_IFLNK,
        }
    }

    /// Makes the entry's inode, which belongs to the process's user. A process that has ended has
    /// no program to link to, and then the result is `None`.
    fn make(
        self,
        process: &Arc<Process>,
        number: u64,
        parent: &Arc<Inode>,
        name: &[u8],
    ) -> Result<Option<Arc<Inode>>> {
        pagoda_core::headroom()?;
        let (permissions, content) = match self {
            Self::File(view) => {
                let file = ProcFile::Process(Arc::downgrade(process), view);
                (file.permissions(), Content::Proc(Box::new(file)))
            }
            Self::Directory(kind) => {
                let is_private = matches!(kind, Kind::Descriptors | Kind::Walks);
                let process = Arc::downgrade(process);
                let entries = Directory { process, kind, number, _parent: parent.clone() };
                (if is_private { 0o500 } else { 0o555 }, Content::generated_directory(entries))
            }
            Self::Executable => {
                let Some(image) = process.image() else { return Ok(None) };
                (0o777, Content::Symlink(ram_file::path_of(&image.program.executable)?))
            }
            Self::Descriptor(file) => (0o700, Content::LinkTo(file)),
        };
        let inode = Inode::numbered(number, FileSystem::Kernel, permissions, content)?;
        let owner = process.credentials.lock().clone();
        inode.set_owner(&owner);
        inode.mount_on(parent, name);
        Ok(Some(inode))
    }
}
