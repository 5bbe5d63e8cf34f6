//! What a trace needs to know of processes: which address space belongs to which.

use alloc::sync::Arc;

use pagoda_abi::trace::Event;
use pagoda_base::trace::is_tracing;
use pagoda_core::{Space, vm};

use super::Process;

/// Records in the trace which process owns `space`. It is called as late as possible, because a
/// full ring loses its oldest events.
#[inline]
pub fn name(process: &Process, space: &Space) {
    space.trace(|| Event::Name { pid: process.pid, name: process.name().0 });
}

/// Every process's address space. Each is named in the trace as it is reached.
pub fn named_spaces() -> Option<impl Iterator<Item = Arc<Space>>> {
    let images = super::all().ok()?.into_iter().filter_map(|it| Some((it.image()?, it)));
    Some(images.map(|(image, process)| {
        name(&process, &image.space);
        image.space
    }))
}

/// Lets a trace survey all address spaces if memory use is at a peak. It is called at interrupts
/// and exits, with no lock held.
#[inline]
pub fn survey_memory() {
    if is_tracing() {
        vm().survey_at_peak(named_spaces);
    }
}
