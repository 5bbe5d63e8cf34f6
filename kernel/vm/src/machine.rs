//! What the memory system needs from the kernel around it, and the state that it keeps for the
//! whole machine.

use pagoda_abi::counters::Counter;
use pagoda_base::{Gauge, Platform};
use pagoda_hal::{LEAF_ENTRIES, Mmu, Pfn};

use crate::mechanisms::{self, HeldPages, MachineState};
use crate::pageout::Swap;
use crate::survey::Surveyor;
use crate::tlb::Tlbs;
use crate::{Frame, Frames, Result};

/// A machine together with its one memory system. The kernel is one, and the model is another.
pub trait Machine: Platform {
    /// What the kernel keeps in order to pass a fault to a pager in user space. The memory system
    /// stores it with the pager, and never looks inside.
    type UserPager: Send + Sync;

    /// The frame allocator. It exists before anything else, since the heap needs it.
    fn frames() -> &'static Frames<Self>;

    /// The rest of the memory system.
    fn vm() -> &'static Vm<Self>;

    /// Wakes the threads that wait to hear what the kernel wants of their pagers.
    fn wake_user_pagers() {}

    /// Sleeps until `is_over`, which becomes true before a call of [`Machine::swap_read_ended`]. It may
    /// return early. A machine that cannot sleep returns false at once.
    fn await_swap_read(_is_over: impl Fn() -> bool) -> bool {
        false
    }

    /// Wakes the threads in [`Machine::await_swap_read`].
    fn swap_read_ended() {}

    /// Lets the kernel charge the running thread with what [`Space::count`](crate::Space::count)
    /// counts.
    #[inline]
    fn count_for_thread(_counter: Counter, _events: u64) {}

    /// Lets a model refuse an allocation that would have succeeded.
    #[inline]
    fn allocation_fails() -> bool {
        false
    }

    /// Tells a model that a frame is about to become free.
    #[inline]
    fn frame_freed(_frame: Pfn) {}
}

/// A machine's page-table format.
pub(crate) type FormatOf<M> = <<M as Platform>::Mmu as Mmu>::Format;

/// The state that all address spaces have in common.
pub struct Vm<M: Machine> {
    pub(crate) tlbs: Tlbs<M>,
    pub(crate) mechanisms: MachineState<M>,
    /// Absent until a swap device is attached.
    pub(crate) swap: spin::Once<Swap<M>>,
    /// Absent until tracing starts.
    pub(crate) surveyor: spin::Once<Surveyor<M>>,
    /// The frame of zeros that stands in for every anonymous page that has only been read.
    pub(crate) zero_page: Frame<M>,
}

/// How memory is used at the moment, in pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauges {
    /// All the RAM that the allocator manages.
    pub total: usize,
    /// What the allocator could hand out now.
    pub free: usize,
    /// What page tables take, of every level.
    pub page_tables: usize,
    /// What is mapped as huge pages.
    pub huge: usize,
    /// What mechanisms hold back, and would free if memory ran short.
    pub held: HeldPages,
    /// The pages of the host's files that are unchanged, and so can be dropped.
    pub clean: usize,
    /// The size of the swap device, or 0 if there is none.
    pub swap_total: usize,
    /// The slots of the swap device that hold nothing.
    pub swap_free: usize,
}

impl<M: Machine> Vm<M> {
    /// Sets up the memory system. [`Machine::frames`] and [`Platform::base`] must be working.
    pub fn new(cpu_count: usize) -> Result<Self> {
        Ok(Self {
            tlbs: Tlbs::new(cpu_count)?,
            mechanisms: MachineState::new(cpu_count)?,
            swap: spin::Once::new(),
            surveyor: spin::Once::new(),
            zero_page: Frame::allocate()?.zero().pin().make_immortal(),
        })
    }

    /// Does this CPU's periodic work. The kernel calls it, with no lock held, every `epoch_us` while
    /// user code runs, and after [`Vm::leave`] before the CPU sleeps.
    pub fn tick(&self) {
        self.sweep();
        mechanisms::on_tick(self);
    }

    /// Reads the gauges, one after another: they are not a snapshot of one instant.
    pub fn gauges(&self) -> Gauges {
        Gauges {
            total: M::frames().total(),
            free: M::frames().free(),
            page_tables: M::base().counters.level(Gauge::TablePages),
            huge: M::base().counters.level(Gauge::HugePages) * LEAF_ENTRIES,
            held: mechanisms::held_pages(self),
            clean: self.swap.get().map_or(0, |swap| swap.objects.clean_pages()),
            swap_total: self.swap.get().map_or(0, |swap| swap.slots.total()),
            swap_free: self.swap.get().map_or(0, |swap| swap.slots.free()),
        }
    }
}
