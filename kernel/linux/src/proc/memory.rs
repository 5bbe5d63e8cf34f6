//! `/proc/PID/maps` and `/proc/PID/pagemap`. A process that has exited has neither.

use core::fmt;

use pagoda_core::{Kernel, Native, Space};
use pagoda_hal::{Format, Mmu, PAGE_SIZE, Pte, Rights, VirtAddr, VirtRange};
use pagoda_vm::{Backing, Mapping, Role};

use crate::errno::{Errno, Result};
use crate::process::Process;
use crate::vfs::buffers::Buffers;
use crate::vfs::inode::FileSystem;
use crate::vfs::ram_file;
use crate::vfs::seq_file::Text;

/// Names start in this column of a line of `maps`.
const NAME_COLUMN: usize = 25 + 6 * size_of::<usize>();

const ENTRY_LEN: usize = size_of::<u64>();
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_OR_SHARED: u64 = 1 << 61;
const SWAP_OFFSET_SHIFT: u32 = 5;

/// Lists about a page's worth of the mappings from address `from` on, and says where to resume.
pub fn maps(process: &Process, text: &mut Text, from: usize) -> Result<Option<usize>> {
    let Some(space) = process.image().map(|image| image.space) else { return Ok(None) };
    let mut from = VirtAddr(from);
    while text.len() < PAGE_SIZE {
        let Some((range, mapping)) = space.mapping_from(from) else { return Ok(None) };
        // A mapping may have merged with one that is already listed.
        describe(VirtRange { start: range.start.max(from), ..range }, &mapping, text)?;
        from = range.end;
    }
    Ok(Some(from.0))
}

/// Shows `rights` as three letters, such as `rw-`.
pub fn letters(rights: Rights) -> impl fmt::Display {
    let all = [(Rights::READ, 'r'), (Rights::WRITE, 'w'), (Rights::EXECUTE, 'x')];
    let shown = all.map(|(right, letter)| if rights.contains(right) { letter } else { '-' });
    fmt::from_fn(move |f| shown.iter().try_for_each(|letter| write!(f, "{letter}")))
}

/// Pads the line that starts at byte `line_start` of `text` as far as the column of names.
pub fn pad_to_name(text: &mut Text, line_start: usize) -> Result<()> {
    write!(text, "{:1$}", " ", NAME_COLUMN.saturating_sub(text.len() - line_start))
}

/// Writes a mapping's line of `maps`.
pub fn describe(range: VirtRange, mapping: &Mapping<Kernel>, text: &mut Text) -> Result<()> {
    let line_start = text.len();
    write!(text, "{:08x}-{:08x} {}", range.start.0, range.end.0, letters(mapping.rights))?;
    text.push(if mapping.is_shared() { b"s" } else { b"p" })?;

    let path;
    let file = mapping.object_page(range.start).filter(|_| mapping.role != Role::Vdso);
    let name: &[u8] = if let Some((object, page)) = file {
        let (offset, number) = (page.wrapping_mul(PAGE_SIZE as u64), ram_file::number_of(object));
        write!(text, " {offset:08x} 00:{:02x} {number} ", FileSystem::Ram as u32)?;
        path = ram_file::path_of(object)?;
        &path
    } else {
        text.push(b" 00000000 00:00 0 ")?;
        match (&mapping.backing, mapping.role) {
            (Backing::Pager(_), _) => b"[dvmt]",
            (_, Role::Heap) => b"[heap]",
            (_, Role::Stack) => b"[stack]",
            (_, Role::Vdso) => b"[vdso]",
            (_, Role::Plain | Role::GrowsDown) => b"",
        }
    };
    if !name.is_empty() {
        pad_to_name(text, line_start)?;
        text.push_escaped(name, &[(b'\n', "\\012")])?;
    }
    text.push(b"\n")
}

/// Reads `/proc/PID/pagemap`, which has one 64-bit word for each virtual page.
pub fn pagemap(process: &Process, buffers: &mut Buffers, offset: u64) -> Result<()> {
    let Some(space) = process.image().map(|image| image.space) else { return Ok(()) };
    if !(offset | buffers.remaining() as u64).is_multiple_of(ENTRY_LEN as u64) {
        return Err(Errno::EINVAL);
    }
    let len = <Native as Mmu>::Format::USER_END.page_number() * ENTRY_LEN;
    buffers.limit((len as u64).saturating_sub(offset));
    buffers.by_page(offset, |buffers, index, part| {
        part.step_by(ENTRY_LEN).try_for_each(|at| {
            let page = (index as usize * PAGE_SIZE + at) / ENTRY_LEN;
            buffers.copy_to_user(&pagemap_entry(&space, VirtAddr(page * PAGE_SIZE)).to_ne_bytes())
        })
    })
}

fn pagemap_entry(space: &Space, address: VirtAddr) -> u64 {
    match space.entry(address) {
        Pte::Empty => 0,
        Pte::Swapped(slot) => SWAPPED | u64::from(slot.0) << SWAP_OFFSET_SHIFT,
        Pte::Page { frame, .. } => {
            let objects_own = space.mapping_from(address).and_then(|(_, mapping)| {
                mapping.object_page(address).and_then(|(object, index)| object.resident_page(index))
            });
            let shared = objects_own.is_some_and(|page| page.pfn() == frame);
            PRESENT | frame.0 as u64 | if shared { FILE_OR_SHARED } else { 0 }
        }
    }
}
