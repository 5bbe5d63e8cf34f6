//! The kernel's heap. Small blocks are cut from single frames by size class, and cached per CPU so
//! that mapping and unmapping take no global lock. Larger ones come straight from the allocator.
//!
//! Lock order: a CPU's cache, a class's pages, the frame allocator.
#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_base::per_cpu::{CachePadded, PerCpu};
use pagoda_base::sync::RawLock;
use pagoda_hal::{MAX_CPUS, Mmu, PAGE_SIZE, Pfn, PhysAddr};

use crate::Machine;
use crate::frames::FrameList;

const SIZES: [usize; 14] = [16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1360, 2048];
const CACHED_BLOCKS: usize = 32;
/// The largest allocation that may use the reserve. Anything bigger has to be fallible.
const RESERVE_MAX_ORDER: u32 = 1;

/// The smallest class that holds each multiple of 16 bytes.
const CLASS_BY_SIZE: [u8; 129] = {
    let mut classes = [0; 129];
    let mut step = 1;
    while step < classes.len() {
        let class = classes[step - 1];
        classes[step] = class + (SIZES[class as usize] < step * 16) as u8;
        step += 1;
    }
    classes
};

#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    let smallest = usize::from(*CLASS_BY_SIZE.get(layout.size().div_ceil(16))?);
    if layout.align() <= SIZES[0] {
        // Every size is a multiple of the first.
        return Some(smallest);
    }
    (smallest..SIZES.len()).find(|&class| SIZES[class] & (layout.align() - 1) == 0)
}

fn order_of(layout: Layout) -> u32 {
    layout.size().max(layout.align()).div_ceil(PAGE_SIZE).next_power_of_two().ilog2()
}

/// Free blocks, each holding the address of the next.
#[derive(Clone, Copy)]
struct Chain(*mut u8);

// SAFETY: a chain owns its blocks.
unsafe impl Send for Chain {}

impl Chain {
    /// # Safety
    /// `block` is a free heap block.
    #[inline]
    unsafe fn push(&mut self, block: *mut u8) {
        // SAFETY: every block is large and aligned enough for a pointer.
        unsafe { block.cast::<*mut u8>().write(self.0) };
        self.0 = block;
    }

    #[inline]
    fn pop(&mut self) -> Option<*mut u8> {
        let block = Some(self.0).filter(|block| !block.is_null())?;
        // SAFETY: `push` wrote the link.
        self.0 = unsafe { block.cast::<*mut u8>().read() };
        Some(block)
    }
}

struct Cache {
    chains: [(Chain, usize); SIZES.len()],
    /// Allocations minus frees on this CPU.
    balance: isize,
}

/// The kernel's global allocator.
pub struct Heap<M: Machine> {
    caches: [PerCpu<M, Cache>; MAX_CPUS],
    /// For each class, the pages that have a free block.
    partial: [RawLock<M, FrameList>; SIZES.len()],
}

impl<M: Machine> Default for Heap<M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M: Machine> Heap<M> {
    /// Returns a heap that holds no memory. It can be used once the frame allocator exists.
    pub const fn new() -> Self {
        const EMPTY: Cache = Cache { chains: [(Chain(null_mut()), 0); _], balance: 0 };
        Self {
            caches: [const { CachePadded(RawLock::new(EMPTY)) }; _],
            partial: [const { RawLock::new(FrameList::EMPTY) }; _],
        }
    }

    /// How many blocks have been allocated and not freed, for the leak check.
    pub fn live_blocks(&self) -> usize {
        self.caches.iter().map(|cache| cache.lock().balance).sum::<isize>() as usize
    }

    /// Empties the caches, which frees each page that holds no live block.
    pub fn trim(&self) {
        for cache in &self.caches {
            for (class, cached) in cache.lock().chains.iter_mut().enumerate() {
                self.spill(class, cached, 0);
            }
        }
    }

    fn take_pages(order: u32) -> Option<Pfn> {
        let frames = M::frames();
        let ordinary = if order == 0 { frames.take_single() } else { frames.take_block(order) };
        ordinary.ok().or_else(|| {
            (order <= RESERVE_MAX_ORDER).then(|| frames.take_from_heap_reserve(order))?
        })
    }

