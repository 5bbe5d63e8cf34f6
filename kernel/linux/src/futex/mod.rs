//! Futexes: sleeping until another thread changes a word of user memory and says so.
//!
//! Waiters are listed in buckets, by the hash of their word's key. A waiter reads the word and
//! joins the list in one hold of the bucket's lock, so a waker that has changed the word finds it.
//! That read takes no fault: a missing page is brought in with the lock released, and it starts
//! over.
//!
//! A waiter's `key` says which bucket has it, and is `None` once it has been woken. It changes only
//! under that bucket's lock. Two buckets are locked in ascending order.

pub mod robust;

use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering};

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};
use linux_raw_sys::general::*;
use pagoda_core::sync::Lock;
use pagoda_core::wait::block_until;
use pagoda_core::{Native, Thread, WaitError, headroom};
use pagoda_hal::{PageFault, Rights, UserMemory, VirtAddr};

use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::task::Task;
use crate::user::{USER_END, UserAccess};

const BUCKET_BITS: u32 = 8;

/// What identifies a futex: its address in one address space, or its place in shared memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Private { space: u64, address: VirtAddr },
    Shared { object: u64, offset: u64 },
}

struct Waiter {
    link: LinkedListAtomicLink,
    key: Lock<Option<Key>>,
    bitset: u32,
    thread: Arc<Thread>,
}

intrusive_adapter!(Waiters = Arc<Waiter>: Waiter { link => LinkedListAtomicLink });
type Bucket = LinkedList<Waiters>;

static BUCKETS: [Lock<Bucket>; 1 << BUCKET_BITS] =
    [const { Lock::new(LinkedList::new(Waiters::NEW)) }; _];

impl Key {
    /// The key of the word at `address`. `private` is the program's promise that no other process
    /// uses it.
    pub fn of(task: &mut Task, address: VirtAddr, private: bool) -> Result<Self> {
        if !address.0.is_multiple_of(size_of::<u32>()) {
            return Err(Errno::EINVAL);
        }
        if address >= USER_END {
            return Err(Errno::EFAULT);
        }
        if !private {
            // As on Linux, the page of a shared futex must be readable, even to wake its waiters.
            task.read::<u32>(address)?;
            if let Some((object, offset)) = task.space.shared_word(address) {
                return Ok(Self::Shared { object, offset });
            }
        }
        Ok(Self::Private { space: task.space.id(), address })
    }

    fn bucket(self) -> usize {
        let (owner, place) = match self {
            Self::Private { space, address } => (space, address.0 as u64),
            Self::Shared { object, offset } => (object, offset),
        };
        // Fibonacci hashing.
        let mixed = (owner.rotate_left(32) ^ place).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> (u64::BITS - BUCKET_BITS)) as usize
    }
}

/// Locks with `lock`, and returns its guards if the word at `address` then holds `expected`.
fn lock_if_equal<G>(
    task: &mut Task,
    address: VirtAddr,
    expected: u32,
    lock: impl Fn() -> G,
) -> Result<G> {
    loop {
        let guards = lock();
        match Native::load_user_u32(address) {
            Ok(value) => return if value == expected { Ok(guards) } else { Err(Errno::EAGAIN) },
            Err(fault) => {
                drop(guards);
                task.resolve_copy_fault(fault)?;
            }
        }
    }
}

/// Unlinks the first `count` waiters that are `wanted`, and passes each to `action`.
fn remove(
    bucket: &mut Bucket,
    count: usize,
    wanted: impl Fn(&Waiter) -> bool,
    mut action: impl FnMut(Arc<Waiter>),
) -> usize {
    let mut cursor = bucket.front_mut();
    let mut removed = 0;
    while removed < count
        && let Some(waiter) = cursor.get()
    {
        if wanted(waiter) {
            action(cursor.remove().expect("the cursor is on a waiter"));
            removed += 1;
        } else {
            cursor.move_next();
        }
    }
    removed
}

fn wake(bucket: &mut Bucket, key: Key, count: usize, bitset: u32) -> usize {
    let wanted = |waiter: &Waiter| waiter.bitset & bitset != 0 && *waiter.key.lock() == Some(key);
    remove(bucket, count, wanted, |waiter| {
        *waiter.key.lock() = None;
        waiter.thread.wake();
    })
}

/// Takes a waiter that has given up off its list. Returns false if it was woken first.
fn withdraw(waiter: &Waiter) -> bool {
    loop {
        let Some(key) = *waiter.key.lock() else { return false };
        // The waiter is not in this bucket if it has just been woken or requeued, and then the loop
        // looks again.
        if remove(&mut BUCKETS[key.bucket()].lock(), 1, |it| ptr::eq(it, waiter), drop) == 1 {
            return true;
        }
    }
}

