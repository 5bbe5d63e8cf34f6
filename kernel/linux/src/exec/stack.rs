//! A new program's stack, as the System V ABI lays it out.
//!
//! ```text
//! sp                                                                                    top
//! | argc | argv.. 0 | envp.. 0 | auxv.. | random, platform | arguments | environment | path | 0 |
//! ```

use alloc::vec::Vec;

use linux_raw_sys::auxvec::*;
use linux_raw_sys::general::RLIMIT_STACK;
use pagoda_core::Space;
use pagoda_hal::{PAGE_SIZE, Rights, VirtAddr, VirtRange};
use pagoda_vm::{FaultError, Mapping, Placement, Role};
use zerocopy::IntoBytes;

use super::elf::{Loaded, ProgramHeader};
use super::vdso;
use crate::credentials::Credentials;
use crate::errno::{Errno, Result};
use crate::process::Addresses;
use crate::process::limits::USUAL_STACK;
use crate::task::Task;
use crate::task::stack_growth::STACK_TOP;
use crate::time::TICKS_PER_SECOND;
use crate::user::UserAccess;
use crate::{arch, random};

/// No program may be loaded here, at the top of memory, where the usual stack lies.
pub const STACK: VirtRange = VirtRange::new(VirtAddr(STACK_TOP.0 - USUAL_STACK), USUAL_STACK);
/// What is mapped at first below the strings and their pointers. The rest comes as it is touched.
const FIRST_ROOM: usize = 128 << 10;

/// Linux's limit on one string.
const MAX_STRING: usize = 32 * PAGE_SIZE;
const WORD: usize = size_of::<usize>();

/// Arguments or an environment. Each string is followed by a zero.
#[derive(Default)]
pub struct Strings {
    bytes: Vec<u8>,
    count: usize,
}

impl Strings {
    /// Reads a null-terminated array of pointers. Other strings already take `taken` bytes.
    pub fn read(task: &mut Task, array: VirtAddr, taken: usize) -> Result<Self> {
        // Linux's limit on all the strings with their pointers, which `sysconf` repeats.
        let most = (task.process.limit(RLIMIT_STACK) / 4).clamp(MAX_STRING, USUAL_STACK / 4 * 3);
        let mut strings = Self::default();
        while array.0 != 0
            && let string @ 1.. = task.read(array + strings.count * WORD)?
        {
            let room = most.saturating_sub(taken + strings.stack_bytes() + WORD);
            match task.append_string(VirtAddr(string), room.min(MAX_STRING), &mut strings.bytes) {
                Err(Errno::ENAMETOOLONG) => return Err(Errno::E2BIG),
                result => result?,
            }
            strings.bytes.try_reserve(1)?;
            strings.bytes.push(0);
            strings.count += 1;
        }
        Ok(strings)
    }

    /// True if there are no strings.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The stack that the strings and their pointers take.
    pub fn stack_bytes(&self) -> usize {
        self.bytes.len() + self.count * WORD
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split_inclusive(|&byte| byte == 0)
    }

    /// Puts `strings`, which hold no zero, in place of the first, if there is one.
    pub fn replace_first(&mut self, strings: &[&[u8]]) -> Result<()> {
        let rest = &self.bytes[self.iter().next().map_or(0, <[u8]>::len)..];
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(strings.iter().map(|it| it.len() + 1).sum::<usize>() + rest.len())?;
        bytes.extend(strings.iter().flat_map(|string| string.iter().chain(&[0])).chain(rest));
        *self = Self { bytes, count: self.count.saturating_sub(1) + strings.len() };
        Ok(())
    }

    /// Where each string is once they have been copied to `start`, and then a null pointer.
    fn pointers(&self, mut start: usize) -> impl Iterator<Item = usize> {
        let place = move |string: &[u8]| {
            start += string.len();
            start - string.len()
        };
        self.iter().map(place).chain([0])
    }
}

