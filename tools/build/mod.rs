//! Installing tools, and building the kernel and the bundled programs, from the source tree or
//! from a patched copy of it.

pub mod apps;
pub(crate) mod cargo;
pub mod guest;
pub(crate) mod patch;
pub mod setup;
pub(crate) mod source_copy;
