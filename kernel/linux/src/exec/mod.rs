//! Replacing a process's program, as `execve` does.
//!
//! The new address space is built whole beside the old one, so every error leaves the caller as
//! it was. Only then are the other threads ended and the spaces exchanged.

mod elf;
mod stack;
pub mod vdso;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, Release};

use linux_raw_sys::general::RLIMIT_STACK;
use pagoda_core::{Native, Object, Space, WriteDenial, headroom, thread};
use pagoda_hal::{Threads, UserContext, VirtAddr};

pub use self::stack::Strings;
use crate::arch::Registers;
use crate::caller::{Caller, Killable};
use crate::errno::{Errno, Result};
use crate::process::table::TABLE;
use crate::process::{INIT, Image, Name, Program};
use crate::signal::{AltStack, SigSet, Signal};
use crate::task::{SpaceUsers, Task, files, stack_growth};

/// How deep scripts may interpret scripts, and how much of a `#!` line counts.
const MAX_SCRIPTS: usize = 4;
const SCRIPT_LINE: usize = 256;

/// Replaces the caller's program with the one at `path`. An error leaves the caller as it was.
pub fn execute(
    task: &mut Task,
    path: &[u8],
    mut arguments: Strings,
    environment: &Strings,
) -> Result<()> {
    if arguments.is_empty() {
        arguments.replace_first(&[b""])?;
    }
    let (executable, is_readable) = follow_scripts(task, path, &mut arguments, MAX_SCRIPTS)?;
    let space = Space::new()?;
    space.set_policy(task.space.policy());
    space.refuse_huge_pages(task.space.refuses_huge_pages());
    let stack_limit = task.process.limit(RLIMIT_STACK);
    space.set_stack_area(stack_growth::area(stack_limit));
    space.set_limits(|| task.process.limits.lock().sizes());
    if task.process.pid == INIT {
        // Init is never swapped out, so that a failed swap device cannot end the machine.
        space.keep_resident();
    }
    if task.zygote_on_exec {
        space.begin_zygote()?;
    }
    let program = elf::load_program(&space, &executable, task.zygote_on_exec)?;
    let interpreter = match &program.interpreter {
        Some(path) => Some(elf::load_interpreter(&space, &files::open_executable(task, path)?.0)?),
        None => None,
    };
    vdso::map(&space)?;
    let (strings, who) = ([&arguments, environment], task.credentials());
    let addresses =
        stack::build(&space, stack_limit, path, strings, &who, &program, interpreter.as_ref())?;
    let registers =
        Registers::new(interpreter.map_or(program.entry, |it| it.entry), addresses.stack);

    // A shared descriptor table is copied, since its other users must not see descriptors close.
    let copy = task.files.is_shared().then(|| task.files.duplicate()).transpose()?;
    headroom()?;
    let program = Arc::new(Program { executable, is_readable, addresses });

    task.end_other_threads()?;
    // If only the threads that have just ended shared the table, the copy is not needed. Keeping
    // the table keeps its file locks.
    let copy = copy.filter(|_| task.files.is_shared());
    task.set_files(copy.unwrap_or_else(|| task.files.share()));
    let name = Name::new(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    task.become_program(Image { space, program, is_borrowed: false }, name, registers);
    // Another process may have lowered a limit while the program was being loaded.
    task.process.inherit_limits();
    Ok(())
}

/// Opens `path`, or the interpreter that its `#!` line names, which then leads the arguments. It
/// returns what [`files::open_executable`] does.
fn follow_scripts(
    task: &mut Task,
    path: &[u8],
    arguments: &mut Strings,
    scripts_left: usize,
) -> Result<(WriteDenial, bool)> {
    let (file, is_readable) = files::open_executable(task, path)?;
    let start = read_file(&file, 0, file.len().min(SCRIPT_LINE as u64) as usize)?;
    let Some(rest) = start.strip_prefix(b"#!") else { return Ok((file, is_readable)) };
    let line = rest.split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
    let cut_short = line.len() + 2 == SCRIPT_LINE;
    let mut words = line.trim_ascii().splitn(2, |byte| b" \t".contains(byte));
    let interpreter = words.next().unwrap_or_default();
    match words.next() {
        Some(option) => arguments.replace_first(&[interpreter, option.trim_ascii(), path])?,
        None if interpreter.is_empty() || cut_short => return Err(Errno::ENOEXEC),
        None => arguments.replace_first(&[interpreter, path])?,
    }
    follow_scripts(task, interpreter, arguments, scripts_left.checked_sub(1).ok_or(Errno::ELOOP)?)
}

/// Reads `len` bytes of `file` from `offset`. `ENOEXEC` if the file is too short.
fn read_file(file: &Object, offset: u64, len: usize) -> Result<Vec<u8>> {
    const PAGE: u64 = pagoda_hal::PAGE_SIZE as u64;
    offset.checked_add(len as u64).filter(|&end| end <= file.len()).ok_or(Errno::ENOEXEC)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len)?;
    bytes.resize(len, 0);
    let mut done = 0;
    while done < len {
        let at = offset + done as u64;
        let part = (len - done).min((PAGE - at % PAGE) as usize);
        if let Some(page) = file.page(at / PAGE)? {
            page.read((at % PAGE) as usize, &mut bytes[done..done + part]);
        }
        done += part;
    }
    Ok(bytes)
}

