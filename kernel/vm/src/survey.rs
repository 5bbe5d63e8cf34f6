//! The map of physical memory by owner that a trace ends with, from when most memory was in use.
//!
//! No frame records its owner, so a survey visits whatever holds frames. Other CPUs carry on
//! meanwhile, and a frame that changes hands may show under either owner, or as the kernel's.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Range;

use pagoda_abi::trace::{Event, Owner, Record};
use pagoda_base::sync::Lock;
use pagoda_hal::{LEAF_ENTRIES, Pfn};

use crate::table::user_range;
use crate::{Machine, Result, Space, Vm, boxed_slice, mechanisms};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Cell {
    owner: Owner,
    /// The address space that alone holds it, or 0.
    space: u32,
}

/// Takes the surveys of a trace.
pub(crate) struct Surveyor<M: Machine> {
    clock: fn() -> u64,
    latest: Lock<M, Survey>,
}

/// The owner of every frame, at one time.
struct Survey {
    first: Pfn,
    cells: Box<[Cell]>,
    time: u64,
    /// The frames that were free at the first survey, and at the last.
    free: Option<(usize, usize)>,
    /// How many cells have been read out.
    taken: usize,
}

impl Survey {
    fn new<M: Machine>(ram: &[Range<Pfn>]) -> Result<Self> {
        let all = &M::frames().descriptors;
        let cells = boxed_slice(all.all.len(), || Ok(Cell { owner: Owner::Absent, space: 0 }))?;
        let mut survey = Self { first: all.first, cells, time: 0, free: None, taken: 0 };
        ram.iter().for_each(|range| survey.paint_all(range.clone(), Owner::Kernel));
        Ok(survey)
    }

    /// A survey visits all of RAM, so use must have grown by a sixteenth, and by a 4,096th of RAM.
    fn is_due(&self, free: usize) -> bool {
        self.free.is_none_or(|(at_first, at_last)| {
            free + (at_first.saturating_sub(at_last) / 16).max(self.cells.len() / 4096) < at_last
        })
    }

    fn paint_all(&mut self, frames: Range<Pfn>, owner: Owner) {
        self.cells[frames.start - self.first..frames.end - self.first]
            .fill(Cell { owner, space: 0 });
    }

    fn paint(&mut self, frame: Pfn, owner: Owner, space: u64) {
        let (cell, space) = (&mut self.cells[frame - self.first], space as u32);
        *cell = match (cell.owner, owner) {
            (
                Owner::Anonymous | Owner::Huge | Owner::CopyOnWrite,
                Owner::Anonymous | Owner::Huge,
            ) if cell.space != space => Cell { owner: Owner::CopyOnWrite, space: 0 },
            (Owner::Table | Owner::SharedTable, Owner::Table) if cell.space != space => {
                Cell { owner: Owner::SharedTable, space: 0 }
            }
            _ => Cell { owner, space },
        };
    }

    fn paint_space<M: Machine>(&mut self, space: &Space<M>) {
        let (id, layout) = (space.id(), space.layout.read_all());
        layout.tree.for_each_table(|table| self.paint(table, Owner::Table, id));
        for leaf in layout.tree.leaves(user_range::<M>()) {
            let table = leaf.table.lock();
            for page in table.used(table.span()) {
                table.with_frame(page, |frame| match frame.is_swappable() {
                    true if table.is_huge() => self.paint(frame.pfn(), Owner::Huge, id),
                    true => self.paint(frame.pfn(), Owner::Anonymous, id),
                    false if frame.is_file_page() => self.paint(frame.pfn(), Owner::File, 0),
                    false => {}
                });
            }
            M::vm().sweep();
        }
        mechanisms::visit_frames_held_for(space, |frame, owner| self.paint(frame, owner, id));
    }

    /// Reads out the next run of frames with the same owner.
    fn take_run(&mut self) -> Option<Record> {
        let rest = &self.cells[self.taken..];
        let &Cell { owner, space } = rest.first().filter(|_| self.free.is_some())?;
        let count = rest.iter().take_while(|&&cell| cell == rest[0]).count();
        let first = self.first.0 + self.taken;
        self.taken += count;
        Some(Record::new(self.time, 0, space.into(), Event::Frames { first, count, owner }))
    }
}

impl<M: Machine> Vm<M> {
    /// Turns tracing on, and takes now all the memory that it will use. `ram` is what the allocator
    /// was given.
    pub fn start_trace(
        &self,
        ring_size: usize,
        ram: &[Range<Pfn>],
        clock: fn() -> u64,
    ) -> Result<()> {
        let latest = Lock::new(Survey::new::<M>(ram)?);
        self.surveyor.call_once(|| Surveyor { clock, latest });
        Ok(M::base().tracer.start(ring_size, clock)?)
    }

    /// Stops tracing, and takes out the next record: each CPU's events, and then the map of memory.
    pub fn take_trace_record(&self) -> Option<Record> {
        M::base().tracer.take_record().or_else(|| {
            // A survey can be off its CPU, waiting for an address space's lock.
            loop {
                match self.surveyor.get()?.latest.try_lock() {
                    Some(mut survey) => return survey.take_run(),
                    None => M::yield_now(),
                }
            }
        })
    }

    /// Maps memory anew if more of it is in use than at any survey so far. No lock may be held.
    pub fn survey_at_peak<I: Iterator<Item = Arc<Space<M>>>>(
        &self,
        spaces: impl FnOnce() -> Option<I>,
    ) {
        let Some(surveyor) = self.surveyor.get() else { return };
        let Some(mut survey) = surveyor.latest.try_lock() else { return };
        let free = M::frames().free();
        let is_wanted = survey.taken == 0 && survey.is_due(free);
        let Some(spaces) = is_wanted.then(spaces).flatten() else { return };
        survey.free = Some((survey.free.map_or(free, |(at_first, _)| at_first), free));
        survey.time = (surveyor.clock)();
        pagoda_base::trace::trace::<M>(0, || Event::Survey {});
        for cells in survey.cells.chunks_mut(LEAF_ENTRIES) {
            let present = cells.iter_mut().filter(|cell| cell.owner != Owner::Absent);
            present.for_each(|cell| *cell = Cell { owner: Owner::Kernel, space: 0 });
            self.sweep();
        }
        M::frames().for_each_free(|frames| survey.paint_all(frames, Owner::Free));
        mechanisms::visit_held_frames(self, |frame, owner| survey.paint(frame, owner, 0));
        spaces.for_each(|space| survey.paint_space(&space));
    }
}
