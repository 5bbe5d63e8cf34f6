//! Reads and writes whose user memory lies in a translation region, or is watched by a userfaultfd.
//!
//! A copy there may wait for a translator, as both kinds of handler are called here, and it may hang. Files and pipes copy while they hold
//! locks that other processes need, so under such a lock a miss fails at once (D4), and the
//! translator is asked while none is held:
//!
//! - A write first copies its bytes to a buffer in the kernel, and the file takes them from there.
//! - A read first has its pages translated, and the file then copies straight to them. Every file
//!   gives up only what it has copied, so if a translation has gone again by then, nothing is lost:
//!   the read asks for it once more, and fails only if the translator refuses.
//! - A read into watched memory asks for a page only once a copy has failed there, since the handler
//!   takes each request for a write.

use pagoda_core::{Space, sched};
use pagoda_hal::{PAGE_SIZE, PageFault, Rights, VirtAddr, VirtRange};

use crate::caller::Killable;
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::task::Task;
use crate::vfs::buffers::{Buffers, IoVec};

/// A longer transfer is made in parts, and another reader or writer may get between them.
const PART: usize = 16 * PAGE_SIZE;
/// The fewest pages that one part of a read asks for. Every region's TLB holds this many
/// translations, and they cover any directory entry.
const FEWEST_PAGES: usize = 2;

#[inline]
fn any_segment(task: &Task, segments: &[IoVec], test: fn(&Space, VirtRange) -> bool) -> bool {
    task.space.was_ever_paged_by_user()
        && segments.iter().any(|&IoVec { address, len }| {
            let range =
                VirtRange { start: VirtAddr(address), end: VirtAddr(address.saturating_add(len)) };
            len > 0 && test(&task.space, range)
        })
}

/// True if some of the memory is in a translation region.
#[inline]
pub fn is_needed(task: &Task, segments: &[IoVec]) -> bool {
    any_segment(task, segments, Space::overlaps_region)
}

/// True if a userfaultfd watches some of the memory.
#[inline]
pub fn is_watched(task: &Task, segments: &[IoVec]) -> bool {
    any_segment(task, segments, Space::overlaps_watch)
}

/// Goes on with a read that has moved so many bytes, and has met a watched page. It asks for no page
/// before the file has shown that it has something to put there.
#[cold]
pub fn resume_read(
    task: &mut Task,
    segments: &[IoVec],
    mut moved: usize,
    mut step: impl FnMut(&mut Buffers, u64) -> Result<()>,
) -> Result<usize> {
    let (mut wanted, mut was_refused) = (1, false);
    let outcome = loop {
        let (ready, pages) = translate(Buffers::after(task, segments, moved), wanted);
        let mut buffers = Buffers::after(task, segments, moved);
        was_refused |= pages < wanted && ready < buffers.remaining().min(PART);
        let outcome = step(&mut buffers, moved as u64);
        moved += buffers.done();
        // A record that must arrive whole may need several pages at once.
        wanted = if buffers.done() == 0 { wanted + 1 } else { 1 };
        if outcome != Err(Errno::EFAULT) || was_refused {
            break outcome;
        }
        if let Err(killed) = task.preempt_killable() {
            break Err(killed);
        }
    };
    if moved > 0 { Ok(moved) } else { outcome.and(Ok(0)) }
}

/// Runs `step` on each part of a write. It is told how many bytes have moved before.
#[cold]
pub fn write(
    task: &mut Task,
    segments: &[IoVec],
    mut step: impl FnMut(&mut Buffers, u64) -> Result<()>,
) -> Result<usize> {
    let mut user = Buffers::new(task, segments);
    let mut stage = zeroed::<u8>(user.remaining().min(PART))?;
    let mut moved = 0;
    let outcome = loop {
        let taken = user.copy_from_user(&mut stage);
        let ready = user.done() - moved;
        if ready == 0 {
            break taken;
        }
        let mut staged = Buffers::of_kernel(user.task, &stage[..ready]);
        let outcome = step(&mut staged, moved as u64).and(taken);
        moved += staged.done();
        if outcome.is_err() || moved < user.done() || user.remaining() == 0 {
            break outcome;
        }
        sched::preempt();
    };
    if moved > 0 { Ok(moved) } else { outcome.and(Ok(0)) }
}

/// Runs `step` on each part of a read, for as long as it fills them. It is told how many bytes have
/// moved before.
#[cold]
pub fn read(
    task: &mut Task,
    segments: &[IoVec],
    mut step: impl FnMut(&mut Buffers, u64) -> Result<()>,
) -> Result<usize> {
    let (mut moved, mut most_pages) = (0, usize::MAX);
    let outcome = loop {
        let (ready, pages) = translate(Buffers::after(task, segments, moved), most_pages);
        if ready == 0 {
            break Err(Errno::EFAULT);
        }
        let mut buffers = Buffers::after(task, segments, moved);
        let is_last = ready == buffers.remaining();
        buffers.limit(ready as u64);
        let outcome = step(&mut buffers, moved as u64);
        moved += buffers.done();
        match outcome {
            // A translation has gone, perhaps because the later ones pushed it out of the TLB.
            Err(Errno::EFAULT) => most_pages = FEWEST_PAGES.max(pages / 2),
            Ok(()) if buffers.done() == ready && !is_last => {}
            _ => break outcome,
        }
        if let Err(killed) = task.preempt_killable() {
            break Err(killed);
        }
    };
    if moved > 0 { Ok(moved) } else { outcome.and(Ok(0)) }
}

/// Faults in the start of `buffers` for writing: up to a part, and up to `most_pages` pages.
/// Returns how many bytes and how many pages that was.
fn translate(mut buffers: Buffers, most_pages: usize) -> (usize, usize) {
    let mut pages = 0;
    let _why_it_stopped = buffers.advance(PART, |task, address, _| {
        let fault = PageFault { address, access: Rights::WRITE };
        if pages == most_pages {
            return Err(Errno::EFAULT);
        }
        task.space().populate(fault).or_else(|_| task.resolve_copy_fault(fault))?;
        pages += 1;
        Ok(())
    });
    (buffers.done(), pages)
}
