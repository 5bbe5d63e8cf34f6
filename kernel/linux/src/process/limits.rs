//! Resource limits: the `RLIMIT_*` values that each process has.
//!
//! A limit that nothing enforces cannot be lowered, so that no program believes itself confined.

use alloc::sync::Arc;

use linux_raw_sys::general::*;
use pagoda_vm::SizeLimits;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Process;
use super::table::task_limit;
use crate::{signal, vfs};

/// The soft limit on the main stack that init starts with.
pub const USUAL_STACK: usize = 8 << 20;

/// How much memory a user other than root may lock at first, as on Linux.
const USUAL_LOCKED: u64 = 8 << 20;

pub const UNLIMITED: u64 = u64::MAX;

/// `struct rlimit64`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

/// A process's limits, indexed by `RLIMIT_*`.
#[derive(Clone, Copy)]
pub struct Limits(pub [Limit; RLIM_NLIMITS as usize]);

/// The highest limit on `resource` that the kernel itself allows.
pub fn ceiling(resource: u32) -> u64 {
    match resource {
        RLIMIT_NOFILE => vfs::MAX_DESCRIPTORS as u64,
        RLIMIT_NPROC => task_limit() as u64,
        // No priority can be raised.
        RLIMIT_NICE | RLIMIT_RTPRIO => 0,
        RLIMIT_SIGPENDING => signal::MAX_QUEUED as u64,
        _ => UNLIMITED,
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self(core::array::from_fn(|resource| {
            let hard = match resource as u32 {
                RLIMIT_MEMLOCK => USUAL_LOCKED,
                other => ceiling(other),
            };
            let soft = match resource as u32 {
                RLIMIT_CORE => 0,
                RLIMIT_STACK => USUAL_STACK as u64,
                RLIMIT_NOFILE => hard.min(1024),
                _ => hard,
            };
            Limit { soft, hard }
        }))
    }
}

impl Limits {
    /// The soft limit on `resource`.
    pub fn soft(&self, resource: u32) -> usize {
        self.0[resource as usize].soft.try_into().unwrap_or(usize::MAX)
    }

    /// The limits that the address space enforces.
    pub fn sizes(&self) -> SizeLimits {
        let data = match self.0[RLIMIT_DATA as usize] {
            // Valgrind sets a soft limit of 0 to stop `brk` alone, and Linux obliges it.
            Limit { soft: 0, hard } => hard.try_into().unwrap_or(usize::MAX),
            _ => self.soft(RLIMIT_DATA),
        };
        SizeLimits { mapped: self.soft(RLIMIT_AS), data }
    }
}

impl Process {
    /// The soft limit on one of the `RLIMIT_*` resources.
    pub fn limit(&self, resource: u32) -> usize {
        self.limits.lock().soft(resource)
    }

    /// Tells the address space and the CPU timer of the limits, after those have changed. Calls
    /// look up the other limits for themselves. The caller holds no lock.
    pub fn apply_limits(self: &Arc<Self>) {
        if let Some(image) = self.image().filter(|image| !image.is_borrowed) {
            image.space.set_limits(|| self.limits.lock().sizes());
        }
        if self.limits.lock().0[RLIMIT_CPU as usize].soft != UNLIMITED {
            self.watch_cpu_time();
        }
    }

    /// [`Process::apply_limits`] for a new process or a new address space, which starts with none.
    #[inline]
    pub fn inherit_limits(self: &Arc<Self>) {
        let limits = self.limits.lock();
        let is_set = |&resource: &u32| limits.0[resource as usize].soft != UNLIMITED;
        if [RLIMIT_AS, RLIMIT_DATA, RLIMIT_CPU].iter().any(is_set) {
            drop(limits);
            self.apply_limits();
        }
    }
}
