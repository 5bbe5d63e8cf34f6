//! The options that a socket keeps, which `setsockopt` changes.

use linux_raw_sys::net::*;

/// An option whose value is stored but has no effect. It concerns packets, of which there are none.
pub struct StoredOption {
    /// The option's level and name.
    pub option: [u32; 2],
    /// Linux's value for a new socket.
    pub default: u32,
    /// The highest value of a numeric option, whose lowest is 1. `None` for an option that is on or
    /// off.
    pub most: Option<u32>,
}

pub const STORED_OPTIONS: [StoredOption; 9] = [
    StoredOption { option: [SOL_SOCKET, SO_REUSEADDR], default: 0, most: None },
    StoredOption { option: [SOL_SOCKET, SO_KEEPALIVE], default: 0, most: None },
    StoredOption { option: [SOL_SOCKET, SO_BROADCAST], default: 0, most: None },
    StoredOption { option: [SOL_TCP, TCP_NODELAY], default: 0, most: None },
    StoredOption { option: [SOL_TCP, TCP_CORK], default: 0, most: None },
    StoredOption { option: [SOL_TCP, TCP_QUICKACK], default: 1, most: None },
    StoredOption { option: [SOL_TCP, TCP_KEEPIDLE], default: 7200, most: Some(32767) },
    StoredOption { option: [SOL_TCP, TCP_KEEPINTVL], default: 75, most: Some(32767) },
    StoredOption { option: [SOL_TCP, TCP_KEEPCNT], default: 9, most: Some(127) },
];

/// A socket's options. A connection inherits its listener's.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// The value of each of [`STORED_OPTIONS`] that has been set.
    pub stored: [Option<u16>; STORED_OPTIONS.len()],
    /// The seconds of `TCP_DEFER_ACCEPT`. It is a hint too: a server must expect a connection
    /// without data even on Linux, once the time is up.
    pub defer_accept: u32,
    /// `SO_LINGER`: whether it is on, and its seconds.
    pub linger: [u32; 2],
    /// The time-outs for receiving and for sending, in nanoseconds. 0 means no time-out.
    pub timeouts: [u64; 2],
}

impl Options {
    /// The time-out for sending or for receiving in nanoseconds, if one is set.
    pub fn timeout(&self, sending: bool) -> Option<u64> {
        Some(self.timeouts[usize::from(sending)]).filter(|&timeout| timeout > 0)
    }

    /// Whether closing a TCP socket resets the connection.
    pub fn resets(&self) -> bool {
        self.linger[0] != 0 && self.linger[1] == 0
    }
}
