//! `timerfd`: a file from which a program reads how often a timer has expired.
//!
//! Expiries are counted from the clock whenever somebody looks. The core timer only wakes those who
//! wait for the first expiry after a read, so a short period costs nothing while nobody reads.

use alloc::sync::{Arc, Weak};

use linux_raw_sys::general::{O_NONBLOCK, O_RDWR};
use pagoda_core::headroom;
use pagoda_core::sync::Lock;
use pagoda_core::time::{Expire, Timer, now};

use super::buffers::Buffers;
use super::inode::Content;
use super::open_file::{OpenFile, READY_TO_READ, Stream};
use super::poll_waker::PollWaker;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::flags::bits_if;

/// A timer's schedule, in nanoseconds on its own clock.
#[derive(Default)]
struct State {
    deadline: Option<u64>,
    interval: u64,
    /// The expiries before `deadline` that have not been read.
    expiries: u64,
}

impl State {
    /// Counts the expiries up to the time `reading`, and moves the deadline past that.
    fn catch_up(&mut self, reading: u64) {
        let Some(due) = self.deadline.take_if(|due| *due <= reading) else { return };
        let missed = (reading - due).checked_div(self.interval);
        self.expiries = self.expiries.saturating_add(1 + missed.unwrap_or(0));
        self.deadline = missed.map(|it| (due + it * self.interval).saturating_add(self.interval));
    }

    /// The interval, and the time that is left when the clock shows `reading`.
    fn setting(&mut self, reading: u64) -> [u64; 2] {
        self.catch_up(reading);
        [self.interval, self.deadline.map_or(0, |due| due - reading)]
    }
}

/// The part of a timerfd that the core timer refers to.
struct Counter {
    /// What the timer's clock read at boot. Nothing sets a clock, so that never changes.
    origin: u64,
    state: Lock<State>,
    timer: Timer,
    waker: PollWaker,
}

/// The stream that a timerfd's file holds.
pub struct TimerFd(Arc<Counter>);

impl Counter {
    /// Runs `action` on the state as it is now, and tells it what the clock reads.
    fn with_state<T>(&self, action: impl FnOnce(&mut State, u64) -> T) -> T {
        let mut state = self.state.lock();
        let reading = now() + self.origin;
        state.catch_up(reading);
        action(&mut state, reading)
    }

    /// Makes the core timer expire at the deadline. The caller holds the lock of `state`.
    fn arm(&self, state: &State) {
        match state.deadline {
            Some(deadline) => self.timer.arm(deadline.saturating_sub(self.origin)),
            None => self.timer.cancel(),
        }
    }

    fn has_expired(&self) -> bool {
        self.with_state(|state, _| state.expiries > 0)
    }

    fn wake_if_expired(&self) {
        if self.has_expired() {
            self.waker.wake(READY_TO_READ);
        }
    }
}

impl Expire for Counter {
    fn expire(self: Arc<Self>) {
        self.wake_if_expired();
    }
}

impl TimerFd {
    /// The timer's interval and the time until it next expires, in nanoseconds.
    pub fn get(&self) -> [u64; 2] {
        self.0.with_state(State::setting)
    }

    /// Arms the timer for `time`, or disarms it if that is 0, and forgets its unread expiries.
    /// Returns what [`TimerFd::get`] would have.
    pub fn set(&self, [interval, time]: [u64; 2], is_absolute: bool) -> [u64; 2] {
        self.0.with_state(|state, reading| {
            let deadline = if is_absolute { time } else { reading.saturating_add(time) };
            let new = State { deadline: (time != 0).then_some(deadline), interval, expiries: 0 };
            self.0.arm(&new);
            core::mem::replace(state, new).setting(reading)
        })
    }
}

impl Stream for TimerFd {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        if buffers.remaining() < size_of::<u64>() {
            return Err(Errno::EINVAL);
        }
        let take = |state: &mut State, _| {
            let expiries = Some(core::mem::take(&mut state.expiries)).filter(|&count| count > 0);
            expiries.inspect(|_| self.0.arm(state))
        };
        let expiries = self.0.waker.wait(may_block, || self.0.with_state(take))?;
        let copied =
            buffers.all_or_nothing(|buffers| buffers.copy_to_user(&expiries.to_ne_bytes()));
        copied.inspect_err(|_| {
            self.0.with_state(|state, _| state.expiries = state.expiries.saturating_add(expiries));
            self.0.wake_if_expired();
        })
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        bits_if(self.0.has_expired(), READY_TO_READ)
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.0.waker)
    }

    fn as_timerfd(&self) -> Option<&TimerFd> {
        Some(self)
    }
}

/// Makes a timerfd that is not armed, on the clock that read `origin` at boot.
pub fn create(task: &dyn Caller, origin: u64, flags: u32) -> Result<Arc<OpenFile>> {
    headroom()?;
    let counter = Arc::new_cyclic(|this: &Weak<Counter>| Counter {
        origin,
        state: Lock::default(),
        timer: Timer::new(this.clone()),
        waker: PollWaker::default(),
    });
    OpenFile::nameless(task, Content::Handle, O_RDWR | flags & O_NONBLOCK, TimerFd(counter))
}
