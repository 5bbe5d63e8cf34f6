//! Why a call to the memory system failed.

use alloc::collections::TryReserveError;

/// Why a call failed. Unless its documentation says otherwise, it has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// There are no free frames. This is the only error that freeing memory can mend, and so the
    /// only one that makes the kernel try to.
    OutOfMemory,
    /// The address space has no free range of that length, or none where it was wanted.
    NoAddresses,
    /// A fixed limit has been reached, such as [`MAX_MAPPINGS`](crate::MAX_MAPPINGS).
    LimitReached,
    /// There is no swap device, or no free slot on it.
    SwapFull,
    /// An argument makes no sense, such as an address that is not aligned.
    Invalid,
    /// Something is mapped there already.
    Occupied,
    /// Part of the range is not mapped.
    Unmapped,
    /// The caller lacks the right to do this.
    Denied,
    /// The swap device failed.
    Io,
    /// The caller gave up.
    Interrupted,
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}

/// What most calls to the memory system return.
pub type Result<T, E = Error> = core::result::Result<T, E>;