/// Sleeps until it is woken, provided that the word at `address` still holds `expected`.
pub fn wait(
    task: &mut Task,
    (address, key): (VirtAddr, Key),
    expected: u32,
    bitset: u32,
    deadline: Option<u64>,
) -> Result<usize> {
    headroom()?;
    let (link, thread) = (LinkedListAtomicLink::new(), task.thread.clone());
    let waiter = Arc::new(Waiter { link, key: Lock::new(Some(key)), bitset, thread });
    lock_if_equal(task, address, expected, || BUCKETS[key.bucket()].lock())?
        .push_back(waiter.clone());
    match block_until(deadline, || waiter.key.lock().is_none().then_some(())) {
        Err(error) if withdraw(&waiter) => Err(match error {
            WaitError::Interrupted if deadline.is_some() => Errno::ERESTARTNOHAND,
            error => error.into(),
        }),
        _ => Ok(0),
    }
}

/// Wakes up to `wakes` waiters of `from`, and moves up to `moves` more to `to`. Returns the sum.
pub fn requeue(
    task: &mut Task,
    (address, from): (VirtAddr, Key),
    to: Key,
    [wakes, moves]: [usize; 2],
    expected: Option<u32>,
) -> Result<usize> {
    let (source, target) = (from.bucket(), to.bucket());
    let lock = || {
        let lower = (target < source).then(|| BUCKETS[target].lock());
        let own = BUCKETS[source].lock();
        (own, lower.or_else(|| (target > source).then(|| BUCKETS[target].lock())))
    };
    let (mut source, mut target) = match expected {
        Some(expected) => lock_if_equal(task, address, expected, lock)?,
        None => lock(),
    };
    let woken = wake(&mut source, from, wakes, FUTEX_BITSET_MATCH_ANY);
    let mut moving = Bucket::default();
    let wanted = |waiter: &Waiter| *waiter.key.lock() == Some(from);
    let moved = remove(&mut source, moves, wanted, |waiter| {
        *waiter.key.lock() = Some(to);
        moving.push_back(waiter);
    });
    target.as_mut().unwrap_or(&mut source).back_mut().splice_after(moving);
    Ok(woken + moved)
}

/// Performs the operation of `FUTEX_WAKE_OP`: changes the word at `address` as `encoded` says, and
/// returns the result of comparing its old value.
pub fn operate(task: &mut Task, address: VirtAddr, encoded: u32) -> Result<bool> {
    let signed_field = |shift: u32| ((encoded << (20 - shift)) as i32) >> 20;
    let (operand, comparand) = (signed_field(12) as u32, signed_field(0));
    let shifts = encoded >> 28 & FUTEX_OP_OPARG_SHIFT != 0;
    let operand = if shifts { 1 << (operand % u32::BITS) } else { operand };
    let change: fn(&AtomicU32, u32, Ordering) -> u32 = match encoded >> 28 & !FUTEX_OP_OPARG_SHIFT {
        FUTEX_OP_SET => AtomicU32::swap,
        FUTEX_OP_ADD => AtomicU32::fetch_add,
        FUTEX_OP_OR => AtomicU32::fetch_or,
        FUTEX_OP_ANDN => |word, bits, order| word.fetch_and(!bits, order),
        FUTEX_OP_XOR => AtomicU32::fetch_xor,
        _ => return Err(Errno::ENOSYS),
    };
    let apply = |word: &AtomicU32| change(word, operand, Ordering::SeqCst) as i32;
    let old = loop {
        match task
            .space
            .with_writable_frame(address, |frame| frame.update_u32(address.page_offset(), apply))
        {
            Some(old) => break old,
            None => task.resolve_copy_fault(PageFault { address, access: Rights::WRITE })?,
        }
    };
    Ok(match encoded >> 24 & 0xf {
        FUTEX_OP_CMP_EQ => old == comparand,
        FUTEX_OP_CMP_NE => old != comparand,
        FUTEX_OP_CMP_LT => old < comparand,
        FUTEX_OP_CMP_LE => old <= comparand,
        FUTEX_OP_CMP_GT => old > comparand,
        FUTEX_OP_CMP_GE => old >= comparand,
        _ => return Err(Errno::ENOSYS),
    })
}

/// Wakes one thread that waits on a word which the kernel has changed.
pub fn wake_one(task: &mut Task, address: VirtAddr) {
    if let Ok(key) = Key::of(task, address, false) {
        wake_waiters(key, 1, FUTEX_BITSET_MATCH_ANY);
    }
}

/// Wakes up to `count` threads that wait on `key` with a bit of `bitset`, and returns how many.
#[inline]
pub fn wake_waiters(key: Key, count: usize, bitset: u32) -> usize {
    wake(&mut BUCKETS[key.bucket()].lock(), key, count, bitset)
}
