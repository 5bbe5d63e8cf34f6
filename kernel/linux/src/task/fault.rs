//! Page faults, of the program itself or of a copy that the kernel makes for it.

use pagoda_core::reclaim;
use pagoda_hal::{PageFault, Rights, VirtRange};
use pagoda_vm::FaultError;

use super::shortage;
use crate::Task;
use crate::errno::Errno;
use crate::native::miss;

pub enum Unresolved {
    Unmapped,
    Denied,
    Bus,
    Interrupted,
}

/// On success the access is worth trying again.
#[inline]
pub fn resolve(task: &mut Task, fault: PageFault) -> Result<(), Unresolved> {
    let mut patience = shortage::PATIENCE;
    loop {
        let verdict = match task.space.fault(fault) {
            Err(FaultError::Miss(region)) => miss::serve(task, &region, fault)?,
            Err(FaultError::Unmapped) => crate::exec::grow_stack(task, fault.address),
            verdict => verdict,
        };
        reclaim::check_watermark();
        return match verdict {
            Ok(()) => Ok(()),
            Err(FaultError::Unmapped) => Err(Unresolved::Unmapped),
            Err(FaultError::Denied) => Err(Unresolved::Denied),
            Err(FaultError::Bus | FaultError::Miss(_)) => Err(Unresolved::Bus),
            Err(FaultError::OutOfMemory) => {
                shortage::relieve(task, &mut patience).map_err(|_| Unresolved::Interrupted)?;
                continue;
            }
        };
    }
}

/// Faults `range` in ahead of time, with the errors of `MADV_POPULATE_READ`.
pub fn populate(task: &mut Task, range: VirtRange, access: Rights) -> Result<(), Errno> {
    for address in range.pages() {
        let verdict = loop {
            match task.space.populate(PageFault { address, access }) {
                Err(FaultError::OutOfMemory) if shortage::make_room(task) => {}
                verdict => break verdict,
            }
        };
        verdict.map_err(|error| match error {
            FaultError::Unmapped | FaultError::OutOfMemory => Errno::ENOMEM,
            FaultError::Denied | FaultError::Miss(_) => Errno::EINVAL,
            FaultError::Bus => Errno::EFAULT,
        })?;
        task.give_way()?;
    }
    Ok(())
}
