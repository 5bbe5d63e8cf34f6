//! The System V calls, and the commands and records that they have in common.

pub mod segments;
pub mod semaphores;

use pagoda_hal::VirtAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::arch::IPC_64;
use crate::errno::Result;
use crate::sysv::registry::{Entry, Header};
use crate::task::Task;
use crate::user::UserAccess;

const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
const IPC_STAT: u32 = 2;

/// Takes the flag that asks for today's records off a command. `None` if the command has a record,
/// and asks for its form with 16-bit IDs.
fn current_command(command: u32) -> Option<u32> {
    Some(command & !IPC_64)
        .filter(|&it| it | IPC_64 == command || ![IPC_SET, IPC_STAT].contains(&it))
}

/// `struct ipc64_perm`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Permissions {
    key: u32,
    owner: [u32; 2],
    creator: [u32; 2],
    mode: u32,
    /// The bits of the ID above the lowest 15, with their padding.
    sequence: usize,
    unused: [usize; 2],
}

impl Permissions {
    fn of<T>(entry: &Entry<T>) -> Self {
        let Header { key, owner, creator, mode, .. } = *entry.header.lock();
        Self { key, owner, creator, mode, sequence: entry.id as usize >> 15, unused: [0; 2] }
    }
}

/// Serves `IPC_SET`, whose record starts with the new owner and mode.
fn configure<T>(task: &mut Task, entry: &Entry<T>, from: VirtAddr) -> Result<()> {
    let Permissions { owner, mode, .. } = task.read(from)?;
    entry.configure(&task.credentials, owner, mode)
}
