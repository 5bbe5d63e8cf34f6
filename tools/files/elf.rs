//! Reads what the command needs to know of an ELF file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, StringTable};

use crate::options::Arch;

const LE: LittleEndian = LittleEndian;
const DAMAGED: &str = "damaged ELF file";

/// What must be beside a program for it to start.
#[derive(Default)]
pub struct Needs {
    pub interpreter: Option<PathBuf>,
    pub libraries: Vec<PathBuf>,
    /// Folders to search first. They may hold `$ORIGIN`.
    pub run_path: Vec<String>,
}

/// Calls a function with the header type of the architecture's word size.
macro_rules! by_width {
    ($function:ident($file:expr, $arch:expr)) => {
        match $arch.facts().pointer_bits {
            32 => $function::<FileHeader32<LittleEndian>>($file, $arch),
            _ => $function::<FileHeader64<LittleEndian>>($file, $arch),
        }
    };
}

trait Header: FileHeader<Endian = LittleEndian> {}
impl<H: FileHeader<Endian = LittleEndian>> Header for H {}

/// The segments of a program or library, each known to be within the file.
fn segments<H: Header>(file: &[u8], arch: Arch) -> Result<&[H::ProgramHeader]> {
    let facts = arch.facts();
    let foreign = format!("not an {} program", facts.title);
    let class_and_order = [(facts.pointer_bits / 32) as u8, 1];
    ensure!(file.starts_with(&elf::ELFMAG), "not an ELF file");
    ensure!(file.get(4..6).is_none_or(|it| it == class_and_order), foreign);
    let header = H::parse(file).map_err(|_| anyhow!(DAMAGED))?;
    ensure!(header.e_machine(LE) == facts.elf_machine, foreign);
    ensure!(
        [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE)),
        "an ELF file, but no program"
    );
    let segments = header.program_headers(LE, file).map_err(|_| anyhow!(DAMAGED))?;
    ensure!(segments.iter().all(|segment| segment.data(LE, file).is_ok()), DAMAGED);
    ensure!(segments.iter().any(|segment| segment.p_type(LE) == elf::PT_LOAD), DAMAGED);
    Ok(segments)
}

pub fn needs(file: &[u8], arch: Arch) -> Result<Needs> {
    fn needs<H: Header>(file: &[u8], arch: Arch) -> Result<Needs> {
        read_needs::<H>(file, segments::<H>(file, arch)?).context(DAMAGED)
    }
    by_width!(needs(file, arch))
}

/// Uses segments alone, as a loader does: sections may have been stripped.
fn read_needs<H: Header>(file: &[u8], segments: &[H::ProgramHeader]) -> Option<Needs> {
    let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
    let (mut needs, mut entries) = (Needs::default(), &[][..]);
    for segment in segments {
        needs.interpreter = needs.interpreter.or(segment.interpreter(LE, file).ok()?.map(path));
        entries = segment.dynamic(LE, file).ok()?.unwrap_or(entries);
    }
    let values = |tag| {
        let entries = entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        entries.filter(move |entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE).into())
    };
    let string = |offset: u64| {
        let (address, size) = (values(elf::DT_STRTAB).next()?, values(elf::DT_STRSZ).next()?);
        let table =
            segments.iter().find_map(|it| it.data_range(LE, file, address, size).ok()?)?;
        StringTable::new(table, 0, size).get(offset.try_into().ok()?).ok()
    };
    for offset in values(elf::DT_NEEDED) {
        needs.libraries.push(path(string(offset)?));
    }
    for offset in values(elf::DT_RUNPATH).chain(values(elf::DT_RPATH)) {
        needs
            .run_path
            .extend(String::from_utf8_lossy(string(offset)?).split(':').map(String::from));
    }
    Some(needs)
}

/// Cuts off the symbols and line tables, which the guest would only spend time copying.
pub fn strip(mut file: Vec<u8>, arch: Arch) -> Result<Vec<u8>> {
    fn end<H: Header>(file: &[u8], arch: Arch) -> Result<u64> {
        let ranges = segments::<H>(file, arch)?.iter().map(|it| it.file_range(LE));
        Ok(ranges.map(|(start, len)| start + len).max().unwrap_or_default())
    }
    file.truncate(by_width!(end(&file, arch))? as usize);
    macro_rules! forget_sections {
        ($header:ident) => {{
            let (header, _) = object::from_bytes_mut::<$header<LittleEndian>>(&mut file)
                .map_err(|()| anyhow!(DAMAGED))?;
            (header.e_shoff, header.e_shnum, header.e_shstrndx) = Default::default();
        }};
    }
    match arch.facts().pointer_bits {
        32 => forget_sections!(FileHeader32),
        _ => forget_sections!(FileHeader64),
    }
    Ok(file)
}

/// The loaded bytes as they lie in physical memory, from the first to the last.
pub fn flatten(file: &[u8], arch: Arch) -> Result<Vec<u8>> {
    fn flatten<H: Header>(file: &[u8], arch: Arch) -> Result<Vec<u8>> {
        let (mut image, mut start) = (Vec::new(), None);
        for segment in segments::<H>(file, arch)?.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD)
        {
            let address: u64 = segment.p_paddr(LE).into();
            let offset = address.checked_sub(*start.get_or_insert(address));
            image.resize(
                offset.filter(|&it| it >= image.len() as u64).context(DAMAGED)? as usize,
                0,
            );
            image.extend(segment.data(LE, file).unwrap_or_default());
        }
        Ok(image)
    }
    by_width!(flatten(file, arch))
}
