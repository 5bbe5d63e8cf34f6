//! The queue in which signals wait. No operation's cost depends on how many others are waiting.

use alloc::collections::BTreeMap;

use linux_raw_sys::general::SI_USER;
use pagoda_core::headroom;

use super::info::SigInfo;
use super::{SigSet, Signal};
use crate::errno::{Errno, Result};

/// The most timers that a process may create. Each has a place in the queue.
pub const MAX_TIMERS: usize = 256;

/// The most real-time signals that may wait for one process, or for one thread. Timers, which have
/// nobody to report a full queue to, have room for theirs beyond that.
pub const MAX_QUEUED: usize = 1024;

/// Signals that have been sent and not taken. Short of memory, one is kept without its details.
#[derive(Default)]
pub struct Pending {
    signals: SigSet,
    /// The details of each pending signal, by signal and then by order of arrival.
    details: BTreeMap<(Signal, u64), SigInfo>,
    /// For each signal and timer ID, when the timer's pending signal arrived.
    timers: BTreeMap<(Signal, u32), u64>,
    arrivals: u64,
}

impl Pending {
    /// The signals of which at least one is pending.
    pub fn signals(&self) -> SigSet {
        self.signals
    }

    /// Adds a signal. Real-time signals queue, and so do those of different timers. Any other is
    /// pending at most once.
    pub fn push(&mut self, info: SigInfo) -> Result<()> {
        let (signal, timer) = (info.signal(), info.timer_source());
        let queues = signal.is_real_time() || timer.is_some();
        if self.signals.contains(signal) && (!queues || self.count_overrun(&info)) {
            return Ok(());
        }
        let room = MAX_QUEUED + if timer.is_some() { MAX_TIMERS } else { 0 };
        if (!queues || self.details.len() < room) && headroom().is_ok() {
            self.arrivals += 1;
            self.details.insert((signal, self.arrivals), info);
            self.timers.extend(timer.map(|[id, _]| ((signal, id), self.arrivals)));
        } else if signal.is_real_time() && info.code != SI_USER as i32 {
            return Err(Errno::EAGAIN);
        }
        self.signals = self.signals | signal.into();
        Ok(())
    }

    /// A timer has one signal pending at most, which counts the expiries that it stands for.
    /// Returns false unless `info` is from a timer that already has one.
    fn count_overrun(&mut self, info: &SigInfo) -> bool {
        let Some([id, missed]) = info.timer_source() else { return false };
        let Some(&arrival) = self.timers.get(&(info.signal(), id)) else { return false };
        self.details.entry((info.signal(), arrival)).and_modify(|earlier| {
            let before = earlier.timer_source().map_or(0, |[_, overruns]| overruns);
            *earlier = earlier.with_overruns(u64::from(before) + u64::from(missed) + 1);
        });
        true
    }

    /// Removes the oldest of the lowest-numbered signal in `wanted`.
    pub fn take(&mut self, wanted: SigSet) -> Option<SigInfo> {
        let signal = (self.signals & wanted).lowest()?;
        let mut keys = self.details.range((signal, 0)..=(signal, u64::MAX)).map(|(key, _)| *key);
        let (oldest, next) = (keys.next(), keys.next());
        if next.is_none() {
            self.signals = self.signals & !SigSet::from(signal);
        }
        let info = oldest.and_then(|key| self.details.remove(&key));
        if let Some([id, _]) = info.and_then(|info| info.timer_source()) {
            self.timers.remove(&(signal, id));
        }
        Some(info.unwrap_or(SigInfo::sent(signal, SI_USER as i32, 0)))
    }

    /// Drops every pending signal that is in `signals`.
    pub fn discard(&mut self, signals: SigSet) {
        while self.take(signals).is_some() {}
    }
}
