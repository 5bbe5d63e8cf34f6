//! Reads the date from the real-time clock.

use x86_64::instructions::port::Port;

use super::clock::spin_until;
use crate::calendar::RtcReading;

/// Seconds since 1970, or 0 without a working RTC.
pub fn unix_time() -> u64 {
    const FIELDS: [u8; 6] = [9, 8, 7, 4, 2, 0];
    const STATUS_A: u8 = 0xa;
    const STATUS_B: u8 = 0xb;
    const UPDATING: u8 = 1 << 7;
    // SAFETY: these are the RTC's ports, which nothing else uses.
    let register = |index: u8| unsafe {
        Port::new(0x70).write(index);
        Port::<u8>::new(0x71).read()
    };
    let read = || {
        spin_until(10_000_000, || register(STATUS_A) & UPDATING == 0)
            .then(|| RtcReading { fields: FIELDS.map(register), status_b: register(STATUS_B) })
    };
    // Two equal readings cannot straddle an update.
    let steady = (0..3).find_map(|_| read().filter(|&reading| read() == Some(reading)));
    steady.and_then(RtcReading::unix_time).unwrap_or(0)
}
