//! The mark on a disk that may be swapped to. The command writes it, and the kernel looks for it.
//!
//! The first page holds [`SIGNATURE`], the marked size in bytes as a decimal line, and zeros.
//! Slot N is page N + 1.

pub const SIGNATURE: &str = "Pagoda swap, format 1\n";
pub const SIGNATURE_PAGE: usize = 4096;