/// Writes to an address space that is being built. It gives `ENOEXEC` if the file behind the page
/// has been truncated meanwhile.
pub fn write(space: &Space, to: VirtAddr, bytes: &[u8]) -> Result<()> {
    space.write(to, bytes).map_err(|error| match error {
        FaultError::OutOfMemory => Errno::ENOMEM,
        _ => Errno::ENOEXEC,
    })
}

/// Maps and fills the stack, which may take `limit` bytes.
pub fn build(
    space: &Space,
    limit: usize,
    path: &[u8],
    [arguments, environment]: [&Strings; 2],
    Credentials { user, group, .. }: &Credentials,
    program: &Loaded,
    interpreter: Option<&Loaded>,
) -> Result<Addresses> {
    // The last page is for the auxiliary vector and the other small things.
    let filled = arguments.stack_bytes() + environment.stack_bytes() + path.len() + PAGE_SIZE;
    let size = (filled + FIRST_ROOM).min(limit / PAGE_SIZE * PAGE_SIZE).max(filled);
    let size = size.next_multiple_of(PAGE_SIZE);
    let mut rights = Rights::READ | Rights::WRITE;
    rights.set(Rights::EXECUTE, program.wants_executable_stack);
    let mapping = Mapping::anonymous(rights).role(Role::Stack);
    space.map(Placement::Exactly(STACK.end - size), size, mapping)?;

    // A new stack is all zeros, so leaving a gap of one byte after a string terminates it.
    let mut top = STACK.end - WORD;
    let mut push = |bytes: &[u8], gap: usize| {
        top = top - bytes.len() - gap;
        write(space, top, bytes).map(|()| top.0)
    };
    let path = push(path, 1)?;
    let environment_start = push(&environment.bytes, 0)?;
    let arguments_start = push(&arguments.bytes, 0)?;
    let platform = push(arch::PLATFORM.as_bytes(), 1)?;
    let mut seed = [0; 16];
    random::fill(&mut seed);
    let seed = push(&seed, 0)?;

    let auxiliary = [
        (AT_SYSINFO_EHDR, vdso::ADDRESS.0),
        (AT_PHDR, program.headers.0),
        (AT_PHENT, size_of::<ProgramHeader>()),
        (AT_PHNUM, program.header_count),
        (AT_BASE, interpreter.map_or(0, |interpreter| interpreter.bias)),
        (AT_ENTRY, program.entry.0),
        (AT_PAGESZ, PAGE_SIZE),
        (AT_CLKTCK, TICKS_PER_SECOND as usize),
        (AT_HWCAP, arch::hardware_capabilities()),
        (AT_MINSIGSTKSZ, arch::SIGNAL_FRAME_BYTES),
        (AT_PLATFORM, platform),
        (AT_RANDOM, seed),
        (AT_EXECFN, path),
        (AT_UID, user.real as usize),
        (AT_EUID, user.effective as usize),
        (AT_GID, group.real as usize),
        (AT_EGID, group.effective as usize),
        (AT_SECURE, (user.real != user.effective || group.real != group.effective).into()),
    ];
    let zeros = [AT_HWCAP2, AT_FLAGS, AT_NULL];

    let mut words = Vec::new();
    let pairs = auxiliary.len() + zeros.len();
    words.try_reserve_exact(arguments.count + environment.count + 3 + 2 * pairs)?;
    words.push(arguments.count);
    words.extend(arguments.pointers(arguments_start));
    words.extend(environment.pointers(environment_start));
    let auxiliary = auxiliary.into_iter().chain(zeros.map(|key| (key, 0)));
    words.extend(auxiliary.flat_map(|(key, value)| [key as usize, value]));
    let sp = (top - words.len() * WORD).align_down(16);
    write(space, sp, words.as_bytes())?;
    Ok(Addresses {
        code: program.code,
        data: program.data,
        heap: program.end,
        stack: sp,
        arguments: VirtRange::new(VirtAddr(arguments_start), arguments.bytes.len()),
        environment: VirtRange::new(VirtAddr(environment_start), environment.bytes.len()),
    })
}
