//! System V's objects for communication between processes.
//!
//! Unlike a file, such an object has no descriptor. It goes by an ID that is the same in every
//! process, and it lasts until somebody removes it or the machine powers off.

pub mod registry;
pub mod segments;
pub mod semaphores;

/// Frees the objects that were never removed. No process is left to use one.
pub fn remove_all() {
    segments::SEGMENTS.clear();
    semaphores::SETS.clear();
}
