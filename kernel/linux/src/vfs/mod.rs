//! The virtual file system: names, descriptors, regular files, pipes and devices.
//!
//! A [`FileTable`] maps descriptors to `OpenFile`s. Each of those refers to an `Inode`, and a
//! regular file's inode to the `Object` that mappings use too. References point only that way and
//! down the directory tree, so nothing outlives its last user.
//!
//! Other kinds of file plug in from above. A socket or an open terminal is an `open_file::Stream`,
//! a terminal's inode holds an `inode::TerminalDevice`, and `/proc` is made of
//! `inode::GeneratedFile`s and `directory::GeneratedEntries`.
//!
//! A copy to or from user memory may sleep, so what must stay atomic across one is under a `Mutex`,
//! never a spin lock. Its holder never waits for a translator: see `calls::files::staging`. A read
//! takes from its file only what it has copied, so a read that fails consumes nothing.

mod archive;
pub mod async_io;
mod bitmap;
pub mod buffers;
pub mod devices;
pub mod directory;
pub mod epoll;
pub mod epoll_nesting;
pub mod eventfd;
mod host;
pub mod inode;
pub mod locks;
pub mod mount;
mod names;
pub mod open_file;
pub mod path;
mod permission;
pub mod pipe;
pub mod poll_waker;
mod port;
pub mod ram_file;
mod seals;
pub mod seq_file;
pub mod signalfd;
pub mod size_limit;
pub mod stat;
pub mod table;
pub mod timerfd;

pub use self::archive::MountError;
pub use self::mount::{mount_root, unmount_root};
pub use self::path::FsContext;
pub use self::ram_file::ram_file_pages;
pub use self::table::{FileTable, FileTableUser, MAX_DESCRIPTORS};
