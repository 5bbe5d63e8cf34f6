//! Resource limits: the `RLIMIT_*` values that each process has.
//!
//! A limit that nothing enforces cannot be lowered, so that no program believes itself confined.

use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Process;
use super::table::task_limit;
use crate::{signal, vfs};

/// The soft limit on the main stack that init starts with.
pub const USUAL_STACK: usize = 8 << 20;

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
            let hard = ceiling(resource as u32);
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
}

impl Process {
    /// The soft limit on one of the `RLIMIT_*` resources.
    pub fn limit(&self, resource: u32) -> usize {
        self.limits.lock().soft(resource)
    }
}
