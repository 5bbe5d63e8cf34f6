//! Descriptors in flight, which `SCM_RIGHTS` passes from one process to another.
//!
//! A file in flight is kept open by the socket that it waits in. If that file is a Unix socket, two
//! could keep each other open for ever, and Linux runs a garbage collector to find those. Here no
//! such cycle can form, since no socket is ever both in flight and the holder of one in flight. A
//! send that would make it both is refused.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use super::SocketEnd;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::unsupported::unsupported;
use crate::vfs::open_file::OpenFile;

/// A file on its way to another process.
#[derive(Clone)]
pub struct PassedFile {
    pub file: Arc<OpenFile>,
    /// For a Unix socket: its own part, that of the receiver, and that of the receiver's listener.
    roles: Option<Arc<[Option<Role>; 3]>>,
}

/// The files of one message.
pub type Files = Vec<PassedFile>;

impl From<Arc<OpenFile>> for PassedFile {
    fn from(file: Arc<OpenFile>) -> Self {
        Self { file, roles: None }
    }
}

/// One socket's part in a passing, which it counts in `SocketEnd::passings` until this is dropped.
struct Role {
    socket: Arc<SocketEnd>,
    sign: isize,
}

impl Role {
    const IN_FLIGHT: isize = 1;
    const HOLDER: isize = -1;

    /// `None` if the socket has the other role.
    fn take(socket: &Arc<SocketEnd>, sign: isize) -> Option<Self> {
        let add = |count: isize| (count.signum() != -sign).then_some(count + sign);
        socket.passings.fetch_update(SeqCst, SeqCst, add).ok()?;
        Some(Self { socket: socket.clone(), sign })
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        self.socket.passings.fetch_sub(self.sign, SeqCst);
    }
}

/// Readies `files` to wait in `receiver`. `ETOOMANYREFS` if that could lead to a cycle.
pub fn admit(task: &dyn Caller, files: &mut Files, receiver: &Arc<SocketEnd>) -> Result<()> {
    for PassedFile { file, roles } in files {
        let Some(passed) = file.as_socket().filter(|socket| !socket.0.is_inet) else { continue };
        // Gap in sendmsg: a Unix socket cannot be passed while another waits in it to be received,
        // nor to one that is in flight itself.
        let take = |socket, sign| {
            Role::take(socket, sign)
                .ok_or_else(|| unsupported(task, "sendmsg:nested-sockets", Errno::ETOOMANYREFS))
        };
        // Until a connection is accepted, its listener is what keeps it open.
        let listener = receiver.state.lock().listener.upgrade();
        *roles = Some(try_arc([
            Some(take(&passed.0, Role::IN_FLIGHT)?),
            Some(take(receiver, Role::HOLDER)?),
            listener.as_ref().map(|listener| take(listener, Role::HOLDER)).transpose()?,
        ])?);
    }
    Ok(())
}
