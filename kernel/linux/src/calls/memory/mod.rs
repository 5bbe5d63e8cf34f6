//! Linux's memory calls, and page faults. This checks arguments; `pagoda_vm` does the work.

mod advise;
mod fault;
mod map;
mod remap;
mod residence;
pub mod shortage;

use pagoda_core::{Kernel, Space};
use pagoda_hal::{PAGE_SIZE, VirtAddr, VirtRange};
use pagoda_vm::Mapping;

use crate::Task;
use crate::arch::MMAP_OFFSET_UNIT;
use crate::arch::linux::*;
use crate::errno::{Errno, Result};
use crate::user::USER_END;
pub use fault::{Unresolved, resolve};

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

fn mapping_at(space: &Space, address: VirtAddr) -> Option<Mapping<Kernel>> {
    space.mapping_from(address).filter(|(range, _)| range.contains(address)).map(|it| it.1)
}

/// The mappings in `range`, cut to fit it. No lock is held between two of them.
pub fn mappings(
    space: &Space,
    mut range: VirtRange,
) -> impl Iterator<Item = (VirtRange, Mapping<Kernel>)> {
    core::iter::from_fn(move || {
        let (whole, mapping) = space.mapping_from(range.start)?;
        let part = whole.intersection(range);
        range.start = whole.end;
        (!part.is_empty()).then_some((part, mapping))
    })
}
