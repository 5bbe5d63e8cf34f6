//! Mapping ELF files. Pages come from the file on demand, and no field of it is trusted.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::PATH_MAX;
use object::elf::{ET_DYN, ET_EXEC, PF_R, PF_W, PF_X, PT_GNU_STACK, PT_INTERP, PT_LOAD};
use object::read::elf::FileHeader;
use object::{NativeEndian, pod};
use pagoda_core::{Object, Space};
use pagoda_hal::{PAGE_SIZE, Rights, VirtAddr, VirtRange};
use pagoda_vm::{LOWEST_ADDRESS, Mapping, Placement};

use super::read_file;
use super::stack::{STACK, write};
use crate::arch::{ELF_MACHINE, ElfHeader};
use crate::errno::{Errno, Result};
use crate::user::USER_END;

pub type ProgramHeader = <ElfHeader as FileHeader>::ProgramHeader;

const ENDIAN: NativeEndian = NativeEndian {};
const MAX_HEADER_BYTES: usize = 64 << 10;
/// Where a position-independent program goes: well below the mappings, so its heap can grow.
const PROGRAM_BASE: VirtAddr = VirtAddr(USER_END.0 / 3 * 2).align_down(1 << 28);

/// What the start-up code needs to know of a file that has been mapped.
pub struct Loaded {
    /// What was added to each of the file's addresses.
    pub bias: usize,
    pub entry: VirtAddr,
    pub headers: VirtAddr,
    pub header_count: usize,
    pub interpreter: Option<Vec<u8>>,
    pub wants_executable_stack: bool,
    /// The addresses that the file fills: of its executable segments, and of its last segment.
    pub code: VirtRange,
    pub data: VirtRange,
    pub end: VirtAddr,
}

/// A `PT_LOAD` that lies within the file and within user memory.
struct Segment {
    memory: VirtRange,
    offset: u64,
    file_bytes: usize,
    rights: Rights,
}

impl Segment {
    fn new(header: &ProgramHeader, file: &Object) -> Option<Self> {
        let size = |word| usize::try_from(wide(word)).ok().filter(|&size| size < USER_END.0);
        let start = VirtAddr(size(header.p_vaddr.get(ENDIAN))?);
        let memory = VirtRange::new(start, size(header.p_memsz.get(ENDIAN))?);
        let (offset, file_bytes) =
            (wide(header.p_offset.get(ENDIAN)), size(header.p_filesz.get(ENDIAN))?);
        let in_file = offset.checked_add(file_bytes as u64)? <= file.len()
            && offset as usize % PAGE_SIZE == start.page_offset();
        let rights = [(PF_R, Rights::READ), (PF_W, Rights::WRITE), (PF_X, Rights::EXECUTE)];
        let rights = rights.into_iter().filter(|(flag, _)| header.p_flags.get(ENDIAN) & flag != 0);
        let rights = rights.map(|(_, right)| right).collect();
        (memory.end <= USER_END && file_bytes <= memory.len() && (file_bytes == 0 || in_file))
            .then_some(Self { memory, offset, file_bytes, rights })
    }

    fn pages(&self) -> VirtRange {
        let start = self.memory.start.align_down(PAGE_SIZE);
        VirtRange { start, end: page_above(self.memory.end) }
    }

    fn map(&self, space: &Space, file: &Arc<Object>, bias: usize) -> Result<()> {
        let moved = |address: VirtAddr| VirtAddr(address.0.wrapping_add(bias));
        let (mut start, end) = (moved(self.pages().start), moved(self.pages().end));
        if self.file_bytes > 0 {
            let data_end = moved(self.memory.start + self.file_bytes);
            let mapping =
                Mapping::private(file.clone(), self.offset / PAGE_SIZE as u64, self.rights);
            space.map(Placement::Replace(start), page_above(data_end) - start, mapping)?;
            start = page_above(data_end);
            // The rest of the last page would show whatever follows in the file, but must read as
            // zero.
            if self.memory.len() > self.file_bytes && self.rights.contains(Rights::WRITE) {
                static ZEROS: [u8; PAGE_SIZE] = [0; _];
                write(space, data_end, &ZEROS[..start - data_end])?;
            }
        }
        if start < end {
            space.map(Placement::Replace(start), end - start, Mapping::anonymous(self.rights))?;
        }
        Ok(())
    }
}

/// A field whose width depends on the file's class.
fn wide(field: impl Into<u64>) -> u64 {
    field.into()
}

fn page_above(address: VirtAddr) -> VirtAddr {
    VirtAddr(address.0.next_multiple_of(PAGE_SIZE))
}

/// Maps the main program, and starts the heap after it. A zygote's program goes among the libraries
/// if it is position-independent.
pub fn load_program(space: &Space, file: &Arc<Object>, is_zygote: bool) -> Result<Loaded> {
    let placement = if is_zygote { Placement::Anywhere } else { Placement::Exactly(PROGRAM_BASE) };
    let program = load(space, file, placement)?;
    space.set_break_base(program.end);
    Ok(program)
}

