//! What a trace needs to know of processes, and handing it to init.

use alloc::sync::Arc;

use pagoda_abi::trace::{Event, Record};
use pagoda_core::{Space, vm};
use pagoda_hal::VirtAddr;
use pagoda_vm::is_tracing;

use crate::Task;
use crate::errno::{Errno, Result};
use crate::process::{self, INIT, Process};

/// Says whose `space` is, as late as possible: a full ring loses its oldest events.
#[inline]
pub fn name(process: &Process, space: &Space) {
    space.trace(|| Event::Name { pid: process.pid, name: process.name().0 });
}

fn named_spaces() -> Option<impl Iterator<Item = Arc<Space>>> {
    let images = process::all().ok()?.into_iter().filter_map(|it| Some((it.image()?, it)));
    Some(images.map(|(image, process)| {
        name(&process, &image.space);
        image.space
    }))
}

/// Called at interrupts and exits, with no lock held.
#[inline]
pub fn survey_memory() {
    if is_tracing() {
        vm().survey_at_peak(named_spaces);
    }
}

pub fn take(task: &mut Task, to: VirtAddr, capacity: usize) -> Result<usize> {
    if task.process.pid != INIT {
        return Err(Errno::EPERM);
    }
    if is_tracing() {
        named_spaces().into_iter().flatten().for_each(drop);
    }
    for count in 0..capacity {
        let Some(record) = vm().take_trace_record() else { return Ok(count) };
        task.write(VirtAddr(to.0.saturating_add(count * size_of::<Record>())), &record)?;
    }
    Ok(capacity)
}
