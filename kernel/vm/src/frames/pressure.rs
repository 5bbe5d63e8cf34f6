//! How short memory is.
//!
//! ```text
//! free frames ─┬─ plenty  above this, frames may be taken on speculation
//!              ├─ ample   an evictor that needs a head start works between this and the next
//!              ├─ high    the evictor rests above this
//!              ├─ low     and is woken below this
//!              ├─ min     programs get no more pages, but tables and stacks can still be had
//!              └─ the heap's reserve
//! ```

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use pagoda_abi::settings::Setting;
use pagoda_base::Settings;

/// The lowest watermark that free memory has fallen below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    /// Free memory is above every watermark.
    None,
    /// Only an evictor with a head start is at work.
    BelowAmple,
    /// The evictor keeps going, if it has started.
    BelowHigh,
    /// The evictor starts.
    BelowLow,
    /// Programs get no more pages.
    BelowMin,
    /// Only the heap's reserve is left.
    Exhausted,
}

/// A stretch of time in which memory is either scarce or not. It becomes scarce at the low watermark,
/// and stays so until it is above the high one. No two periods compare equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub u32);

impl Period {
    /// True if memory is scarce in this period.
    pub fn is_scarce(self) -> bool {
        self.0 % 2 == 1
    }
}

/// The watermarks, in frames, and which of them free memory is below.
pub(super) struct Watermarks {
    pub heap_reserve: usize,
    /// The distance from each watermark to the next.
    step: usize,
    plenty: usize,
    pressure: AtomicU8,
    period: AtomicU32,
    is_plentiful: AtomicBool,
}

impl Watermarks {
    /// Places the watermarks for a machine with `total` frames.
    pub fn new(
        total: usize,
        cpu_count: usize,
        settings: &Settings,
        plentiful_percent: u32,
    ) -> Self {
        let heap_reserve = (512 + 32 * cpu_count).min(total / 16);
        let share = |parts: u32, whole: u64| (total as u64 * u64::from(parts) / whole) as usize;
        let step = share(settings.get(Setting::WatermarkPermille), 1000).max(1);
        // Speculation must not get a program the frames that *min* keeps from it.
        let spare = share(plentiful_percent, 100).max(step);
        let this = Self {
            heap_reserve,
            step,
            plenty: heap_reserve + spare,
            pressure: AtomicU8::new(0),
            period: AtomicU32::new(0),
            is_plentiful: AtomicBool::new(false),
        };
        this.update(total);
        this
    }

    /// Notes how many frames are free. It writes only what has changed, because every CPU reads it.
    #[inline]
    pub fn update(&self, free: usize) {
        let crossed =
            (0..5).filter(|marks| free <= self.heap_reserve + marks * self.step).count() as u8;
        if self.pressure.load(Relaxed) != crossed {
            self.change_pressure(crossed);
        }
        if self.is_plentiful() != (free > self.plenty) {
            self.is_plentiful.store(free > self.plenty, Relaxed);
        }
    }

    #[cold]
    fn change_pressure(&self, crossed: u8) {
        self.pressure.store(crossed, Relaxed);
        let (period, pressure) = (self.period(), self.pressure());
        let mark = if period.is_scarce() { Pressure::BelowHigh } else { Pressure::BelowLow };
        if period.is_scarce() != (pressure >= mark) {
            // If this fails, another CPU has begun the next period already.
            _ = self.period.compare_exchange(period.0, period.0.wrapping_add(1), Relaxed, Relaxed);
        }
    }

    /// The period at the last update.
    pub fn period(&self) -> Period {
        Period(self.period.load(Relaxed))
    }

    /// The pressure at the last update.
    #[inline]
    pub fn pressure(&self) -> Pressure {
        match self.pressure.load(Relaxed) {
            0 => Pressure::None,
            1 => Pressure::BelowAmple,
            2 => Pressure::BelowHigh,
            3 => Pressure::BelowLow,
            4 => Pressure::BelowMin,
            _ => Pressure::Exhausted,
        }
    }

    /// True if so many free frames are above *plenty*.
    pub fn would_be_plentiful(&self, free: usize) -> bool {
        free > self.plenty
    }

    /// True if free memory was above *plenty* at the last update.
    #[inline]
    pub fn is_plentiful(&self) -> bool {
        self.is_plentiful.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scarcity_lasts_from_the_low_watermark_to_the_high_one() {
        let marks = Watermarks::new(100_000, 1, &Settings::default(), 5);
        let [low, high] = [2, 3].map(|steps| marks.heap_reserve + steps * marks.step);
        let periods = [high, low + 1, low, low + 1, high, high + 1, low + 1, low].map(|free| {
            marks.update(free);
            marks.period().0
        });
        assert_eq!(periods, [0, 0, 1, 1, 1, 2, 2, 3]);
    }
}