/// Maps a program's dynamic linker wherever there is room.
pub fn load_interpreter(space: &Space, file: &Arc<Object>) -> Result<Loaded> {
    load(space, file, Placement::Anywhere)
        .map_err(|error| if error == Errno::ENOEXEC { Errno::ELIBBAD } else { error })
}

/// Checks an ELF file and maps its segments. `placement` applies only if it is
/// position-independent.
fn load(space: &Space, file: &Arc<Object>, placement: Placement) -> Result<Loaded> {
    let header = read_file(file, 0, size_of::<ElfHeader>())?;
    let header = ElfHeader::parse(&*header).or(Err(Errno::ENOEXEC))?;
    let header_count = usize::from(header.e_phnum(ENDIAN));
    let header_bytes = header_count * size_of::<ProgramHeader>();
    if header.endian().is_err()
        || header.e_machine(ENDIAN) != ELF_MACHINE
        || ![ET_EXEC, ET_DYN].contains(&header.e_type(ENDIAN))
        || usize::from(header.e_phentsize(ENDIAN)) != size_of::<ProgramHeader>()
        || header_bytes > MAX_HEADER_BYTES
    {
        return Err(Errno::ENOEXEC);
    }
    let table_offset = wide(header.e_phoff(ENDIAN));
    let table = read_file(file, table_offset, header_bytes)?;
    let table: &[ProgramHeader] = pod::slice_from_all_bytes(&table).or(Err(Errno::ENOEXEC))?;
    let of_type = |kind| table.iter().filter(move |it| it.p_type.get(ENDIAN) == kind);

    let mut segments = Vec::new();
    segments.try_reserve_exact(header_count)?;
    for header in of_type(PT_LOAD).filter(|it| it.p_memsz.get(ENDIAN) != 0) {
        segments.push(Segment::new(header, file).ok_or(Errno::ENOEXEC)?);
    }
    let span = segments.iter().map(Segment::pages).reduce(VirtRange::hull).ok_or(Errno::ENOEXEC)?;
    let entry = VirtAddr(header.e_entry(ENDIAN) as usize);
    if !span.contains(entry) {
        return Err(Errno::ENOEXEC);
    }
    let fixed = header.e_type(ENDIAN) == ET_EXEC;
    let start = find_room(
        space,
        file,
        if fixed { Placement::Exactly(span.start) } else { placement },
        span,
    )?;
    let bias = start.0.wrapping_sub(span.start.0);
    segments.iter().try_for_each(|segment| segment.map(space, file, bias))?;

    let headers = segments.iter().find_map(|segment| {
        let into = table_offset.checked_sub(segment.offset)?;
        (into < segment.file_bytes as u64).then(|| segment.memory.start + into as usize)
    });
    let moved = |address| start + (address - span.start);
    let from_file = |it: &Segment| VirtRange::new(moved(it.memory.start), it.file_bytes);
    let code = segments.iter().filter(|it| it.rights.contains(Rights::EXECUTE)).map(from_file);
    Ok(Loaded {
        bias,
        code: code.reduce(VirtRange::hull).unwrap_or_default(),
        data: segments.iter().map(from_file).max_by_key(|it| it.start).unwrap_or_default(),
        entry: moved(entry),
        headers: headers.map_or(VirtAddr(0), moved),
        header_count,
        interpreter: of_type(PT_INTERP).next().map(|it| read_path(file, it)).transpose()?,
        wants_executable_stack: of_type(PT_GNU_STACK).any(|it| it.p_flags.get(ENDIAN) & PF_X != 0),
        end: moved(span.end),
    })
}

/// Finds free addresses for `span`, clear of the stack's. Unless they are given, they are claimed
/// with a mapping that the segments then replace.
fn find_room(
    space: &Space,
    file: &Arc<Object>,
    placement: Placement,
    span: VirtRange,
) -> Result<VirtAddr> {
    let Placement::Exactly(start) = placement else {
        return Ok(space.map(
            placement,
            span.len(),
            Mapping::private(file.clone(), 0, Rights::empty()),
        )?);
    };
    let end = start.0.saturating_add(span.len());
    let collides = space.mapping_from(start).is_some_and(|(taken, _)| taken.start.0 < end);
    let outside = start < LOWEST_ADDRESS || end > STACK.start.0;
    if collides || outside { Err(Errno::ENOEXEC) } else { Ok(start) }
}

fn read_path(file: &Object, header: &ProgramHeader) -> Result<Vec<u8>> {
    let len = wide(header.p_filesz.get(ENDIAN));
    if !(2..=PATH_MAX.into()).contains(&len) {
        return Err(Errno::ENOEXEC);
    }
    let mut path = read_file(file, wide(header.p_offset.get(ENDIAN)), len as usize)?;
    if path.last() != Some(&0) {
        return Err(Errno::ENOEXEC);
    }
    path.truncate(path.iter().take_while(|&&byte| byte != 0).count());
    Ok(path)
}
