//! What the kernel calls itself in `uname` and `/proc/version`.

/// C libraries choose their calls by the release of Linux that they are told of.
pub const RELEASE: &str = "6.1.0-pagoda";

pub const VERSION: &str = concat!("Pagoda ", env!("CARGO_PKG_VERSION"));
