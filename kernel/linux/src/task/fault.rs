//! Page faults, of the program itself or of a copy that the kernel makes for it.

use pagoda_core::{Kernel, headroom, reclaim};
use pagoda_hal::{PageFault, Rights, VirtRange};
use pagoda_native::{Unresolved, serve_miss};
use pagoda_vm::FaultError;
use pagoda_vm::mechanisms::Pager;

use super::Task;
use super::stack_growth::grow_stack;
use crate::caller::{Caller, Killable};
use crate::errno::Errno;
use crate::memory::shortage;
use crate::memory::shortage::{Attempt, Remedy};
use crate::userfaultfd::{Accessor, await_answer};

/// Serves a page fault: asks the address space, and then a region's translator, a userfaultfd or the
/// stack if it is theirs to answer. On success the access is worth trying again.
#[inline]
pub fn resolve(task: &mut Task, fault: PageFault, accessor: Accessor) -> Result<(), Unresolved> {
    shortage::retry(task, Remedy::EvictOrKill, |task| {
        let verdict = match task.space.fault(fault) {
            Err(FaultError::Miss(Pager::Region(region))) => {
                match serve_miss(task, &region, fault) {
                    Ok(verdict) => verdict,
                    Err(unresolved) => return Attempt::Done(Err(unresolved)),
                }
            }
            Err(FaultError::Watched(_)) if task.is_last_to_leave => Err(FaultError::Bus),
            Err(FaultError::Watched(_)) if headroom().is_err() => Err(FaultError::OutOfMemory),
            Err(FaultError::Watched(watched)) => {
                return Attempt::Done(await_answer(task, fault, watched, accessor));
            }
            Err(FaultError::Unmapped) => grow_stack(task, fault.address),
            verdict => verdict,
        };
        reclaim::check_watermark();
        Attempt::Done(match verdict {
            Ok(()) => Ok(()),
            Err(FaultError::Unmapped) => Err(Unresolved::Unmapped),
            Err(FaultError::Denied) => Err(Unresolved::Denied),
            Err(FaultError::Bus | FaultError::Miss(_) | FaultError::Watched(_)) => {
                Err(Unresolved::Bus)
            }
            Err(FaultError::OutOfMemory) => return Attempt::RanShort(Err(Unresolved::Interrupted)),
        })
    })
}

/// Faults `range` in ahead of time, with the errors of `MADV_POPULATE_READ`.
pub fn populate(task: &mut Task, range: VirtRange, access: Rights) -> Result<(), Errno> {
    for address in range.pages() {
        let fault = PageFault { address, access };
        while let Err(error) = populate_page(task, fault) {
            match error {
                FaultError::Unmapped | FaultError::OutOfMemory => return Err(Errno::ENOMEM),
                FaultError::Denied | FaultError::Miss(_) => return Err(Errno::EINVAL),
                FaultError::Bus => return Err(Errno::EFAULT),
                // The handler's answer need not have supplied the page.
                FaultError::Watched(_) => task.resolve_copy_fault(fault)?,
            }
        }
        task.preempt_killable()?;
    }
    Ok(())
}

fn populate_page(task: &mut Task, fault: PageFault) -> Result<(), FaultError<Kernel>> {
    shortage::retry(task, Remedy::Evict, |task| match task.space.populate(fault) {
        verdict @ Err(FaultError::OutOfMemory) => Attempt::RanShort(verdict),
        verdict => Attempt::Done(verdict),
    })
}
