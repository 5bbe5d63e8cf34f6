//! Robust futexes: the locks that a thread holds as it ends are marked, and a waiter is woken.
//!
//! The C library keeps the list of them in user memory, so every link may be forged.

use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};
use pagoda_core::Native;
use pagoda_hal::{UserMemory, VirtAddr};
use zerocopy::{FromBytes, IntoBytes};

use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::futex;
use crate::task::Task;
use crate::user::UserAccess;

/// The lowest bit of a link says that its lock inherits priority.
const LINK_MASK: usize = !1;

/// `struct robust_list_head`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Head {
    first: usize,
    /// The distance in bytes from a link to its lock's futex word.
    offset: isize,
    /// A lock that is being taken or released, and may or may not be listed.
    pending: usize,
}

/// Marks every lock on the thread's robust list as having lost its owner. It stops at the first bad
/// address.
pub fn release_locks(task: &mut Task) -> Result<()> {
    let list = core::mem::take(&mut task.robust_list);
    let Some(head) = task.read_optional::<Head>(list)? else { return Ok(()) };
    let word = |link: usize| VirtAddr(link.wrapping_add_signed(head.offset));
    let (mut link, pending) = (head.first & LINK_MASK, head.pending & LINK_MASK);
    for _ in 0..ROBUST_LIST_LIMIT {
        if link == list.0 {
            break;
        }
        // The next link is read before the lock is released, since its next owner may free it at
        // once.
        let next = task.read::<usize>(VirtAddr(link))? & LINK_MASK;
        if link != pending {
            release(task, word(link))?;
        }
        link = next;
    }
    if pending != 0 {
        release(task, word(pending))?;
        // The thread may have ended between unlocking and waking, so a waiter is woken regardless.
        futex::wake_one(task, word(pending));
    }
    Ok(())
}

fn release(task: &mut Task, word: VirtAddr) -> Result<()> {
    if !word.0.is_multiple_of(size_of::<u32>()) {
        return Err(Errno::EINVAL);
    }
    while task.read::<u32>(word)? & FUTEX_TID_MASK == task.tid {
        // Others can only set `FUTEX_WAITERS` meanwhile, so setting it regardless loses nothing.
        match Native::store_user_u32(word, FUTEX_OWNER_DIED | FUTEX_WAITERS) {
            Ok(()) => futex::wake_one(task, word),
            Err(fault) => task.resolve_copy_fault(fault)?,
        }
    }
    Ok(())
}
