//! Changes each setting that can change at run time.

use alloc::string::ToString;
use core::ops::RangeInclusive;
use core::time::Duration;

use pagoda_abi::settings::{Changes, Setting, Values};
use pagoda_runtime::{time, vm};

use crate::plan::Plan;
use crate::round::Round;

/// A short one would expire whenever the host held a CPU up.
const TIMEOUTS: [Setting; 2] = [Setting::DvmtTimeoutMillis, Setting::SwapTimeoutMillis];
const LONG_MS: RangeInclusive<u32> = 300_000..=600_000;

pub fn lengthen_timeouts(plan: &Plan) {
    let free = TIMEOUTS.into_iter().filter(|&setting| !plan.held[setting as usize]);
    free.for_each(|setting| change(setting, *LONG_MS.end()));
}

pub fn work(mut round: Round) {
    round.repeat(|round| {
        for &setting in Setting::ALL {
            let is_free = setting.changes() == Changes::AnyTime && !round.held[setting as usize];
            if is_free && round.one_in(4) {
                change(setting, choose(setting, round));
            }
        }
        time::sleep(Duration::from_millis(round.dice.u64(..50)));
    });
}

fn change(setting: Setting, value: u32) {
    let text = setting.display(value).to_string();
    vm::set(setting, &text).unwrap();
    assert_eq!(vm::get(setting), Ok(text), "{}", setting.key());
}

/// The default half the time, so that the mechanisms are mostly on together.
fn choose(setting: Setting, round: &mut Round) -> u32 {
    match setting.values() {
        _ if TIMEOUTS.contains(&setting) => round.dice.u32(LONG_MS),
        _ if round.dice.bool() => setting.default_value(),
        Values::Choice(words) => round.dice.u32(..words.len() as u32),
        Values::PowerOfTwo { min, max, .. } => 1 << round.dice.u32(min.ilog2()..=max.ilog2()),
        Values::Number { min, max, .. } => {
            let max = ceiling(setting).unwrap_or(max);
            // Each order of magnitude is as likely as the next.
            let span = (max - min) >> round.dice.u32(..=(max - min).ilog2());
            min + round.dice.u32(..=span)
        }
        Values::Serial => setting.default_value(),
    }
}

/// Larger values would only hold the load up, or be refused to a region.
fn ceiling(setting: Setting) -> Option<u32> {
    match setting {
        Setting::DvmtTlb => Some(4096),
        Setting::DvmtNoticeMillis => Some(200),
        Setting::ReserveMinMib => Some(64),
        Setting::SwapDelayMicros => Some(2000),
        _ => None,
    }
}
