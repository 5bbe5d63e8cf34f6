//! Page faults, of the program itself or of a copy that the kernel makes for it.

use pagoda_core::reclaim;
use pagoda_hal::{PageFault, Rights, VirtRange};
use pagoda_native::{Unresolved, serve_miss};
use pagoda_vm::FaultError;
use pagoda_vm::mechanisms::Pager;

use super::Task;
use super::stack_growth::grow_stack;
use crate::caller::Killable;
use crate::errno::Errno;
use crate::memory::shortage;
use crate::memory::shortage::{Attempt, Remedy};

/// Serves a page fault: asks the address space, and then a region's translator or the stack if it
/// is theirs to answer. On success the access is worth trying again.
#[inline]
pub fn resolve(task: &mut Task, fault: PageFault) -> Result<(), Unresolved> {
    shortage::retry(task, Remedy::EvictOrKill, |task| {
        let verdict = match task.space.fault(fault) {
            Err(FaultError::Miss(Pager::Region(region))) => {
                match serve_miss(task, &region, fault) {
                    Ok(verdict) => verdict,
                    Err(unresolved) => return Attempt::Done(Err(unresolved)),
                }
            }
            Err(FaultError::Unmapped) => grow_stack(task, fault.address),
            verdict => verdict,
        };
        reclaim::check_watermark();
        Attempt::Done(match verdict {
            Ok(()) => Ok(()),
            Err(FaultError::Unmapped) => Err(Unresolved::Unmapped),
            Err(FaultError::Denied) => Err(Unresolved::Denied),
            Err(FaultError::Bus | FaultError::Miss(_)) => Err(Unresolved::Bus),
            Err(FaultError::OutOfMemory) => return Attempt::RanShort(Err(Unresolved::Interrupted)),
        })
    })
}

/// Faults `range` in ahead of time, with the errors of `MADV_POPULATE_READ`.
pub fn populate(task: &mut Task, range: VirtRange, access: Rights) -> Result<(), Errno> {
    for address in range.pages() {
        let verdict = shortage::retry(task, Remedy::Evict, |task| {
            match task.space.populate(PageFault { address, access }) {
                verdict @ Err(FaultError::OutOfMemory) => Attempt::RanShort(verdict),
                verdict => Attempt::Done(verdict),
            }
        });
        verdict.map_err(|error| match error {
            FaultError::Unmapped | FaultError::OutOfMemory => Errno::ENOMEM,
            FaultError::Denied | FaultError::Miss(_) => Errno::EINVAL,
            FaultError::Bus => Errno::EFAULT,
        })?;
        task.preempt_killable()?;
    }
    Ok(())
}
