//! The host's files, processes and terminal. Nothing here knows of guests.

pub mod destination;
pub mod home;
pub mod process;
pub mod progress;
pub mod saved_file;
pub mod scratch;
pub mod terminal;

/// The bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
