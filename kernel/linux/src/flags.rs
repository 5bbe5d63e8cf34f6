//! Helpers for the words of flag bits that calls take and return.

use crate::errno::{Errno, Result};

/// `EINVAL` if `flags` has a bit that is not `allowed`.
pub fn check_flags(flags: u32, allowed: u32) -> Result<()> {
    if flags & !allowed == 0 { Ok(()) } else { Err(Errno::EINVAL) }
}

/// `bits` if `condition` holds, and otherwise none.
#[inline]
pub fn bits_if(condition: bool, bits: u32) -> u32 {
    if condition { bits } else { 0 }
}
