//! What `--swap` names.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{MIB, parse_size};

/// The sizes that swap may have, up to what the kernel can address.
pub const SWAP_SIZES: std::ops::RangeInclusive<u64> = MIB..=65_536 * MIB;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    /// So many bytes of RAM, on top of `--mem`.
    Ram(u64),
    /// A file of so many bytes that lasts for one boot.
    Temporary(u64),
    File(PathBuf),
    Nbd {
        host: String,
        port: u16,
        export: String,
    },
}

impl Swap {
    pub fn parse(text: OsString) -> Result<Self, &'static str> {
        let size = |text| {
            let bytes = parse_size(text).filter(|bytes| SWAP_SIZES.contains(bytes));
            bytes.ok_or("expected a size such as 512M or 2G, from 1M to 64G")
        };
        let Some(word) = text.to_str() else { return Ok(Self::File(text.into())) };
        if let Some(rest) = word.strip_prefix("ram:") {
            size(rest).map(Self::Ram)
        } else if let Some(rest) = word.strip_prefix("nbd://") {
            Self::parse_server(rest).ok_or("expected nbd://HOST:PORT or nbd://HOST:PORT/EXPORT")
        } else if parse_size(word).is_some() {
            size(word).map(Self::Temporary)
        } else {
            Ok(Self::File(word.into()))
        }
    }

    fn parse_server(text: &str) -> Option<Self> {
        let (server, export) = text.split_once('/').unwrap_or((text, ""));
        let (host, port) = server.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
        let port = port.parse().ok().filter(|&port| port > 0 && !host.is_empty())?;
        Some(Self::Nbd { host: host.into(), port, export: export.into() })
    }

    pub fn is_disk(&self) -> bool {
        !matches!(self, Self::Ram(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms() {
        let parse = |text: &str| Swap::parse(text.into());
        let nbd = |host: &str, export: &str| {
            Ok(Swap::Nbd { host: host.into(), port: 7, export: export.into() })
        };
        assert_eq!(parse("1G"), Ok(Swap::Temporary(1 << 30)));
        assert_eq!(parse("ram:8M"), Ok(Swap::Ram(8 << 20)));
        assert_eq!(parse("nbd://far:7"), nbd("far", ""));
        assert_eq!(parse("nbd://[::1]:7/a,b/c:d"), nbd("::1", "a,b/c:d"));
        for text in ["./1G", "1G.img", "./ram:1G", "json:{}", "a,b=c"] {
            assert_eq!(parse(text), Ok(Swap::File(text.into())));
        }
        for text in ["0", "65G", "ram:", "ram:x", "nbd://far", "nbd://:7", "nbd://far:65536"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
