//! The host's folders that a guest mounts, and the lines in which the kernel says which files it used.
//!
//! The list is a file of the archive. Pagoda reads it as it boots, and on Linux init does. Each mount is
//! three strings, which each close with a zero byte. A folder comes before any that is mounted within it.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;

/// Where the archive has the list.
pub const PATH: &CStr = c"/init.mounts";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mount<'a> {
    /// The tag of the 9P device that exports the folder.
    pub tag: &'a [u8],
    /// The absolute path of a folder in the archive, or of an empty file.
    pub guest: &'a [u8],
    /// If this is not empty, only the folder's file of this name is mounted.
    pub file: &'a [u8],
}

impl Mount<'_> {
    /// Adds the mount to a list.
    pub fn encode(self, list: &mut Vec<u8>) {
        list.extend([self.tag, self.guest, self.file].iter().flat_map(|it| it.iter().chain(b"\0")));
    }
}

/// The mounts of a list.
pub fn parse(list: &[u8]) -> impl Iterator<Item = Mount<'_>> {
    let mut strings = list.split(|&byte| byte == 0);
    core::iter::from_fn(move || {
        Some(Mount { tag: strings.next()?, guest: strings.next()?, file: strings.next()? })
    })
}

/// Starts a [`Use`] in the kernel's log.
const USE: &str = "using the host's ";

/// A file, folder or link of the host's that a program has looked up. In the log, each byte of its path
/// that is not a visible character of ASCII is a `%` and two hexadecimal digits, and so is a `%`.
#[derive(Debug, PartialEq, Eq)]
pub struct Use<'a> {
    pub tag: Cow<'a, [u8]>,
    /// Its path below the folder that the device exports.
    pub below: Cow<'a, [u8]>,
}

impl fmt::Display for Use<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{USE}{} ", self.tag.escape_ascii())?;
        self.below.iter().try_for_each(|&byte| match byte.is_ascii_graphic() && byte != b'%' {
            true => write!(f, "{}", char::from(byte)),
            false => write!(f, "%{byte:02x}"),
        })
    }
}

impl<'a> Use<'a> {
    /// Reads a line of the log, if it is one of these.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (tag, path) = line.split_once(USE)?.1.split_once(' ')?;
        let mut parts = path.split('%');
        let mut below = Vec::from(parts.next()?);
        for part in parts {
            let (digits, rest) = part.split_at_checked(2)?;
            below.push(u8::from_str_radix(digits, 16).ok()?);
            below.extend(rest.bytes());
        }
        Some(Self { tag: tag.as_bytes().into(), below: below.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_the_list_and_the_log() {
        let name = Vec::from_iter(1..=u8::MAX);
        let mounts = [&name[..], b""].map(|file| Mount { tag: b"host0", guest: &name, file });
        let mut list = Vec::new();
        mounts.iter().for_each(|mount| mount.encode(&mut list));
        assert_eq!(Vec::from_iter(parse(&list)), mounts);
        let used = Use { tag: b"host0".into(), below: name.into() };
        assert_eq!(Use::parse(&alloc::format!("pagoda: {used}")), Some(used));
    }
}
