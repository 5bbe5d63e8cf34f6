//! Time: the virtual counter tells it, and each CPU's virtual timer wakes for it.

use pagoda_hal::UserCounter;
use pagoda_support::{SetAtBoot, deadline};

use super::instructions::{self, isb};
use super::power::cannot_start;
use crate::Timebase;

static TIMEBASE: SetAtBoot<Timebase> = SetAtBoot::new(Timebase::STOPPED);

/// # Safety
/// No other CPU has started.
pub(super) unsafe fn init(hertz: Option<u32>) {
    let hertz = hertz.unwrap_or_else(instructions::counter_hertz);
    if hertz == 0 {
        cannot_start("neither CNTFRQ nor firmware gives the clock's rate");
    }
    // SAFETY: the caller's promise.
    unsafe { TIMEBASE.set(Timebase::new(hertz, instructions::counter())) };
}

#[inline]
pub fn now() -> u64 {
    // Or the counter could be read ahead of a load that it should follow.
    isb();
    TIMEBASE.nanos(instructions::counter())
}

pub fn user_counter() -> UserCounter {
    TIMEBASE.user_counter()
}

#[inline]
pub fn set_timer(deadline: Option<u64>) {
    let deadline = deadline::limit(deadline);
    if let Some(deadline) = deadline {
        instructions::set_timer_compare(TIMEBASE.ticks_at(deadline, instructions::counter()));
    }
    instructions::enable_timer(deadline.is_some());
    isb();
}
