//! Units of time: `timespec`, `timeval` and clock ticks. Inside the kernel, a time is in
//! nanoseconds.

use pagoda_core::time::{MICROSECOND, SECOND, UPTIME_AT_BOOT, now};

use crate::errno::{Errno, Result};

/// The unit of `times` and of `/proc/PID/stat`.
pub const TICKS_PER_SECOND: u64 = 100;

/// Converts nanoseconds to ticks, rounding down.
pub fn clock_ticks(nanoseconds: u64) -> u64 {
    nanoseconds / (SECOND / TICKS_PER_SECOND)
}

/// Seconds, and a fraction that counts in `UNIT` nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Time<const UNIT: u64>(pub [i64; 2]);

pub type Timespec = Time<1>;

pub type Timeval = Time<MICROSECOND>;

impl<const UNIT: u64> Time<UNIT> {
    /// Splits a time into seconds and a fraction, rounding down.
    pub fn from_nanoseconds(time: u64) -> Self {
        Self([(time / SECOND) as i64, (time % SECOND / UNIT) as i64])
    }

    /// The time in nanoseconds, or `EINVAL` if it is malformed. Times past 584 years saturate.
    pub fn nanoseconds(self) -> Result<u64> {
        match self.0.map(u64::try_from) {
            [Ok(seconds), Ok(fraction)] if fraction < SECOND / UNIT => {
                Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * UNIT))
            }
            _ => Err(Errno::EINVAL),
        }
    }

    /// The time as two C `long`s.
    pub fn to_longs(self) -> [isize; 2] {
        self.0.map(|part| part as isize)
    }
}

/// What the monotonic clock reads, in nanoseconds.
#[inline]
pub fn uptime() -> u64 {
    now() + UPTIME_AT_BOOT
}