impl Task {
    /// Leaves this thread alone in its process, and under the process's ID. It fails only if the
    /// thread has been killed.
    fn end_other_threads(&mut self) -> Result<()> {
        let mut group = self.process.thread_group.lock();
        // Of two threads that get here at once, the second finds that the first has killed it.
        if group.member(self.tid).killed {
            return Err(Errno::ERESTARTSYS);
        }
        let others = group.members.iter_mut().filter(|(tid, _)| **tid != self.tid);
        others.for_each(|(_, member)| member.kill());
        group.in_exec = true;
        drop(group);
        self.wait_killable(|Self { process, .. }| {
            process.changed.wait_until(None, || (process.thread_count() == 1).then_some(()))
        })?;
        let mut group = self.process.thread_group.lock();
        group.in_exec = false;
        // A sender may have picked one of the threads that have gone to take its signal.
        group.retarget_pending(!SigSet::EMPTY);
        drop(group);
        // The thread's robust futexes are held under its old ID, so they are released before that
        // changes.
        self.release_memory();

        let mut table = TABLE.lock();
        let entry = table.entry(self.process.pid);
        entry.has_run_exec = true;
        if entry.exit_signal != Some(Signal::CHLD) {
            table.change(self.process.pid, |entry| entry.exit_signal = Some(Signal::CHLD));
        }
        if table.threads.remove(&self.tid).is_some() {
            let members = &mut self.process.thread_group.lock().members;
            let member = members.remove(&self.tid).expect("it is the only member");
            members.insert(self.process.pid, member);
            self.tid = self.process.pid;
        }
        Ok(())
    }

    fn become_program(&mut self, image: Image, name: Name, registers: Registers) {
        thread::set_space(Some(image.space.clone()));
        (self.space, self.space_users) = (image.space.clone(), SpaceUsers::first());
        self.process.set_image(Some(image));
        self.process.timers.lock().delete_created();
        let mut group = self.process.thread_group.lock();
        group.actions.forget_handlers();
        group.rename(self.process.pid, self.tid, name);
        drop(group);

        self.files.close_on_exec();
        self.credentials.start_program();
        self.publish_credentials();
        self.process.memory_locking.store(0, Relaxed);
        self.process.uses_membarrier.store(false, Relaxed);
        self.process.is_dumpable.store(true, Release);
        self.zygote_on_exec = false;
        self.native.abandon_reply();
        self.alt_stack = AltStack::default();
        self.registers = registers;
        Native::load_fpu(&Default::default());
        Native::set_thread_pointer(VirtAddr(0));
    }
}
