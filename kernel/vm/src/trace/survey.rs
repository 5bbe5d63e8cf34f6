//! The map of physical memory by owner, kept from when most was in use.
//!
//! No frame records its owner, so a survey visits whatever holds frames. Other CPUs carry on
//! meanwhile, and a frame that changes hands may show under either owner, or as the kernel's.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Range;

use pagoda_abi::trace::{Event, Owner, Record};
use pagoda_hal::Pfn;

use crate::table::user_range;
use crate::{Machine, Result, Space, Vm, boxed_slice};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Cell {
    owner: Owner,
    /// The address space that alone holds it, or 0.
    space: u32,
}

pub(super) struct Survey {
    first: Pfn,
    cells: Box<[Cell]>,
    time: u64,
    /// The frames that were free when a survey was first considered, and when one was last taken.
    free: Option<(usize, usize)>,
    /// How many cells have been read out.
    taken: usize,
}

impl Survey {
    pub fn new<M: Machine>(ram: &[Range<Pfn>]) -> Result<Self> {
        let all = &M::frames().descriptors;
        let cells = boxed_slice(all.all.len(), || Ok(Cell { owner: Owner::Absent, space: 0 }))?;
        let mut survey = Self { first: all.first, cells, time: 0, free: None, taken: 0 };
        ram.iter().for_each(|range| survey.paint_all(range.clone(), Owner::Kernel));
        Ok(survey)
    }

    /// Each survey needs a sixteenth more use than the last, so together they cost a few of the largest.
    fn is_due(&mut self, free: usize) -> bool {
        let (at_first, at_last) = self.free.unwrap_or((free, free + 1));
        let is_due = free + at_first.saturating_sub(at_last) / 16 < at_last;
        if is_due {
            self.free = Some((at_first, free));
        }
        is_due
    }

    fn paint_all(&mut self, frames: Range<Pfn>, owner: Owner) {
        self.cells[frames.start - self.first..frames.end - self.first]
            .fill(Cell { owner, space: 0 });
    }

    fn paint(&mut self, frame: Pfn, owner: Owner, space: u64) {
        let (cell, space) = (&mut self.cells[frame - self.first], space as u32);
        *cell = match (cell.owner, owner) {
            (Owner::Anonymous | Owner::CopyOnWrite, Owner::Anonymous) if cell.space != space => {
                Cell { owner: Owner::CopyOnWrite, space: 0 }
            }
            (Owner::Table | Owner::SharedTable, Owner::Table) if cell.space != space => {
                Cell { owner: Owner::SharedTable, space: 0 }
            }
            _ => Cell { owner, space },
        };
    }

    fn paint_space<M: Machine>(&mut self, space: &Space<M>) {
        let (id, layout) = (space.id(), space.layout.read());
        layout.tree.for_each_table(|table| self.paint(table, Owner::Table, id));
        for leaf in layout.tree.leaves(user_range::<M>()) {
            let table = leaf.table.lock();
            for page in table.used(table.span()) {
                table.with_frame(page, |frame| match frame.is_swappable() {
                    true => self.paint(frame.pfn(), Owner::Anonymous, id),
                    false if frame.is_file_page() => self.paint(frame.pfn(), Owner::File, 0),
                    false => {}
                });
            }
            M::vm().sweep();
        }
        space.reservations.for_each_unclaimed(|frame| self.paint(frame, Owner::Reserved, id));
    }

    pub fn take_run(&mut self) -> Option<Record> {
        let rest = &self.cells[self.taken..];
        let &Cell { owner, space } = rest.first().filter(|_| self.free.is_some())?;
        let count = rest.iter().take_while(|&&cell| cell == rest[0]).count();
        let first = self.first.0 + self.taken;
        self.taken += count;
        Some(Record::new(self.time, 0, space.into(), Event::Frames { first, count, owner }))
    }
}

impl<M: Machine> Vm<M> {
    /// Maps memory anew if more of it is in use than at any survey so far. No lock may be held.
    pub fn survey_at_peak<I: Iterator<Item = Arc<Space<M>>>>(&self, spaces: impl FnOnce() -> I) {
        let Some(tracer) = self.tracer.get() else { return };
        let Some(mut survey) = tracer.survey.try_lock() else { return };
        if survey.taken > 0 || !survey.is_due(M::frames().free()) {
            return;
        }
        survey.time = (tracer.clock)();
        super::trace::<M>(0, || Event::Survey {});
        let present = survey.cells.iter_mut().filter(|cell| cell.owner != Owner::Absent);
        present.for_each(|cell| *cell = Cell { owner: Owner::Kernel, space: 0 });
        M::frames().for_each_free(|frames| survey.paint_all(frames, Owner::Free));
        self.epochs.for_each_frame(|frame| survey.paint(frame, Owner::Quarantined, 0));
        spaces().for_each(|space| survey.paint_space(&space));
        self.frame_ids.for_each_frame(|frame| survey.paint(frame, Owner::Granted, 0));
    }
}
