//! The formats in which the `pagoda` command and a guest exchange data: the frames on the serial
//! line, an appliance's log records, file digests, the list of the host's folders, and the signature
//! of a swap disk.
#![no_std]

extern crate alloc;

pub mod channel;
pub mod digest;
pub mod mounts;
pub mod record;
pub mod swap;
