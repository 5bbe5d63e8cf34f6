//! Signals as values: their numbers, sets, actions and details, and the queue in which they wait.
//!
//! A process's signal state is in `process::thread_group`, and `task::signals` delivers them.

mod info;
mod pending;
mod watchers;

use core::ops::{BitAnd, BitOr, Index, IndexMut, Not};

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::info::{PaddedInfo, SigInfo, SignalFdInfo};
pub use self::pending::{MAX_QUEUED, MAX_TIMERS, Pending};
pub use self::watchers::{Watcher, Watchers};
use crate::errno::{Errno, Result};

/// A signal's number, from 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal(u8);

impl Signal {
    pub const HUP: Self = Self(SIGHUP as u8);
    pub const INT: Self = Self(SIGINT as u8);
    pub const QUIT: Self = Self(SIGQUIT as u8);
    pub const ILL: Self = Self(SIGILL as u8);
    pub const TRAP: Self = Self(SIGTRAP as u8);
    pub const BUS: Self = Self(SIGBUS as u8);
    pub const FPE: Self = Self(SIGFPE as u8);
    pub const KILL: Self = Self(SIGKILL as u8);
    pub const SEGV: Self = Self(SIGSEGV as u8);
    pub const PIPE: Self = Self(SIGPIPE as u8);
    pub const ALRM: Self = Self(SIGALRM as u8);
    pub const CHLD: Self = Self(SIGCHLD as u8);
    pub const CONT: Self = Self(SIGCONT as u8);
    pub const TSTP: Self = Self(SIGTSTP as u8);
    pub const TTIN: Self = Self(SIGTTIN as u8);
    pub const XCPU: Self = Self(SIGXCPU as u8);
    pub const XFSZ: Self = Self(SIGXFSZ as u8);
    pub const VTALRM: Self = Self(SIGVTALRM as u8);
    pub const PROF: Self = Self(SIGPROF as u8);
    pub const WINCH: Self = Self(SIGWINCH as u8);
    pub const IO: Self = Self(SIGIO as u8);

    pub fn new(number: u32) -> Result<Self> {
        if (1..=_NSIG).contains(&number) { Ok(Self(number as u8)) } else { Err(Errno::EINVAL) }
    }

    pub fn number(self) -> u32 {
        self.0.into()
    }

    /// True for a real-time signal, of which several can be pending at once.
    pub fn is_real_time(self) -> bool {
        self.number() >= SIGRTMIN
    }
}

/// A set of signals. Signal `n` is bit `n - 1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(transparent)]
pub struct SigSet(u64);

impl SigSet {
    pub const EMPTY: Self = Self(0);
    pub const UNBLOCKABLE: Self = Self::of(&[SIGKILL, SIGSTOP]);
    pub const STOPS: Self = Self::of(&[SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);
    const IGNORED_BY_DEFAULT: Self = Self::of(&[SIGCHLD, SIGCONT, SIGURG, SIGWINCH]);

    const fn of(numbers: &[u32]) -> Self {
        match numbers {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    pub fn contains(self, signal: Signal) -> bool {
        !(self & signal.into()).is_empty()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    fn lowest(self) -> Option<Signal> {
        Signal::new(self.0.trailing_zeros() + 1).ok()
    }
}

impl From<Signal> for SigSet {
    fn from(signal: Signal) -> Self {
        Self(1 << (signal.0 - 1))
    }
}

impl BitAnd for SigSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for SigSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for SigSet {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}

pub const DEFAULT: usize = 0;
const IGNORE: usize = 1;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C, packed(4))]
pub struct Action {
    pub handler: usize,
    pub flags: usize,
    pub restorer: usize,
    pub mask: SigSet,
}

/// What a signal does to a process that takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Ignore,
    Terminate,
    Stop,
    Handle,
}

impl Action {
    /// True if the action has the `SA_*` flag `flag`.
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag as usize != 0
    }

    /// What `signal` does under this action.
    pub fn disposition(&self, signal: Signal) -> Disposition {
        match self.handler {
            IGNORE => Disposition::Ignore,
            DEFAULT if SigSet::IGNORED_BY_DEFAULT.contains(signal) => Disposition::Ignore,
            DEFAULT if SigSet::STOPS.contains(signal) => Disposition::Stop,
            DEFAULT => Disposition::Terminate,
            _ => Disposition::Handle,
        }
    }

