//! How short memory is.
//!
//! ```text
//! free frames ─┬─ plenty  above this, frames may be taken on speculation
//!              ├─ high    the evictor rests above this
//!              ├─ low     and is woken below this
//!              ├─ min     programs get no more pages, but tables and stacks can still be had
//!              └─ the heap's reserve
//! ```

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use pagoda_abi::settings::Setting;
use pagoda_base::Settings;

/// The lowest watermark that free memory has fallen below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    /// Free memory is above the high watermark.
    None,
    /// The evictor keeps going, if it has started.
    BelowHigh,
    /// The evictor starts.
    BelowLow,
    /// Programs get no more pages.
    BelowMin,
    /// Only the heap's reserve is left.
    Exhausted,
}

/// The watermarks, in frames, and which of them free memory is below.
pub(super) struct Watermarks {
    pub heap_reserve: usize,
    /// The distance from each watermark to the next.
    step: usize,
    plenty: usize,
    pressure: AtomicU8,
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
            is_plentiful: AtomicBool::new(false),
        };
        this.update(total);
        this
    }

    /// Notes how many frames are free. It writes only what has changed, because every CPU reads it.
    #[inline]
    pub fn update(&self, free: usize) {
        let crossed =
            (0..4).filter(|marks| free <= self.heap_reserve + marks * self.step).count() as u8;
        if self.pressure.load(Relaxed) != crossed {
            self.pressure.store(crossed, Relaxed);
        }
        if self.is_plentiful() != (free > self.plenty) {
            self.is_plentiful.store(free > self.plenty, Relaxed);
        }
    }

    /// The pressure at the last update.
    #[inline]
    pub fn pressure(&self) -> Pressure {
        match self.pressure.load(Relaxed) {
            0 => Pressure::None,
            1 => Pressure::BelowHigh,
            2 => Pressure::BelowLow,
            3 => Pressure::BelowMin,
            _ => Pressure::Exhausted,
        }
    }

    /// True if free memory was above *plenty* at the last update.
    #[inline]
    pub fn is_plentiful(&self) -> bool {
        self.is_plentiful.load(Relaxed)
    }
}
