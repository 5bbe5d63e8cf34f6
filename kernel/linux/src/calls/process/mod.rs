//! The calls that create, end, inspect and configure processes and threads.

pub mod capabilities;
pub mod clone;
pub mod credentials;
pub mod exec;
pub mod exit;
pub mod identity;
pub mod limits;
pub mod priority;
pub mod remote_memory;
pub mod scheduling;
pub mod usage;
pub mod wait;
