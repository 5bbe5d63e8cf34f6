//! Kernel stacks.
//!
//! A stack that has overflowed causes a panic when its thread next leaves the CPU. Stacks live in
//! the direct map, which has no guard pages, so the lowest words of each hold a *canary* instead: a
//! pattern that an overflow overwrites.
//!
//! Each CPU caches one unused stack, so that a loop of fork and exit stays away from the buddy
//! allocator's lock.
#![allow(unsafe_code)]

use pagoda_base::per_cpu::CachePadded;
use pagoda_hal::{MAX_CPUS, Mmu};
use pagoda_vm::{Block, Result};

use crate::sync::Lock;
use crate::{Kernel, Native};

/// A stack has 2 to this power of pages, which is 32 KiB.
const ORDER: u32 = 3;

type Canary = [u64; 2];
const CANARY: Canary = [0x57ac_c0de_57ac_c0de; 2];

static STACK_CACHE: [CachePadded<Lock<Option<Stack>>>; MAX_CPUS] =
    [const { CachePadded(Lock::new(None)) }; MAX_CPUS];

/// The memory of one thread's kernel stack. Dropping it frees that.
pub struct Stack(Block<Kernel>);

impl Stack {
    /// Takes this CPU's cached stack, or else allocates one.
    pub fn new() -> Result<Self> {
        if let Some(cached) = STACK_CACHE[Native::cpu()].lock().take() {
            return Ok(cached);
        }
        let block = Block::allocate(ORDER)?;
        // SAFETY: the block is ours, page-aligned and larger than the pattern.
        unsafe { block.as_ptr().cast::<Canary>().write(CANARY) };
        Ok(Self(block))
    }

    /// Returns the address just past the stack, from which it grows down.
    pub fn top(&self) -> *mut u8 {
        self.0.as_ptr().wrapping_add(self.0.len())
    }

    /// Panics if the canary has been overwritten.
    #[inline(always)]
    pub fn check(&self) {
        // SAFETY: `new` wrote the canary. The read is volatile, since the compiler does not expect
        // the stray write that it looks for.
        let found = unsafe { self.0.as_ptr().cast::<Canary>().read_volatile() };
        assert!(found == CANARY, "kernel stack overflow");
    }

    /// Caches the stack for this CPU's next new thread. Nothing may be running on it.
    pub fn recycle(self) {
        let _older = STACK_CACHE[Native::cpu()].lock().replace(self);
    }
}

/// Frees every CPU's cached stack.
pub fn empty_cache() {
    STACK_CACHE.iter().for_each(|cached| drop(cached.lock().take()));
}
