//! The `ioctl` requests of a userfaultfd. Each takes a structure of 64-bit words.

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{
    UFFDIO_API, UFFDIO_COPY, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE, UFFDIO_WRITEPROTECT,
    UFFDIO_ZEROPAGE,
};
use pagoda_core::{Frame, Space, reclaim};
use pagoda_hal::{PAGE_SIZE, VirtAddr, VirtRange};
use pagoda_vm::Error;
use pagoda_vm::mechanisms::WatchModes;

use super::Watcher;
use crate::caller::{Caller, Killable};
use crate::errno::{Errno, Result};
use crate::flags::bits_if;
use crate::memory::shortage::retry_allocation;
use crate::unsupported::{unknown, unsupported};
use crate::user::{USER_END, UserAccess};

/// The one version of the interface.
const API: u64 = 0xaa;
const FEATURES: u32 = UFFD_FEATURE_PAGEFAULT_FLAG_WP
    | UFFD_FEATURE_SIGBUS
    | UFFD_FEATURE_THREAD_ID
    | UFFD_FEATURE_EXACT_ADDRESS;

/// In the mode of `UFFDIO_COPY` or `UFFDIO_ZEROPAGE`. Only the first can protect.
const FILL_DONT_WAKE: u64 = 1;
const FILL_PROTECTED: u64 = 2;
/// In the mode of `UFFDIO_WRITEPROTECT`.
const PROTECT: u64 = 1;
const UNPROTECT_DONT_WAKE: u64 = 2;

/// Serves a request whose structure is at `at`.
pub fn serve(watcher: &Watcher, task: &mut dyn Caller, request: u32, at: VirtAddr) -> Result<()> {
    if request == UFFDIO_API {
        return agree_on_features(watcher, task, at);
    }
    if watcher.state.lock().features.is_none() {
        return Err(Errno::EINVAL);
    }
    match request {
        UFFDIO_REGISTER => {
            let [start, len, mode] = task.read(at)?;
            let modes = u8::try_from(mode).ok().and_then(WatchModes::from_bits);
            let modes = modes.filter(|modes| !modes.is_empty()).ok_or(Errno::EINVAL)?;
            watch(watcher, task, pages(start, len)?, modes)?;
            let requests = 1 << _UFFDIO_WAKE
                | 1 << _UFFDIO_COPY
                | 1 << _UFFDIO_ZEROPAGE
                | bits_if(modes.contains(WatchModes::WRITE_PROTECT), 1 << _UFFDIO_WRITEPROTECT);
            task.write(word(at, 3), &u64::from(requests))
        }
        UFFDIO_UNREGISTER => {
            let [start, len] = task.read(at)?;
            watch(watcher, task, pages(start, len)?, WatchModes::empty())
        }
        UFFDIO_WAKE => {
            let [start, len] = task.read(at)?;
            pages(start, len).map(|range| watcher.wake(range))
        }
        UFFDIO_COPY => {
            let [start, source, len, mode] = task.read(at)?;
            let source = pages(source & !(PAGE_SIZE as u64 - 1), len).and(Ok(source))?;
            let source = Some(VirtAddr(source as usize));
            fill(watcher, task, pages(start, len)?, source, mode, word(at, 4))
        }
        UFFDIO_ZEROPAGE => match task.read::<[u64; 3]>(at)? {
            [_, _, mode] if mode & FILL_PROTECTED != 0 => Err(Errno::EINVAL),
            [start, len, mode] => fill(watcher, task, pages(start, len)?, None, mode, word(at, 3)),
        },
        UFFDIO_WRITEPROTECT => {
            let [start, len, mode] = task.read(at)?;
            protect(watcher, task, pages(start, len)?, mode)
        }
        // Gap in userfaultfd: no moving, poisoning or minor faults.
        _ => Err(unknown(task, "ioctl:request", request, Errno::EINVAL)),
    }
}

/// The address of a structure's word number `index`.
fn word(structure: VirtAddr, index: usize) -> VirtAddr {
    structure + index * size_of::<u64>()
}

/// Checks that a range is one or more whole pages of user memory.
fn pages(start: u64, len: u64) -> Result<VirtRange> {
    let is_valid = len > 0
        && (start | len).is_multiple_of(PAGE_SIZE as u64)
        && start.checked_add(len).is_some_and(|end| end <= USER_END.0 as u64);
    is_valid.then(|| VirtRange::new(VirtAddr(start as usize), len as usize)).ok_or(Errno::EINVAL)
}

