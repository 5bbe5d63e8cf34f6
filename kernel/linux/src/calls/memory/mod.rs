//! Linux's memory calls. They check their arguments, and `pagoda_vm` does the work.

mod advise;
mod map;
mod remap;
mod residence;
mod userfault;

use pagoda_hal::{PAGE_SIZE, VirtAddr, VirtRange};

pub use self::map::could_fit;
pub use self::residence::lock_new;
use crate::arch::MMAP_OFFSET_UNIT;
use crate::arch::linux::*;
use crate::errno::{Errno, Result};
use crate::task::Task;
use crate::user::USER_END;

#[inline]
#[expect(non_upper_case_globals, reason = "Linux's names")]
pub fn dispatch(task: &mut Task, number: u32, args: [usize; 6]) -> Option<Result<usize>> {
    let [address, len, third, fourth, fifth, sixth] = args;
    let (address, word) = (VirtAddr(address), third as u32);
    Some(match number {
        __NR_brk => Ok(map::brk(task, address)),
        __NR_mmap => {
            let offset = sixth as u64 * MMAP_OFFSET_UNIT;
            map::mmap(task, address, len, word, fourth as u32, fifth, offset)
        }
        __NR_munmap => map::munmap(task, address, len),
        __NR_mprotect => map::mprotect(task, address, len, word),
        __NR_mremap => remap::mremap(task, address, len, third, fourth as u32, VirtAddr(fifth)),
        __NR_madvise => advise::madvise(task, address, len, word),
        __NR_msync => advise::msync(task, address, len, word),
        __NR_mincore => residence::mincore(task, address, len, VirtAddr(third)),
        __NR_mlock => residence::mlock(task, address, len, 0),
        __NR_mlock2 => residence::mlock(task, address, len, word),
        __NR_munlock => residence::munlock(task, address, len),
        __NR_mlockall => residence::mlockall(task, address.0 as u32),
        __NR_munlockall => residence::munlockall(task),
        __NR_userfaultfd => userfault::userfaultfd(task, address.0 as u32),
        _ => return None,
    })
}

/// The pages from the aligned `start` that hold `len` bytes. Calls differ in the error that they
/// give for a range that leaves user memory.
fn pages(start: VirtAddr, len: usize, outside: Errno) -> Result<VirtRange> {
    if start.page_offset() != 0 {
        return Err(Errno::EINVAL);
    }
    let end = len.checked_next_multiple_of(PAGE_SIZE).and_then(|len| start.0.checked_add(len));
    let end = end.map(VirtAddr).filter(|&end| len == 0 || end <= USER_END).ok_or(outside)?;
    Ok(VirtRange { start, end })
}
