//! The host's folders, which QEMU's 9P server exports, each as a virtio device of its own.
//!
//! The guarantee: a read gives the bytes that the file had when its attributes were first taken, or
//! an error. It never mixes two versions of a file that differ in length or in modification time,
//! and it never waits for ever. The driver has no way to write.
//!
//! | file | job |
//! |---|---|
//! | `message` | the format of 9P's requests and replies |
//! | `channel` | carries them over virtio |
//! | `session` | makes each operation of requests |
//!
//! A path here leads down from the top of a folder, with slashes between its names. Every operation
//! sleeps, so its caller holds no spin lock. Those on one folder take turns.

mod channel;
mod message;
mod session;

use alloc::boxed::Box;
use alloc::vec::Vec;

use pagoda_core::sync::Lock;
use pagoda_core::{Frame, WaitQueue, time};
use spin::Once;

use crate::virtio::Device;
use channel::Channel;
use session::Session;

static FOLDERS: Once<Vec<Folder>> = Once::new();

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The host has no such file any longer.
    NotFound,
    /// The user who runs the command may not read it.
    Denied,
    /// The kernel has no memory for the answer.
    OutOfMemory,
    /// The file has changed, the server did not answer, or anything else went wrong on the host.
    Io,
}

impl Error {
    /// The meaning of one of Linux's error numbers, which 9P2000.L uses on every host.
    fn from_number(number: u32) -> Self {
        match number {
            2 => Self::NotFound,
            1 | 13 => Self::Denied,
            _ => Self::Io,
        }
    }
}

/// The outcome of an operation.
pub type Result<T> = core::result::Result<T, Error>;

/// Seconds since 1970, and nanoseconds.
pub type Time = (i64, u32);

/// What tells one state of a file's contents from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version {
    identity: u64,
    /// The file's length in bytes.
    pub len: u64,
    /// When it was last written.
    pub modified: Time,
}

/// What `lstat` says of a file on the host.
#[allow(missing_docs, reason = "the fields are those of `struct stat`")]
pub struct Attributes {
    pub version: Version,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub accessed: Time,
    pub changed: Time,
}

/// One of the host's folders, with all that it holds.
pub struct Folder {
    channel: Channel,
    /// The thread whose turn it is has taken the session out.
    session: Lock<Option<Box<Session>>>,
    returned: WaitQueue,
}

impl Folder {
    /// Returns the folder whose device has this tag.
    pub fn with_tag(tag: &[u8]) -> Option<&'static Self> {
        FOLDERS.get()?.iter().find(|folder| folder.channel.tag == tag)
    }

    /// The tag of its device.
    pub fn tag(&self) -> &[u8] {
        &self.channel.tag
    }

    /// Waits for the session, and runs `operation` with it.
    fn in_turn<T>(&self, operation: impl FnOnce(&mut Session, &Channel) -> T) -> T {
        let taken =
            self.returned.wait_through_interrupts(time::NEVER, || self.session.lock().take());
        let mut session = taken.expect("the wait has no deadline");
        let outcome = operation(&mut session, &self.channel);
        *self.session.lock() = Some(session);
        self.returned.wake_all();
        outcome
    }

    /// Returns the attributes of the file at `path`. A link is not followed.
    pub fn attributes(&self, path: &[u8]) -> Result<Attributes> {
        self.in_turn(|session, channel| session.attributes(channel, path))
    }

    /// Returns the target of the link at `path`.
    pub fn read_link(&self, path: &[u8]) -> Result<Vec<u8>> {
        self.in_turn(|session, channel| session.read_link(channel, path))
    }

    /// Visits the name and the `S_IF*` type of each entry of a directory but `.` and `..`, until `visit`
    /// fails. That must not use the folder.
    pub fn list(&self, path: &[u8], visit: &mut dyn FnMut(&[u8], u32) -> Result<()>) -> Result<()> {
        self.in_turn(|session, channel| session.list(channel, path, visit))
    }

    /// Fills up to [`pagoda_vm::MAX_TRANSFER`] `pages` from a file, from its page `first` on and as far
    /// as its end. It fails unless the file is still at that `version`.
    pub fn read(&self, path: &[u8], version: &Version, first: u64, pages: &[Frame]) -> Result<()> {
        self.in_turn(|session, channel| session.read(channel, path, version, first, pages))
    }
}

/// Initialises the 9P devices. Returns `None` if that fails, or if memory is short.
pub(crate) fn attach(devices: Vec<Device>) -> Option<()> {
    let open = |device| {
        let (channel, session) = (Channel::open(device)?, Box::new(Session::new()?));
        Some(Folder { channel, session: Lock::new(Some(session)), returned: WaitQueue::new() })
    };
    let folders = devices.into_iter().map(open).collect::<Option<_>>()?;
    FOLDERS.call_once(|| folders);
    Some(())
}

/// Serves the folders' interrupts, and returns true if any had raised one.
pub(crate) fn on_interrupt() -> bool {
    FOLDERS.get().into_iter().flatten().filter(|folder| folder.channel.on_interrupt()).count() > 0
}

/// Frees the frames of requests that the server never answered.
///
/// # Safety
/// The machine is about to power off: nothing uses a folder or allocates again.
#[allow(unsafe_code)]
pub(crate) unsafe fn shut_down() {
    for folder in FOLDERS.get().into_iter().flatten() {
        // SAFETY: the caller's promise.
        unsafe { folder.channel.release_frames() };
    }
}