fn agree_on_features(watcher: &Watcher, task: &mut dyn Caller, at: VirtAddr) -> Result<()> {
    let [api, wanted, _]: [u64; 3] = task.read(at)?;
    let refusal = if wanted & !u64::from(FEATURES) != 0 {
        // Gap in userfaultfd: no events but page faults, and only private anonymous memory.
        Some(unsupported(task, "userfaultfd:feature", Errno::EINVAL))
    } else {
        let mut state = watcher.state.lock();
        let is_valid = api == API && state.features.is_none();
        state.features = state.features.or(is_valid.then_some(wanted as u32));
        (!is_valid).then_some(Errno::EINVAL)
    };
    if let Some(error) = refusal {
        return task.write(at, &[0_u64; 3]).and(Err(error));
    }
    let requests = 1 << _UFFDIO_REGISTER | 1 << _UFFDIO_UNREGISTER | 1 << _UFFDIO_API;
    task.write(at, &[API, FEATURES.into(), requests])
}

/// Runs `change` on the watcher's address space, and waits for memory if it needs some.
fn change_space(
    watcher: &Watcher,
    task: &mut dyn Caller,
    change: impl Fn(&Space) -> pagoda_vm::Result<()>,
) -> Result<pagoda_vm::Result<()>> {
    watcher.with_space(|space| retry_allocation(task, || change(space))).ok_or(Errno::ESRCH)
}

fn watch(
    watcher: &Watcher,
    task: &mut dyn Caller,
    range: VirtRange,
    modes: WatchModes,
) -> Result<()> {
    let outcome = change_space(watcher, task, |space| space.watch(range, watcher.number, modes));
    match outcome.or(Err(Errno::ENOMEM))? {
        Err(Error::Occupied) => {
            return Err(if modes.is_empty() { Errno::EINVAL } else { Errno::EBUSY });
        }
        outcome => outcome?,
    }
    if modes.is_empty() {
        watcher.wake(range);
    }
    Ok(())
}

/// The errors of a request that acts on watched pages.
fn refusal(error: Error) -> Errno {
    match error {
        Error::Unmapped => Errno::ENOENT,
        Error::Occupied => Errno::EEXIST,
        other => other.into(),
    }
}

/// Gives the missing pages of `range` the bytes from `source` on, or else zeros. It stores at `result`
/// how many bytes it has filled, or the negated error if there were none.
fn fill(
    watcher: &Watcher,
    task: &mut dyn Caller,
    range: VirtRange,
    source: Option<VirtAddr>,
    mode: u64,
    result: VirtAddr,
) -> Result<()> {
    if mode & !(FILL_DONT_WAKE | FILL_PROTECTED) != 0 {
        return Err(Errno::EINVAL);
    }
    if !watcher.with_space(|it| it.is_watched_by(range, watcher.number)).ok_or(Errno::ESRCH)? {
        return report_failure(task, result, Errno::ENOENT);
    }
    let mut filled = 0;
    let outcome: Result<()> = range.pages().try_for_each(|page| {
        let mut contents = source.map(|source| copy_of(task, source + filled)).transpose()?;
        let protect = mode & FILL_PROTECTED != 0;
        let supplied = watcher.with_space(|space| {
            retry_allocation(task, || {
                space.supply_page(watcher.number, page, &mut contents, protect)
            })
        });
        supplied.ok_or(Errno::ESRCH)?.map_err(refusal)?;
        filled += PAGE_SIZE;
        reclaim::check_watermark();
        task.preempt_killable()
    });
    if mode & FILL_DONT_WAKE == 0 {
        watcher.wake(VirtRange::new(range.start, filled));
    }
    match outcome {
        Err(error) if filled == 0 => report_failure(task, result, error),
        _ if filled < range.len() => task.write(result, &(filled as u64)).and(Err(Errno::EAGAIN)),
        _ => task.write(result, &(filled as u64)),
    }
}

fn report_failure(task: &mut dyn Caller, result: VirtAddr, error: Errno) -> Result<()> {
    task.write(result, &-i64::from(error.number())).and(Err(error))
}

/// Returns a new frame with a page's worth of the caller's bytes. No table is locked meanwhile, so the
/// copy may fault.
fn copy_of(task: &mut dyn Caller, source: VirtAddr) -> Result<Frame> {
    let frame = retry_allocation(task, Frame::zeroed)?;
    task.copy_in(source, frame.writer(0..PAGE_SIZE))?;
    Ok(frame)
}

fn protect(watcher: &Watcher, task: &mut dyn Caller, range: VirtRange, mode: u64) -> Result<()> {
    if !matches!(mode, 0 | PROTECT | UNPROTECT_DONT_WAKE) {
        return Err(Errno::EINVAL);
    }
    let change = |space: &Space| space.protect_watched(watcher.number, range, mode == PROTECT);
    change_space(watcher, task, change)?.map_err(refusal)?;
    if mode == 0 {
        watcher.wake(range);
    }
    Ok(())
}
