//! Binds the memory system to the real machine, and gives Rust its heap.
//!
//! The memory system is generic over a [`Machine`], so that it also runs on the host against a
//! model. [`Kernel`] is the real one. [`init`] creates its frame allocator and its state once, on
//! the first CPU, and they then last for ever. Before that, [`frames`], [`vm`] and the heap must
//! not be used.
#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_base::{Base, Counters, Platform, Settings};
use pagoda_hal::{BootInfo, Mmu, PAGE_SIZE, Pfn};
use pagoda_vm::{Frames, Heap, Machine, Nodes, Vm};
use spin::Once;

use crate::boot_archive::{self, BootArchive};
use crate::handle::Translator;
use crate::{Native, reclaim, sched, stack, switch, time};

/// What the user is told when the kernel runs out of memory as it starts.
pub const NO_MEMORY: &str = "not enough memory";

/// The pages in a mebibyte.
pub const PAGES_PER_MIB: usize = (1 << 20) / PAGE_SIZE;
/// The least RAM that the settings may leave to the frame allocator.
pub const LEAST_MEMORY_MIB: usize = 8;

/// Ranges of frames, kept without a heap. It has room for more than any firmware's memory map has.
pub type Ranges = heapless::Vec<Range<Pfn>, 256>;

/// The real machine, as the memory system sees it.
pub struct Kernel;

static FRAMES: Once<Frames<Kernel>> = Once::new();
static BASE: Once<Base<Kernel>> = Once::new();
static VM: Once<Vm<Kernel>> = Once::new();
static CPU_COUNT: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static HEAP: Heap<Kernel> = Heap::new();

impl Platform for Kernel {
    type Mmu = Native;

    #[inline]
    fn base() -> &'static Base<Self> {
        BASE.get().expect("memory is set up first")
    }

    #[inline]
    fn serve_shootdowns() {
        vm().sweep();
    }

    fn preempt() {
        sched::preempt();
    }

    fn yield_now() {
        sched::preempt();
        sched::yield_now();
    }
}

impl Machine for Kernel {
    type UserPager = Translator;

    #[inline]
    fn frames() -> &'static Frames<Self> {
        FRAMES.get().expect("memory is set up first")
    }

    #[inline]
    fn vm() -> &'static Vm<Self> {
        VM.get().expect("memory is set up first")
    }

    fn wake_user_pagers() {
        reclaim::NOTICES.wake_all();
    }

    fn await_swap_read(is_over: impl Fn() -> bool) -> bool {
        // The reader has a deadline of its own, and no signal ends its wait either.
        _ = reclaim::READS.wait_through_interrupts(time::NEVER, || is_over().then_some(()));
        true
    }

    fn swap_read_ended() {
        reclaim::READS.wake_all();
    }

    #[inline]
    fn count_for_thread(counter: Counter, events: u64) {
        switch::count(counter, events);
    }
}

/// Returns the current settings. Panics before [`init`].
#[inline]
pub fn settings() -> &'static Settings {
    Kernel::settings()
}

/// Returns the machine's counters. Panics before [`init`].
#[inline]
pub fn counters() -> &'static Counters<Kernel> {
    &Kernel::base().counters
}

/// Returns the frame allocator. Panics before [`init`].
#[inline]
pub fn frames() -> &'static Frames<Kernel> {
    Kernel::frames()
}

/// Returns the memory system's global state. Panics before [`init`].
#[inline]
pub fn vm() -> &'static Vm<Kernel> {
    Kernel::vm()
}

/// Returns what [`vm`] does, or `None` until [`init`] has set it up.
pub fn vm_if_ready() -> Option<&'static Vm<Kernel>> {
    VM.get()
}

/// Returns how many CPUs the kernel uses, or 0 before [`init`]. They are numbered from 0.
#[inline]
pub fn cpu_count() -> usize {
    CPU_COUNT.load(Relaxed)
}

/// The RAM that the kernel may use, before the frame allocator exists.
pub struct BootMemory {
    /// The free frames, in ascending order. A driver may take some for itself before [`init`].
    pub free: Ranges,
    /// How many of the boot archive's frames may join them without passing `maxmem_mib`.
    archive_limit: usize,
}

