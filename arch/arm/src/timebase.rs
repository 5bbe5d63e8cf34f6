//! The generic timer's arithmetic.

use pagoda_hal::UserCounter;
use pagoda_support::rate::{NANOS_PER_SECOND, rate, scale};

#[derive(Clone, Copy, Debug)]
pub struct Timebase {
    boot_ticks: u64,
    nanos_per_tick: u64,
    ticks_per_nano: u64,
}

impl Timebase {
    pub const STOPPED: Self = Self { boot_ticks: 0, nanos_per_tick: 0, ticks_per_nano: 0 };

    pub fn new(hertz: u32, boot_ticks: u64) -> Self {
        Self {
            boot_ticks,
            nanos_per_tick: rate(NANOS_PER_SECOND, hertz.into()),
            ticks_per_nano: rate(hertz.into(), NANOS_PER_SECOND),
        }
    }

    /// Nanoseconds since boot, when the counter reads `ticks`.
    #[inline]
    pub fn nanos(&self, ticks: u64) -> u64 {
        scale(ticks.saturating_sub(self.boot_ticks), self.nanos_per_tick) as u64
    }

    /// What user code needs to do the arithmetic of [`Timebase::nanos`] for itself.
    pub fn user_counter(&self) -> UserCounter {
        UserCounter { boot_ticks: self.boot_ticks, nanos_per_tick: self.nanos_per_tick }
    }

    /// What the counter, which reads `ticks`, will read at `deadline`. Counting from the present
    /// keeps rounding from growing with the machine's age.
    #[inline]
    pub fn ticks_at(&self, deadline: u64, ticks: u64) -> u64 {
        let wait = scale(deadline.saturating_sub(self.nanos(ticks)), self.ticks_per_nano);
        // Some timers, and QEMU's, take the distance for a signed number.
        ticks.saturating_add((wait + 1).min(i32::MAX as u128) as u64)
    }
}
