//! What the 64-bit architectures have in common: every value fits one register.

use super::Registers;

/// Linux's constants and call numbers.
pub use linux_raw_sys::general as linux;

/// The bytes in one unit of `mmap`'s offset.
pub const MMAP_OFFSET_UNIT: u64 = 1;

/// The flag with which `shmctl` and `semctl` ask for today's records. These ports have no others.
pub const IPC_64: u32 = 0;
/// What `SHM_RND` rounds an address down to.
pub const SHMLBA: usize = pagoda_hal::PAGE_SIZE;

/// The 64-bit argument that follows `index` others.
#[inline]
pub fn wide_argument(arguments: [usize; 6], index: usize) -> i64 {
    arguments[index] as i64
}

/// The offset that `preadv` and `pwritev` take as two words.
#[inline]
pub fn split_offset(low: usize, _high: usize) -> i64 {
    low as i64
}

/// Whether the call in progress has 64-bit seconds, where others have a `long`.
#[inline]
pub fn has_time64(_registers: &Registers) -> bool {
    true
}
