//! Sends the kernel's trace, if it has kept one.
#![allow(unsafe_code)]

use pagoda_abi::calls::TRACE_TAKE;
use pagoda_abi::trace::Record;
use pagoda_runtime::{Result, syscall};
use pagoda_wire::channel::{Kind, MAX_PAYLOAD};

use crate::line::Line;

pub fn send(line: &mut Line) -> Result<()> {
    const RECORD: usize = size_of::<Record>();
    let mut buffer = [0; MAX_PAYLOAD];
    loop {
        // SAFETY: the buffer has room for so many records.
        match unsafe { syscall!(TRACE_TAKE, buffer.as_mut_ptr(), MAX_PAYLOAD / RECORD) }? {
            0 => return Ok(()),
            count => line.send(Kind::Trace, &buffer[..count * RECORD])?,
        }
    }
}