    fn page_of(block: *mut u8) -> Pfn {
        PhysAddr(block.addr() - M::Mmu::direct_map(PhysAddr(0)).addr()).frame()
    }

    fn cut_page(class: usize) -> Option<Pfn> {
        let page = Self::take_pages(0)?;
        let (start, mut blocks) = (M::Mmu::direct_map(page.address()), Chain(null_mut()));
        for block in (0..PAGE_SIZE / SIZES[class]).rev() {
            // SAFETY: inside the page that was just taken.
            unsafe { blocks.push(start.add(block * SIZES[class])) };
        }
        let descriptor = &M::frames().descriptors[page];
        descriptor.references.store(0, Relaxed);
        descriptor.owner.store(blocks.0.cast(), Relaxed);
        Some(page)
    }

    /// Moves blocks from one page to a CPU's cache.
    #[inline(never)]
    fn refill(&self, class: usize, (chain, len): &mut (Chain, usize)) {
        let descriptors = &M::frames().descriptors;
        let mut partial = self.partial[class].lock();
        if partial.first().is_none()
            && let Some(page) = Self::cut_page(class)
        {
            partial.push(descriptors, page);
        }
        let Some(page) = partial.first() else { return };
        let mut blocks = Chain(descriptors[page].owner.load(Relaxed).cast());
        for block in core::iter::from_fn(|| blocks.pop()).take(CACHED_BLOCKS / 2) {
            // SAFETY: it was free in its page.
            unsafe { chain.push(block) };
            *len += 1;
        }
        descriptors[page].references.fetch_add(*len as u32, Relaxed);
        descriptors[page].owner.store(blocks.0.cast(), Relaxed);
        if blocks.0.is_null() {
            partial.remove(descriptors, page);
        }
    }

    /// Moves all but `keep` cached blocks back to their pages.
    #[inline(never)]
    fn spill(&self, class: usize, (chain, len): &mut (Chain, usize), keep: usize) {
        let descriptors = &M::frames().descriptors;
        let mut partial = self.partial[class].lock();
        for block in core::iter::from_fn(|| chain.pop()).take(*len - keep) {
            let page = Self::page_of(block);
            let mut blocks = Chain(descriptors[page].owner.load(Relaxed).cast());
            if blocks.0.is_null() {
                partial.push(descriptors, page);
            }
            // SAFETY: it was free in the cache.
            unsafe { blocks.push(block) };
            descriptors[page].owner.store(blocks.0.cast(), Relaxed);
            if descriptors[page].references.fetch_sub(1, Relaxed) == 1 {
                partial.remove(descriptors, page);
                // SAFETY: all of its blocks are back.
                unsafe { M::frames().give(page, 0) };
            }
        }
        *len = keep;
    }
}

// SAFETY: a block is handed out once until it is freed, and its class or order fits its layout.
unsafe impl<M: Machine> GlobalAlloc for Heap<M> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut cache = self.caches[M::Mmu::cpu()].lock();
        let block = match class_of(layout) {
            Some(class) => {
                let cached = &mut cache.chains[class];
                if cached.1 == 0 {
                    self.refill(class, cached);
                }
                cached.0.pop().inspect(|_| cached.1 -= 1)
            }
            None => {
                Self::take_pages(order_of(layout)).map(|page| M::Mmu::direct_map(page.address()))
            }
        };
        cache.balance += isize::from(block.is_some());
        block.unwrap_or(null_mut())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut cache = self.caches[M::Mmu::cpu()].lock();
        cache.balance -= 1;
        let Some(class) = class_of(layout) else {
            // SAFETY: the caller gives up what `alloc` took for this layout.
            return unsafe { M::frames().give(Self::page_of(block), order_of(layout)) };
        };
        let cached = &mut cache.chains[class];
        // SAFETY: the caller gives the block up.
        unsafe { cached.0.push(block) };
        cached.1 += 1;
        if cached.1 > CACHED_BLOCKS {
            self.spill(class, cached, CACHED_BLOCKS / 2);
        }
    }
}
