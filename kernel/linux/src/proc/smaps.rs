//! `smaps` and `smaps_rollup`, which count a process's pages, and `clear_refs`, which restarts a
//! count.

use pagoda_core::sched;
use pagoda_hal::{VirtAddr, VirtRange};
use pagoda_vm::{Backing, PageUsage};

use super::memory::{describe, pad_to_name};
use super::system::kibibytes;
use crate::caller::Killable;
use crate::errno::{Errno, Result};
use crate::memory::{EVERYTHING, mappings};
use crate::process::Process;
use crate::unsupported::unsupported;
use crate::vfs::buffers::Buffers;
use crate::vfs::seq_file::Text;

/// What can be written to `clear_refs`.
const CLEAR_ALL: u32 = 1;
const CLEAR_ANONYMOUS: u32 = 2;
const CLEAR_FILES: u32 = 3;
const CLEAR_SOFT_DIRTY: u32 = 4;
const RESET_PEAK: u32 = 5;

fn write_sizes(text: &mut Text, lines: &[(&str, usize)]) -> Result<()> {
    lines.iter().try_for_each(|(name, kib)| writeln!(text, "{name:16}{kib:8} kB"))
}

/// Writes the fields that the two files have in common. `locked_bytes` is the part of the
/// proportional size that lies in locked mappings.
fn write_usage(text: &mut Text, usage: &PageUsage, locked_bytes: u64) -> Result<()> {
    let lines = [
        ("Rss:", kibibytes(usage.resident())),
        ("Pss:", (usage.proportional_bytes() / 1024) as usize),
        ("Shared_Clean:", kibibytes(usage.shared_clean)),
        ("Shared_Dirty:", kibibytes(usage.shared_dirty)),
        ("Private_Clean:", kibibytes(usage.private_clean)),
        ("Private_Dirty:", kibibytes(usage.private_dirty)),
        ("Referenced:", kibibytes(usage.referenced)),
        ("Anonymous:", kibibytes(usage.anonymous)),
        ("AnonHugePages:", kibibytes(usage.huge)),
        ("Swap:", kibibytes(usage.swapped)),
        ("Locked:", (locked_bytes / 1024) as usize),
    ];
    write_sizes(text, &lines)
}

/// Describes the first mapping from address `from` on, and says where to resume.
pub fn smaps(process: &Process, text: &mut Text, from: usize) -> Result<Option<usize>> {
    let Some(space) = process.image().map(|image| image.space) else { return Ok(None) };
    let rest = VirtRange { start: VirtAddr(from), ..EVERYTHING };
    let Some((range, mapping)) = mappings(&space, rest).next() else { return Ok(None) };
    let mut usage = PageUsage::default();
    space.add_page_usage(range, &mut usage);
    describe(range, &mapping, text)?;
    let (size, page) = (kibibytes(range.page_count()), kibibytes(1));
    write_sizes(text, &[("Size:", size), ("KernelPageSize:", page), ("MMUPageSize:", page)])?;
    write_usage(text, &usage, if mapping.locked { usage.proportional_bytes() } else { 0 })?;
    writeln!(text, "THPeligible:    {:8}", u8::from(space.may_have_huge_pages(range, &mapping)))?;
    Ok(Some(range.end.0))
}

/// Sums all the mappings, in one piece.
pub fn rollup(process: &Process, text: &mut Text, _: usize) -> Result<Option<usize>> {
    let space = process.image().ok_or(Errno::ESRCH)?.space;
    let (mut usage, mut locked_bytes, mut span) = (PageUsage::default(), 0, VirtRange::default());
    for (range, mapping) in mappings(&space, EVERYTHING) {
        let before = usage.proportional_bytes();
        space.add_page_usage(range, &mut usage);
        locked_bytes += if mapping.locked { usage.proportional_bytes() - before } else { 0 };
        span = span.hull(range);
        sched::preempt();
    }
    write!(text, "{:08x}-{:08x} ---p 00000000 00:00 0 ", span.start.0, span.end.0)?;
    pad_to_name(text, 0)?;
    text.push(b"[rollup]\n")?;
    write_usage(text, &usage, locked_bytes).and(Ok(None))
}

/// Serves a write to `clear_refs`: clears the accessed bits of some mappings, or resets `VmHWM`.
pub fn clear_refs(process: &Process, buffers: &mut Buffers) -> Result<()> {
    let mut bytes = [0; 12];
    buffers.copy_from_user(&mut bytes)?;
    let text = str::from_utf8(bytes[..buffers.done()].trim_ascii()).or(Err(Errno::EINVAL))?;
    let (task, command) = (&*buffers.task, text.parse().or(Err(Errno::EINVAL))?);
    let (anonymous, files) = match command {
        CLEAR_ALL => (true, true),
        CLEAR_ANONYMOUS => (true, false),
        CLEAR_FILES => (false, true),
        // Gap in write: `/proc/PID/clear_refs` has no soft-dirty bits to clear.
        CLEAR_SOFT_DIRTY => return Err(unsupported(task, "clear_refs:soft-dirty", Errno::EINVAL)),
        RESET_PEAK => {
            process.image().inspect(|image| image.space.reset_resident_peak());
            return Ok(());
        }
        _ => return Err(Errno::EINVAL),
    };
    let Some(space) = process.image().map(|image| image.space) else { return Ok(()) };
    for (range, mapping) in mappings(&space, EVERYTHING) {
        let is_wanted = match mapping.backing {
            Backing::Anonymous => anonymous,
            Backing::Object { .. } => files,
            // A pager reads the accessed bits to choose which of its frames to swap out.
            Backing::Pager(_) => false,
        };
        if is_wanted {
            // This fails only if the range has just been unmapped, which leaves nothing to clear.
            let _ = space.age(range);
        }
        task.preempt_killable()?;
    }
    Ok(())
}
