//! What an appliance prints: lines of text that survive a terminal, each with a checksum.
//!
//! ```text
//! pagoda-log 1 17 out hello\tworld\n 3f9a01c2
//!            |  |  |   |             CRC-32 of the line before this space
//!            |  |  |   the payload, with all but printable ASCII escaped
//!            |  |  its kind
//!            |  counts from 0 in each boot, so a gap shows a lost line
//!            the format's version
//! ```
//! Whatever precedes the first word, such as a time stamp, is ignored.

use core::fmt::{self, Write};

use crate::channel::CHECKSUM;

const MARK: &str = "pagoda-log ";
/// Raised whenever a reader of the old format would misread the new.
pub const VERSION: u32 = 1;
/// With every byte escaped, a line is still written in one piece.
pub const MAX_PAYLOAD: usize = 200;

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident $word:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($(#[$doc])* $variant,)*
        }

        impl Kind {
            const ALL: &[(Self, &str)] = &[$((Self::$variant, $word)),*];
        }
    };
}

kinds! {
    /// The first of a boot: `KEY=VALUE` words that describe the kernel and the machine.
    Begin "begin",
    /// A part of what the job says about its next step.
    Step "step",
    /// That step needs a boot with other settings.
    Skipped "skipped",
    Stdout "out",
    Stderr "err",
    /// A part of `/proc/vmstat`.
    Counters "counters",
    /// A part of `/proc/unsupported`.
    Unsupported "unsupported",
    /// The program's exit status, in decimal.
    Exited "exited",
    /// The signal that killed the program, in decimal.
    Killed "killed",
    /// The error number of `execve`, in decimal.
    NotStarted "not-started",
    /// The last of a boot.
    End "end",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub sequence: u32,
    pub kind: Kind,
    escaped: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// Names the field that is wrong.
    Damaged(&'static str),
    Version(u32),
}

/// Appends one line, with its end, to an empty `line`.
pub fn write(
    line: &mut (impl Write + AsRef<str>),
    sequence: u32,
    kind: Kind,
    payload: &[u8],
) -> fmt::Result {
    write!(line, "{MARK}{VERSION} {sequence} {} ", Kind::ALL[kind as usize].1)?;
    for &byte in payload {
        match byte {
            b'\'' | b'"' => line.write_char(byte.into()),
            _ => write!(line, "{}", byte.escape_ascii()),
        }?;
    }
    let checksum = CHECKSUM.checksum(line.as_ref().as_bytes());
    write!(line, " {checksum:08x}\r\n")
}

impl<'a> Record<'a> {
    /// `None` if the line does not even start like a record.
    pub fn find(line: &'a str) -> Option<Result<Self, Unreadable>> {
        line.find(MARK).map(|start| Self::parse(line[start..].trim_end()))
    }

    fn parse(line: &'a str) -> Result<Self, Unreadable> {
        let (body, checksum) = line.rsplit_once(' ').ok_or(Unreadable::Damaged("checksum"))?;
        if u32::from_str_radix(checksum, 16) != Ok(CHECKSUM.checksum(body.as_bytes())) {
            return Err(Unreadable::Damaged("checksum"));
        }
        let mut fields = body.splitn(5, ' ').skip(1);
        let mut number =
            |name| fields.next().and_then(|it| it.parse().ok()).ok_or(Unreadable::Damaged(name));
        match number("version")? {
            VERSION => {}
            other => return Err(Unreadable::Version(other)),
        }
        let sequence = number("sequence number")?;
        let (word, escaped) =
            fields.next().zip(fields.next()).ok_or(Unreadable::Damaged("payload"))?;
        let &(kind, _) =
            Kind::ALL.iter().find(|it| it.1 == word).ok_or(Unreadable::Damaged("kind"))?;
        Ok(Self { sequence, kind, escaped })
    }

    pub fn payload(&self) -> impl Iterator<Item = u8> {
        let mut bytes = self.escaped.bytes();
        core::iter::from_fn(move || match bytes.next()? {
            b'\\' => match bytes.next()? {
                b'n' => Some(b'\n'),
                b'r' => Some(b'\r'),
                b't' => Some(b'\t'),
                b'x' => {
                    let digits = [bytes.next()?, bytes.next()?];
                    u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok()
                }
                itself => Some(itself),
            },
            plain => Some(plain),
        })
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::{format, string::String, vec::Vec};

    use super::*;

    fn line(payload: &[u8]) -> String {
        let mut line = String::new();
        write(&mut line, 7, Kind::Stdout, payload).unwrap();
        line
    }

    #[test]
    fn every_byte_survives_as_printable_text() {
        let inner = line(b"inner");
        for payload in [&Vec::from_iter(0..=255)[..], b"", b"  ", b"\\x", inner.as_bytes()] {
            let line = format!("[12:00] {}", line(payload));
            assert!(line.trim_end().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            let record = Record::find(&line).unwrap().unwrap();
            assert_eq!((record.sequence, record.kind), (7, Kind::Stdout));
            assert_eq!(Vec::from_iter(record.payload()), payload);
        }
    }

    #[test]
    fn every_lost_character_is_noticed() {
        let whole = line(b"time\tns\t125\n");
        for at in 0..whole.trim_end().len() - 8 {
            let mut line = whole.clone();
            line.remove(at);
            assert!(!matches!(Record::find(&line), Some(Ok(_))), "{line}");
        }
    }

    #[test]
    fn another_version_is_named() {
        let body = "pagoda-log 2 anything";
        let line = format!("{body} {:08x}", CHECKSUM.checksum(body.as_bytes()));
        assert_eq!(Record::find(&line), Some(Err(Unreadable::Version(2))));
    }
}
