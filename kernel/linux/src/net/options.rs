//! The options that a socket keeps, which `setsockopt` changes.

use linux_raw_sys::net::*;

/// An option that is only kept. It concerns packets, of which there are none.
pub struct StoredOption {
    /// Its level and its name.
    pub option: [u32; 2],
    /// Linux's value for a new socket.
    pub default: u32,
    /// A number runs from 1 to this. Without it, the option is on or off.
    pub most: Option<u32>,
}

pub const STORED_OPTIONS: [StoredOption; 8] = [
    StoredOption { option: [SOL_SOCKET, SO_REUSEADDR], default: 0, most: None },
    StoredOption { option: [SOL_SOCKET, SO_KEEPALIVE], default: 0, most: None },
    StoredOption { option: [SOL_TCP, TCP_NODELAY], default: 0, most: None },
    StoredOption { option: [SOL_TCP, TCP_CORK], default: 0, most: None },
    StoredOption { option: [SOL_TCP, TCP_QUICKACK], default: 1, most: None },
    StoredOption { option: [SOL_TCP, TCP_KEEPIDLE], default: 7200, most: Some(32767) },
    StoredOption { option: [SOL_TCP, TCP_KEEPINTVL], default: 75, most: Some(32767) },
    StoredOption { option: [SOL_TCP, TCP_KEEPCNT], default: 9, most: Some(127) },
];

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// The values that have been set.
    pub stored: [Option<u16>; STORED_OPTIONS.len()],
    /// The seconds of `TCP_DEFER_ACCEPT`. It is a hint too: a server must expect a connection
    /// without data even on Linux, once the time is up.
    pub defer_accept: u32,
    /// Whether it is on, and the seconds.
    pub linger: [u32; 2],
    /// In nanoseconds, for receiving and for sending. 0 is for ever.
    pub timeouts: [u64; 2],
}

impl Options {
    pub fn timeout(&self, sending: bool) -> Option<u64> {
        Some(self.timeouts[usize::from(sending)]).filter(|&timeout| timeout > 0)
    }

    /// Whether closing a TCP socket resets the connection.
    pub fn resets(&self) -> bool {
        self.linger[0] != 0 && self.linger[1] == 0
    }
}