impl BootMemory {
    /// Takes the port's free memory, less what the allocator cannot describe and what `maxmem_mib`
    /// rules out. RAM for `swap_ram_mib` comes on top of that limit. The error is a message for the
    /// user.
    pub fn new(boot: &BootInfo, settings: &Settings) -> Result<Self, &'static str> {
        let usable = pagoda_vm::describable(boot.free_memory);
        if let left_out @ 1.. = boot.free_memory.len() - usable.len() {
            log::warn!("{left_out} ranges of RAM lie too far from the rest, and stay unused");
        }
        let mut free = Ranges::from_slice(usable).or(Err("the memory map has too many holes"))?;
        let mut archive_limit = usize::MAX;
        if let limit @ 1.. = settings.get(Setting::MaxMemoryMib) as usize {
            if limit < LEAST_MEMORY_MIB {
                return Err("maxmem_mib leaves too little memory");
            }
            let limit = limit + settings.get(Setting::SwapRamMib) as usize;
            archive_limit = keep_lowest(&mut free, limit.saturating_mul(PAGES_PER_MIB));
        }
        Ok(Self { free, archive_limit })
    }
}

/// Sets up the clock, the frame allocator and the memory system, after which the heap works.
/// Returns the archive of initial files, or else a message for the user. Only the first CPU is
/// running.
///
/// # Safety
/// `boot` is the port's own description, and `memory` was made from it and has gained nothing
/// since. So the free frames and the archive belong to nobody else.
pub unsafe fn init(
    boot: &BootInfo,
    memory: BootMemory,
    settings: Settings,
) -> Result<BootArchive, &'static str> {
    let BootMemory { mut free, archive_limit } = memory;
    CPU_COUNT.store(boot.cpu_count, Relaxed);
    time::set_boot_time(boot.unix_time);
    let nodes = Nodes::new(boot.cpus, boot.node_memory);
    let lent = boot_archive::reusable_frames(&boot.archive, &free, archive_limit);
    // SAFETY: the caller's promise, and `Once` hands the memory over only once.
    FRAMES.call_once(|| unsafe {
        Frames::on_nodes(&free, lent.clone(), boot.cpu_count, nodes, &settings)
    });
    // SAFETY: the caller's promise, and the allocator has just been told of the loan.
    let archive = unsafe { BootArchive::new(boot.archive.clone(), lent.clone()) };
    BASE.try_call_once(|| Base::new(boot.cpu_count, settings)).or(Err(NO_MEMORY))?;
    VM.try_call_once(|| Vm::new(boot.cpu_count)).or(Err(NO_MEMORY))?;
    if let events @ 1.. = Kernel::settings().get(Setting::TraceEvents) as usize {
        // A trace's map of memory shows the archive's frames too.
        if !lent.is_empty() {
            let at = free.partition_point(|range| range.start < lent.start);
            free.insert(at, lent).or(Err("the memory map has too many holes"))?;
        }
        vm().start_trace(events, &free, time::now).or(Err("not enough memory for trace_events"))?;
    }
    Ok(archive)
}

/// Cuts `free` down to its lowest `pages` frames. Returns how many are lacking if it had fewer.
fn keep_lowest(free: &mut Ranges, mut pages: usize) -> usize {
    free.retain_mut(|range| {
        let kept = pages.min(range.end - range.start);
        (range.end, pages) = (range.start + kept, pages - kept);
        kept > 0
    });
    pages
}

/// Busy-waits until `done` returns true. Meanwhile it answers TLB shootdowns, because the CPU that
/// it waits for may itself be waiting for this one to answer.
pub fn spin_until(mut done: impl FnMut() -> bool) {
    while !done() {
        vm().sweep();
        Native::relax();
    }
}

/// A count of memory, for the leak check: one from boot must equal one from power-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryUse {
    /// Frames that the allocator could hand out.
    pub free_frames: usize,
    /// Heap allocations that have not been freed.
    pub heap_blocks: usize,
}

impl MemoryUse {
    /// Empties every cache, and then counts. The result is exact only while no other CPU is at
    /// work.
    pub fn measure() -> Self {
        stack::empty_cache();
        // Freeing what the memory system holds back frees heap blocks too, so the heap is trimmed
        // after that. Its pages then land in the per-CPU frame caches, which the last step empties.
        vm().reclaim();
        HEAP.trim();
        vm().reclaim();
        Self { free_frames: frames().free(), heap_blocks: HEAP.live_blocks() }
    }
}
