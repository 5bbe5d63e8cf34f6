//! What a guest says besides its program's streams, made readable: the kernel's log, its traces and
//! an appliance's records.

pub(crate) mod kernel_log;
pub(crate) mod markup;
pub mod serial_log;
pub(crate) mod trace;
