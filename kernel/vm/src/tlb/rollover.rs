//! Machine-wide tags (ASIDs), for MMUs that broadcast invalidations.
//!
//! Tags are handed out in order and never given back. When they run out a new *generation* starts:
//! the address spaces that are running keep theirs, every TLB is flushed, and the rest get new
//! ones when they next run. A context's *stamp* is its generation above its tag.
//!
//! Lock order: the allocator, then a CPU's `Tlb`.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_base::per_cpu::PerCpu;
use pagoda_base::sync::{AtomicU64, RawLock};
use pagoda_hal::{Mmu, Tag};

use super::Context;
use super::switch::Tlb;
use crate::{Machine, Result, boxed_slice};

const TAG_BITS: u32 = 16;

/// The tag in a context's stamp.
pub(super) fn tag_of(stamp: u64) -> Tag {
    Tag((stamp % (1 << TAG_BITS)) as usize)
}

/// The allocator of machine-wide tags.
pub(super) struct SharedTags<M: Machine> {
    /// Starts at 1, so that a new context's stamp of 0 is out of date.
    generation: AtomicU64,
    limit: usize,
    allocator: RawLock<M, Allocator>,
}

struct Allocator {
    next: usize,
    /// The tag that each CPU was running when this generation began.
    carried_over: Box<[Option<Tag>]>,
}

impl<M: Machine> SharedTags<M> {
    /// Returns `None` unless the MMU broadcasts, and has a tag to spare with every CPU holding one.
    pub fn new(cpu_count: usize) -> Result<Option<Self>> {
        if !M::Mmu::BROADCASTS || M::Mmu::tag_limit() <= cpu_count {
            return Ok(None);
        }
        let limit =
            (M::settings().get(Setting::Asids) as usize).clamp(cpu_count + 1, M::Mmu::tag_limit());
        let allocator = Allocator { next: 0, carried_over: boxed_slice(cpu_count, || Ok(None))? };
        Ok(Some(Self { generation: AtomicU64::new(1), limit, allocator: RawLock::new(allocator) }))
    }

    /// Returns the context's tag, if that is of the current generation. The answer holds for as long
    /// as the caller's `Tlb` stays locked, or runs the context.
    #[inline]
    pub fn valid_tag(&self, context: &Context<M>) -> Option<Tag> {
        let stamp = context.stamp();
        (stamp >> TAG_BITS == self.generation.load(Relaxed)).then(|| tag_of(stamp))
    }

    /// Gives `context` a tag of the current generation, after a rollover if none is left. The caller
    /// has not locked its `Tlb`.
    pub fn assign(&self, context: &Context<M>, cpus: &[PerCpu<M, Tlb<M>>]) {
        let allocator = &mut *self.allocator.lock();
        while self.valid_tag(context).is_none() {
            let tag = Tag(allocator.next);
            allocator.next += 1;
            if tag.0 == self.limit {
                self.roll_over(allocator, cpus);
            } else if !allocator.carried_over.contains(&Some(tag)) {
                self.stamp(context, tag);
            }
        }
    }

    fn stamp(&self, context: &Context<M>, tag: Tag) {
        context.set_stamp(self.generation.load(Relaxed) << TAG_BITS | tag.0 as u64);
    }

    fn roll_over(&self, allocator: &mut Allocator, cpus: &[PerCpu<M, Tlb<M>>]) {
        // From here on, a switch to a context that is not carried over waits for the allocator.
        self.generation.fetch_add(1, Relaxed);
        for (tlb, carried_over) in cpus.iter().zip(&mut allocator.carried_over) {
            *carried_over = tlb.lock().current().map(|context| {
                let tag = tag_of(context.stamp());
                self.stamp(context, tag);
                tag
            });
        }
        allocator.next = 0;
        M::Mmu::broadcast_invalidate_all();
        M::count(Counter::TagRollovers, 1);
    }
}
