//! The out-of-memory killer: choosing a process to kill when nothing else frees memory.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_core::sync::Lock;
use pagoda_core::time::SECOND;
use pagoda_core::{Space, counters, time, vm};
use pagoda_hal::PAGE_SIZE;

use super::table::TABLE;
use super::{INIT, Process, Status};
use crate::credentials::Pid;
use crate::signal::Signal;

/// How long a victim gets to free its memory before another is chosen.
const GRACE: u64 = 5 * SECOND;

/// The last victim, and when it was killed. The holder of this lock takes address spaces' locks and
/// so may leave its CPU, which is safe because nobody waits for this one.
static VICTIM: Lock<(Pid, u64)> = Lock::new((0, 0));

fn process_after(pid: Pid) -> Option<Arc<Process>> {
    TABLE.lock().processes.range(pid + 1..).next().map(|(_, entry)| entry.process.clone())
}

/// The pages that killing `process` would free: its address space, and the frames of every token
/// that it has a handle to or a region of.
fn footprint(process: &Process) -> Option<usize> {
    static CENSUSES: AtomicU64 = AtomicU64::new(1);
    let (space, census) = (process.image()?.space, CENSUSES.fetch_add(1, Relaxed));
    let files = process.files.lock().upgrade();
    let held = files.iter().flat_map(|it| it.handles()).map(|it| it.pages_held(census));
    Some(space.footprint() + space.count_granted(census) + held.sum::<usize>())
}

/// Kills the largest process other than init, unless the last victim is still dying. If no other
/// has any memory, it kills `caller`, whose address space is `space`.
pub fn kill_largest(caller: &Arc<Process>, space: &Space) {
    let Some(mut last) = VICTIM.try_lock() else { return };
    let is_dying = time::now() < last.1 + GRACE
        && TABLE.lock().processes.get(&last.0).is_some_and(|it| it.ended.is_none());
    if is_dying {
        return;
    }
    let others = core::iter::successors(process_after(INIT), |process| process_after(process.pid));
    let sized = others.filter_map(|process| Some((footprint(&process)?, process)));
    let (pages, victim) = sized
        .max_by_key(|(pages, _)| *pages)
        .unwrap_or_else(|| (space.footprint(), caller.clone()));
    *last = (victim.pid, time::now());
    if victim.thread_group.lock().end(Status::Killed(Signal::KILL)) {
        counters().add(Counter::OomKills, 1);
        let gauges = vm().gauges();
        let reason = match gauges.swap_total {
            0 => "there is no swap",
            _ if gauges.swap_free == 0 => "swap is full",
            _ => "nothing more could be swapped out",
        };
        let kib = pages * (PAGE_SIZE / 1024);
        log::warn!("out of memory: killed {victim}, the largest at {kib} KiB, because {reason}");
    }
}
