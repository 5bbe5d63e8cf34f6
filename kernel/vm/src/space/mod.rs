//! Address spaces, and the calls that change them.
//!
//! An address space is a set of [`Mapping`]s, which say what each range of addresses stands for,
//! and a tree of page tables, which caches that for the hardware. Together they are its [`Layout`].
//!
//! Faults and other calls find the layout as it was before a call, or after it, and never between.
//! That follows from two things:
//!
//! - A reader-writer lock guards the layout. Faults share it, and only add to the tables. A call
//!   that changes the mappings holds it alone.
//! - Such a call is an [`Edit`](edit::Edit), which does everything that can fail before it changes anything.
//!
//! Start with `fault`, then read `edit`, and then any of the calls. Leave `locks` until last: it
//! divides the addresses among several layouts, so that threads need not wait for each other.

mod arenas;
mod edit;
mod fault;
mod fork;
mod inspect;
mod limits;
mod locks;
mod map;
mod mapping;
mod page_usage;
mod placement;
mod protect;
mod range_map;
mod read;
mod remap;
mod residence;
mod statistics;
mod sync_files;
mod unmap;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_abi::trace::Event;
use pagoda_hal::{PAGE_SIZE, VirtRange};

use crate::mechanisms::{LayoutState, SpaceState};
use crate::table::{Territory, Tree, user_range};
use crate::tlb::Context;
use crate::{Error, Machine, Result, shortage};
use arenas::ArenaHistory;
pub(crate) use edit::{Intent, LockedSpace, Scope};
pub use fault::FaultError;
pub(crate) use fault::{Fault, Filled, Progress};
pub use inspect::{Peaks, TableFacts, Usage};
use limits::Allowance;
pub use limits::SizeLimits;
use locks::{LayoutLocks, MAIN};
pub use map::{LOWEST_ADDRESS, Placement};
pub use mapping::{Backing, MAX_MAPPINGS, Mapping, OnFork, Role};
pub(crate) use mapping::{Mappings, with_implied_read};
pub use page_usage::PageUsage;
pub use placement::GUARD_GAP;
pub use remap::Relocation;
pub(crate) use statistics::{Size, Statistics};

/// An address space. The threads of a process share one.
pub struct Space<M: Machine> {
    /// The part that a CPU needs in order to run it, which is reached without the lock.
    pub(crate) context: Arc<Context<M>>,
    pub(crate) layout: LayoutLocks<M>,
    pub(crate) mechanisms: SpaceState<M>,
}

/// What an address space's lock guards: the mappings and the tables of its tree's territory.
pub(crate) struct Layout<M: Machine> {
    pub context: Arc<Context<M>>,
    /// Declared before the mappings, so that it is dropped first: a pager can find its entries
    /// only for as long as it is mapped (D3).
    pub tree: Tree<M>,
    pub mappings: Mappings<M>,
    /// From the first address that `brk` may use to the break.
    pub heap: VirtRange,
    /// How many bytes at the top of memory the address search leaves to the main stack.
    pub stack_area: usize,
    /// True once the address search has to look out for mappings that grow down.
    keeps_guard_gaps: bool,
    pub mechanisms: LayoutState<M>,
    /// The addresses of the leaf table that an unmap last left without mappings. That table is
    /// kept, since a program that maps and unmaps in a loop would otherwise allocate and free one
    /// in each round.
    spare_table: Option<VirtRange>,
    /// `None` if nothing limits the size of the mappings.
    allowance: Option<Allowance>,
    arenas: ArenaHistory,
}

impl<M: Machine> Layout<M> {
    /// Returns a layout with nothing mapped.
    #[inline]
    fn new(context: Arc<Context<M>>, territory: Territory) -> Self {
        Self {
            tree: Tree::new(context.clone(), territory),
            context,
            mappings: Mappings::new(MAX_MAPPINGS),
            heap: VirtRange::default(),
            stack_area: map::LEAST_STACK_AREA,
            keeps_guard_gaps: false,
            mechanisms: LayoutState::new(),
            spare_table: None,
            allowance: None,
            arenas: ArenaHistory::default(),
        }
    }
}

impl<M: Machine> Space<M> {
    /// Returns an address space with nothing mapped.
    pub fn new() -> Result<Arc<Self>> {
        shortage::retry::<M, _>(|| Self::empty(None)).map(Arc::new)
    }

    /// Builds an address space with nothing mapped, for `fork` to fill if there is a `parent`.
    fn empty(parent: Option<&Self>) -> Result<Self> {
        let context = Context::new()?;
        let layout = Layout::new(context.clone(), Territory::EVERYTHING);
        let mechanisms = SpaceState::new(context.id, parent.map(|parent| &parent.mechanisms));
        Ok(Self { context, layout: LayoutLocks::new(layout), mechanisms })
    }

    /// Lets go of a handle. If it is the last, the memory is freed with preemption points, which a
    /// plain drop cannot have. The caller holds no spin lock.
    pub fn release(self: Arc<Self>) {
        if let Some(Self { layout, .. }) = Arc::into_inner(self) {
            let layout = layout.into_inner();
            layout.tree.destroy();
        }
    }

    /// A number that no other address space has had, or will have.
    pub fn id(&self) -> u64 {
        self.context.id
    }

    /// Makes this the calling CPU's current address space.
    #[inline(always)]
    pub fn activate(&self) {
        M::vm().tlbs.activate(&self.context);
    }

    /// Keeps all its pages out of swap, and those of every object that it maps. Call it before any is mapped. A child does not inherit it.
    pub fn keep_resident(&self) {
        self.context.unevictable.store(true, Relaxed);
    }

    /// Adds to a counter of this address space, of the running thread and of the whole machine.
    #[inline]
    pub fn count(&self, counter: Counter, events: u64) {
        self.context.count(counter, events);
        M::count_for_thread(counter, events);
    }

    /// Returns how much of a counter's total was counted for this address space.
    pub fn counter(&self, counter: Counter) -> u64 {
        self.context.statistics.counter(counter)
    }

    /// Records an event of this address space, if tracing is on.
    #[inline(always)]
    pub fn trace(&self, event: impl FnOnce() -> Event) {
        self.context.trace(event);
    }
}

/// Returns [`Error::Invalid`] unless `range` is one or more whole pages of user memory.
pub(crate) fn check_range<M: Machine>(range: VirtRange) -> Result<()> {
    let aligned = (range.start.0 | range.end.0).is_multiple_of(PAGE_SIZE);
    if aligned && !range.is_empty() && user_range::<M>().covers(range) {
        Ok(())
    } else {
        Err(Error::Invalid)
    }
}
