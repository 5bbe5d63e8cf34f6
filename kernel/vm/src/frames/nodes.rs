//! Which node each CPU and each frame belongs to.
//!
//! A *zone* reaches from the start of one of firmware's runs to the start of the next, so every
//! frame has a node, even one that firmware left out.

use core::ops::Range;

use pagoda_hal::{CpuPlace, NodeMemory, Pfn};

const EVERY_FRAME: Range<Pfn> = Pfn(0)..Pfn(usize::MAX);

/// The machine's NUMA nodes.
#[derive(Clone, Copy)]
pub struct Nodes {
    cpus: &'static [CpuPlace],
    runs: &'static [NodeMemory],
    pub(super) count: usize,
}

impl Nodes {
    /// A machine whose memory is all equally near.
    pub const ONE: Self = Self { cpus: &[], runs: &[], count: 1 };

    /// Describes a machine by its CPUs and its `runs` of memory. The runs ascend, and nodes are
    /// numbered below [`pagoda_hal::MAX_NODES`].
    pub fn new(cpus: &'static [CpuPlace], runs: &'static [NodeMemory]) -> Self {
        if runs.iter().all(|run| run.node == runs[0].node) {
            return Self::ONE;
        }
        let nodes = cpus.iter().map(|cpu| cpu.node).chain(runs.iter().map(|run| run.node));
        Self { cpus, runs, count: nodes.max().map_or(0, usize::from) + 1 }
    }

    /// True if there is more than one node.
    #[inline]
    pub(super) fn are_several(&self) -> bool {
        self.count > 1
    }

    /// The node of a CPU, whose number is asked for only if there are several.
    #[inline]
    pub(super) fn of_cpu(&self, cpu: impl FnOnce() -> usize) -> usize {
        if self.are_several() { self.cpus[cpu()].node.into() } else { 0 }
    }

    /// The frame's node, and the zone around it.
    #[inline]
    pub(super) fn zone_of(&self, frame: Pfn) -> (usize, Range<Pfn>) {
        let [_, later @ ..] = self.runs else { return (0, EVERY_FRAME) };
        let at = later.partition_point(|run| run.frames.start <= frame);
        let start = if at == 0 { EVERY_FRAME.start } else { self.runs[at].frames.start };
        let end = later.get(at).map_or(EVERY_FRAME.end, |run| run.frames.start);
        (self.runs[at].node.into(), start..end)
    }

    /// Cuts `frames` where zones meet.
    pub(super) fn split(self, mut frames: Range<Pfn>) -> impl Iterator<Item = Range<Pfn>> + Clone {
        core::iter::from_fn(move || {
            let piece = frames.start..frames.end.min(self.zone_of(frames.start).1.end);
            frames.start = piece.end;
            Some(piece).filter(|piece| !piece.is_empty())
        })
    }
}
