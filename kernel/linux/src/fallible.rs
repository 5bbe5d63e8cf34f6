//! Allocations that return `ENOMEM` when memory is short, where the standard ones would panic.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::errno::Result;

/// Moves `value` to the heap.
pub fn try_arc<T>(value: T) -> Result<Arc<T>> {
    pagoda_core::headroom()?;
    Ok(Arc::new(value))
}

/// Joins `parts` into one vector.
pub fn concat(parts: &[&[u8]]) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    whole.try_reserve_exact(parts.iter().map(|part| part.len()).sum())?;
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    Ok(whole)
}

/// A vector of `count` items that are all zero.
pub fn zeroed<T: zerocopy::FromZeros>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count)?;
    items.resize_with(count, T::new_zeroed);
    Ok(items)
}
