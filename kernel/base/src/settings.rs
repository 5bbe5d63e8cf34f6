//! The current value of each setting. `pagoda_abi::settings` declares them.
//!
//! Each value is one atomic word, so a setting can change while others read it. Code that must not
//! see two values during one operation reads the setting once.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::settings::{Choice, Setting};

/// A value for every [`Setting`].
pub struct Settings([AtomicU32; Setting::COUNT]);

impl Default for Settings {
    fn default() -> Self {
        Self(core::array::from_fn(|at| AtomicU32::new(Setting::ALL[at].default_value())))
    }
}

impl Settings {
    /// Returns the value of a numeric setting. For a choice, use [`Settings::is`].
    #[inline]
    pub fn get(&self, setting: Setting) -> u32 {
        self.0[setting as usize].load(Relaxed)
    }

    /// Changes a setting to a `value` that [`Setting::parse`] has accepted.
    pub fn set(&self, setting: Setting, value: u32) {
        self.0[setting as usize].store(value, Relaxed);
    }

    /// True if `choice` is the current value of the setting that it belongs to, as in
    /// `settings.is(Fork::Share)`. Each choice has a type, so a misspelt one does not compile.
    #[inline(always)]
    pub fn is<C: Choice>(&self, choice: C) -> bool {
        self.get(C::SETTING) == choice.value()
    }
}
