//! The formats in which the `pagoda` command and a guest exchange data: the frames on the serial
//! line, an appliance's log records, file digests, and the signature of a swap disk.
#![no_std]

pub mod channel;
pub mod digest;
pub mod record;
pub mod swap;