    /// Whether the program has asked for the signal to be ignored, as against leaving the default.
    pub fn is_ignored(&self) -> bool {
        self.handler == IGNORE
    }

    /// True if a parent with this action for `SIGCHLD` is signalled when a child stops or
    /// continues.
    pub fn wants_child_stops(&self) -> bool {
        !self.is_ignored() && !self.has(SA_NOCLDSTOP)
    }

    /// True if the children of a parent with this action for `SIGCHLD` vanish when they end,
    /// without being waited for.
    pub fn declines_zombies(&self) -> bool {
        self.is_ignored() || self.has(SA_NOCLDWAIT)
    }
}

/// A process's action for each signal.
#[derive(Clone)]
pub struct Actions([Action; _NSIG as usize]);

impl Actions {
    pub fn new() -> Self {
        Self([Action::default(); _NSIG as usize])
    }

    /// The signals that the program ignores, and those that it has handlers for.
    pub fn ignored_and_caught(&self) -> [SigSet; 2] {
        let those = |chosen: fn(usize) -> bool| {
            let bits =
                self.0.iter().enumerate().map(|(at, it)| u64::from(chosen(it.handler)) << at);
            SigSet(bits.sum())
        };
        [those(|handler| handler == IGNORE), those(|handler| handler > IGNORE)]
    }

    /// Resets every handler to the default, for `execve`. A signal that was ignored stays so.
    pub fn forget_handlers(&mut self) {
        for action in &mut self.0 {
            let handler = if action.handler == IGNORE { IGNORE } else { DEFAULT };
            *action = Action { handler, ..Action::default() };
        }
    }
}

impl Index<Signal> for Actions {
    type Output = Action;
    fn index(&self, signal: Signal) -> &Action {
        &self.0[usize::from(signal.0) - 1]
    }
}

impl IndexMut<Signal> for Actions {
    fn index_mut(&mut self, signal: Signal) -> &mut Action {
        &mut self.0[usize::from(signal.0) - 1]
    }
}

/// A thread's alternative stack for signal handlers, as a `stack_t`. A size of 0 means that there
/// is none.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct AltStack {
    pub base: usize,
    /// An `int` and its padding.
    flags: usize,
    pub size: usize,
}

impl AltStack {
    /// True if `sp` is on this stack. One that disarms itself never counts as in use, so that a
    /// handler can replace it.
    pub fn holds(&self, sp: VirtAddr) -> bool {
        !self.disarms() && sp.0 > self.base && sp.0 - self.base <= self.size
    }

    /// True if entering a handler removes the stack, as `SS_AUTODISARM` asks.
    pub fn disarms(&self) -> bool {
        self.flags as u32 & SS_AUTODISARM != 0
    }

    /// This stack with the flags that a program whose stack pointer is `sp` should see.
    pub fn seen_from(&self, sp: VirtAddr) -> Self {
        let mode = match self.size {
            0 => SS_DISABLE,
            _ if self.holds(sp) => SS_ONSTACK,
            _ => 0,
        };
        Self { flags: self.flags | mode as usize, ..*self }
    }

    /// Installs `new` as `sigaltstack` does. `EPERM` if `sp` is on the present stack.
    pub fn replace(&mut self, new: Self, sp: VirtAddr) -> Result<()> {
        if self.holds(sp) {
            return Err(Errno::EPERM);
        }
        *self = match new.flags as u32 & !SS_AUTODISARM {
            SS_DISABLE => Self::default(),
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ as usize => return Err(Errno::ENOMEM),
            0 | SS_ONSTACK => Self { flags: new.flags & SS_AUTODISARM as usize, ..new },
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }
}

/// `EINVAL` unless a program has given the size of a [`SigSet`] correctly.
pub fn check_set_size(size: usize) -> Result<()> {
    if size == size_of::<SigSet>() { Ok(()) } else { Err(Errno::EINVAL) }
}

/// A signal that has left its queue, and can still be put back.
pub struct Dequeued {
    pub info: SigInfo,
    /// True if it was sent to the thread, and false if to the whole process.
    pub is_for_thread: bool,
}

/// A signal that has been taken, and the action that it found.
pub struct Handler {
    pub info: SigInfo,
    pub action: Action,
    /// The signals that the thread blocked when it took this one.
    pub blocked: SigSet,
}

impl Handler {
    /// True if a call that this signal interrupted is made again after the handler.
    pub fn restarts_calls(&self) -> bool {
        self.action.has(SA_RESTART)
    }
}
