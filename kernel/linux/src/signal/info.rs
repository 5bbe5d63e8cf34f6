//! What a signal says of its cause.

use linux_raw_sys::general::*;
use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Signal;
use crate::credentials::Pid;
use crate::time::clock_ticks;

/// The part of `siginfo_t` that is ever used.
///
/// | cause | `source`           | `value`          |
/// |-------|--------------------|------------------|
/// | kill  | pid, uid           | from `sigqueue`  |
/// | child | pid, uid           | status           |
/// | timer | timer ID, overruns | from `sigevent`  |
/// | fault | address            |                  |
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct SigInfo {
    number: u32,
    errno: i32,
    pub code: i32,
    /// Aligns the fields that follow to a whole word.
    padding: [u8; size_of::<usize>() - size_of::<u32>()],
    source: [u32; 2],
    value: usize,
    child_times: [usize; 2],
}

/// A whole `siginfo_t`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct PaddedInfo(SigInfo, [u8; SI_MAX_SIZE as usize - size_of::<SigInfo>()]);

/// `struct signalfd_siginfo`, which gives each of `siginfo_t`'s fields a place of its own.
#[derive(FromZeros, Immutable, IntoBytes)]
#[repr(C)]
pub struct SignalFdInfo {
    number: u32,
    errno: i32,
    code: i32,
    /// The sender's process ID and real user ID.
    sender: [u32; 2],
    fd: u32,
    timer: u32,
    band: u32,
    overruns: u32,
    trap: u32,
    status: u32,
    int_value: u32,
    pointer_value: u64,
    child_times: [u64; 2],
    address: u64,
    padding: [u8; 48],
}

impl From<SigInfo> for SignalFdInfo {
    fn from(info: SigInfo) -> Self {
        let SigInfo { number, errno, code, source, value, .. } = info;
        let mut record = Self { number, errno, code, ..Self::new_zeroed() };
        let has_own_code = (1..SI_KERNEL as i32).contains(&code);
        match number {
            _ if code == SI_TIMER => [record.timer, record.overruns] = source,
            SIGILL | SIGTRAP | SIGBUS | SIGFPE | SIGSEGV if has_own_code => {
                record.address = info.address().0 as u64;
            }
            SIGCHLD if has_own_code => {
                (record.sender, record.status) = (source, value as u32);
                record.child_times = info.child_times.map(|ticks| ticks as u64);
            }
            _ => record.sender = source,
        }
        if code < 0 {
            (record.int_value, record.pointer_value) = (value as u32, value as isize as u64);
        }
        record
    }
}

impl SigInfo {
    /// A signal with the `si_code` `code`, from process or timer `sender`.
    pub fn sent(signal: Signal, code: i32, sender: Pid) -> Self {
        Self { number: signal.number(), code, source: [sender, 0], ..Self::default() }
    }

    /// A signal from a program, whose process ID and real user ID are `sender`.
    pub fn sent_by(sender: [u32; 2], signal: Signal, code: i32) -> Self {
        Self { source: sender, ..Self::sent(signal, code, 0) }
    }

    /// This signal with what a parent is told of a child: its status, and its user and system time.
    pub fn with_child_status(self, status: u32, nanoseconds: [u64; 2]) -> Self {
        let child_times = nanoseconds.map(|time| clock_ticks(time) as usize);
        Self { value: status as usize, child_times, ..self }
    }

    /// A signal that the kernel sends of its own accord.
    pub fn from_kernel(signal: Signal) -> Self {
        Self::sent(signal, SI_KERNEL as i32, 0)
    }

    /// A signal for an exception at `address`.
    pub fn fault(signal: Signal, code: u32, address: VirtAddr) -> Self {
        Self {
            source: zerocopy::transmute!(address.0 as u64),
            ..Self::sent(signal, code as i32, 0)
        }
    }

    /// The signal of timer `id`, which carries the `value` that the program chose.
    pub fn timer(signal: Signal, id: u32, value: usize) -> Self {
        Self { value, ..Self::sent(signal, SI_TIMER, id) }
    }

    /// These details, which a program wrote, with their signal set to `signal`.
    pub fn with_signal(self, signal: Signal) -> Self {
        Self { number: signal.number(), ..self }
    }

    /// This timer signal with its count of missed expiries.
    pub fn with_overruns(self, overruns: u64) -> Self {
        Self { source: [self.source[0], overruns.min(i32::MAX as u64) as u32], ..self }
    }

    /// The signal that these details belong to.
    pub fn signal(&self) -> Signal {
        Signal::new(self.number).expect("every constructor takes a signal")
    }

    /// The address at fault, if this is a signal for an exception.
    pub fn address(&self) -> VirtAddr {
        let address: u64 = zerocopy::transmute!(self.source);
        VirtAddr(address as usize)
    }

    /// The timer's ID and overruns, if a timer sent this.
    pub fn timer_source(&self) -> Option<[u32; 2]> {
        (self.code == SI_TIMER).then_some(self.source)
    }

    /// These details at the full size that a program expects.
    pub fn padded(self) -> PaddedInfo {
        PaddedInfo(self, [0; _])
    }
}
