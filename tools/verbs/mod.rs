//! What the user asks for. Each module has a verb's arguments and the function that performs it.
//!
//! A few verbs build on others: `report` on `image` and `bench`, `image` on `bench`, and `bench`
//! and `package` on `simulate`, which boots as `run` does.

pub mod bench;
pub mod discard_swap;
pub mod image;
pub mod lab;
pub mod package;
pub mod report;
pub mod run;
pub mod setup;
pub mod simulate;
pub mod soak;
pub mod test;
pub mod trace;

/// The exit status when the command itself or the kernel has failed, and not the user's program.
pub const FAILED: u8 = 125;
