//! The files that a guest starts with, and those that come back from it.

pub(crate) mod archive;
pub(crate) mod contents;
pub(crate) mod copy_out;
pub mod elf;
pub(crate) mod memory_need;
pub(crate) mod program;
pub(crate) mod system;
